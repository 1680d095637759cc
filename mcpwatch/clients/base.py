"""The questions that mcpwatch asks about a client, with the answers for one that it does not know."""

from collections.abc import Callable, Container, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from mcpwatch.clients.content import describe_block, show_content
from mcpwatch.clients.events import Event, MenuShown, Metadata, ModelContent, Prompt
from mcpwatch.clients.fields import definition, listed_name
from mcpwatch.clients.rows import RowReader, file_stamp, is_compressed, last_time
from mcpwatch.clients.settings import SettingsScope
from mcpwatch.clients.sources import JsonLinesSource, WholeFileSource, compressed_lines
from mcpwatch.clients.transcript import EventSource, Transcript, TranscriptKey
from mcpwatch.errors import BadRecord
from mcpwatch.jsontext import Json

HEAD_ROWS = 30  # how many rows it may take to tell what a file is
SLACK_SECONDS = 60  # a row may be written some time after the moment that it names


class WireKeys(NamedTuple):
    """What a client says about a call in its `_meta`."""

    use_id: str | None = None
    turn: str | None = None
    conversation: str | None = None


NO_KEYS = WireKeys()


class Client:
    """An agent client: what it puts on the wire, what it shows the model, and where its transcripts are."""

    name = "unknown"
    wire_name: str | None = None  # what it calls itself in `clientInfo`
    instruction_framing: int | None = None  # tokens around a server's instructions; None if it drops them
    definition_framing = 0  # tokens that its API's format adds to each definition
    is_shared_format = False  # many agents write its transcripts, so each goes by its name on the wire
    usual_model: str | None = None  # whose rule counts images, when no transcript names the model

    def wire_keys(self, meta: Json) -> WireKeys:
        return NO_KEYS

    def tool_name(self, listed_name: str) -> str:
        """A tool's or a server's name as this client's transcripts spell it."""
        return listed_name

    def show_result(self, result: Json, tool: Json | None = None) -> ModelContent:
        """A `tools/call` result as this client would pass it to the model. `tool` is the listed one."""
        try:
            shown = self._show_result(result, tool)
        except RecursionError as error:
            raise BadRecord("nested too deeply") from error
        shown.model = self.usual_model
        return shown

    def _show_result(self, result: Json, tool: Json | None) -> ModelContent:
        return show_content(result, describe_block)

    def show_menu(self, menus: dict[str, list[Json]], used: set[tuple[str, str]]) -> MenuShown | None:
        """What this client shows by default of these listings, once the `used` tools have been called.

        `used` holds listed names, and the answer is keyed by `tool_name`. None: there is no telling.
        """
        return None

    def _whole_menu(self, menus: dict[str, list[Json]]) -> MenuShown:
        tools = ((server, tool) for server, listed in menus.items() for tool in listed)
        return MenuShown(
            None,
            {
                (server, self.tool_name(listed_name(tool))): self.show_definition(server, tool)
                for server, tool in tools
            },
        )

    def show_definition(self, server: str, tool: Json) -> Json:
        """One listed tool as this client loads it."""
        return definition(listed_name(tool), tool.get("description"), tool.get("inputSchema"))

    def tool_filter(self, server: str, scope: SettingsScope) -> Callable[[str], bool]:
        """Tells, by a tool's listed name, whether this client's settings let the model see it."""
        return lambda tool: True

    def saved(self, known: Container[tuple[str, str]] = ()) -> Iterator[tuple[TranscriptKey, float]]:
        """Every main transcript that this client has saved for this user, with its modification time.

        Those whose path and part are `known` are left out without being looked at.
        """
        for path in self._saved_files():
            if (str(path), "") not in known and self._is_main(path) and (stamp := file_stamp(path)):
                yield TranscriptKey(path), stamp[1] / 1e9

    def _saved_files(self) -> Iterator[Path]:
        return iter(())

    def _is_main(self, path: Path) -> bool:
        return True

    def is_transcript(self, first_rows: list[Json]) -> bool:
        return False

    def describe(self, path: Path, first_rows: list[bytes]) -> Transcript:
        """What the first rows of one of this client's files say about it."""
        reader = self.reader(None)
        conversation = cwd = started = None
        for row in first_rows:
            for event in reader.read(row):
                if not isinstance(event, Prompt):  # in a stream, only a subagent's task has a time
                    started = started or event.time
                if isinstance(event, Metadata):
                    conversation, cwd = conversation or event.conversation, cwd or event.cwd
            if conversation and cwd and started and reader.model:
                break
        model = None if reader.is_subagent else reader.model
        key = TranscriptKey(path)
        return Transcript(key, self.name, conversation or path.stem, cwd, model, started, reader.is_subagent)

    def subagents(self, transcript: Transcript) -> list[Transcript]:
        """The transcripts of a conversation's subagents, and of theirs."""
        return []

    def open(self, transcript: Transcript) -> EventSource:
        """The events that this conversation made. History that it copied from another is left out."""
        path, reader = transcript.key.path, self.reader(transcript)
        if is_compressed(path):
            return WholeFileSource(path, reader, compressed_lines)
        return JsonLinesSource(path, reader)

    def events_at(self, path: Path, position: int) -> list[Event]:
        """The calls and results in one record, where those can be read without the records before it."""
        return []

    def reader(self, transcript: Transcript | None) -> RowReader:
        """Without a transcript it looks at no other file, and so cannot tell what was copied."""
        raise NotImplementedError

    def stamp(self, transcript: Transcript) -> object:
        """A cheap value that changes when the transcript does. None once it is gone."""
        stamp = file_stamp(transcript.key.path)
        return stamp and (stamp, sorted(map(str, self.relatives(transcript))))

    def part_stamp(self, key: TranscriptKey) -> object:
        """The same for one transcript of a database, from its key alone."""
        return None

    def family(self, transcript: Transcript) -> str | None:
        """What forks have in common, for a client whose copies of a request get a new id or time."""
        return None

    def relatives(self, transcript: Transcript) -> Iterable[Path]:
        """The files that it may have copied. When one is deleted, those rows become its own."""
        return ()

    def last_active(self, transcript: Transcript) -> float:
        """The time of its last record. A copy gives every file the same time, so the records decide."""
        stamp = file_stamp(transcript.key.path)
        changed = stamp[1] / 1e9 if stamp else 0.0
        return min(changed, (last_time(transcript.key.path, stamp) or changed) + SLACK_SECONDS)
