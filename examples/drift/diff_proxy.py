"""diff_proxy.py -- SERVER...: a toy proxy that sends only the changed items of a list, and every sixth in full.

With --decode in place of the server, it is its own decoder.
"""

import json
import subprocess
import sys

DIFFS_IN_A_ROW = 5


def items_in(text):
    return {item["id"]: item for item in json.loads(text)} if text.startswith("[") else None


def relay(command):
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    before, diffs = None, 0
    for line in sys.stdin:
        print(line, end="", file=server.stdin, flush=True)
        if "id" not in json.loads(line):
            continue
        reply = json.loads(server.stdout.readline())
        for block in reply.get("result", {}).get("content", []):
            if (items := items_in(block["text"])) is not None:
                diffs = diffs + 1 if before and diffs < DIFFS_IN_A_ROW else 0
                if diffs:
                    changed = [item for id, item in items.items() if before.get(id) != item]
                    block["text"] = json.dumps({"changed": changed, "gone": [*before.keys() - items.keys()]})
                before = items
        print(json.dumps(reply), flush=True)


def decode():
    items = {}
    for line in sys.stdin:
        text = json.loads(line)["text"]
        if text.startswith('{"changed"'):
            diff = json.loads(text)
            items = {id: item for id, item in items.items() if id not in diff["gone"]}
            items |= {item["id"]: item for item in diff["changed"]}
            text = json.dumps(list(items.values()), indent=2)
        else:
            items = items_in(text) or items
        print(json.dumps(text))


if sys.argv[1] == "--decode":
    decode()
else:
    relay(sys.argv[2:])
