"""Keep one conversation's session up to date: its calls and their retry links, and the facts around them."""

from bisect import bisect_left
from collections.abc import Callable

from msgspec.structs import replace

from mcpwatch.clients.base import Client
from mcpwatch.clients.events import MenuShown
from mcpwatch.clients.registry import UNKNOWN
from mcpwatch.clients.settings import SettingsScope
from mcpwatch.metrics.measure import Measurer, optional_name, plain_name
from mcpwatch.model import TEXT_LABELS, Call, Labels, Request, Session, Source, State, started_at
from mcpwatch.protocol.recording_parser import RecordingParser
from mcpwatch.retries.gateways import is_lookup
from mcpwatch.retries.links import find_link
from mcpwatch.sessions.menu_in_context import MenuPricer
from mcpwatch.sessions.servers import Launch, ServerLog, gather_servers, launches_of, launches_serving
from mcpwatch.sessions.transcript_parser import TranscriptParser

LAST_CALLS = 256  # the call that ends last is taken to be among these


class CallList:
    """Calls in the order sent. The parsers go on changing them, so snapshots get copies."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self._copies: list[Call] = []
        self._current = 0  # how many of the copies still equal their calls

    def changed(self, index: int) -> None:
        self._current = min(self._current, index)

    def truncate(self, since: float) -> list[Call]:
        """Remove and return the calls that started at `since` or later."""
        kept = bisect_left(self.calls, since, key=started_at)
        self.calls, removed = self.calls[:kept] if kept < len(self.calls) else self.calls, self.calls[kept:]
        self.changed(kept)
        return removed

    def copies(self) -> list[Call]:
        start, fresh = self._current, [replace(call) for call in self.calls[self._current :]]
        self._current = len(self.calls)
        for index, call in enumerate(fresh, start):
            if not call.has_token_counts:  # the tokenizer will still write to it and to its results
                call.server_result = call.server_result and replace(call.server_result)
                call.model_result = call.model_result and replace(call.model_result)
                self.changed(index)
        self._copies = self._copies[:start] + fresh
        return self._copies


class SessionBuilder:
    """Takes one conversation's calls in the order sent, numbers them and links retries."""

    def __init__(
        self, measurer: Measurer, conversation: str | None, known_menu: Callable[[str], ServerLog | None]
    ) -> None:
        self._measurer = measurer
        self._known_menu = known_menu
        self._conversation = conversation
        self._tool_calls, self._others = CallList(), CallList()
        self._menu_pricers: dict[str, MenuPricer] = {}  # by agent
        self._first_uses: dict[tuple[str, str], Call] = {}
        self._attempts: list[Call] = []
        self._gateways: dict[str, float] = {}  # by server, when its gateway was first called
        self._links_retries = True
        self._session = Session("", "")  # all but its id, files and calls

    def rewind(self, since: float, is_counterfactual: bool) -> None:
        """Forget the calls that started at `since` or later; they are about to be added again."""
        self._links_retries = not is_counterfactual
        removed, calls = self._tool_calls.truncate(since), self._tool_calls.calls
        for call in removed:
            if call.retry and call.retry.of < len(calls) and calls[call.retry.of].retried_at == call.started:
                self._set_retried(call.retry.of, None)
        self._others.truncate(since)
        del self._attempts[bisect_left(self._attempts, since, key=started_at) :]
        self._gateways = {server: time for server, time in self._gateways.items() if time < since}
        while self._first_uses and next(reversed(self._first_uses.values())).started >= since:
            self._first_uses.popitem()

    def add(self, call: Call) -> None:
        if call.kind != "tool":
            self._others.calls.append(call)
            return
        calls = self._tool_calls.calls
        call.n, call.retried_at, call.retry = len(calls), None, None
        calls.append(call)
        self._first_uses.setdefault((call.server, call.listed_tool), call)
        if call.gateway and call.server not in self._gateways:
            self._gateways[call.server] = call.started
            self._mark_earlier_lookups(call.server)
        call.is_lookup = self._is_lookup(call)
        if self._links_retries and call.is_attempt:
            self._attempts.append(call)
            normal = self._measurer.rule_for(call.server, call.tool).repeats_are_normal
            call.retry = find_link(self._attempts, normal)
        if call.retry and calls[call.retry.of].retried_at is None:
            self._set_retried(call.retry.of, call.started)

    def _is_lookup(self, call: Call) -> bool:
        if (told := self._measurer.rule_for(call.server, call.tool).lookup) is not None:
            return told
        has_gateway = call.server in self._gateways or call.gateway_in_menu
        return not call.gateway and has_gateway is not False and is_lookup(call.tool, bool(has_gateway))

    def _mark_earlier_lookups(self, server: str) -> None:
        """Without its menu, a server is only known to have a gateway once that is called."""
        for call in self._tool_calls.calls:
            if call.server == server and not call.is_lookup and self._is_lookup(call):
                call.is_lookup, call.retry = True, None
                self._set_retried(call.n, None)

    def _set_retried(self, n: int, time: float | None) -> None:
        self._tool_calls.calls[n].retried_at = time
        self._tool_calls.changed(n)

    def snapshot(self, id: str, files: list[Source], copy_calls: bool) -> Session:
        calls, others = (
            each.copies() if copy_calls else each.calls for each in (self._tool_calls, self._others)
        )
        return replace(self._session, id=id, files=files, calls=calls, others=others)

    def update_metadata(
        self,
        recordings: list[RecordingParser],
        names: dict[int, str],
        aliases: dict[str, str],
        transcripts: list[TranscriptParser],
        is_alone: bool,
    ) -> None:
        """Work out all but the calls afresh. `is_alone` is false when other conversations share these recordings."""
        tokenizer = self._measurer.counter.tokenizer
        session = self._session = Session(
            "", tokenizer.name, tokenizer_family=tokenizer.family, menu_overhead=tokenizer.menu_overhead
        )
        session.started, session.ended = self._span(recordings, transcripts, is_alone)
        launches = launches_of(recordings)
        if not is_alone:
            launches = launches_serving(launches, names, self._conversation, session.started, session.ended)
            recordings = list(dict.fromkeys(recording for recording, _ in launches)) or recordings
        servers = gather_servers(launches, names, aliases)
        session.servers = [log.server for log in servers]
        session.faults = [
            replace(fault, server=names[recording.source], places=list(fault.places))
            for recording, connection in launches
            for fault in connection.faults.values()
        ]
        parsers = [*recordings, *transcripts]
        session.used_files = [parser.source for parser in parsers]
        session.unreadable_lines = sum(parser.unreadable_lines + parser.is_torn for parser in parsers)
        labels = {key: value for recording in recordings for key, value in recording.labels.items()}
        session.labels = Labels(scores=None, **{key: optional_name(labels.get(key)) for key in TEXT_LABELS})
        session.recorded_labels = session.labels
        session.state = _state(recordings, transcripts)
        session.timed = bool(recordings) or all(transcript.timed for transcript in transcripts)
        session.cwd = optional_name(recordings[0].header.cwd) if recordings else None
        client = _describe_client(session, launches, transcripts)
        _describe_transcripts(session, transcripts)
        scope = SettingsScope(session.cwd, transcripts[0].path if transcripts else None, session.started)
        shown = {agent: menus for each in reversed(transcripts) for agent, menus in each.menus.items()}
        shown.setdefault("", [])
        servers += self._unrecorded_servers(client, servers, shown[""][-1:]) if transcripts else []
        for agent, menus in shown.items():
            pricer = self._menu_pricers.setdefault(agent, MenuPricer(self._measurer))
            session.subagent_menus[agent] = pricer.steps(
                client, menus, servers, [*self._first_uses.values()], scope
            )
        session.menus_in_context = session.subagent_menus.pop("")
        session.shown_tools = _shown_tools(shown[""][-1]) if shown[""] else {}

    def _unrecorded_servers(
        self, client: Client, servers: list[ServerLog], menus: list[MenuShown]
    ) -> list[ServerLog]:
        """The last known listings of the servers that only the transcript names."""
        named = [server for server, _ in self._first_uses]
        named += [server for menu in menus for server in (*menu.texts, *(key[0] for key in menu.definitions))]
        recorded = {client.tool_name(name) for log in servers for name in (log.server.name, log.alias)}
        unrecorded = (name for name in dict.fromkeys(named) if client.tool_name(name) not in recorded)
        return [*filter(None, map(self._known_menu, unrecorded))]

    def _span(
        self, recordings: list[RecordingParser], transcripts: list[TranscriptParser], is_alone: bool
    ) -> tuple[float, float]:
        timed = [transcript for transcript in transcripts if transcript.timed or not recordings]
        times = [time for parser in timed for time in (parser.started, parser.time)]
        if is_alone:
            times += [time for recording in recordings for time in (recording.started, recording.time)]
        else:  # the tees outlive this conversation, so only its own traffic tells when it ran
            own = [each for _, each in launches_of(recordings) if each.conversation == self._conversation]
            times += [time for connection in own for time in (connection.started, connection.last_answered)]
            for calls in (self._tool_calls.calls, self._others.calls):
                times += [call.started for call in calls[:1]]
                times += [call.ended or call.started for call in calls[-LAST_CALLS:]]
        return min(times, default=0.0), max(times, default=0.0)


def _shown_tools(menu: MenuShown) -> dict[str, list[str]]:
    """The tool names of each server whose full list the transcript shows."""
    waiting = {server for server, _ in menu.deferred}
    names: dict[str, list[str]] = {}
    for server, tool in (*menu.deferred, *menu.definitions):
        if server in waiting or not (menu.all_loaded or menu.deferral):
            names.setdefault(server, []).append(tool)
    return {plain_name(server): sorted(map(plain_name, tools)) for server, tools in names.items()}


def _describe_client(session: Session, launches: list[Launch], transcripts: list[TranscriptParser]) -> Client:
    client = UNKNOWN
    for _, connection in launches:
        if connection.client_info:
            client = connection.client
            session.client = optional_name(
                connection.client_info.get("name") if client is UNKNOWN else client.name
            )
            session.client_version = optional_name(connection.client_info.get("version"))
    if transcripts:
        client = transcripts[0].client
        if not (client.is_shared_format and session.client):
            session.client = client.name
    return client


def _describe_transcripts(session: Session, transcripts: list[TranscriptParser]) -> None:
    requests: dict[str, Request] = {}
    for transcript in reversed(transcripts):  # the main thread comes first, so its facts win
        facts = transcript.metadata
        session.client_version = optional_name(facts.version) or session.client_version
        session.model = optional_name(facts.model) or session.model
        session.provider = optional_name(facts.provider) or session.provider
        session.cwd = optional_name(facts.cwd) or session.cwd
        session.window = facts.window or session.window
        if transcript.title is not None:
            session.title, session.prompt_digest = transcript.title, transcript.prompt_digest
        session.has_copied_calls |= bool(facts.has_copied_calls)
        if facts.missing_servers is not None:
            session.missing_servers = [plain_name(name) for name in facts.missing_servers]
        for key, request in transcript.requests.items():
            if key not in requests or request.usage.output is not None:
                requests[key] = request
        if transcript.totals and transcript.totals.usage:
            session.totals = transcript.totals
    session.requests = sorted(requests.values(), key=lambda request: request.time)
    reported = session.totals.usage if session.totals and transcripts[0].is_saved else None
    if reported and reported.total < sum(request.usage.total for request in session.requests):
        session.totals = None  # a saved transcript can span several runs, and these are the last one's


def _state(recordings: list[RecordingParser], transcripts: list[TranscriptParser]) -> State:
    if any(not parser.is_closed for parser in recordings or transcripts):
        return State.LIVE
    if transcripts:
        finished = transcripts[0].totals or any(each.totals and each.totals.usage for each in transcripts)
        # The transcript holds every call, so it does not matter if the client then killed its servers.
        return State.COMPLETE if finished else State.INCOMPLETE
    return State.COMPLETE if all(recording.is_complete for recording in recordings) else State.INCOMPLETE
