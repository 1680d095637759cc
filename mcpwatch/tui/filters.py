"""The filter over calls: `tool:query status:error tokens:>1000 text`."""

import fnmatch
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

from mcpwatch.metrics.columns import CALL_COLUMNS
from mcpwatch.metrics.session import Metrics
from mcpwatch.model import FAILED, Call, Outcome

Test = Callable[[Call, Metrics], bool]

_TERM = re.compile(r'(-?)(?:([A-Za-z]+):(?!//))?(?:"([^"]*)"?|(\S*))')
_COMPARISON = re.compile(r"(>=|<=|>|<|=)?(\d[\d,]*\.?\d*)([km]?)", re.IGNORECASE)
_OPERATORS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le, "=": operator.eq}
_STATUSES: dict[str, Test] = {
    **{each.value: lambda call, _, each=each: call.outcome is each for each in Outcome},
    "running": lambda call, _: call.outcome is Outcome.PENDING,
    "failed": lambda call, _: call.outcome in FAILED,
    "retry": lambda call, _: call.retry is not None,
    "retried": lambda call, _: call.retried_at is not None,
    "unsent": lambda call, _: call.on_wire is False,
}


class FilterError(ValueError):
    """A filter that cannot be read. The message says where and why."""


def _name_test(name_of: Callable[[Call], str], pattern: str) -> Test:
    if pattern.startswith("="):
        return lambda call, _: name_of(call) == pattern[1:]
    glob = pattern.lower() if "*" in pattern else f"*{pattern.lower()}*"
    matches = cache(lambda name: fnmatch.fnmatchcase(name.lower(), glob))
    return lambda call, _: matches(name_of(call))


def _number_test(value_of: Callable[[Call, Metrics], float | None], text: str) -> Test:
    if not (match := _COMPARISON.fullmatch(text)):
        raise FilterError("needs a number, such as >1000 or <2k")
    compare = _OPERATORS[match[1] or "="]
    limit = float(match[2].replace(",", "")) * {"": 1, "k": 1e3, "m": 1e6}[match[3].lower()]
    return lambda call, metrics: (value := value_of(call, metrics)) is not None and compare(value, limit)


def _status_test(text: str) -> Test:
    names = (
        [text.lower()] if text.lower() in _STATUSES else [n for n in _STATUSES if n.startswith(text.lower())]
    )
    if len(names) != 1:
        raise FilterError(f"is one of {', '.join(_STATUSES)}")
    return _STATUSES[names[0]]


def _calls_test(text: str) -> Test:
    if not re.fullmatch(r"[0-9]{1,9}(,[0-9]{1,9})*", text):
        raise FilterError("needs call numbers, such as 3,14")
    numbers = set(map(int, text.split(",")))
    return lambda call, _: call.n in numbers


FIELDS: dict[str, tuple[Callable[[str], Test], str]] = {
    "tool": (
        lambda text: _name_test(operator.attrgetter("name" if "." in text else "tool"), text),
        "tool:query   part of the name; tool:get_* is a pattern, tool:=query is exact",
    ),
    "server": (lambda text: _name_test(operator.attrgetter("server"), text), "server:db"),
    "status": (
        _status_test,
        "status:error   or ok, failed, running, retry, retried, cancelled, unsent, "
        "infrastructure (an outage), oversize",
    ),
    **{
        column.filter: (partial(_number_test, column.value), f"{column.filter}:>1000   {column.help}")
        for column in CALL_COLUMNS
        if column.filter
    },
    "n": (_calls_test, "n:3,14   these calls"),
}


@dataclass
class Filter:
    """The tests that a call must pass, and the texts to search its payloads for."""

    tests: list[Test] = field(default_factory=list)
    texts: list[tuple[str, bool]] = field(default_factory=list)  # each with whether it must be there


def parse_filter(source: str) -> Filter:
    """All terms must hold. A leading minus negates one."""
    parsed = Filter()
    for term in _TERM.finditer(source):
        minus, key, value = term[1], (term[2] or "").lower(), term[3] or term[4]
        if key and key not in FIELDS:
            raise FilterError(
                f'"{key}:" at column {term.start() + 1} is not one of {", ".join(FIELDS)}; quote it to search'
            )
        if not value:
            continue
        if not key:
            parsed.texts.append((value, not minus))
            continue
        try:
            test = FIELDS[key][0](value)
        except FilterError as error:
            raise FilterError(f"{key}: at column {term.start() + 1} {error}") from None
        parsed.tests.append(_negated(test) if minus else test)
    return parsed


def _negated(test: Test) -> Test:
    return lambda call, metrics: not test(call, metrics)
