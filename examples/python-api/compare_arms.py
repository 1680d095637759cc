"""Record a program's own MCP client in two arms, and compare them: python compare_arms.py

A script stands in for the agent, so this runs offline. In one arm the server returns whole orders, and
in the other only the two fields that the task needs.
"""

import json
import sys
import tempfile

import anyio
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.server.mcpserver import MCPServer

from mcpwatch import api

ORDERS = [{"id": n, "total": 7 * n, "currency": "EUR", "status": "shipped", "note": None} for n in range(40)]


def serve(arm: str) -> None:
    server = MCPServer("shop")

    @server.tool()
    def list_orders(limit: int) -> str:
        """List the first orders."""
        orders = ORDERS[:limit]
        return json.dumps(orders if arm == "whole" else [[each["id"], each["total"]] for each in orders])

    server.run()


async def run_once(arm: str, run: int, folder: str) -> None:
    server = StdioServerParameters(command=sys.executable, args=[__file__, arm])
    transport = api.record(stdio_client(server), name="shop", folder=folder, arm=arm, task="sum", run=run)
    async with Client(transport) as client:
        await client.list_tools()
        result = await client.call_tool("list_orders", {"limit": 30 + run})
        total = sum(row["total"] if arm == "whole" else row[1] for row in json.loads(result.content[0].text))
        transport.verdict = total == sum(order["total"] for order in ORDERS[: 30 + run])


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        async with anyio.create_task_group() as runs:
            for arm in ("whole", "trimmed"):
                for run in range(1, 5):
                    runs.start_soon(run_once, arm, run, folder)

        latest = api.load(folder=folder)
        print(f"One run: a menu of {latest.menu.tokens} tokens, and {latest.call_tokens} in calls")
        for arm in api.compare(baseline="whole", folder=folder).arms:
            tokens = arm.totals.tokens_per_completed_task
            print(
                f"{arm.name}: {tokens:,.0f} per completed task, {arm.judgement.verdict}. {arm.judgement.reason}"
            )


if __name__ == "__main__":
    if sys.argv[1:]:
        serve(sys.argv[1])
    else:
        anyio.run(main)
