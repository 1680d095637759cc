"""Set a rerun beside its original fairly: the same calls on both sides, counted the same way."""

import operator
from collections import Counter
from functools import reduce
from pathlib import Path

from msgspec.structs import replace

from mcpwatch.metrics.session import metrics_of
from mcpwatch.metrics.summarize import summarize
from mcpwatch.metrics.summary import RerunChanges, SessionSummary
from mcpwatch.model import FAILED, Call, Outcome, Session
from mcpwatch.retries.outcomes import EMPTY
from mcpwatch.sessions.loader import SessionLoader
from mcpwatch.sessions.matching import SessionFiles
from mcpwatch.sessions.store import SessionStore
from mcpwatch.text import counted

RERUN = "rerun"  # the `counterfactual` label of one

CallKey = tuple[str, int]  # a tool, and the digest of its arguments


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
    shared = reduce(operator.and_, (Counter(map(_call_key, calls)) for calls in answered))
    if not shared:
        return runs
    left_out = sum(len(session.calls) - shared.total() for session in sessions)
    how = (
        f"{RERUN}; {counted(left_out, 'call')} not made in every arm, and not counted" if left_out else RERUN
    )
    sides = [_with_only(seen, calls, shared.copy()) for (seen, _), calls in zip(views, answered, strict=True)]
    original = next((side for run, side in zip(runs, sides, strict=True) if not run.counterfactual), sides[0])
    cut = []
    for run, side in zip(runs, sides, strict=True):
        new = summarize(metrics_of(side))
        new.rerun = None if side is original else _changes(original.calls, side.calls)
        labels = {key: getattr(run, key) for key in ("id", "arm", "task", "run", "verdict", "state")}
        cut.append(replace(new, **labels, counterfactual=run.counterfactual and how))
    return cut


def _changes(before: list[Call], after: list[Call]) -> RerunChanges:
    """Both lists hold the same calls, though perhaps in another order."""
    pairs = list(zip(sorted(before, key=_call_key), sorted(after, key=_call_key), strict=True))
    worked = [(old, new) for old, new in pairs if old.outcome not in FAILED]
    return RerunChanges(
        calls=len(pairs),
        changed_results=sum(_digest(old) != _digest(new) for old, new in pairs),
        new_errors=sum(new.outcome in FAILED for _, new in worked),
        newly_empty=sum(_is_empty(new) and not _is_empty(old) for old, new in worked),
    )


def _digest(call: Call) -> int | None:
    return call.result.digest if call.result else None


def _is_empty(call: Call) -> bool:
    return call.outcome not in FAILED and call.result is not None and bool(call.result.marks & EMPTY)


def _call_key(call: Call) -> CallKey:
    return call.tool, call.argument_digest


def _with_only(session: Session, calls: list[Call], wanted: Counter[CallKey]) -> Session:
    kept: list[Call] = []
    numbers: dict[int, int] = {}
    for call in calls:
        if wanted[_call_key(call)] > 0:
            wanted[_call_key(call)] -= 1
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
