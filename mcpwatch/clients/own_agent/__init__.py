"""The built-in agent and agents that report their usage, whose transcripts are in mcpwatch's own format."""
