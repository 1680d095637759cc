"""Pair each call on the wire with the same call in a transcript."""

import math
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict

from mcpwatch.clients.base import Client
from mcpwatch.model import Call, started_at
from mcpwatch.protocol.file_parser import FileParser
from mcpwatch.protocol.recording_parser import RecordingParser
from mcpwatch.sessions.transcript_parser import TranscriptParser

CLOCK_SLACK = 2.0  # seconds

_Likeness = tuple[str, str, int]


def calls_since(trace: FileParser, timestamp: float) -> list[Call]:
    return trace.calls[bisect_left(trace.calls, timestamp, key=started_at) :]


class Join:
    """Calls are paired by the id that the client put on the wire, or else by name, arguments and order."""

    def __init__(self) -> None:
        self.partners: dict[int, Call] = {}  # id() of a transcript's call -> the call that stands for it
        self.proven: set[int] = set()  # the transcripts with a call on the wire
        self.server_names: dict[int, str] = {}  # a recording -> what the client calls its server
        self.processes: dict[str | None, frozenset[int]] = {}  # a conversation -> those that served it
        self._taken: dict[int, int] = defaultdict(int)
        self._wire_by_id: dict[str, Call] = {}
        self._wire_by_likeness: dict[_Likeness, list[Call]] = defaultdict(list)
        self._told_by_id: dict[tuple[str | None, str | None], Call] = {}
        self._unpaired: list[tuple[TranscriptParser, Call]] = []

    def update(self, wires: list[RecordingParser], transcripts: list[TranscriptParser]) -> float:
        """Pair what is new, and copy what the transcripts add. Returns the start of the earliest call changed."""
        earliest = math.inf
        for wire in wires:
            for call in self._new_calls(wire):
                if call.use_id:
                    self._wire_by_id[call.use_id] = call
                else:
                    insort(
                        self._wire_by_likeness[_likeness(call, transcripts[0].client)], call, key=started_at
                    )
        for transcript in transcripts:
            for call in self._new_calls(transcript):
                first = self._told_by_id.setdefault((transcript.about.conversation, call.use_id), call)
                if first is not call:
                    self.partners[id(call)] = first  # the same conversation, in a second file
                elif call.kind in ("tool", "resource"):
                    self._unpaired.append((transcript, call))
        by_source = {wire.source: wire for wire in wires}
        unpaired, self._unpaired = self._unpaired, []
        for transcript, told in unpaired:
            if sent := self._on_wire(transcript, told, by_source):
                self._pair(transcript, told, by_source[sent.source], sent)
            elif wires:
                self._unpaired.append((transcript, told))
        for transcript in transcripts:
            for told in calls_since(transcript, transcript.changed_since):
                told.conversation = transcript.about.conversation
                if (sent := self.partners.get(id(told))) and sent.on_wire:
                    _merge(told, sent, transcript)
                    earliest = min(earliest, sent.started)
        return earliest

    def _pair(self, transcript: TranscriptParser, told: Call, wire: RecordingParser, sent: Call) -> None:
        conversation = transcript.about.conversation
        self.partners[id(told)] = sent
        self.proven.add(transcript.source)
        self.processes[conversation] = self.processes.get(conversation, frozenset()) | {wire.process}
        if told.server:
            self.server_names.setdefault(sent.source, told.server)
        if conversation and sent.conversation and (client := wire.connections.get(sent.conversation)):
            client.threads.add(conversation)
        transcript.touch(told)

    def _new_calls(self, trace: FileParser) -> list[Call]:
        calls = trace.calls[self._taken[trace.source] :]
        self._taken[trace.source] += len(calls)
        return calls

    def _on_wire(
        self, transcript: TranscriptParser, told: Call, wires: dict[int, RecordingParser]
    ) -> Call | None:
        if told.use_id in self._wire_by_id:
            return self._wire_by_id.pop(told.use_id)
        alike = self._wire_by_likeness.get(_likeness(told, transcript.client))
        if not alike:
            return None
        earliest, latest = -math.inf, math.inf
        if transcript.timed:  # another conversation may have made the same call at another time
            turn = transcript.requests.get(told.turn or "")
            earliest = min(told.started, turn.time if turn else math.inf) - CLOCK_SLACK
            latest = (told.ended or math.inf) + CLOCK_SLACK
        sources = self._sources_of(told.server, transcript.client, wires)
        for at in range(
            bisect_left(alike, earliest, key=started_at), bisect_right(alike, latest, key=started_at)
        ):
            if alike[at].source in sources:
                return alike.pop(at)
        return None

    def _sources_of(self, server: str, client: Client, wires: dict[int, RecordingParser]) -> set[int]:
        """The recordings that may be of the server that the client calls this."""
        names = {
            source: self.server_names.get(source) or client.tool_name(wire.header.name or "")
            for source, wire in wires.items()
        }
        is_known = server in names.values()
        return {
            source
            for source, name in names.items()
            if not server or name in (server, "") or not (is_known or source in self.server_names)
        }


def _likeness(call: Call, client: Client) -> _Likeness:
    if call.kind == "resource":
        return call.kind, "", 0  # clients read resources through a tool of their own, with its own arguments
    return call.kind, client.tool_name(call.tool), call.argument_digest


def _merge(told: Call, sent: Call, transcript: TranscriptParser) -> None:
    sent.use_id, sent.turn, sent.agent = told.use_id, told.turn, told.agent
    sent.conversation = transcript.about.conversation
    # A result with no line is only the transcript's ending.
    if told.model_result and told.model_result.offset >= 0:
        sent.model_result = told.model_result
