"""What the model is told about a call and an earlier call that it may retry."""

import math
from collections.abc import Sequence
from posixpath import basename

from mcpwatch.model import Call, Outcome
from mcpwatch.retries import outcomes
from mcpwatch.retries.changes import Change, compare, named, number, overlap, role, strides, words
from mcpwatch.retries.wording import CUES

Features = dict[str, float]
_SAID = [f"said_{cue}" for cue in CUES]


def features(call: Call, earlier: Call, distance: int, seen: Sequence[Call]) -> Features:
    """`seen` is this tool's calls whose results the agent had, latest first. Absent features are 0."""
    change = compare(earlier.arguments, call.arguments)
    found: Features = {"base": 1, "next_call": distance == 1, "log_distance": math.log(distance)}
    found |= _result(earlier) | _arguments(call, earlier, change) | _run(call, earlier, change, seen)
    if call.cues:
        found |= {name: call.cues >> bit & 1 for bit, name in enumerate(_SAID)}
    return found


def _result(earlier: Call) -> Features:
    outcome, marks = earlier.outcome, earlier.marks
    return {
        "earlier_error": outcome is Outcome.ERROR,
        "earlier_oversize": outcome is Outcome.OVERSIZE,
        "earlier_rejected": bool(marks & outcomes.REJECTED),
        "earlier_not_found": bool(marks & outcomes.ABSENT),
        "earlier_empty": bool(marks & outcomes.EMPTY),
        "earlier_blank": bool(marks & outcomes.BLANK),
        "earlier_brief": bool(marks & outcomes.BRIEF),
        "earlier_confirmed": bool(marks & outcomes.DONE),
    }


def _arguments(call: Call, earlier: Call, change: Change) -> Features:
    before, after = named(earlier.arguments), named(call.arguments)
    old, new = words(change.old), words(change.new)
    moved = strides(change.old, change.new)
    sizes = [name for name in change.names if role(name) == "size"]
    return {
        "only_options_changed": not change.targets,
        "only_target_swapped": change.only_target_swapped,
        "several_targets_changed": len(change.targets) > 1,
        "argument_added": not after.keys() <= before.keys(),
        "argument_dropped": not before.keys() <= after.keys(),
        "limit_changed": bool(sizes),
        "limit_raised": any(
            name not in after or number(after[name]) > number(before.get(name)) for name in sizes
        ),
        "search_changed": "search" in change.roles,
        "empty_search_changed": "search" in change.roles and bool(earlier.marks & outcomes.EMPTY),
        "code_changed": "code" in change.roles,
        "statement_changed": "statement" in change.roles,
        "action_changed": "action" in change.roles,
        "only_digits_changed": bool(moved),
        "counted_up": moved == {1},
        "target_likeness": change.likeness,
        "whole_likeness": overlap(words(earlier.arguments), words(call.arguments)),
        "words_only_added_or_dropped": old < new or new < old,
        "same_opening": _shared_start(change.old, change.new, 60),
        "same_ending": _shared_start(change.old[::-1], change.new[::-1], 20),
        "same_name": "/" in change.old + change.new and basename(change.old) == basename(change.new),
    }


def _shared_start(old: str, new: str, most: int) -> float:
    """As a share of `most` characters."""
    length = min(len(old), len(new), most)
    return next((at for at in range(length) if old[at] != new[at]), length) / most


def _run(call: Call, earlier: Call, change: Change, seen: Sequence[Call]) -> Features:
    """Where the pair stands among the tool's other calls."""
    rank = next(rank for rank, other in enumerate(seen) if other is earlier)
    since = [other for other in seen[:rank] if other.turn is None or other.turn != earlier.turn]
    older = seen[rank + 1 : rank + 4]
    steps = [compare(other.arguments, earlier.arguments) for other in older if other.outcome is Outcome.OK]
    items = [step for step in steps if change.targets and step.targets == change.targets]
    asked = words(call.arguments)
    others = [overlap(words(other.arguments), asked) for other in seen[:4] if other is not earlier]
    return {
        "tool_used_since": bool(since),
        "tool_worked_since": any(other.outcome is Outcome.OK for other in since),
        "first_use": not older,
        "failed_before": bool(older) and older[0].outcome is not Outcome.OK,
        "earlier_in_batch": earlier.turn is not None
        and sum(other.turn == earlier.turn for other in seen) > 1,
        "sent_before": any(other.argument_digest == call.argument_digest for other in seen),
        "run_of_items": len(items) / 3,
        "closer_than_run": change.likeness - items[0].likeness if items else 0,
        "closer_than_others": overlap(words(earlier.arguments), asked) - max(others) if others else 0,
    }
