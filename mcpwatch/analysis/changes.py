"""How the arguments of two calls differ, and what kind of step that is."""

import json
import re
from enum import Enum, auto
from functools import lru_cache
from os.path import commonprefix
from typing import Any, NamedTuple


class Step(Enum):
    NEXT_PAGE = auto()  # only a position moved on
    COUNTED = auto()  # only digits changed
    SWAPPED = auto()  # a name, or a literal inside a text, gave way to another
    REWORDED = auto()  # a text or a structure was rewritten
    ADJUSTED = auto()  # the same target, with options added, dropped, resized or retyped


class Role(Enum):
    POSITION = auto()
    SIZE = auto()
    SEARCH = auto()
    CODE = auto()
    OTHER = auto()


class Change(NamedTuple):
    step: Step
    names: tuple[str, ...]  # added, dropped or altered
    altered: tuple[str, ...]  # of those, the ones that name a different target
    dropped: bool


# Common words in argument names; the first that fits decides.
_ROLES = {
    Role.SIZE: r"limit|max|size|per page|count|depth|radius|timeout|top [kn]|^k$|^num|length|^first$|^head$",
    Role.POSITION: r"^page(?: number| num| no| index)?$|cursor|offset|^after$|^before$|^skip$|^from$"
    r"|(?:page|next|continuation) token|^(?:start|end)(?: index| line| at| row| cursor)?$|line (?:start|end)",
    Role.SEARCH: r"query|^q$|search|keyword|^terms?$|pattern|regex|selector|xpath|^jql$",
    Role.CODE: r"^(?:\w+ )?(?:code|script|function|expression)$|^js$|^sql$",
}
_CAPITAL = re.compile(r"(?<=[a-z])(?=[A-Z])|[_-]")
_DIGITS = re.compile(r"\d+")
# Scripts written without spaces count a character as a word.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")
_LITERAL_START = re.compile(r"""(?:[:=/]|= |["'][\w ]*)[\w.-]*$""")
_LITERAL = re.compile(r"""["']?[\w .:@-]{0,40}["']?""")


@lru_cache(maxsize=256)
def named(arguments: str) -> dict[str, Any]:
    try:
        value = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        value = arguments
    return value if isinstance(value, dict) else {} if value is None else {"arguments": value}


@lru_cache(maxsize=1024)
def role(name: str) -> Role:
    spaced = _CAPITAL.sub(" ", name).lower()
    return next((role for role, words in _ROLES.items() if re.search(words, spaced)), Role.OTHER)


def compare(before: dict[str, Any], after: dict[str, Any]) -> Change:
    names, altered = [], []
    moved_on = False
    for name, new in after.items():
        old = before.get(name)
        if old == new and type(old) is type(new):
            continue
        names.append(name)
        if role(name) is Role.POSITION:
            moved_on = moved_on or _moves_on(old, new)
        elif _retargets(name, old, new):
            altered.append(name)
    dropped = [name for name in before if name not in after]
    if altered:
        steps = {_step(before[name], after[name]) for name in altered}
        step = next(step for step in (Step.REWORDED, Step.SWAPPED, Step.COUNTED) if step in steps)
    else:
        step = Step.NEXT_PAGE if moved_on else Step.ADJUSTED
    return Change(step, (*names, *dropped), tuple(altered), bool(dropped))


def likeness(before: dict[str, Any], after: dict[str, Any], names: tuple[str, ...]) -> float:
    """From 0 to 1: how much of the named values survived."""
    return sum(_alike(before[name], after[name]) for name in names) / len(names) if names else 1.0


def _moves_on(old: Any, new: Any) -> bool:
    if _is_number(new):
        return bool(new > old if _is_number(old) else old is None and new > 1)
    return bool(new)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _retargets(name: str, old: Any, new: Any) -> bool:
    if _is_number(old) and _is_number(new):
        return role(name) is not Role.SIZE
    return type(old) is type(new) and not isinstance(new, bool)


def _step(old: Any, new: Any) -> Step:
    if _is_number(old):
        return Step.COUNTED
    before, after = str(old), str(new)
    if _DIGITS.sub("0", before) == _DIGITS.sub("0", after):
        return Step.COUNTED
    if before.count(" ") < 2 and after.count(" ") < 2:
        return Step.SWAPPED
    start = len(commonprefix((before, after)))
    end = len(commonprefix((before[start:][::-1], after[start:][::-1])))
    middles = before[start : len(before) - end], after[start : len(after) - end]
    literal = all(middle and _LITERAL.fullmatch(middle) for middle in middles)
    if literal and _LITERAL_START.search(before[max(0, start - 40) : start]):
        return Step.SWAPPED
    return Step.REWORDED


def _alike(old: Any, new: Any) -> float:
    if _is_number(old):
        return 0.0
    before, after = str(old).lower(), str(new).lower()
    pieces = _words if " " in before or " " in after else _letter_pairs
    first, second = pieces(before), pieces(after)
    return 2 * len(first & second) / (len(first) + len(second) or 1)


@lru_cache(maxsize=256)
def _words(text: str) -> frozenset[str]:
    return frozenset(word.removesuffix("s") for word in _WORD.findall(text))


@lru_cache(maxsize=256)
def _letter_pairs(text: str) -> frozenset[str]:
    return frozenset(text[index : index + 2] for index in range(len(text) - 1))
