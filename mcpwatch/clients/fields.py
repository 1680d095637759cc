"""Small readings that several clients share."""

import json
import os
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any, Generic, TypeVar

from mcpwatch.jsontext import Json

MCP_PREFIX = "mcp__"

Fact = TypeVar("Fact")


def string(value: Any) -> str | None:
    """The value if it is text. A peer may send anything."""
    return value if isinstance(value, str) and value else None


def table(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def seconds(timestamp: str | None) -> float | None:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else None


def definition(name: str, description: Any, schema: Any) -> Json:
    return {"name": name, "description": description or "", "input_schema": schema}


def full_name(server: str, tool: str) -> str:
    return f"{MCP_PREFIX}{server}__{tool}"


def split_name(name: str) -> tuple[str, str] | None:
    """The server and the tool in `mcp__SERVER__TOOL`, or None for a built-in tool."""
    if not name.startswith(MCP_PREFIX):
        return None
    server, _, tool = name.removeprefix(MCP_PREFIX).partition("__")
    return server, tool


def client_folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or default).expanduser()


def first_row(transcript: Path) -> Json:
    """Empty while the row is unreadable, as it is in a file that has just been created."""
    try:
        with transcript.open("rb") as file:
            row = json.loads(file.readline())
    except (OSError, ValueError, RecursionError):
        return {}
    return table(row)


class Openings(Generic[Fact]):
    """A fact from the first row of each file. That row never changes, so it is read once."""

    def __init__(self, extract: Callable[[Json], Fact]) -> None:
        self._extract = extract
        self._known: dict[Path, Fact] = {}

    def __getitem__(self, transcript: Path) -> Fact:
        if transcript in self._known:
            return self._known[transcript]
        row = first_row(transcript)
        fact = self._extract(row)
        if row:
            self._known[transcript] = fact
        return fact
