"""See what MCP tools cost and whether they work first time. The Python API is in `mcpwatch.api`."""

__version__ = "0.1.0"
