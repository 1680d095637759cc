"""Whether a call is another attempt at an earlier call's goal. docs/retries.md tells the rule in prose."""

from collections.abc import Sequence

from mcpwatch.analysis.calls import Call, Link, Outcome
from mcpwatch.analysis.changes import Change, Role, Step, compare, likeness, named, role
from mcpwatch.analysis.outcomes import ABSENT, BRIEF, EMPTY, UNFINISHED

_REACH = 24  # calls looked back over
_NEAR = 3  # calls within which a result that did not fail can be redone
_MOST_COMPARED = 4
_READING_TIME = 0.25  # seconds; no model reads a result and answers faster

# How much of the changed values must survive for the goal to count as the same.
_TRACE = 0.1
_RELATED = 0.4
_CLOSE = 0.6

_INTERRUPTED = (Outcome.INFRASTRUCTURE, Outcome.CANCELLED, Outcome.UNKNOWN)
_CAUSES = {
    Outcome.ERROR: "it failed",
    Outcome.INFRASTRUCTURE: "it met an infrastructure failure",
    Outcome.CANCELLED: "it was cancelled",
    Outcome.UNKNOWN: "it got no answer",
    Outcome.OVERSIZE: "its result was too large",
}


def find_link(calls: Sequence[Call], index: int, repeats_are_normal: bool) -> Link | None:
    """Uses only what was known when `calls[index]` was sent, so live views and replays agree."""
    call = calls[index]
    seen, retried = _seen_before(calls, index)
    best: tuple[float, Call, Change] | None = None
    compared = 0
    for rank, earlier in enumerate(seen):
        outcome = earlier.outcome
        if outcome is Outcome.OK and (index - earlier.n > _NEAR or (rank and not _marks(earlier) & EMPTY)):
            continue
        if earlier.n in retried or (repeats_are_normal and outcome is not Outcome.ERROR):
            continue
        if earlier.argument_digest == call.argument_digest:
            if repeats_are_normal or not _repeat_is_retry(earlier, index):
                return None
            reason = f"{_CAUSES[outcome]}, and the same arguments were sent again"
            return Link(earlier.n, outcome in _INTERRUPTED, reason)
        if compared == _MOST_COMPARED:
            continue
        compared += 1
        match = _same_goal(call, earlier, seen, rank)
        if match and (best is None or match[0] > best[0] + _TRACE):
            best = match[0], earlier, match[1]
    return _corrective(best[1], best[2]) if best else None


def _seen_before(calls: Sequence[Call], index: int) -> tuple[list[Call], set[int]]:
    """The calls of this tool whose results the agent had, latest first, and those already retried."""
    call = calls[index]
    tool, server, agent, turn, started = call.tool, call.server, call.agent, call.turn, call.started
    seen, retried = [], set()
    for earlier in reversed(calls[max(0, index - _REACH) : index]):
        if earlier.tool == tool and earlier.server == server and earlier.agent == agent:
            if earlier.link:
                retried.add(earlier.link.of)
            answer = earlier.sent or earlier.received
            if answer and answer.time <= started and (turn is None or turn != earlier.turn):
                seen.append(earlier)
    return seen, retried


def _marks(call: Call) -> int:
    result = call.result
    return result.marks if result else 0


def _repeat_is_retry(earlier: Call, index: int) -> bool:
    if earlier.outcome is Outcome.OVERSIZE:
        return index - earlier.n == 1  # after other calls, it looks at a new state
    return earlier.outcome in _CAUSES and not _marks(earlier) & UNFINISHED


def _same_goal(call: Call, earlier: Call, seen: list[Call], rank: int) -> tuple[float, Change] | None:
    outcome, marks = earlier.outcome, _marks(earlier)
    useful = outcome is Outcome.OK and not marks & EMPTY
    if useful and call.turn is None and call.started - (earlier.ended or 0) < _READING_TIME:
        return None
    before, after = named(earlier.arguments), named(call.arguments)
    change = compare(before, after)
    if change.step is Step.NEXT_PAGE:
        return None
    if useful:
        needed = _needed_after_success(change, marks, adjacent=call.n - earlier.n == 1)
    else:
        needed = _needed_after_setback(change, outcome, marks)
    if needed is None:
        return None
    if any(later.turn is None or later.turn != earlier.turn for later in seen[:rank]):
        needed = max(needed, _RELATED)  # the agent has used the tool for something else since
    alike = likeness(before, after, change.altered)
    if alike < needed or (change.step is not Step.REWORDED and _walks(earlier, change, alike, seen)):
        return None
    return alike, change


def _needed_after_setback(change: Change, outcome: Outcome, marks: int) -> float | None:
    """The likeness that makes this step a retry of a failed, withheld or empty result; None if none does."""
    if outcome is Outcome.ERROR and not marks & ABSENT:
        return _TRACE if change.step is Step.REWORDED else 0.0
    if change.step is Step.COUNTED:
        return None
    if outcome is Outcome.OVERSIZE:
        return None if change.dropped or change.step is Step.SWAPPED else _RELATED
    if change.step is Step.SWAPPED:
        return 0.0 if marks & ABSENT else _CLOSE
    return _TRACE


def _needed_after_success(change: Change, marks: int, adjacent: bool) -> float | None:
    roles = {role(name) for name in change.altered}
    if change.step is Step.REWORDED and Role.SEARCH in roles:
        return _TRACE if adjacent else _CLOSE
    if change.step is Step.REWORDED and Role.CODE in roles and adjacent:
        return _RELATED if marks & BRIEF else _CLOSE
    return None


def _walks(earlier: Call, change: Change, alike: float, seen: list[Call]) -> bool:
    """Whether the agent was already going through values of these arguments, in steps of about this size."""
    if not change.altered or change.altered != change.names:
        return False
    before = named(earlier.arguments)
    for other in seen[: 2 * _MOST_COMPARED]:
        sibling = other.turn is not None and other.turn == earlier.turn
        if other is not earlier and (sibling or other.outcome is Outcome.OK) and not other.link:
            item = named(other.arguments)
            step = compare(item, before)
            if step.altered == step.names == change.names:
                return alike < max(_CLOSE, likeness(item, before, step.altered) + _TRACE)
    return False


def _corrective(earlier: Call, change: Change) -> Link:
    empty = _marks(earlier) & EMPTY
    cause = _CAUSES.get(earlier.outcome, "it found nothing" if empty else "its result was not enough")
    count = len(change.names)
    changed = f"{count} arguments" if count > 1 else "one argument"
    return Link(earlier.n, False, f"{cause}, and {changed} changed", change.names)
