"""A stdio MCP server that starts at once and answers concurrently. Its arguments are quirks to have.

Each call is logged to $CALL_LOG as it starts and as it ends.
"""

import json
import os
import sys
import threading
import time

QUIRKS = set(sys.argv[1:])
READ_ONLY = {"lookup": True, "wait": True, "old.search": True, "store": False}
lock = threading.Lock()


def tools():
    if "gateway" in QUIRKS:
        properties = {"name": {"type": "string"}, "args_json": {"type": "string"}}
        return [{"name": "call_tool", "inputSchema": {"type": "object", "properties": properties}}]
    about = "Does one thing. " * (20 if "wordy" in QUIRKS else 1)
    return [
        {
            "name": name,
            "description": about,
            "inputSchema": {"type": "object"},
            **({"annotations": {"readOnlyHint": True}} if read_only else {}),
        }
        for name, read_only in READ_ONLY.items()
        if not (name == "old.search" and "no-search" in QUIRKS)
    ]


def log(line):
    with lock, open(os.environ.get("CALL_LOG", os.devnull), "a") as file:
        print(line, file=file)


def call(name, arguments):
    if name == "call_tool":
        name, arguments = arguments["name"], json.loads(arguments["args_json"])
    log(f"start {name} {arguments.get('key')}")
    if arguments.get("key") == "b" and QUIRKS & {"hangs", "dies"}:
        print("out of handles", file=sys.stderr, flush=True)
        os._exit(3) if "dies" in QUIRKS else time.sleep(600)
    time.sleep(arguments.get("seconds", 0))
    log(f"end {name} {arguments.get('key')}")
    if arguments.get("key") == "b" and "fails" in QUIRKS:
        return {"content": [{"type": "text", "text": "no"}], "isError": True}
    rows = [{"key": arguments.get("key"), "row": number} for number in range(10)]
    text = json.dumps(rows, indent=None if "terse" in QUIRKS and name == "lookup" else 2)
    return {"content": [{"type": "text", "text": text}]}


def answer(request):
    method, params = request["method"], request.get("params") or {}
    if method == "initialize":
        about = {"name": os.environ.get("SERVER_NAME", "hand"), "version": "1"}
        reply = {
            "result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
        }
    elif method == "tools/list":
        start = int(params.get("cursor") or 0)
        more = {"nextCursor": "2"} if start == 0 or "endless" in QUIRKS else {}
        reply = {"result": {"tools": tools()[start : start + 2], **more}}
    elif method == "tools/call":
        reply = {"result": call(params["name"], params.get("arguments") or {})}
    elif "exits-on-discover" in QUIRKS:
        os._exit(1)
    else:
        reply = {"error": {"code": -32601, "message": "Method not found"}}
    with lock:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)


for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        threading.Thread(target=answer, args=[request], daemon=True).start()
