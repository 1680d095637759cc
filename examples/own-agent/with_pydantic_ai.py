"""An agent for `mcpwatch run`, on pydantic-ai: with_pydantic_ai.py MODEL MCP_CONFIG PROMPT"""

import sys

from pydantic_ai import Agent
from pydantic_ai.mcp import load_mcp_toolsets

from mcpwatch import api

model, mcp_config, prompt = sys.argv[1:]
result = Agent(f"openai-chat:{model}", toolsets=load_mcp_toolsets(mcp_config)).run_sync(prompt)
api.write_usage(result, reads="structured")
print(result.output)
