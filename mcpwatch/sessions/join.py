"""Join each call on the wire to the same call in a transcript."""

import math
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict

from mcpwatch.clients.base import Client
from mcpwatch.model import Call, started_at
from mcpwatch.protocol.file_parser import FileParser
from mcpwatch.protocol.recording_parser import RecordingParser
from mcpwatch.sessions.transcript_parser import TranscriptParser

CLOCK_SLACK = 2.0  # seconds by which a transcript's time for a call may be off

_Signature = tuple[str, str, int]


class CallJoin:
    """Joins by the id that the client put on the wire, or else by name, arguments, time and order.

    The wire's call stands for both, and takes on what the transcript adds: the turn and the model's result.
    """

    def __init__(self) -> None:
        self.server_names: dict[int, str] = {}  # a recording -> what the client calls its server
        self._joined: dict[
            tuple[int, str | None], Call
        ] = {}  # a transcript's call -> the one that stands for it
        self._seen: dict[int, int] = defaultdict(int)  # how many of each file's calls
        self._wire_by_id: dict[str, Call] = {}
        self._wire_by_signature: dict[_Signature, list[Call]] = defaultdict(list)
        self._uses_by_id: dict[tuple[str, str | None], Call] = {}
        self._waiting: list[tuple[TranscriptParser, Call]] = []

    def is_joined(self, use: Call) -> bool:
        return (use.source, use.use_id) in self._joined

    def update(self, recordings: list[RecordingParser], transcripts: list[TranscriptParser]) -> float:
        """Join what is new. Returns the start of the earliest call that changed."""
        for recording in recordings:
            for call in self._new_calls(recording):
                if call.use_id:
                    self._wire_by_id[call.use_id] = call
                else:
                    insort(
                        self._wire_by_signature[_signature(call, transcripts[0].client)], call, key=started_at
                    )
        for transcript in transcripts:
            for use in self._new_calls(transcript):
                first = self._uses_by_id.setdefault((transcript.conversation, use.use_id), use)
                if first is not use:  # the same conversation, in a second file
                    self._joined[use.source, use.use_id] = first
                elif use.kind in ("tool", "resource"):
                    self._waiting.append((transcript, use))
        if recordings:
            by_source = {recording.source: recording for recording in recordings}
            self._waiting = [pair for pair in self._waiting if not self._join(*pair, by_source)]
        earliest = math.inf
        for transcript in transcripts if self._joined else ():
            for use in transcript.calls_since(transcript.changed_since):
                if (joined := self._joined.get((use.source, use.use_id))) and joined.on_wire:
                    _copy_from_transcript(use, joined)
                    earliest = min(earliest, joined.started)
        return earliest

    def _new_calls(self, parser: FileParser) -> list[Call]:
        calls = parser.calls[self._seen[parser.source] :]
        self._seen[parser.source] += len(calls)
        return calls

    def _join(self, transcript: TranscriptParser, use: Call, recordings: dict[int, RecordingParser]) -> bool:
        call = self._wire_by_id.pop(use.use_id or "", None) or self._take_alike(transcript, use, recordings)
        if call is None:
            return False
        self._joined[use.source, use.use_id] = call
        if use.server:
            self.server_names.setdefault(call.source, use.server)
        if call.conversation and (caller := recordings[call.source].connections.get(call.conversation)):
            caller.threads.add(transcript.conversation)
        transcript.touch(use)
        return True

    def _take_alike(
        self, transcript: TranscriptParser, use: Call, recordings: dict[int, RecordingParser]
    ) -> Call | None:
        alike = self._wire_by_signature.get(_signature(use, transcript.client))
        if not alike:
            return None
        earliest, latest = -math.inf, math.inf
        if transcript.timed:  # another conversation may have made the same call at another time
            turn = transcript.requests.get(use.turn or "")
            earliest = min(use.started, turn.time if turn else math.inf) - CLOCK_SLACK
            latest = (use.ended or math.inf) + CLOCK_SLACK
        sources = self._sources_of(use.server, transcript.client, recordings)
        for at in range(
            bisect_left(alike, earliest, key=started_at), bisect_right(alike, latest, key=started_at)
        ):
            if alike[at].source in sources:
                return alike.pop(at)
        return None

    def _sources_of(self, server: str, client: Client, recordings: dict[int, RecordingParser]) -> set[int]:
        """The recordings that may be of the server that the client calls this."""
        names = {
            source: self.server_names.get(source) or client.tool_name(recording.header.name or "")
            for source, recording in recordings.items()
        }
        is_known = server in names.values()
        return {
            source
            for source, name in names.items()
            if not server or name in (server, "") or not (is_known or source in self.server_names)
        }


def _signature(call: Call, client: Client) -> _Signature:
    if call.kind == "resource":
        return call.kind, "", 0  # clients read resources through a tool of their own, with its own arguments
    return call.kind, client.tool_name(call.tool), call.argument_digest


def _copy_from_transcript(use: Call, call: Call) -> None:
    call.use_id, call.turn, call.agent, call.conversation = use.use_id, use.turn, use.agent, use.conversation
    call.cues = use.cues
    if use.model_result and use.model_result.offset >= 0:  # not one that only marks the transcript's end
        call.model_result = use.model_result
