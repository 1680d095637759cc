"""Put the recordings and transcripts of one agent process together, as a session per conversation.

An update goes back to the earliest call that changed and redoes everything from there, so following a
growing file and reading it afresh give the same sessions.
"""

import math
from bisect import bisect_right

from mcpwatch.analysis.calls import Outcome
from mcpwatch.analysis.conversation import Conversation
from mcpwatch.analysis.join import Join, calls_since, started_at
from mcpwatch.analysis.measures import Measurer
from mcpwatch.analysis.servers import name_servers
from mcpwatch.analysis.session import Session, Source
from mcpwatch.analysis.transcript import TranscriptTrace
from mcpwatch.analysis.wire import WireTrace

START_UP_SECONDS = 30  # a client may open its transcript this long before it starts its servers


class Assembly:
    def __init__(self, name: str, measurer: Measurer) -> None:
        self.files: list[Source] = []
        self.wires: list[WireTrace] = []
        self.transcripts: list[TranscriptTrace] = []
        # Transcripts that no other agent process could own, so they need no call on the wire as proof.
        self.presumed: set[int] = set()
        self._name = name
        self._measurer = measurer
        self._join = Join()
        self._conversations: dict[str | None, Conversation] = {}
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
        transcripts = self._accepted(set(names.values()))
        starts = self._conversation_starts(transcripts, since)
        shape = (names, [transcript.source for transcript in transcripts], starts)
        if shape != self._shape:
            self._shape, since = shape, -math.inf
            self._lay_out(list(starts))
        if since < math.inf:
            self._deal_calls(since, starts, names, transcripts)
        for key, conversation in self._conversations.items():
            own = [transcript for transcript in transcripts if transcript.about.conversation == key]
            conversation.describe(self.wires, names, own, is_alone=len(starts) == 1)

    def _accepted(self, teed: set[str]) -> list[TranscriptTrace]:
        conversations = {
            transcript.about.conversation
            for transcript in self.transcripts
            if not self.wires
            or transcript.source in self._join.proven
            or (transcript.source in self.presumed and self._could_be_served(transcript, teed))
        }
        return [
            transcript for transcript in self.transcripts if transcript.about.conversation in conversations
        ]

    def _could_be_served(self, transcript: TranscriptTrace, teed: set[str]) -> bool:
        """For a conversation with no call on the wire: whether nothing speaks against these being its servers."""
        wires = self.wires
        clients = {connection.client for wire in wires for connection in wire.connections.values()}
        if transcript.client not in clients or transcript.started < wires[0].started - START_UP_SECONDS:
            return False
        answered = (
            call for call in transcript.calls if call.received and call.received.outcome is Outcome.OK
        )
        if any(call.kind == "tool" and call.server in teed for call in answered):
            return False
        if not all(wire.is_closed for wire in wires):
            return True
        calls_are_placed = bool(self._join.proven) or not any(wire.calls for wire in wires)
        return calls_are_placed and transcript.started <= max(wire.time for wire in wires)

    def _conversation_starts(
        self, transcripts: list[TranscriptTrace], since: float
    ) -> dict[str | None, float]:
        self._wire_starts = {key: start for key, start in self._wire_starts.items() if start < since}
        for wire in self.wires:
            for call in calls_since(wire, since):
                if call.conversation and call.started < self._wire_starts.get(call.conversation, math.inf):
                    self._wire_starts[call.conversation] = call.started
        found: list[tuple[str | None, float]] = [*self._wire_starts.items()]
        found += [(transcript.about.conversation, transcript.started) for transcript in transcripts]
        found += [
            (connection.conversation, connection.started)
            for wire in self.wires
            for connection in wire.connections.values()
            if connection.conversation and connection.stands_alone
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
                conversation = Conversation(name, self.files, self._measurer)
            conversation.key = key
            self._conversations[key] = conversation

    def _deal_calls(
        self,
        since: float,
        starts: dict[str | None, float],
        names: dict[int, str],
        transcripts: list[TranscriptTrace],
    ) -> None:
        calls = []
        for wire in self.wires:
            name = self.files[wire.source].server = names[wire.source]
            for call in calls_since(wire, since):
                call.server = name
                calls.append(call)
        teed = {*names.values(), *self._join.server_names.values()}
        listening_since = min((wire.started for wire in self.wires), default=math.inf)
        for transcript in transcripts:
            for call in calls_since(transcript, since):
                if id(call) not in self._join.partners:
                    missed = call.received and call.server in teed and call.started >= listening_since
                    call.on_wire = False if missed else None
                    calls.append(call)
        calls.sort(key=started_at)
        conversations, start_times = list(self._conversations.values()), list(starts.values())
        for conversation in conversations:
            conversation.rewind(
                since, is_counterfactual=any("counterfactual" in w.labels for w in self.wires)
            )
        for call in calls:
            # A call that names no conversation belongs to the latest one to have started.
            owner = self._conversations.get(call.conversation)
            (owner or conversations[max(0, bisect_right(start_times, call.started) - 1)]).add(call)
