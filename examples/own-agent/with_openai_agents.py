"""An agent for `mcpwatch run`, on openai-agents: with_openai_agents.py MODEL MCP_CONFIG PROMPT"""

import asyncio
import json
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from agents import Agent, Runner, set_default_openai_api, set_tracing_disabled
from agents.mcp import MCPServerStdio

from mcpwatch import api


async def main(model, mcp_config, prompt):
    entries = json.loads(Path(mcp_config).read_text())["mcpServers"]
    async with AsyncExitStack() as stack:
        servers = [await stack.enter_async_context(MCPServerStdio(entry)) for entry in entries.values()]
        result = await Runner.run(Agent(name="agent", model=model, mcp_servers=servers), prompt)
    api.write_usage(result, reads="text")
    print(result.final_output)


set_default_openai_api("chat_completions")  # which local servers offer too
set_tracing_disabled(True)
asyncio.run(main(*sys.argv[1:]))
