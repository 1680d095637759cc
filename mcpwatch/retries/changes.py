"""How the arguments of two calls differ, and what kind of step that is."""

import json
import re
from enum import Enum, IntEnum, auto
from functools import lru_cache
from typing import Any, NamedTuple

Arguments = dict[str, Any]


class Step(IntEnum):
    """In order of size: a change to several arguments is as large as its largest part."""

    ADJUSTED = auto()  # the same target, with options added, dropped, resized or retyped
    NEXT_PAGE = auto()  # a position moved on
    COUNTED = auto()  # a number went up by one
    RENUMBERED = auto()  # only digits changed
    REFILLED = auto()  # the same text round another literal, as in `label:bug` and `label:docs`
    SWAPPED = auto()  # one name, path or address gave way to another
    SUBSTITUTED = auto()  # a word or two of a text did, as in "rain in Oslo" and "rain in Lima"
    REWORDED = auto()  # a text or a structure was rewritten


class Role(Enum):
    SIZE = auto()
    ORDER = auto()
    CURSOR = auto()
    POSITION = auto()
    SEARCH = auto()
    CODE = auto()
    ACTION = auto()
    OTHER = auto()


class Change(NamedTuple):
    before: Arguments
    after: Arguments
    step: Step
    names: tuple[str, ...]  # added, dropped or altered
    targets: dict[str, Step]  # of those, the ones that may now ask for something else

    def arguments(self) -> tuple[str, ...]:
        """The top-level arguments that changed, fit to print."""
        tops = dict.fromkeys(name.partition(_INSIDE)[0] for name in self.names)
        return tuple(name.encode(errors="backslashreplace").decode() for name in tops)

    def likeness(self, whole_from: Step = Step.SUBSTITUTED) -> float:
        """From 0 to 1: how alike the altered targets are.

        Steps from `whole_from` up are compared whole, and smaller ones by the parts that differ.
        """
        total = 0.0
        for name, step in self.targets.items():
            if step > Step.RENUMBERED:
                old, new = str(self.before[name]).lower(), str(self.after[name]).lower()
                total += _overlap(_words(old), _words(new)) if step >= whole_from else _alike(old, new)
        return total / len(self.targets) if self.targets else 1.0


# Common words in argument names; the first that fits decides.
_ROLES = {
    Role.SIZE: r"\b(?:limit\w*|max|size|per page|count|depth|radius|timeout|top [kn]|length)\b"
    r"|^(?:k|first|head|tail)$|^num |results$",
    Role.ORDER: r"^sort\b|^order(?: by)?$",
    Role.CURSOR: r"cursor|^after$|^before$|(?:page|next|continuation) token",
    Role.POSITION: r"^page(?: number| num| no| index)?$|offset|^skip$|^from$"
    r"|^(?:start|end)(?: index| line| at| row)?$|line (?:start|end)",
    Role.SEARCH: r"(?:query|^q|search|keywords?|\bterms?|pattern|regex|selector|xpath)(?: text| string)?$",
    Role.CODE: r"^(?:js|code)$|\b(?:script|function|expression|sql|(?:python|js|source) code)$",
    Role.ACTION: r"^(?:tool|method|action|operation)(?: name)?$",
}
_decode = json.JSONDecoder().raw_decode
_INSIDE = "\x1f"  # between an argument's name and the name of one of its fields
_NAME_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[_-]")
_DIGITS = re.compile(r"(\d{1,30})")
# Scripts written without spaces count a character as a word.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")
_PIECE = re.compile(r"\w+|\W")
_BEFORE_LITERAL = re.compile(r"""(?:\w:|= ?|["'/])[\w.#-]*$""")
_LITERAL = re.compile(r"""["']?[\w .#@-]{1,40}["']?""")


@lru_cache(maxsize=256)
def named(arguments: str) -> Arguments:
    """`Call.arguments` by name, with the fields of an object under names of their own. Not to be altered."""
    value = _decode(arguments or "null")[0]
    if not isinstance(value, dict):
        return {} if value is None else {"arguments": value}
    if ":{" not in arguments:
        return value
    flat: Arguments = {}
    for name, field in value.items():
        if isinstance(field, dict) and field:
            flat |= {f"{name}{_INSIDE}{inner}": part for inner, part in field.items()}
        else:
            flat[name] = field
    return flat


@lru_cache(maxsize=1024)
def role(name: str) -> Role:
    spaced = _NAME_BREAK.sub(" ", name.rpartition(_INSIDE)[2]).lower()
    return next((role for role, words in _ROLES.items() if re.search(words, spaced)), Role.OTHER)


def compare(before: Arguments, after: Arguments) -> Change:
    names, targets = [], {}
    step = Step.ADJUSTED
    for name, new in after.items():
        old = before.get(name)
        if old == new and name in before:
            continue
        names.append(name)
        part = _step(role(name), old, new)
        if part > step:
            step = part
        if part > Step.NEXT_PAGE:
            targets[name] = part
    if before.keys() != after.keys():
        names += [name for name in before if name not in after]
    return Change(before, after, step, tuple(names), targets)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _step(kind: Role, old: Any, new: Any) -> Step:
    if kind is Role.CURSOR:
        return Step.NEXT_PAGE if new else Step.ADJUSTED
    if kind is Role.POSITION and (position := _position(new)) is not None:
        previous = _position(old)
        return Step.NEXT_PAGE if position > (1 if previous is None else previous) else Step.ADJUSTED
    if kind is Role.SIZE or kind is Role.ORDER:
        return Step.ADJUSTED
    if _is_number(old) and _is_number(new):
        return Step.COUNTED if new == old + 1 else Step.RENUMBERED
    if type(old) is not type(new) or isinstance(new, bool):
        return Step.ADJUSTED
    return _text_step(str(old), str(new))


def _position(value: Any) -> float | None:
    if isinstance(value, str) and value.isdecimal():
        return float(value)
    return value if _is_number(value) else None


def _text_step(old: str, new: str) -> Step:
    before, after = _DIGITS.split(old), _DIGITS.split(new)
    if before[::2] == after[::2]:
        strides = {int(second) - int(first) for first, second in zip(before[1::2], after[1::2], strict=True)}
        return Step.COUNTED if strides - {0} == {1} else Step.RENUMBERED
    spaces = max(old.count(" "), new.count(" "))
    if spaces == 0:
        return Step.SWAPPED
    start, taken, given = _split_off(_pieces(old), _pieces(new))
    if not taken or not given:
        return Step.REWORDED
    literals = _LITERAL.fullmatch("".join(taken)) and _LITERAL.fullmatch("".join(given))
    if literals and _BEFORE_LITERAL.search("".join(start[-6:])):
        return Step.REFILLED
    if spaces == 1:
        return Step.SWAPPED
    kept = len(_pieces(old)) > len(taken)
    return Step.SUBSTITUTED if kept and max(taken.count(" "), given.count(" ")) < 2 else Step.REWORDED


def _split_off(old: list[str], new: list[str]) -> tuple[list[str], list[str], list[str]]:
    """The shared start, and what each has between that and the shared end."""
    most = min(len(old), len(new))
    start = end = 0
    while start < most and old[start] == new[start]:
        start += 1
    while start + end < most and old[-1 - end] == new[-1 - end]:
        end += 1
    return old[:start], old[start : len(old) - end], new[start : len(new) - end]


def _alike(before: str, after: str) -> float:
    """A shared folder or prefix says nothing, but the same name with a part added or moved does."""
    _, taken, given = _split_off(_pieces(before), _pieces(after))
    if not taken or not given or before.rpartition("/")[2] == after.rpartition("/")[2] != "":
        return 0.9
    return _overlap(_letter_pairs("".join(taken)), _letter_pairs("".join(given)))


def _overlap(first: frozenset[str], second: frozenset[str]) -> float:
    return 2 * len(first & second) / (len(first) + len(second) or 1)


@lru_cache(maxsize=64)
def _pieces(text: str) -> list[str]:
    return _PIECE.findall(text)


@lru_cache(maxsize=64)
def _words(text: str) -> frozenset[str]:
    return frozenset(word.removesuffix("s") for word in _WORD.findall(text))


def _letter_pairs(text: str) -> frozenset[str]:
    return frozenset(map(str.__add__, " " + text, text))
