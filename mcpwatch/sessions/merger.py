"""Put recordings and transcripts together, as a session per conversation.

An update goes back to the earliest call that changed and redoes everything from there, so following a
growing file and reading it afresh give the same sessions.
"""

import math
from bisect import bisect_right
from functools import cache

from mcpwatch.clients.base import Client
from mcpwatch.metrics.measure import Measurer, plain_name
from mcpwatch.model import Call, Outcome, Session, Source, started_at
from mcpwatch.protocol.recording_parser import RecordingParser
from mcpwatch.sessions.builder import SessionBuilder
from mcpwatch.sessions.join import Join, calls_since
from mcpwatch.sessions.servers import name_servers
from mcpwatch.sessions.serving import START_UP_SECONDS, by_server, launches_of
from mcpwatch.sessions.transcript_parser import TranscriptParser


class SessionMerger:
    def __init__(self, name: str, measurer: Measurer) -> None:
        self.files: list[Source] = []
        self.wires: list[RecordingParser] = []
        self.transcripts: list[TranscriptParser] = []
        # Transcripts that no other agent process could own, so they need no call on the wire as proof.
        self.presumed: set[int] = set()
        self._name = name
        self._measurer = measurer
        self._join = Join()
        self._conversations: dict[str | None, SessionBuilder] = {}
        self._wire_starts: dict[str, float] = {}
        self._shape: object = None

    @property
    def sessions(self) -> list[Session]:
        return [conversation.session for conversation in self._conversations.values()]

    def update(self) -> None:
        since = self._join.update(self.wires, self.transcripts) if self.transcripts else math.inf
        for trace in (*self.wires, *self.transcripts):
            since = min(since, trace.changed_since)
            trace.changed_since = math.inf
        names = name_servers(self.wires, self._join.server_names)
        aliases = {names[source]: alias for source, alias in self._join.server_names.items()}
        transcripts = self._accepted(names)
        starts = self._conversation_starts(transcripts, since)
        shape = (
            names,
            [transcript.source for transcript in transcripts],
            starts,
            dict(self._join.processes),
            [len(connection.threads) for _, connection in launches_of(self.wires) if connection.threads],
            transcripts and (aliases, [(wire.is_closed, _count_listed(wire)) for wire in self.wires]),
        )
        if shape != self._shape:
            self._shape, since = shape, -math.inf
            self._lay_out(list(starts))
        if since < math.inf:
            self._deal_calls(since, starts, names, transcripts)
        for key, conversation in self._conversations.items():
            own = [transcript for transcript in transcripts if transcript.about.conversation == key]
            conversation.describe(self._wires_of(key), names, aliases, own, is_alone=len(starts) == 1)

    def _wires_of(self, key: str | None) -> list[RecordingParser]:
        """The recordings of the processes that served a conversation, less those in another one's folder."""
        if len(self._conversations) == 1:
            return self.wires
        direct = [
            wire for wire, each in launches_of(self.wires) if key in each.threads or key == each.conversation
        ]
        processes = self._join.processes.get(key) or {wire.process for wire in direct}
        own = {each.about.cwd for each in self.transcripts if each.about.conversation == key}
        foreign = {each.about.cwd for each in self.transcripts} - own if own else set()
        return [
            wire
            for wire in self.wires
            if (not processes or wire.process in processes)
            and (wire.header.cwd not in foreign or wire.header.transport == "http" or wire in direct)
        ] or self.wires

    def _accepted(self, names: dict[int, str]) -> list[TranscriptParser]:
        conversations = {
            transcript.about.conversation
            for transcript in self.transcripts
            if not self.wires
            or transcript.source in self._join.proven
            or (transcript.source in self.presumed and self._could_be_served(transcript, names))
        }
        return [
            transcript for transcript in self.transcripts if transcript.about.conversation in conversations
        ]

    def _could_be_served(self, transcript: TranscriptParser, names: dict[int, str]) -> bool:
        """For a conversation with no call on the wire: whether nothing speaks against these being its servers."""
        wires = self.wires
        clients = {connection.client for wire in wires for connection in wire.connections.values()}
        if transcript.client not in clients or transcript.started < wires[0].started - START_UP_SECONDS:
            return False
        teed = self._by_told_name(transcript, names)
        answered = (
            call for call in transcript.calls if call.model_result and call.model_result.outcome is Outcome.OK
        )
        if any(call.kind == "tool" and call.server in teed for call in answered):
            return False
        if not all(wire.is_closed for wire in wires):
            return True
        calls_are_placed = bool(self._join.proven) or not any(wire.calls for wire in wires)
        return calls_are_placed and transcript.started <= max(wire.time for wire in wires)

    def _by_told_name(
        self, transcript: TranscriptParser, names: dict[int, str]
    ) -> dict[str, list[RecordingParser]]:
        """The recordings under each name that a transcript may give their server."""
        found: dict[str, list[RecordingParser]] = {}
        for name, launches in by_server(launches_of(self.wires), names).items():
            wires = list(dict.fromkeys(wire for wire, _ in launches))
            told = [self._join.server_names.get(wire.source, name) for wire in wires]
            found |= dict.fromkeys((name, transcript.client.tool_name(name), *told), wires)
        return found

    def _conversation_starts(
        self, transcripts: list[TranscriptParser], since: float
    ) -> dict[str | None, float]:
        self._wire_starts = {key: start for key, start in self._wire_starts.items() if start < since}
        for wire in self.wires:
            for call in calls_since(wire, since):
                if call.conversation and call.started < self._wire_starts.get(call.conversation, math.inf):
                    self._wire_starts[call.conversation] = call.started
        connections = [connection for _, connection in launches_of(self.wires)]
        claimed = {connection.conversation for connection in connections if connection.threads}
        found: list[tuple[str | None, float]] = [
            pair for pair in self._wire_starts.items() if pair[0] not in claimed
        ]
        found += [(transcript.about.conversation, transcript.started) for transcript in transcripts]
        found += [
            (each.conversation, each.started)
            for each in connections
            if each.conversation and each.stands_alone
        ]
        starts: dict[str | None, float] = {}
        for key, start in sorted(found, key=lambda pair: pair[1]):
            starts.setdefault(key, start)
        return starts or {None: 0.0}

    def _lay_out(self, keys: list[str | None]) -> None:
        """The sessions keep their identity by position, so a screen that shows one is not left holding an orphan."""
        kept = list(self._conversations.values())
        self._conversations = {}
        for position, key in enumerate(keys):
            if position < len(kept):
                conversation = kept[position]
            else:
                name = f"{self._name}.{position + 1}" if position else self._name
                conversation = SessionBuilder(name, self.files, self._measurer)
            conversation.key = key
            self._conversations[key] = conversation

    def _deal_calls(
        self,
        since: float,
        starts: dict[str | None, float],
        names: dict[int, str],
        transcripts: list[TranscriptParser],
    ) -> None:
        calls = []
        for wire in self.wires:
            name = self.files[wire.source].server = names[wire.source]
            for call in calls_since(wire, since):
                call.server = name
                calls.append(call)
        for transcript in transcripts:
            teed = self._by_told_name(transcript, names)
            unpaired: dict[str, list[Call]] = {}
            for call in calls_since(transcript, since):
                if id(call) not in self._join.partners:
                    unpaired.setdefault(call.server, []).append(call)
                    calls.append(call)
            for server, own in unpaired.items():
                _place_off_wire(own, transcript.client, teed.get(server, []), names)
        calls.sort(key=started_at)
        is_counterfactual = any("counterfactual" in wire.labels for wire in self.wires)
        for conversation in self._conversations.values():
            conversation.rewind(since, is_counterfactual)
        candidates = cache(self._candidates)
        for call in calls:
            if (owner := self._conversations.get(call.conversation)) is None:
                # A call that names no conversation belongs to the latest one to have started.
                keys = candidates(call.source, call.conversation)
                latest = bisect_right(keys, call.started, key=starts.__getitem__) - 1
                owner = self._conversations[keys[max(0, latest)]]
            owner.add(call)

    def _candidates(self, source: int, client: str | None) -> list[str | None]:
        """The conversations that may have made a call on this recording, oldest first."""
        wire = next(wire for wire in self.wires if wire.source == source)
        threads = wire.connections[client].threads if client in wire.connections else ()
        keys = [key for key in self._conversations if wire in self._wires_of(key)]
        return [key for key in keys if key in threads] or keys or list(self._conversations)


def _count_listed(wire: RecordingParser) -> int:
    return sum(len(connection.menu.known) for connection in wire.connections.values())


def _place_off_wire(
    calls: list[Call], client: Client, wires: list[RecordingParser], names: dict[int, str]
) -> None:
    """Give calls that only a transcript tells of the wire's names, and say whether their server missed them."""
    listed = {client.tool_name(tool): tool for _, each in launches_of(wires) for tool in each.menu.known}
    spans = [(wire.started, wire.time if wire.is_closed and not wire.exit else math.inf) for wire in wires]
    for call in calls:
        was_listening = any(start <= call.started <= end for start, end in spans)
        call.on_wire = False if call.model_result and was_listening else None
        if wires:
            call.server, call.tool = names[wires[0].source], plain_name(listed.get(call.tool, call.tool))
