"""A small server whose menu is guarded by gate.sh. Lengthen a docstring or add a tool, and the gate fails."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("notes")
notes: dict[str, str] = {}


@server.tool()
def write_note(title: str, text: str) -> str:
    """Save a note under a title."""
    notes[title] = text
    return "Saved."


@server.tool()
def read_note(title: str) -> str:
    """Return the text of a note."""
    return notes[title]


if __name__ == "__main__":
    server.run()
