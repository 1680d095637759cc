"""Relay MCP traffic and record it."""
