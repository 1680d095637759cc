"""Set a rerun beside its original fairly: the same calls on both sides, counted the same way."""

import operator
from collections import Counter
from functools import reduce
from pathlib import Path

from msgspec.structs import replace

from mcpwatch.metrics.session import metrics_of
from mcpwatch.metrics.summary import SessionSummary, summarize
from mcpwatch.model import Call, Outcome, Session
from mcpwatch.sessions.loader import SessionLoader
from mcpwatch.sessions.matching import SessionFiles
from mcpwatch.sessions.store import SessionStore
from mcpwatch.text import counted

RERUN = "rerun"  # the `counterfactual` label of one

Sameness = tuple[str, int]  # a tool, and the digest of its arguments


def was_answered(call: Call) -> bool:
    return call.outcome is not Outcome.CANCELLED and call.result is not None and call.result.offset >= 0


def on_the_wire(store: SessionStore, session: Session, server: str) -> tuple[Session, dict[int, Call]]:
    """One server's calls by number, and the session that holds them.

    A rerun has no transcript, so its original is counted without one too, if the wire saw those calls.
    """
    own = {call.n: call for call in session.calls if call.server == server}
    numbers = {_place(session, call): call.n for call in own.values() if call.on_wire}
    if numbers and session.has_transcript:
        scans = filter(None, (store.catalog.recording(Path(path)) for path in session.sources))
        files = SessionFiles([[scan.facts.file for scan in scans]], [], {})
        for seen in SessionLoader(store, lambda: files).load():
            if calls := {
                numbers[place]: call for call in seen.calls if (place := _place(seen, call)) in numbers
            }:
                return seen, calls
    return session, own


def _place(session: Session, call: Call) -> tuple[str, int, int]:
    return session.files[call.source].path, call.offset, call.item


def on_same_calls(store: SessionStore, runs: list[SessionSummary]) -> list[SessionSummary]:
    """Reruns and at most one other run are cut down to the calls that all of them made. Others stay as they are."""
    sessions = [run.session for run in runs if run.session]
    reruns = [session for session in sessions if session.labels.counterfactual == RERUN]
    servers = {call.server for session in reruns for call in session.calls}
    if len(servers) != 1 or len(runs) < 2 or len(sessions) < len(runs) or len(runs) - len(reruns) > 1:
        return runs
    server = servers.pop()
    views = [on_the_wire(store, session, server) for session in sessions]
    answered = [list(filter(was_answered, calls.values())) for _, calls in views]
    shared = reduce(operator.and_, (Counter(map(_sameness, calls)) for calls in answered))
    if not shared:
        return runs
    left_out = sum(len(session.calls) - shared.total() for session in sessions)
    how = RERUN + f"; {counted(left_out, 'call')} that not every side made left out" * bool(left_out)
    cut = []
    for run, (seen, _), calls in zip(runs, views, answered, strict=True):
        new = summarize(metrics_of(_with_only(seen, calls, shared.copy())))
        labels = {key: getattr(run, key) for key in ("id", "arm", "task", "run", "verdict", "state")}
        cut.append(replace(new, **labels, counterfactual=run.counterfactual and how))
    return cut


def _sameness(call: Call) -> Sameness:
    return call.tool, call.argument_digest


def _with_only(session: Session, calls: list[Call], wanted: Counter[Sameness]) -> Session:
    kept: list[Call] = []
    numbers: dict[int, int] = {}
    for call in calls:
        if wanted[_sameness(call)] > 0:
            wanted[_sameness(call)] -= 1
            numbers[call.n] = len(kept)
            link = call.retry
            link = replace(link, of=numbers[link.of]) if link and link.of in numbers else None
            kept.append(replace(call, n=len(kept), retry=link))
    servers = [server for server in session.servers if server.name == kept[0].server]
    return replace(
        session,
        calls=kept,
        others=[],
        servers=servers,
        # What was in context depended on the calls and the servers that are left out.
        menus_in_context=[],
        requests=[],
        totals=None,
    )
