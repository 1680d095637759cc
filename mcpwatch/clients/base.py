"""The questions that mcpwatch asks about a client. The answers here are for a client that it does not know."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from mcpwatch.clients.events import Event, Json, MenuShown, Shown


class TranscriptReader(Protocol):
    def read(self, row: Json) -> Iterable[Event]:
        """The events in the next row of one file. Unknown rows have none."""


class WireKeys(NamedTuple):
    """What a client says about a call in its `_meta`."""

    use_id: str | None = None
    turn: str | None = None
    conversation: str | None = None


class Client:
    name = "unknown"

    def is_named(self, client_info_name: str) -> bool:
        return False

    def wire_keys(self, meta: Json) -> WireKeys:
        return NO_KEYS

    def show_result(self, result: Json) -> Shown:
        """A `tools/call` result as this client would pass it to the model."""
        shown = Shown("")
        texts = []
        for block in result.get("content") or ():
            if block.get("type") == "image":
                shown.images.append(block["data"])
            elif "text" in block:
                texts.append(block["text"])
        structured = result.get("structuredContent")
        shown.text = "\n".join(texts) if texts or structured is None else json.dumps(structured)
        return shown

    def show_menu(self, menus: dict[str, list[Json]], used: set[tuple[str, str]]) -> MenuShown | None:
        """What this client shows by default of these listings, once the `used` tools have been called."""
        return None

    def show_definition(self, server: str, tool: Json) -> Json:
        """One listed tool as this client loads it."""
        return {
            "name": tool["name"],
            "description": tool.get("description"),
            "input_schema": tool.get("inputSchema"),
        }

    def transcripts(self) -> Iterator[Path]:
        """The main transcript of every conversation that this client has saved for this user."""
        return iter(())

    def companions(self, transcript: Path) -> list[Path]:
        """The transcripts of a conversation's subagents."""
        return []

    def is_transcript(self, first_rows: list[Json]) -> bool:
        return False

    def reader(self) -> TranscriptReader:
        raise NotImplementedError


NO_KEYS = WireKeys()
