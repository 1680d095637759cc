"""A small MCP server for a queue of jobs, which moves on, always in the same way, each time that it is listed."""

import json
import random
import sys

STATES = ("queued", "running", "failed", "done")
OWNERS = ("billing", "search", "mail", "reports")
READ_ONLY = {"annotations": {"readOnlyHint": True}}
TOOLS = [
    {"name": "list_jobs", "description": "List the jobs.", "inputSchema": {"type": "object"}, **READ_ONLY},
    {
        "name": "get_job",
        "description": "Get one job.",
        "inputSchema": {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]},
        **READ_ONLY,
    },
]
chance = random.Random(1)


def new_job(id):
    return {"id": id, "owner": chance.choice(OWNERS), "state": "queued", "rows": chance.randrange(100, 9000)}


jobs = [new_job(id) for id in range(101, 119)]


def call(name, arguments):
    if name == "get_job":
        job = next((job for job in jobs if job["id"] == arguments.get("id")), None)
        return json.dumps(job, indent=2) if job else f"There is no job {arguments.get('id')}.", job is None
    chance.choice(jobs).update(state=chance.choice(STATES), rows=chance.randrange(100, 9000))
    if chance.random() < 0.3:
        jobs.append(new_job(jobs[-1]["id"] + 1))
    if len(jobs) > 20:
        del jobs[: chance.randint(1, 3)]
    return json.dumps(jobs, indent=2), False


def answer(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "jobs", "version": "1.0"}}
        return {"result": {"protocolVersion": "2025-06-18", **about}}
    if method == "tools/list":
        return {"result": {"tools": TOOLS}}
    if method == "tools/call":
        text, is_error = call(params["name"], params.get("arguments") or {})
        return {"result": {"content": [{"type": "text", "text": text}], "isError": is_error}}
    return {"error": {"code": -32601, "message": "Method not found"}}


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        reply = answer(request["method"], request.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
