"""A small MCP server for the stock.csv in its working folder. Its argument says how it writes rows."""

import csv
import json
import sys

STYLE = sys.argv[1]
MOST_ROWS_WHEN_TRUNCATED = 8
LIST_STOCK = {
    "name": "list_stock",
    "description": "List the items in the warehouse, by sku. A page shorter than the limit is the last.",
    "inputSchema": {
        "type": "object",
        "properties": {"offset": {"type": "integer"}, "limit": {"type": "integer"}},
        "required": ["offset", "limit"],
    },
    "annotations": {"readOnlyHint": True},
}


def list_stock(offset, limit):
    with open("stock.csv", newline="") as file:
        reader = csv.DictReader(file)
        rows = list(reader)[offset : offset + limit]
    if STYLE == "json":
        return json.dumps(rows, indent=2)
    if STYLE == "truncated":
        rows = rows[:MOST_ROWS_WHEN_TRUNCATED]
    return "\n".join(",".join(cells) for cells in [reader.fieldnames, *(row.values() for row in rows)])


def answer(method, params):
    if method == "initialize":
        about = {"name": "stock", "version": "1.0"}
        return {
            "result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
        }
    if method == "tools/list":
        return {"result": {"tools": [LIST_STOCK]}}
    if method == "tools/call":
        return {"result": {"content": [{"type": "text", "text": list_stock(**params["arguments"])}]}}
    return {"error": {"code": -32601, "message": "Method not found"}}


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        reply = answer(request["method"], request.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
