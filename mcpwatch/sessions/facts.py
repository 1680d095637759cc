"""Skim recordings and transcripts for the facts that the matcher needs. A file that grows is read on."""

import contextlib
import math
import os
import re
import unicodedata
from functools import cache

from mcpwatch.clients import events
from mcpwatch.clients.registry import UNKNOWN, client_named, client_of
from mcpwatch.clients.transcript import EventSource, Transcript, TranscriptKey
from mcpwatch.errors import BadRecord
from mcpwatch.jsontext import parse_json
from mcpwatch.metrics.arguments import argument_digest
from mcpwatch.protocol.messages import Request, Response, parse_message
from mcpwatch.recording import format, liveness
from mcpwatch.recording.reader import CHUNK, Recording, Tail, last_record_time, parse_record
from mcpwatch.sessions.join import CLOCK_SLACK
from mcpwatch.sessions.matching import CallSignature, ConversationFacts, RecordingFacts, is_settled

_HEAD_BYTES = 1 << 12  # enough for the handshake, as a rule
_PUNCTUATION = re.compile(r"[^A-Za-z0-9]")


@cache
def _comparable_folder(folder: str | None) -> str | None:
    """A client and its servers may spell one folder differently: by a link, in another case or Unicode form."""
    if not folder:
        return None
    with contextlib.suppress(OSError, ValueError):
        folder = os.path.realpath(folder, strict=True)
    return os.path.normcase(unicodedata.normalize("NFC", folder)).rstrip("/\\")


def comparable_name(name: object) -> str:
    """Clients replace the punctuation in the names of servers and tools, each in its own way."""
    return _PUNCTUATION.sub("", str(name))


def _signature(tool: object, arguments: object) -> CallSignature:
    return comparable_name(tool), argument_digest({} if arguments is None else arguments)


class RecordingScan:
    """Keeps the `RecordingFacts` of one file up to date."""

    def __init__(self, file: Recording) -> None:
        self.facts = RecordingFacts(file, _comparable_folder(file.header.cwd), math.inf)
        self.facts.server = comparable_name(file.header.name or "")
        if group := file.header.labels.get("group"):  # mcpwatch's own transcripts are named after it
            self.facts.conversations.add(group)
        self._tail = Tail(file.path)
        self._client = UNKNOWN

    def end(self) -> float:
        """An idle server writes nothing, so only its lock tells whether it has ended."""
        facts = self.facts
        if facts.ended == math.inf and not liveness.is_live(facts.file.path):
            facts.ended = last_record_time(facts.file.path) or facts.started
        return facts.ended

    def read_head(self) -> None:
        """Read as far as the handshake."""
        self.end()
        while self.facts.is_probe and self.read_on(_HEAD_BYTES):
            pass
        self.close()

    def read_on(self, size: int = CHUNK) -> bool:
        """Read a little further. Returns whether there was anything to read."""
        if not self._tail.has_more():
            return False
        for line in self._tail.read(size)[1]:
            if b'"tools/call"' in line or self.facts.is_probe or not self.facts.server:
                with contextlib.suppress(BadRecord):  # the session will count it
                    self._read_line(line)
        return True

    def close(self) -> None:
        self._tail.close()

    def _read_line(self, line: bytes) -> None:
        time, kind, _, body = parse_record(line)
        if kind not in (format.CLIENT, format.SERVER):
            return
        parsed = parse_json(body)
        for message in map(parse_message, parsed if isinstance(parsed, list) else [parsed]):
            if isinstance(message, Request) and kind == format.CLIENT:
                self._read_request(message, time)
            elif isinstance(message, Response) and not (self.facts.is_probe or self.facts.server):
                header = self.facts.file.header
                name = message.server_info.get("name") or header.url or header.command or "server"
                self.facts.server = comparable_name(name)

    def _read_request(self, request: Request, time: float) -> None:
        facts, params = self.facts, request.read_params()
        facts.is_probe &= request.method == "server/discover"
        if facts.client is None and (name := params.client_info.get("name")):
            self._client = client_named(str(name))
            facts.client = str(name) if self._client is UNKNOWN else self._client.name
        if request.method == "tools/call":
            keys = self._client.wire_keys(params.meta)
            if keys.conversation:
                facts.conversations.add(keys.conversation)
            if keys.use_id:
                facts.call_ids.add(keys.use_id)
            else:
                facts.call_times.setdefault(_signature(params.name, params.arguments), []).append(time)


class ConversationScan:
    """Keeps the `ConversationFacts` of one main transcript and its subagents up to date."""

    def __init__(self, main: Transcript) -> None:
        self.facts = ConversationFacts([main], _comparable_folder(main.cwd), main.started or 0.0, 0.0)
        self._client = client_of(main.client)
        self._stamp: object = ()
        self._sources: dict[TranscriptKey, EventSource] = {}
        self._turn_times: dict[str, float] = {}
        self._unanswered: dict[str, tuple[str, list[float]]] = {}  # by id: the server and the span

    def end(self) -> float:
        main = self.facts.main
        if (stamp := self._client.stamp(main)) != self._stamp:
            self._stamp, self.facts.ended = stamp, self._client.last_active(main)
        return self.facts.ended

    def read_head(self) -> None:
        """Find out when it ended, and which subagents it has."""
        self.end()
        self.facts.transcripts[1:] = self._client.subagents(self.facts.main)

    def read_on(self) -> bool:
        """Read a little further. Returns whether there was anything to read."""
        for transcript in self.facts.transcripts:
            if transcript.key not in self._sources:
                self._sources[transcript.key] = self._client.open(transcript)
            if (source := self._sources[transcript.key]).has_more():
                for _, event in source.read():
                    self._note(event)
                return True
            source.close()
        return False

    def close(self) -> None:
        for source in self._sources.values():
            source.close()

    def _note(self, event: events.Event) -> None:
        facts = self.facts
        if isinstance(event, events.ModelRequest) and event.time:
            self._turn_times.setdefault(event.id, event.time)
        elif isinstance(event, events.MenuShown):
            facts.menu_servers.update(
                map(comparable_name, {*event.texts, *(key[0] for key in event.definitions)})
            )
        elif isinstance(event, events.ToolUse) and event.kind == "tool" and event.id not in facts.call_ids:
            facts.call_ids.add(event.id)
            asked = event.time or 0.0
            span = [min(asked, self._turn_times.get(event.turn, asked)) - CLOCK_SLACK, math.inf]
            facts.call_spans.setdefault(_signature(event.tool, event.arguments), []).append(span)
            self._unanswered[event.id] = (comparable_name(event.server), span)
        elif isinstance(event, events.ToolResult) and event.id in self._unanswered:
            server, span = self._unanswered.pop(event.id)
            span[1] = (event.time or math.inf) + CLOCK_SLACK
            if not event.is_error:
                facts.answering_servers.add(server)


def read_calls(recordings: list[RecordingScan], conversations: list[ConversationScan]) -> None:
    """Read as many of their calls as the matcher needs: often the first few, and otherwise all."""
    recorded, told = [scan.facts for scan in recordings], [scan.facts for scan in conversations]
    for scan in recordings:
        with contextlib.closing(scan):
            while not (scan.facts.call_ids or scan.facts.call_times) and scan.read_on():
                pass
    # Transcripts first: a call that they show as answered is in its recording by then.
    scans: list[RecordingScan | ConversationScan] = [*conversations, *recordings]
    for each in scans:
        with contextlib.closing(each):
            while not is_settled(recorded, told) and each.read_on():
                pass
