"""The questions that mcpwatch asks about a client, with the answers for one that it does not know."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from mcpwatch.clients.content import describe_block, show_content
from mcpwatch.clients.events import Event, MenuShown, Metadata, ModelContent
from mcpwatch.clients.fields import definition
from mcpwatch.clients.json_lines import JsonLinesSource, last_time
from mcpwatch.clients.transcript import EventSource, Transcript, TranscriptKey
from mcpwatch.jsontext import Json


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
    wire_name: str | None = None  # what it calls itself in `clientInfo`

    def wire_keys(self, meta: Json) -> WireKeys:
        return NO_KEYS

    def tool_name(self, listed_name: str) -> str:
        """A tool's or a server's name as this client's transcripts spell it."""
        return listed_name

    def show_result(self, result: Json, tool: Json | None = None) -> ModelContent:
        """A `tools/call` result as this client would pass it to the model. `tool` is the listed one."""
        return show_content(result, describe_block)

    def show_menu(self, menus: dict[str, list[Json]], used: set[tuple[str, str]]) -> MenuShown | None:
        """What this client shows by default of these listings, once the `used` tools have been called.

        `used` holds listed names, and the answer is keyed by `tool_name`. None: there is no telling.
        """
        return None

    def show_definition(self, server: str, tool: Json) -> Json:
        """One listed tool as this client loads it."""
        return definition(tool["name"], tool.get("description"), tool.get("inputSchema"))

    def saved(self) -> Iterator[tuple[TranscriptKey, float]]:
        """Every main transcript that this client has saved for this user, with its modification time."""
        for path in self.transcripts():
            with contextlib.suppress(OSError):
                yield TranscriptKey(path), path.stat().st_mtime

    def describe(self, path: Path) -> Transcript:
        """What the first records of one of this client's files say about it."""
        source = JsonLinesSource(path, self.reader())
        events = [event for _, event in source.read()]
        source.close()
        facts = [event for event in events if isinstance(event, Metadata)]
        agents = [event.agent for event in events if hasattr(event, "agent")]
        return Transcript(
            TranscriptKey(path),
            self.name,
            next((fact.conversation for fact in facts if fact.conversation), self.conversation_by_path(path)),
            next((fact.cwd for fact in facts if fact.cwd), None),
            next((fact.model for fact in facts if fact.model), None),
            next((event.time for event in events if event.time), None),
            is_subagent=bool(agents) and all(agents),
        )

    def subagents(self, transcript: Transcript) -> list[Transcript]:
        """The transcripts of a conversation's subagents, and of theirs."""
        return [self.describe(path) for path in self.companions(transcript.key.path)]

    def open(self, transcript: Transcript) -> EventSource:
        """The events that this conversation made. History that it copied from another is left out."""
        return JsonLinesSource(transcript.key.path, self.reader())

    def stamp(self, transcript: Transcript) -> object:
        """A cheap value that changes when the transcript does. None once it is gone."""
        try:
            status = transcript.key.path.stat()
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns

    def last_active(self, transcript: Transcript) -> float:
        """The time of its last record. A copy gives every file the same time, so the records decide."""
        return last_time(transcript.key.path)

    def transcripts(self) -> Iterator[Path]:
        """The main transcript of every conversation that this client has saved for this user."""
        return iter(())

    def companions(self, transcript: Path) -> list[Path]:
        """The transcripts of a conversation's subagents."""
        return []

    def conversation_by_path(self, transcript: Path) -> str:
        """The conversation of a transcript whose rows name none."""
        return transcript.stem

    def is_transcript(self, first_rows: list[Json]) -> bool:
        return False

    def reader(self) -> TranscriptReader:
        raise NotImplementedError


NO_KEYS = WireKeys()
