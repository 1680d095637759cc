"""The listening tee: a streaming reverse proxy for one MCP server."""
