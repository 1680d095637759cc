"""Whether a call is another attempt at an earlier call's goal. docs/retries.md tells the rule in prose."""

from collections.abc import Sequence
from itertools import islice

from mcpwatch.model import Call, Outcome, Retry
from mcpwatch.retries.changes import Change, Step, compare, named
from mcpwatch.retries.goals import CLOSE, RELATED, TRACE, could_refine, likeness_needed
from mcpwatch.retries.outcomes import EMPTY, REJECTED, UNFINISHED

_REACH = 24  # calls looked back over
_NEAR = 3  # calls within which a result that did not fail can be redone
_MAX_COMPARED = 4
_MARGIN = 0.1  # a smaller difference in likeness is a tie
_READING_TIME = 0.25  # seconds; no model reads a result and answers faster

_OK = Outcome.OK
_CAUSES = {
    Outcome.ERROR: "it failed",
    Outcome.INFRASTRUCTURE: "it met an infrastructure failure",
    Outcome.CANCELLED: "it was cancelled",
    Outcome.UNKNOWN: "it got no answer",
    Outcome.OVERSIZE: "its result was too large",
}


def find_link(calls: Sequence[Call], index: int, repeats_are_normal: bool) -> Retry | None:
    """Uses only what was known when `calls[index]` was sent, so live views and replays agree."""
    call = calls[index]
    seen, open_attempts = _look_back(calls, index)
    if repeats_are_normal:
        open_attempts = [earlier for earlier in open_attempts if earlier.outcome is Outcome.ERROR]
    for earlier in open_attempts:
        if earlier.argument_digest == call.argument_digest:
            return None if repeats_are_normal else _repeat(earlier, index)
    best, best_likeness = None, -1.0
    for rank, earlier in enumerate(open_attempts[:_MAX_COMPARED]):
        if rank > 1 and not _siblings(earlier, open_attempts[0]):
            break
        match = _same_goal(call, earlier, seen)
        if match and match[0] > best_likeness + _MARGIN:
            best, best_likeness = _correction(earlier, match[1]), match[0]
    return best


def _look_back(calls: Sequence[Call], index: int) -> tuple[list[Call], list[Call]]:
    """This tool's calls whose results the agent had, and those still open to a retry; latest first."""
    call = calls[index]
    tool, server, agent, turn, started = call.tool, call.server, call.agent, call.turn, call.started
    seen: list[Call] = []
    open_attempts, retried = [], set()
    near = index - _NEAR
    for earlier in reversed(calls[max(0, index - _REACH) : index]):
        if earlier.tool != tool or earlier.server != server or earlier.agent != agent:
            continue
        if earlier.retry is not None:
            retried.add(earlier.retry.of)
        first = earlier.server_result or earlier.model_result
        if first is None or first.time > started or (turn is not None and turn == earlier.turn):
            continue
        if first.outcome is Outcome.UNKNOWN and first.time == started:
            continue  # it was still running: the file ends with this very call
        last = earlier.model_result or first
        failed = first.outcome is not _OK or last.outcome is not _OK
        if (failed or (earlier.n >= near and (not seen or last.marks & EMPTY))) and earlier.n not in retried:
            open_attempts.append(earlier)
        seen.append(earlier)
    return seen, open_attempts


def _marks(call: Call) -> int:
    result = call.result
    return result.marks if result else 0


def _repeat(earlier: Call, index: int) -> Retry | None:
    outcome = earlier.outcome
    polls = outcome not in _CAUSES or _marks(earlier) & UNFINISHED
    looks_at_a_new_state = outcome is Outcome.OVERSIZE and index - earlier.n > 1
    if polls or looks_at_a_new_state:
        return None
    reason = f"{_CAUSES[outcome]}, and the same arguments were sent again"
    return Retry(earlier.n, outcome is Outcome.INFRASTRUCTURE, reason)


def _correction(earlier: Call, change: Change) -> Retry:
    empty = _marks(earlier) & EMPTY
    cause = _CAUSES.get(earlier.outcome, "it found nothing" if empty else "its result was not enough")
    names = change.arguments()
    changed = f"{len(names)} arguments" if len(names) > 1 else "one argument"
    return Retry(earlier.n, False, f"{cause}, and {changed} changed", names)


def _same_goal(call: Call, earlier: Call, seen: list[Call]) -> tuple[float, Change] | None:
    outcome, marks = earlier.outcome, _marks(earlier)
    useful = outcome is _OK and not marks & EMPTY
    hasty = outcome is _OK and call.turn is None and call.started - (earlier.ended or 0) < _READING_TIME
    if useful and hasty:
        return None
    before, after = named(earlier.arguments), named(call.arguments)
    if useful and not could_refine(before, after):
        return None
    change = compare(before, after)
    if not change.names:
        return None
    needed = likeness_needed(change, outcome, marks, call.n - earlier.n)
    if needed is None:
        return None
    if earlier is not seen[0] and not _siblings(earlier, seen[0]):
        needed = max(needed, RELATED)  # the tool has been used for something else since
    elif hasty:
        needed = max(needed, TRACE)
    likeness = change.likeness()
    if likeness < needed or _next_item(call, earlier, change, seen):
        return None
    return likeness, change


def _siblings(first: Call, second: Call) -> bool:
    return first.turn is not None and first.turn == second.turn


def _next_item(call: Call, earlier: Call, change: Change, seen: list[Call]) -> bool:
    """Whether the agent was already going through values of these arguments, in steps of about this size."""
    if not change.targets or change.step is Step.REWORDED:
        return False
    if len(change.names) > len(change.targets) and change.step > Step.RENUMBERED:
        return False
    if _marks(earlier) & REJECTED and change.step is not Step.COUNTED:
        return False
    # With other tools called in between, the agent may have looked up the right value.
    steady = call.n - earlier.n == 1 or change.step is Step.COUNTED
    retried = {other.retry.of for other in seen if other.retry}
    numbers = {other.n for other in seen}
    items = (
        other
        for other in seen
        if other is not earlier
        and (other.outcome is _OK or _siblings(other, earlier))
        and not (other.retry or other.n in retried)
        and (steady or other.n - 1 in numbers or other.n + 1 in numbers)
    )
    for item in islice(items, _MAX_COMPARED):
        stride = compare(named(item.arguments), change.before)
        if stride.targets.keys() == change.targets.keys():
            if change.step is Step.SUBSTITUTED and stride.step is Step.REWORDED:
                return False
            usual = stride.likeness(whole_from=Step.REWORDED)
            return change.likeness(whole_from=Step.REWORDED) < max(CLOSE, usual + _MARGIN)
    return False
