"""Read recorded MCP messages and pair them into calls."""
