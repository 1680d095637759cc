"""How the arguments of two calls differ."""

import json
import re
from contextlib import suppress
from functools import lru_cache
from types import NoneType
from typing import Any, NamedTuple

Arguments = dict[str, Any]

# What an argument is for, by common words in its name; the first that fits decides.
_ROLES = {
    "size": r"\b(?:limit\w*|max|size|per page|count|depth|radius|timeout|top [kn]|length)\b"
    r"|^(?:k|first|head|tail)$|^num |results$",
    "order": r"^sort\b|^order(?: by)?$|^direction$",
    "cursor": r"cursor|^after$|^before$|(?:page|next|continuation) token",
    "position": r"^page(?: number| num| no| index)?$|offset|^skip$|^start(?: index| line| at| row)?$",
    "search": r"(?:query|^q|search|keywords?|\bterms?|pattern|regex|selector|xpath)(?: text| string)?$",
    "code": r"^(?:js|code)$|\b(?:script|function|expression|sql|command|(?:python|js|source) code)$",
    "action": r"^(?:tool|method|action|operation)(?: name)?$",
}
_INSIDE = "\x1f"  # between an argument's name and the name of one of its fields
_NAME_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[_-]")
_STATEMENT = re.compile(r"\s*(?:select|with|insert|update|delete|create|alter|drop|--)\s", re.IGNORECASE)
_NAME = re.compile(r"[^\W\d][\w.-]{0,30}")
_DIGITS = re.compile(r"(\d{1,30})")
# Scripts written without spaces count a character as a word.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")
_decode = json.JSONDecoder().raw_decode


class Change(NamedTuple):
    """The difference between two calls' arguments."""

    names: list[str]  # added, dropped or altered
    targets: list[str]  # of those, the altered ones that say what is asked for, rather than how much of it
    roles: set[str]  # of the targets
    old: str  # the targets' values
    new: str
    next_page: bool

    @property
    def likeness(self) -> float:
        """Of the targets, from 0 to 1: by their words, or for a name also by its spelling."""
        by_words = overlap(words(self.old), words(self.new)) if self.targets else 1.0
        if _NAME.fullmatch(self.old) and _NAME.fullmatch(self.new):
            return max(by_words, overlap(_letter_pairs(self.old), _letter_pairs(self.new)))
        return by_words

    @property
    def only_target_swapped(self) -> bool:
        """The same request about another thing, with no search or script rewritten."""
        return len(self.names) == len(self.targets) and self.roles <= {"other", "action"}

    def arguments(self) -> tuple[str, ...]:
        """The top-level arguments that changed, fit to print."""
        tops = dict.fromkeys(name.partition(_INSIDE)[0] for name in self.names)
        return tuple(name.encode(errors="backslashreplace").decode() for name in tops)


@lru_cache(maxsize=256)
def named(arguments: str) -> Arguments:
    """`Call.arguments` by name, with the fields of an object under names of their own. Not to be altered."""
    value = _decode(arguments or "{}")[0]
    flat: Arguments = {}
    for name, field in value.items() if isinstance(value, dict) else [("arguments", value)]:
        if isinstance(field, str) and field.startswith('{"'):
            with suppress(ValueError, RecursionError):
                field = json.loads(field)
        if isinstance(field, dict) and field:
            flat |= {f"{name}{_INSIDE}{inner}": part for inner, part in field.items()}
        else:
            flat[name] = field
    return flat


@lru_cache(maxsize=1024)
def role(name: str) -> str:
    spaced = _NAME_BREAK.sub(" ", name.rpartition(_INSIDE)[2]).lower()
    return next((role for role, words in _ROLES.items() if re.search(words, spaced)), "other")


@lru_cache(maxsize=256)
def compare(earlier: str, later: str) -> Change:
    before, after = named(earlier), named(later)
    names = [name for name, new in after.items() if name not in before or before[name] != new]
    targets, next_page, roles = [], False, set()
    for name in names:
        kind, old, new = role(name), before.get(name), after[name]
        if kind == "cursor" and new:
            next_page = True
        elif kind == "position":
            next_page = next_page or number(new) > (1 if old is None else number(old))
        elif kind not in ("size", "order") and type(old) is type(new) and type(new) not in (bool, NoneType):
            targets.append(name)
            roles.add("statement" if isinstance(old, str) and _STATEMENT.match(old) else kind)
    if before.keys() != after.keys():
        names += [name for name in before if name not in after]
    old, new = (" ".join([str(each[name]) for name in targets]) for each in (before, after))
    return Change(names, targets, roles, old, new, next_page)


def number(value: Any) -> float:
    """0 for what is not one."""
    return float(str(value)) if isinstance(value, float) or str(value).isdecimal() else 0


def strides(old: str, new: str) -> set[int]:
    """How far each number moved, in two texts that differ only in their digits."""
    before, after = _DIGITS.split(old), _DIGITS.split(new)
    if before[::2] != after[::2]:
        return set()
    return {int(second) - int(first) for first, second in zip(before[1::2], after[1::2], strict=True)} - {0}


def _letter_pairs(text: str) -> frozenset[str]:
    return frozenset(map(str.__add__, " " + text.lower(), text.lower() + " "))


def overlap(first: frozenset[str], second: frozenset[str]) -> float:
    return 2 * len(first & second) / (len(first) + len(second) or 1)


@lru_cache(maxsize=256)
def words(text: str) -> frozenset[str]:
    return frozenset(word.removesuffix("s") for word in _WORD.findall(text.lower()))
