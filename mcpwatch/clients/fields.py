"""Values and names that several clients write in the same way."""

import os
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

from mcpwatch.errors import BadRecord
from mcpwatch.jsontext import Json
from mcpwatch.model import Usage
from mcpwatch.recording.reader import LATEST_TIME

MCP_PREFIX = "mcp__"


def as_text(value: Any) -> str:
    """The value if it is a string, else an empty one. A peer may send anything."""
    return value if isinstance(value, str) else ""


def seconds(timestamp: str | None) -> float | None:
    """An ISO 8601 time as seconds since the epoch."""
    if not timestamp:
        return None
    try:
        parsed = datetime.fromisoformat(timestamp)
    except ValueError as error:
        raise BadRecord(str(error)) from error
    time = (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()
    if not 0 <= time < LATEST_TIME:
        raise BadRecord(f"{timestamp} is out of range")
    return time


def usage_including_cache(total_input: int, read: int, written: int | None, output: int) -> Usage:
    """For a client whose count of input tokens includes the cached ones."""
    fresh = total_input - read - (written or 0)
    if fresh < 0:
        raise BadRecord("more cached tokens than input tokens")
    return Usage(fresh, read, written, output)


def listed_name(tool: Json) -> str:
    return as_text(tool.get("name"))


def definition(name: str, description: Any, schema: Any) -> Json:
    return {"name": name, "description": description or "", "input_schema": schema}


def full_name(server: str, tool: str) -> str:
    return f"{MCP_PREFIX}{server}__{tool}"


@lru_cache(maxsize=1 << 12)
def split_name(name: str) -> tuple[str, str] | None:
    """The server and the tool in `mcp__SERVER__TOOL`, or None for a built-in tool."""
    if not name.startswith(MCP_PREFIX):
        return None
    server, _, tool = name.removeprefix(MCP_PREFIX).partition("__")
    return server, tool


def split_at_server(name: str, separator: str, servers: set[str]) -> tuple[str, str]:
    """Split where the longest known server's name ends, or else at the first separator."""
    known = (server for server in servers if name.startswith(server + separator))
    server = max(known, key=len, default=name.partition(separator)[0])
    return server, name[len(server) + 1 :]


def client_folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or default).expanduser()
