"""Fetch a call's arguments and result from the file that holds them."""

import contextlib
import sys
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from mcpwatch.clients.base import Client
from mcpwatch.clients.events import MenuShown, ModelContent, ToolResult, ToolUse
from mcpwatch.clients.registry import client_of
from mcpwatch.errors import UserError
from mcpwatch.jsontext import Json, parse_json
from mcpwatch.metrics.arguments import describe
from mcpwatch.metrics.measure import MALFORMED, plain_name
from mcpwatch.model import Call, Listing, Location, Outcome, Result, Session
from mcpwatch.protocol.listings import listed_tools
from mcpwatch.protocol.replies import payload_of, shown_reply
from mcpwatch.recording.reader import Record, Tail, parse_record
from mcpwatch.sessions.transcript_parser import read_events

MAX_KEPT_OPEN = 64


class NotRetained(UserError):
    def __init__(self, path: str) -> None:
        super().__init__(f"{path} is not retained: it was deleted or changed after it was read.")


class _TranscriptPayloads:
    """A transcript's rows depend on the rows before them, so it is read from the start, as far as needed."""

    def __init__(self, path: str, client: Client) -> None:
        self.uses: dict[str | None, ToolUse] = {}
        self.results: dict[str | None, ToolResult] = {}
        self.definitions: dict[tuple[str, str], Json] = {}
        self._tail = Tail(Path(path))
        self._reader = client.reader()
        self._reading = threading.Lock()

    def read_past(self, offset: int) -> None:
        with self._reading:
            self._read_past(offset)

    def _read_past(self, offset: int) -> None:
        while self._tail.offset <= offset and self._tail.has_more():
            _, lines = self._tail.read(1 << 20)
            for line in (*lines, self._tail.torn):
                with contextlib.suppress(*MALFORMED):
                    for event in read_events(self._reader, line):
                        if isinstance(event, ToolUse):
                            self.uses.setdefault(event.id, event)
                        elif isinstance(event, ToolResult):
                            self.results[event.id] = event
                        elif isinstance(event, MenuShown):
                            self.definitions |= {key: each for key, each in event.definitions.items() if each}
        self._tail.close()


class Payloads:
    """Each method raises NotRetained if the file is gone."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._transcripts: dict[int, _TranscriptPayloads] = {}
        self._kept: dict[str, BinaryIO] | None = None

    @contextlib.contextmanager
    def kept_open(self) -> Iterator["Payloads"]:
        """For one thread that reads many payloads."""
        kept: dict[str, BinaryIO] = {}
        self._kept = kept
        try:
            yield self
        finally:
            self._kept = None
            for file in kept.values():
                file.close()

    def _line(self, path: str, offset: int, most: int) -> bytes:
        if self._kept is None:
            with open(path, "rb") as file:
                file.seek(offset)
                return file.readline(most)
        if path not in self._kept:
            if len(self._kept) == MAX_KEPT_OPEN:
                self._kept.pop(next(iter(self._kept))).close()
            self._kept[path] = open(path, "rb")  # noqa: SIM115
        self._kept[path].seek(offset)
        return self._kept[path].readline(most)

    def record(self, place: Location, most: int = -1) -> Record:
        """With `most`, only that many bytes of the line are read."""
        path = self._session.files[place.source].path
        try:
            return parse_record(self._line(path, place.offset, most))
        except (OSError, ValueError) as error:
            raise NotRetained(path) from error

    def message(self, place: Location) -> Json:
        try:
            parsed = parse_json(self.record(place).body)
            message: Json = parsed[place.item] if isinstance(parsed, list) else parsed
        except MALFORMED as error:
            raise NotRetained(self._session.files[place.source].path) from error
        return message

    def request(self, call: Call) -> Json | None:
        """The JSON-RPC request, if the call was seen on the wire."""
        return self.message(Location(call.source, call.offset, call.item)) if call.on_wire else None

    def arguments(self, call: Call) -> Any:
        if (request := self.request(call)) is None:
            uses = self._transcript(call.source, call.offset).uses
            if call.use_id not in uses:
                raise NotRetained(self._session.files[call.source].path)
            arguments = uses[call.use_id].arguments
        elif call.kind == "resource":
            arguments = {"uri": request["params"].get("uri")}
        else:
            arguments = (request.get("params") or {}).get("arguments")
        return {} if arguments is None else arguments

    def short_arguments(self, call: Call) -> str:
        """Compact JSON with long values shortened. Empty, and no error, if the file is gone."""
        if not call.arguments:
            with contextlib.suppress(NotRetained, *MALFORMED):
                call.arguments = describe(self.arguments(call))[1]
        return call.arguments

    def reply(self, call: Call) -> Json | None:
        """What the server sent: an object with `result` or `error`."""
        sent = call.server_result
        if sent is None or sent.offset < 0:
            return None
        return payload_of(self.message(Location(sent.source, sent.offset, sent.item)))

    def sent(self, call: Call) -> ModelContent | None:
        """The result as the server sent it."""
        reply = self.reply(call)
        return shown_reply(call.kind, reply) if reply else None

    def received(self, call: Call) -> ModelContent | None:
        """The result as the model got it, as far as that is known: what the call's tokens were counted on."""
        result = call.model_result
        if result is None or result.offset < 0:
            return self.sent(call)
        if self._session.files[result.source].client:
            return self._told(call, result)
        reply = self.reply(call)
        if not reply:
            return None
        shown = partial(shown_reply, call.kind, reply, client_of(self._session.client))
        if (plain := shown()).withheld and result.outcome is not Outcome.OVERSIZE:
            return shown(self._listed(call))  # the tool raised the client's limit
        return plain

    def _listed(self, call: Call) -> Json | None:
        listings = (
            each.listing_at(call.started) for each in self._session.servers if each.name == call.server
        )
        tools = (tool for listing in listings if listing for tool in self.tools(listing))
        return next((tool for tool in tools if tool["name"] == call.tool), None)

    def tools(self, listing: Listing) -> list[Json]:
        """A listing's tools as the server listed them."""
        pages = (listed_tools(self.message(page)["result"]) for page in listing.pages)
        kept = {tool.name for tool in listing.tools}  # a repriced listing may have fewer
        return list(
            {name: tool for page in pages for name, tool in page.items() if plain_name(name) in kept}.values()
        )

    def definitions(self) -> dict[tuple[str, str], Json]:
        """The tools that the transcripts show in full, by the client's names for them."""
        sources = [source for source in self._session.used if self._session.files[source].client]
        return {
            key: definition
            for source in sources
            for key, definition in self._transcript(source, sys.maxsize).definitions.items()
        }

    def _told(self, call: Call, result: Result) -> ModelContent:
        event = self._transcript(result.source, result.offset).results.get(call.use_id)
        if event is None:
            raise NotRetained(self._session.files[result.source].path)
        return event.shown

    def _transcript(self, source: int, offset: int) -> _TranscriptPayloads:
        if source not in self._transcripts:
            file = self._session.files[source]
            self._transcripts[source] = _TranscriptPayloads(file.path, client_of(file.client))
        self._transcripts[source].read_past(offset)
        return self._transcripts[source]
