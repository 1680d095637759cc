"""Fetch a call's arguments and result from the file that holds them."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from mcpwatch.clients.events import MenuShown, ModelContent, ToolResult, ToolUse
from mcpwatch.clients.registry import client_of, identify
from mcpwatch.errors import BadRecord, UserError
from mcpwatch.files import open_to_follow
from mcpwatch.jsontext import Json, as_object, parse_json, validate
from mcpwatch.metrics.arguments import describe
from mcpwatch.metrics.measure import plain_name
from mcpwatch.model import Call, Listing, Location, Outcome, Result, Session, Source, ToolKey
from mcpwatch.protocol.messages import Response, ToolsPage
from mcpwatch.protocol.replies import content_of, payload_of
from mcpwatch.recording.reader import Record, parse_record
from mcpwatch.retries.gateways import inner_arguments

MAX_KEPT_OPEN = 64

Value = TypeVar("Value")
CallEvent = TypeVar("CallEvent", ToolUse, ToolResult)


class NotRetained(UserError):
    """A payload's file is gone, or no longer holds it."""

    def __init__(self, path: str) -> None:
        super().__init__(f"{path} is gone: it was deleted or changed after it was read.")


def retained(read: Callable[..., Value | None], *arguments: object) -> Value | None:
    """A payload, or None if its file has gone or changed."""
    try:
        return read(*arguments)
    except (NotRetained, BadRecord, RecursionError):
        return None


class _TranscriptPayloads:
    """A transcript's rows depend on the rows before them, so it is read from the start, as far as needed."""

    def __init__(self, file: Source) -> None:
        self.uses: dict[str | None, ToolUse] = {}
        self.results: dict[str | None, ToolResult] = {}
        self.definitions: dict[ToolKey, Json] = {}
        try:
            (transcript,) = identify(Path(file.path), file.part or None)
        except (OSError, ValueError) as error:
            raise NotRetained(file.path) from error
        self._events = client_of(transcript.client).open(transcript)
        self._position = -1
        self._reading = threading.Lock()

    def read_past(self, position: int) -> None:
        with self._reading, contextlib.closing(self._events):
            while self._position <= position and self._events.has_more():
                for at, event in self._events.read():
                    self._position = at
                    if isinstance(event, ToolUse):
                        self.uses.setdefault(event.id, event)
                    elif isinstance(event, ToolResult):
                        self.results[event.id] = event
                    elif isinstance(event, MenuShown):
                        self.definitions |= {key: each for key, each in event.definitions.items() if each}


class Payloads:
    """Reads what a session leaves in its files. Each method raises NotRetained if the file is gone."""

    def __init__(self, session: Session) -> None:
        self.session = session  # may be replaced by a later snapshot
        self._short_arguments: dict[tuple[int, int, int, str | None], str] = {}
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
            with open_to_follow(path) as file:
                file.seek(offset)
                return file.readline(most)
        if path not in self._kept:
            if len(self._kept) == MAX_KEPT_OPEN:
                self._kept.pop(next(iter(self._kept))).close()
            self._kept[path] = open_to_follow(path)
        self._kept[path].seek(offset)
        return self._kept[path].readline(most)

    def record(self, place: Location, most: int = -1) -> Record:
        """With `most`, only that many bytes of the line are read."""
        path = self.session.files[place.source].path
        try:
            return parse_record(self._line(path, place.offset, most))
        except (OSError, BadRecord) as error:
            raise NotRetained(path) from error

    def message(self, place: Location) -> Json:
        try:
            parsed = parse_json(self.record(place).body)
            return validate(
                parsed[place.item : place.item + 1] if isinstance(parsed, list) else [parsed], tuple[Json]
            )[0]
        except BadRecord as error:
            raise NotRetained(self.session.files[place.source].path) from error

    def request(self, call: Call) -> Json | None:
        """The JSON-RPC request, if the call was seen on the wire."""
        return self.message(Location(call.source, call.offset, call.item)) if call.on_wire else None

    def arguments(self, call: Call) -> Any:
        if (request := self.request(call)) is None:
            use = self._event_at(ToolUse, call, call.source, call.offset)
            if (use := use or self._transcript(call.source, call.offset).uses.get(call.use_id)) is None:
                raise NotRetained(self.session.files[call.source].path)
            arguments = use.arguments
        elif call.kind == "resource":
            arguments = {"uri": as_object(request.get("params")).get("uri")}
        else:
            arguments = as_object(request.get("params")).get("arguments")
        return {} if arguments is None else arguments

    def tool_arguments(self, call: Call) -> Any:
        """Those of `call.tool`: behind a gateway, the inner tool's."""
        arguments = self.arguments(call)
        return inner_arguments(call.gateway, as_object(arguments)) if call.gateway else arguments

    def short_arguments(self, call: Call) -> str:
        """Compact JSON with long values shortened. Empty, and no error, if the file is gone."""
        key = (call.source, call.offset, call.item, call.use_id)
        if not call.arguments and key not in self._short_arguments:  # the session came from the cache
            with contextlib.suppress(NotRetained):
                self._short_arguments[key] = describe(self.tool_arguments(call))[1]
        return call.arguments or self._short_arguments.get(key, "")

    def reply(self, call: Call) -> Json | None:
        """What the server sent: an object with `result` or `error`."""
        sent = call.server_result
        if sent is None or sent.offset < 0:
            return None
        return payload_of(self.message(Location(sent.source, sent.offset, sent.item)))

    def server_content(self, call: Call) -> ModelContent | None:
        """The result as the server sent it."""
        reply = self.reply(call)
        return content_of(call.kind, _response(reply)) if reply else None

    def model_content(self, call: Call) -> ModelContent | None:
        """The result as the model got it, as far as that is known: what the call's tokens were counted on."""
        result = call.model_result
        if result is None or result.offset < 0:
            return self.server_content(call)
        if self.session.files[result.source].client:
            return self._from_transcript(call, result)
        reply = self.reply(call)
        if not reply:
            return None
        shown = partial(content_of, call.kind, _response(reply), client_of(self.session.client))
        if (plain := shown()).withheld and result.outcome is not Outcome.OVERSIZE:
            return shown(self._listed(call))  # the tool raised the client's limit
        return plain

    def _listed(self, call: Call) -> Json | None:
        listings = (
            each.listing_at(call.started) for each in self.session.servers if each.name == call.server
        )
        tools = (tool for listing in listings if listing for tool in self.tools(listing))
        return next((tool for tool in tools if tool["name"] == call.listed_tool), None)

    def tools(self, listing: Listing) -> list[Json]:
        """A listing's tools as the server listed them."""
        pages = (validate(self.message(page).get("result"), ToolsPage).by_name for page in listing.pages)
        kept = {tool.name for tool in listing.tools}  # a repriced listing may have fewer
        return list(
            {name: tool for page in pages for name, tool in page.items() if plain_name(name) in kept}.values()
        )

    def definitions(self) -> dict[tuple[str, str], Json]:
        """The tools that the transcripts show in full, by the client's names for them."""
        sources = [source for source in self.session.used_files if self.session.files[source].client]
        return {
            key: definition
            for source in sources
            for key, definition in self._transcript(source, sys.maxsize).definitions.items()
        }

    def _from_transcript(self, call: Call, result: Result) -> ModelContent:
        event = self._event_at(ToolResult, call, result.source, result.offset)
        if event is None or event.shown.images:  # their size depends on the model, which earlier rows name
            event = self._transcript(result.source, result.offset).results.get(call.use_id)
        if event is None:
            raise NotRetained(self.session.files[result.source].path)
        return event.shown

    def _event_at(self, kind: type[CallEvent], call: Call, source: int, offset: int) -> CallEvent | None:
        file = self.session.files[source]
        events = client_of(file.client).events_at(Path(file.path), offset)
        return next((each for each in events if isinstance(each, kind) and each.id == call.use_id), None)

    def _transcript(self, source: int, offset: int) -> _TranscriptPayloads:
        if source not in self._transcripts:
            self._transcripts[source] = _TranscriptPayloads(self.session.files[source])
        self._transcripts[source].read_past(offset)
        return self._transcripts[source]


def _response(reply: Json) -> Response:
    return Response(None, reply.get("result"), reply.get("error"))
