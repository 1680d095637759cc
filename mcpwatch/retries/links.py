"""Whether a call is another attempt at an earlier call's goal: plain rules first, then a fitted model."""

import tomllib
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from mcpwatch.model import Call, Outcome, Retry
from mcpwatch.retries.changes import compare
from mcpwatch.retries.features import Features, features
from mcpwatch.retries.outcomes import BLANK, EMPTY, REJECTED

Weights = dict[str, list[float]]  # by feature: its log-odds after a failure, and after a success

REACH = 24  # attempts looked back over
_NEAR = 3  # attempts within which a result that did not fail can be redone
_MAX_COMPARED = 4
_READING_TIME = 0.25  # seconds; no model reads a result and answers faster

_OK = Outcome.OK
_CAUSES = {
    Outcome.ERROR: "it failed",
    Outcome.INFRASTRUCTURE: "it failed in an outage",
    Outcome.CANCELLED: "it was cancelled",
    Outcome.UNKNOWN: "it got no answer",
    Outcome.OVERSIZE: "its result was too large",
}


@cache
def shipped_weights() -> Weights:
    return tomllib.loads(Path(__file__).with_name("weights.toml").read_text(encoding="utf-8"))


def find_link(
    attempts: Sequence[Call], repeats_are_normal: bool, weights: Weights | None = None
) -> Retry | None:
    """What the last of these retries. Uses only what was known when it was sent, so live views and replays agree."""
    call = attempts[-1]
    seen, open_attempts = look_back(attempts)
    if repeats_are_normal:
        open_attempts = [(far, earlier) for far, earlier in open_attempts if earlier.outcome is Outcome.ERROR]
    for distance, earlier in open_attempts:
        if earlier.argument_digest == call.argument_digest:
            polls = repeats_are_normal or earlier.outcome is _OK
            sees_new_state = earlier.outcome is Outcome.OVERSIZE and distance > 1
            return None if polls or sees_new_state else link_to(earlier, ())
    if not open_attempts or weights == {}:  # without weights, only the plain rules apply
        return None
    best, best_odds = None, 0.0
    for earlier, found in candidates(call, seen, open_attempts):
        table, column = weights or shipped_weights(), int(earlier.outcome is _OK)
        odds = sum(table[name][column] * value for name, value in found.items() if value)
        if odds > best_odds or (best is None and _corrects(found)):
            best, best_odds = earlier, max(odds, 0.0)
    return link_to(best, compare(best.arguments, call.arguments).arguments()) if best else None


def look_back(attempts: Sequence[Call]) -> tuple[list[Call], list[tuple[int, Call]]]:
    """This tool's calls whose results the agent had, and how far back each one open to a retry is; latest first."""
    call = attempts[-1]
    tool, server, agent, turn, started = call.tool, call.server, call.agent, call.turn, call.started
    seen: list[Call] = []
    open_attempts, retried = [], set()
    for distance, earlier in enumerate(attempts[-2 : -2 - REACH : -1], 1):
        if earlier.tool != tool or earlier.server != server or earlier.agent != agent:
            continue
        if earlier.retry is not None:
            retried.add(earlier.retry.of)
        first = earlier.server_result or earlier.model_result
        if first is None or first.time > started or (turn is not None and turn == earlier.turn):
            continue
        if first.outcome is Outcome.UNKNOWN and first.time == started:
            continue  # it was still running: the file ends with this very call
        if ((distance <= _NEAR and not seen) or earlier.outcome is not _OK) and earlier.n not in retried:
            open_attempts.append((distance, earlier))
        seen.append(earlier)
    return seen, open_attempts


def candidates(
    call: Call, seen: list[Call], open_attempts: list[tuple[int, Call]]
) -> list[tuple[Call, Features]]:
    """The earlier calls that no plain rule decides, with what the model is told of each."""
    pairs = [
        (earlier, features(call, earlier, distance, seen))
        for distance, earlier in open_attempts[:_MAX_COMPARED]
        if _could_retry(call, earlier)
    ]
    return [(earlier, found) for earlier, found in pairs if not _moves_on(found)]


def _could_retry(call: Call, earlier: Call) -> bool:
    useful = earlier.outcome is _OK and not earlier.marks & EMPTY
    if useful and call.turn is None and call.started - (earlier.ended or 0) < _READING_TIME:
        return False
    change = compare(earlier.arguments, call.arguments)
    if not change.names or (change.next_page and not earlier.marks & REJECTED):
        return False
    # A tool that acts may answer nothing when all is well.
    return not ((useful or earlier.marks & BLANK) and change.only_target_swapped and not call.cues)


def _corrects(found: Features) -> bool:
    """The tool's next use after an error or an empty answer, if it is alike enough."""
    if found["tool_used_since"] or found["earlier_in_batch"] or found["several_targets_changed"]:
        return False
    if found["earlier_empty"] and not found["earlier_blank"]:
        return bool(found["words_only_added_or_dropped"] and not found["statement_changed"])
    # The less the tool has worked so far, the less likeness it takes.
    needed = 0 if found["first_use"] else 0.5 if found["failed_before"] else 0.7
    return bool(found["earlier_error"]) and found["target_likeness"] >= needed


def _moves_on(found: Features) -> bool:
    """An unrelated script, another action, or the next item of a list, however the last one went."""
    if found["code_changed"] and not (found["target_likeness"] or found["earlier_rejected"]):
        return True
    if found["action_changed"]:
        return not found["earlier_rejected"] and found["whole_likeness"] < 0.9
    if not found["only_target_swapped"] or found["sent_before"]:
        return False
    if found["counted_up"]:
        return bool(found["run_of_items"] or found["earlier_not_found"])
    in_step = found["run_of_items"] and found["next_call"] and found["closer_than_run"] < 0.05
    return bool(in_step and not (found["earlier_rejected"] or found["same_name"] or found.get("said_try")))


def link_to(earlier: Call, changed: tuple[str, ...]) -> Retry:
    outcome = earlier.outcome
    cause = _CAUSES.get(outcome, "it found nothing" if earlier.marks & EMPTY else "its result was not enough")
    if not changed:
        return Retry(
            earlier.n, outcome is Outcome.INFRASTRUCTURE, f"{cause}, and the same arguments were sent again"
        )
    count = "one argument" if len(changed) == 1 else f"{len(changed)} arguments"
    return Retry(earlier.n, False, f"{cause}, and {count} changed", changed, likely=outcome is _OK)
