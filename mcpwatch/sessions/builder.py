"""Keep one session up to date: its calls and their retry links, and the facts around them."""

from bisect import bisect_left
from itertools import count

from msgspec.structs import replace

from mcpwatch.clients.registry import UNKNOWN
from mcpwatch.metrics.measure import Measurer, optional_name, plain_name
from mcpwatch.model import BLOCK, Call, Labels, Request, Session, Source, State, started_at
from mcpwatch.protocol.recording_parser import RecordingParser
from mcpwatch.retries.links import find_link
from mcpwatch.sessions.menu_in_context import InContext
from mcpwatch.sessions.servers import gather_servers
from mcpwatch.sessions.serving import could_serve, launches_of
from mcpwatch.sessions.transcript_parser import TranscriptParser

_stamps = count(1)


class SessionBuilder:
    def __init__(self, name: str, files: list[Source], measurer: Measurer) -> None:
        tokenizer = measurer.counter.tokenizer
        self.key: str | None = None
        self.session = Session(
            name,
            tokenizer.name,
            files,
            tokenizer_family=tokenizer.family,
            menu_overhead=tokenizer.menu_overhead,
        )
        self._measurer = measurer
        self._in_context = InContext(measurer)
        self._first_uses: dict[tuple[str, str], Call] = {}
        self._links_retries = True

    def rewind(self, since: float, is_counterfactual: bool) -> None:
        """Forget the calls that started at `since` or later; they are about to be added again."""
        session = self.session
        self._links_retries = not is_counterfactual
        kept = changed = bisect_left(session.calls, since, key=started_at)
        for call in session.calls[kept:]:
            if (
                call.retry
                and call.retry.of < kept
                and session.calls[call.retry.of].retried_at == call.started
            ):
                session.calls[call.retry.of].retried_at = None
                changed = min(changed, call.retry.of)
        del session.calls[kept:]
        del session.others[bisect_left(session.others, since, key=started_at) :]
        while self._first_uses and next(reversed(self._first_uses.values())).started >= since:
            self._first_uses.popitem()
        blocks = -(-kept // BLOCK)
        session.stamps[changed // BLOCK :] = [next(_stamps) for _ in range(changed // BLOCK, blocks)]

    def add(self, call: Call) -> None:
        session = self.session
        if call.kind != "tool":
            session.others.append(call)
            return
        calls = session.calls
        call.n, call.retried_at, call.retry = len(calls), None, None
        if call.n % BLOCK == 0:
            session.stamps.append(next(_stamps))
        calls.append(call)
        self._first_uses.setdefault((call.server, call.tool), call)
        if self._links_retries:
            normal = self._measurer.rule_for(call.server, call.tool).repeats_are_normal
            call.retry = find_link(calls, call.n, normal)
        if call.retry and calls[call.retry.of].retried_at is None:
            calls[call.retry.of].retried_at = call.started
            session.stamps[call.retry.of // BLOCK] = next(_stamps)

    def describe(
        self,
        wires: list[RecordingParser],
        names: dict[int, str],
        aliases: dict[str, str],
        transcripts: list[TranscriptParser],
        is_alone: bool,
    ) -> None:
        session = self.session
        self._describe_span(wires, transcripts, is_alone)
        served = launches_of(wires)
        if not is_alone:
            served = could_serve(wires, names, self.key, session.started, session.ended)
            wires = list(dict.fromkeys(wire for wire, _ in served)) or wires
        servers = gather_servers(served, names, aliases)
        session.servers = [log.server for log in servers]
        session.faults = [
            replace(fault, server=names[wire.source])
            for wire, connection in served
            for fault in connection.faults.values()
        ]
        traces = [*wires, *transcripts]
        session.used = [trace.source for trace in traces]
        session.unreadable_lines = sum(trace.unreadable_lines + trace.is_torn for trace in traces)
        labels = {key: value for wire in wires for key, value in wire.labels.items()}
        recorded = Labels(*(optional_name(labels.get(key)) for key in Labels.__struct_fields__))
        if recorded != session.recorded_labels:
            session.recorded_labels, session.labels = recorded, replace(recorded)
        session.state = _state(wires, transcripts)
        session.timed = bool(wires) or all(transcript.timed for transcript in transcripts)
        session.cwd = optional_name(wires[0].header.cwd) if wires else None
        client, session.client, session.client_version = UNKNOWN, None, None
        for _, connection in served:
            if connection.client_info:
                client = connection.client
                name = connection.client_info.get("name") if client is UNKNOWN else client.name
                session.client = optional_name(name)
                session.client_version = optional_name(connection.client_info.get("version"))
        if transcripts:
            client = transcripts[0].client
            session.client = client.name
        self._describe_transcripts(transcripts)
        told = next((transcript.menus for transcript in transcripts if transcript.menus), [])
        session.menus_in_context = self._in_context.steps(
            client, told, servers, list(self._first_uses.values())
        )

    def _describe_span(
        self, wires: list[RecordingParser], transcripts: list[TranscriptParser], is_alone: bool
    ) -> None:
        session = self.session
        traces = [transcript for transcript in transcripts if transcript.timed or not wires]
        timestamps = [timestamp for trace in traces for timestamp in (trace.started, trace.time)]
        if is_alone:
            timestamps += [timestamp for wire in wires for timestamp in (wire.started, wire.time)]
        else:  # the tees outlive this conversation, so only its own traffic tells when it ran
            own = [connection for _, connection in launches_of(wires) if connection.conversation == self.key]
            timestamps += [
                timestamp
                for connection in own
                for timestamp in (connection.started, connection.last_answered)
            ]
            for calls in (session.calls, session.others):
                timestamps += [call.started for call in calls[:1]]
                timestamps += [call.ended or call.started for call in calls[-BLOCK:]]
        session.started, session.ended = min(timestamps, default=0.0), max(timestamps, default=0.0)

    def _describe_transcripts(self, transcripts: list[TranscriptParser]) -> None:
        session = self.session
        requests: dict[str, Request] = {}
        # A transcript that was presumed to belong here may since have turned out not to.
        session.totals = session.model = session.provider = session.window = None
        session.missing_servers = []
        for transcript in reversed(transcripts):  # the main thread comes first, so it has the last word
            about = transcript.about
            session.client_version = optional_name(about.version) or session.client_version
            session.model = optional_name(about.model) or session.model
            session.provider = optional_name(about.provider) or session.provider
            session.cwd = optional_name(about.cwd) or session.cwd
            session.window = about.window or session.window
            if about.missing_servers is not None:
                session.missing_servers = [plain_name(name) for name in about.missing_servers]
            for key, request in transcript.requests.items():
                if key not in requests or request.usage.output is not None:
                    requests[key] = request
            if transcript.totals and transcript.totals.usage:
                session.totals = transcript.totals
        session.requests = sorted(requests.values(), key=lambda request: request.time)


def _state(wires: list[RecordingParser], transcripts: list[TranscriptParser]) -> State:
    if any(not trace.is_closed for trace in wires or transcripts):
        return State.LIVE
    if transcripts:
        finished = transcripts[0].totals or any(each.totals and each.totals.usage for each in transcripts)
        # The transcript holds every call, so it does not matter if the client then killed its servers.
        return State.COMPLETE if finished else State.INCOMPLETE
    return State.COMPLETE if all(wire.has_end for wire in wires) else State.INCOMPLETE
