"""The clients that mcpwatch knows, and how to tell which one it is looking at."""

from mcpwatch.clients.base import Client
from mcpwatch.clients.claude_code.profile import ClaudeCode
from mcpwatch.clients.codex.profile import Codex
from mcpwatch.clients.gemini_cli.profile import GeminiCli
from mcpwatch.jsontext import Json

CLIENTS: tuple[Client, ...] = (ClaudeCode(), Codex(), GeminiCli())
UNKNOWN = Client()


def client_named(client_info_name: str) -> Client:
    """The client that gives this name on the wire."""
    return next((client for client in CLIENTS if client.wire_name == client_info_name), UNKNOWN)


def client_of(name: str | None) -> Client:
    """The client behind a session's or a source's `client`."""
    return next((client for client in CLIENTS if client.name == name), UNKNOWN)


def client_of_transcript(first_rows: list[Json]) -> Client | None:
    """The client that wrote a file which starts with these rows."""
    rows = [row for row in first_rows if isinstance(row, dict)]
    return next((client for client in CLIENTS if client.is_transcript(rows)), None)
