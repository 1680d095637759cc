"""A scripted client and real servers, to show mcpwatch with no agent."""
