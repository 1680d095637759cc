"""The clients that mcpwatch knows, and how to tell which one it is looking at."""

import contextlib
from itertools import islice
from pathlib import Path

from mcpwatch.clients.base import Client
from mcpwatch.clients.claude_code.profile import ClaudeCode
from mcpwatch.clients.codex.profile import Codex
from mcpwatch.clients.gemini_cli.profile import GeminiCli
from mcpwatch.clients.transcript import Transcript
from mcpwatch.errors import BadRecord
from mcpwatch.jsontext import Json, parse_json

CLIENTS: tuple[Client, ...] = (ClaudeCode(), Codex(), GeminiCli())
UNKNOWN = Client()
TRANSCRIPT_SUFFIXES = (".jsonl", ".jsonl.zst", ".json", ".db")  # worth trying in a folder walk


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


def identify(path: Path, part: str | None = None) -> list[Transcript]:
    """The transcripts in a file: none if it is something else, and in a database every main one, or `part`.

    Raises UserError for a transcript that mcpwatch cannot read, and OSError as `open` does.
    """
    rows = []
    with path.open("rb") as file:
        for line in islice(iter(lambda: file.readline(16 << 20), b""), 30):
            with contextlib.suppress(BadRecord):
                rows.append(parse_json(line.removeprefix(b"\xef\xbb\xbf")))
    client = client_of_transcript(rows)
    return [client.describe(path)] if client else []
