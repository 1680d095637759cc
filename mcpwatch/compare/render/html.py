"""A comparison as one HTML page, with its charts inline and no scripts."""

import math
from collections.abc import Callable
from itertools import groupby
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from mcpwatch import __version__
from mcpwatch.compare.comparison import Comparison
from mcpwatch.compare.render.view import NO_TASK, view_of
from mcpwatch.compare.runs import by_task
from mcpwatch.text import number, one_line, short_number


class Axis(NamedTuple):
    """A chart's axis. `place` gives a value's position, from 0 to 1."""

    place: Callable[[float], float]
    ticks: list[tuple[float, str]]


class Dot(NamedTuple):
    """One run on the chart."""

    arm: int
    tokens: int
    failed: bool
    title: str


def comparison_html(comparison: Comparison) -> str:
    view, lanes = view_of(comparison), _lanes(comparison)
    environment = Environment(
        loader=PackageLoader("mcpwatch.compare.render"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("comparison.html").render(
        view=view,
        names=view.arms.columns[1:],
        grouped=_grouped,
        lanes=lanes,
        token_axis=_token_axis([dot.tokens for dots in lanes.values() for dot in dots]),
        unit=comparison.accounting.unit,
        version=__version__,
    )


def _grouped(columns: list[str]) -> list[tuple[str, int]]:
    """The arms' names over a table's columns, each with how many it spans. Empty if no column is an arm's."""
    names = [title.rpartition("\n")[0] for title in columns]
    return [(name, len(list(group))) for name, group in groupby(names)] if any(names) else []


def _lanes(comparison: Comparison) -> dict[str, list[Dot]]:
    """A dot for each run, by task."""
    lanes: dict[str, list[Dot]] = {}
    for index, arm in enumerate(comparison.arms):
        for task, runs in sorted(by_task(arm.runs).items()):
            for run in runs:
                if tokens := comparison.accounting.tokens(run):
                    title = one_line(f"{arm.name}, run {run.run or run.id}: {number(tokens)}")
                    dot = Dot(index, tokens, run.judged and run.verdict == "fail", title)
                    lanes.setdefault(one_line(task) or NO_TASK, []).append(dot)
    return lanes


def _round_numbers(low: float, high: float) -> list[float]:
    """1, 2, 5, 10 and so on, from the last one under `low` to the first one over `high`."""
    powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 2)
    values = [digit * 10.0**power for power in powers for digit in (1, 2, 5)]
    first, last = max(each for each in values if each < low), min(each for each in values if each > high)
    return [each for each in values if first <= each <= last]


def _token_axis(values: list[int]) -> Axis:
    """Logarithmic, since one long run can take a hundred times the tokens of the rest."""
    ticks = _round_numbers(min(values, default=1), max(values, default=1))
    shown = ticks[:: math.ceil(len(ticks) / 10)]
    return Axis(
        lambda value: math.log(value / ticks[0], ticks[-1] / ticks[0]),
        [(tick, short_number(tick).replace(".0", "")) for tick in shown if tick >= 1],
    )
