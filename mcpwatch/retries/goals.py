"""How alike two calls must be to share a goal. The worse the first went, the less it takes.

Each function gives the likeness needed, or None where no likeness makes the step a retry.
"""

import re

from mcpwatch.model import Outcome
from mcpwatch.retries.changes import Arguments, Change, Role, Step, role
from mcpwatch.retries.outcomes import ABSENT, BLANK, BRIEF, DONE, EMPTY, REJECTED

ANY = 0.0
TRACE = 0.2
RELATED = 0.4
CLOSE = 0.6

_WRITING_STATEMENT = re.compile(
    r"\s*(?:insert into|update \S+ set|delete from|(?:create|alter|drop) (?:table|index|view)|mutation\b)",
    re.IGNORECASE,
)
_READING_STATEMENT = re.compile(
    r"\s*(?:select\b|with \w+ as|match ?\(|show \w+;?$|describe \S+$|pragma\b|explain select|--"
    r"|query\b[\w ]*[({]|\{)",
    re.IGNORECASE,
)
_REFINABLE = (Role.SEARCH, Role.CODE, Role.SIZE)


def likeness_needed(change: Change, outcome: Outcome, marks: int, distance: int) -> float | None:
    """`outcome` and `marks` are the earlier call's, which lies `distance` calls back."""
    if change.step is Step.NEXT_PAGE and not marks & REJECTED:
        return None
    if _switches_action(change) and not (marks & REJECTED and len(change.names) == 1):
        return CLOSE if outcome is Outcome.ERROR else None
    if outcome is Outcome.ERROR:
        return _after_error(change, marks, distance)
    if change.step in (Step.COUNTED, Step.RENUMBERED):
        return None
    if outcome is Outcome.OVERSIZE:
        return _after_oversize(change, distance)
    if outcome is not Outcome.OK:
        return _after_interruption(change)
    return _after_empty(change, marks) if marks & EMPTY else _after_success(change, marks, distance)


def could_refine(before: Arguments, after: Arguments) -> bool:
    """A quick test that spares most successful calls the full comparison."""
    return len(after) != len(before) or any(role(name) in _REFINABLE for name in after)


def _after_error(change: Change, marks: int, distance: int) -> float | None:
    # Another id straight after a missing one is the next item; after a look-up it is a correction.
    if marks & ABSENT and (change.step is Step.COUNTED or (change.step is Step.RENUMBERED and distance == 1)):
        return None
    if change.step is Step.REWORDED:
        return ANY if marks & REJECTED and distance == 1 and not _asked(change) else TRACE
    return TRACE if len(change.targets) > 1 and distance > 1 else ANY


def _after_interruption(change: Change) -> float:
    """The arguments were not at fault, unless they hold a query or a script, which can time out."""
    if _asked(change):
        return TRACE if change.step is Step.REWORDED else ANY
    return RELATED if change.step is Step.REWORDED else CLOSE


def _after_oversize(change: Change, distance: int) -> float | None:
    """Only asking for less is a retry: the agent can also read the saved result and go on."""
    if change.step >= Step.SUBSTITUTED:
        return RELATED
    if change.targets:
        return None
    if any(role(name) is Role.SIZE for name in change.names):
        return ANY
    added = [name for name in change.names if name in change.after]
    narrowed = len(added) == len(change.names) and all(role(name) is not Role.ORDER for name in added)
    return ANY if narrowed and distance <= 2 else None


def _after_empty(change: Change, marks: int) -> float | None:
    asked = _asked(change)
    if asked is None:
        return None if marks & BLANK else CLOSE  # a tool that acts may answer nothing when all is well
    text = str(change.before[asked])
    if _WRITING_STATEMENT.match(text):
        return None
    if role(asked) is Role.SEARCH and not _READING_STATEMENT.match(text):
        return CLOSE if change.step is Step.REFILLED else ANY
    if marks & BLANK:
        return RELATED
    return TRACE if change.step is Step.REWORDED else ANY


def _after_success(change: Change, marks: int, distance: int) -> float | None:
    if marks & DONE:
        return None
    if change.step is Step.ADJUSTED:
        return ANY if distance == 1 and _asks_for_more(change) else None
    asked = _asked(change)
    if asked is None or change.targets[asked] is not Step.REWORDED:
        return None
    old = str(change.before[asked])
    # One database query after another is how a database is explored.
    if _READING_STATEMENT.match(old) or _WRITING_STATEMENT.match(old):
        return None
    if role(asked) is Role.SEARCH:
        return RELATED if distance <= 2 else None
    if distance > 1:
        return None
    return RELATED if marks & BRIEF else CLOSE


def _asked(change: Change) -> str | None:
    """The altered argument that holds a query or a script."""
    return next((name for name in change.targets if role(name) in (Role.SEARCH, Role.CODE)), None)


def _switches_action(change: Change) -> bool:
    """Where one tool stands for many, another action is in effect another tool."""
    return any(role(name) is Role.ACTION for name in change.targets)


def _asks_for_more(change: Change) -> bool:
    """The same named thing again, with its limit raised or lifted, or one more switch on."""
    if any(role(name) is Role.SIZE and name not in change.after for name in change.names):
        return all(name not in change.after for name in change.names)
    for name in change.names:
        old, new = change.before.get(name), change.after.get(name)
        raised = role(name) is Role.SIZE and isinstance(new, int) and (not isinstance(old, int) or old < new)
        if not raised and not (old is None and new is True):
            return False
    return any(isinstance(value, str) for value in change.before.values())
