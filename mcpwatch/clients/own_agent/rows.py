"""The rows of mcpwatch's own transcript format, as docs/formats.md defines them, and their writer."""

import json
import os
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from mcpwatch.folders import make_private_folder
from mcpwatch.jsontext import Json
from mcpwatch.model import Amount, Usage

FORMAT_VERSION = 1
SUFFIX = ".jsonl"
SUBFOLDER = "transcripts"  # of the data folder
WIRE_NAME = "mcpwatch-agent"
CALL_ID = "mcpwatch/callId"  # in a request's _meta


class Row(Struct, tag_field="type", kw_only=True, omit_defaults=True):
    """What every row has."""

    timestamp: str | None = None


class Header(Row, tag="header"):
    """The first row. `id` is also the `group` label of the conversation's recordings."""

    mcpwatch: str
    format: int
    id: str
    cwd: str | None = None
    model: str | None = None


class PromptRow(Row, tag="prompt"):
    """What the agent was asked."""

    text: str


class ShownTool(Struct):
    """A listed tool, and its definition as the model got it."""

    server: str
    tool: str
    definition: Json


class MenuRow(Row, tag="menu"):
    """The tools that the model is shown from now on."""

    tools: list[ShownTool]
    instructions: dict[str, str] = {}  # by server


class RequestRow(Row, tag="request"):
    """One request to the model, and what the model said."""

    id: str
    model: str | None = None
    usage: Usage | None = None
    cost: Amount | None = None
    text: str = ""


class CallRow(Row, tag="call"):
    """A tool call. `turn` is the id of the request that asked for it."""

    id: str
    turn: str
    server: str
    tool: str
    arguments: Any = None


class ResultRow(Row, tag="result"):
    """A call's result as the model got it."""

    id: str
    text: str
    images: list[str] = []  # base64
    is_error: bool = False


class EndRow(Row, tag="end"):
    """The agent finished normally. `seconds` leaves out the time spent waiting for the endpoint to recover."""

    seconds: Amount | None = None


class TranscriptWriter:
    """Appends rows to a new transcript, each whole and at once, so that it can be followed live."""

    def __init__(
        self, folder: Path, id: str, cwd: str, model: str | None, started: float | None = None
    ) -> None:
        self.id, self.path = id, folder / f"{id}{SUFFIX}"
        make_private_folder(folder)
        os.close(os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        self.write(Header(mcpwatch="transcript", format=FORMAT_VERSION, id=id, cwd=cwd, model=model), started)

    def write(self, row: Row, at: float | None = None) -> None:
        row.timestamp = datetime.fromtimestamp(at or time.time(), UTC).isoformat()
        with self.path.open("a", encoding="ascii", newline="\n") as file:
            # msgspec's encoder would refuse the lone surrogates that some servers send.
            file.write(json.dumps(msgspec.to_builtins(row), separators=(",", ":")) + "\n")
