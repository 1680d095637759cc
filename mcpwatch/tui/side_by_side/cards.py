"""Each arm's card: its figures at the playhead, and how they differ from the baseline's."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from mcpwatch.compare.accounting import MENU_WORDS, Accounting, MenuBasis, menu_in_context, menu_offered
from mcpwatch.metrics.session import Metrics
from mcpwatch.metrics.summary import MenuSummary
from mcpwatch.model import State
from mcpwatch.text import money, number, percent, short_number
from mcpwatch.tui.drawing import Cell, Line, Span, fit, spread, width_of
from mcpwatch.tui.side_by_side.side import Side

FIGURES = 6
LEADING = 3  # of these, the ones that every card has room for
GAP = 2
CHANGE_WIDTH = 6
ROOMY = 24  # a figure with this much room is written in full
VERDICTS = {"pass": "✓ pass", "fail": "✗ fail"}


def relative(base: float, value: float) -> str:
    if base and value > 10 * base:
        return f"×{value / base:,.0f}"
    return percent(abs(value - base) / base) if base else ""


def _absolute(base: float, value: float) -> str:
    return short_number(abs(value - base))


def _points(base: float, value: float) -> str:
    points = abs(value - base) * 100
    return f"{points:.0f}pt" if points >= 1 else "<1pt"


def change(
    base: float | None,
    value: float | None,
    write: Callable[[float, float], str] = relative,
    more_is_better: bool = False,
) -> Span:
    """An arrow for the direction, coloured by whether that is good."""
    if base is None or value is None:
        return "", ""
    if value == base:
        return "=", "muted"
    style = "success" if (value > base) == more_is_better else "error"
    return f"{'▲' if value > base else '▼'}{write(base, value)}", style


class Figure(NamedTuple):
    """One figure of a card."""

    labels: tuple[str, ...]  # the longest first
    value: float | None
    write: Callable[[float | None], str] = number
    difference: Callable[[float, float], str] = relative
    more_is_better: bool = False
    is_estimate: bool = False
    is_at_least: bool = False


def card_height(width: int) -> int:
    """The lines inside a card with this much room."""
    return 2 if width >= 84 else 3 if width >= 36 else FIGURES


def card_note(side: Side, run_number: int | None) -> str:
    """The run's label is left out where it is the `run_number` in the header."""
    run = side.run
    notes = [f"run {run.run}"] if run_number and run.run not in (None, str(run_number)) else []
    if side.session.state is State.LIVE:
        notes.append("● live")
    elif run.counterfactual:
        notes.append("simulated")
    elif not run.complete:
        notes.append("incomplete")
    if run.verdict:
        notes.append(VERDICTS[run.verdict])
    return " · ".join(notes)


class Cards:
    """The figures of every side at one position. They lead with the bill, or without one with sizes."""

    def __init__(
        self,
        sides: Sequence[Side],
        metrics: Sequence[Metrics],
        billed_until: Sequence[float],
        accounting: Accounting,
    ) -> None:
        self.is_billed = all(side.total for side in sides)
        self._basis: MenuBasis = accounting.menu or (
            "offered" if any(side.run.menu.tokens is not None for side in sides) else "in context"
        )
        self._counts_menu = accounting.menu is not None
        self._figures = [self._figures_of(*each) for each in zip(sides, metrics, billed_until, strict=True)]

    def menu_in_size(self, side: Side, now: Metrics) -> int:
        """The menu counts towards a size only if it is known for every side."""
        return (self._menu(side, now) or 0) if self._counts_menu else 0

    def _menu(self, side: Side, now: Metrics) -> int | None:
        menu = now.menu
        sizes = MenuSummary(
            tokens=menu.tokens, in_context=menu.in_context, instruction_tokens=menu.instructions
        )
        return (menu_offered if self._basis == "offered" else menu_in_context)(replace(side.run, menu=sizes))

    def _figures_of(self, side: Side, now: Metrics, billed_until: float) -> list[Figure]:
        stats, shown, decided = now.stats, now.menu.shown, not side.session.is_counterfactual
        retries: tuple[str, ...] = ("retries to correct a call", "retries to correct", "retries")
        if stats.infrastructure:
            retries = (f"retries to correct a call (+{stats.infrastructure:,} after an outage)", *retries)
        first: tuple[str, ...] = ("first attempts worked", "first attempt", "1st attempt")
        if decided and stats.intents:
            of = f"{stats.first_time:,} of {stats.intents:,}"
            first = (f"{of} first attempts worked", *first)
        return [
            *(self._bill(side, billed_until) if self.is_billed else self._sizes(side, now)),
            Figure(
                (
                    f"menu tokens {MENU_WORDS[self._basis]}",
                    f"menu {MENU_WORDS[self._basis]}",
                    "menu tokens",
                    "menu",
                ),
                self._menu(side, now),
                is_estimate=self._basis == "in context" and shown is not None and shown.estimated,
            ),
            Figure(retries, stats.corrective if decided else None, difference=_absolute),
            Figure(first, now.first_attempt_success, percent, _points, more_is_better=True),
        ]

    def _bill(self, side: Side, until: float) -> list[Figure]:
        billed, is_estimate = side.billed_at(until), side.session.is_counterfactual
        uses_list_prices = side.bill is not None and side.bill.cost_source == "list"
        return [
            Figure(("tokens billed", "tokens"), billed.tokens if billed else None, is_estimate=is_estimate),
            Figure(
                ("cost at list prices", "cost") if uses_list_prices else ("cost",),
                billed.cost if billed else None,
                money,
                is_estimate=is_estimate,
            ),
            Figure(
                ("model requests", "requests"),
                side.requests_at(until),
                difference=_absolute,
                is_at_least=side.has_unlisted_requests(until),
            ),
        ]

    def _sizes(self, side: Side, now: Metrics) -> list[Figure]:
        stats = now.stats
        size = self.menu_in_size(side, now) + stats.tokens if side.run.measured else None
        return [
            Figure(("size in tokens", "size"), size),
            Figure(("size of the calls", "call size"), stats.tokens),
            Figure(("MCP calls", "calls"), stats.calls, difference=_absolute),
        ]

    def lines(self, side: int, width: int, height: int) -> list[Cell]:
        """The first three figures are the top line of a wide card, and else its left column."""
        if height < card_height(width):  # a small screen keeps its room for the calls
            return [*self._column(side, range(min(height, LEADING)), width)]
        height = next((each for each in (FIGURES, 3) if height >= each), 2)
        count = FIGURES // height
        gap = GAP if width < 50 else 2 * GAP
        room = (width - gap * (count - 1)) // count
        if count == 3:
            places = [range(column, FIGURES, count) for column in range(count)]
        else:
            places = [range(column * height, (column + 1) * height) for column in range(count)]
        columns = [self._column(side, each, room) for each in places]
        return [
            [span for cell in line for span in (*cell, (" " * gap, ""))][:-1]
            for line in zip(*columns, strict=True)
        ]

    def _column(self, side: int, places: range, width: int) -> list[Line]:
        """Every card has the same labels, and where there is room its figures stay put while they play."""
        is_short = width < ROOMY
        figures = [self._figures[side][place] for place in places]
        values = [_value(figure, is_short) for figure in figures]
        rooms = [
            width - len(each.labels[-1]) - len(value) - 2 for each, value in zip(figures, values, strict=True)
        ]
        changes = [self._change(side, place, room) for place, room in zip(places, rooms, strict=True)]
        change_width = max(0 if is_short else CHANGE_WIDTH, *map(width_of, changes))
        lines = []
        for place, figure, value, moved, room in zip(places, figures, values, changes, rooms, strict=True):
            right: Line = [(value, "bold" if place < 3 else "")]
            if side:
                right += [(" ", ""), *fit(moved, max(width_of(moved), min(change_width, room)))]
            label = figure.labels[-1] if is_short else self._label(side, place, width)
            lines.append(spread((label, "muted"), right, width))
        return lines

    def _label(self, side: int, place: int, width: int) -> str:
        """The longest wording that fits on every card."""
        figures, labels = [each[place] for each in self._figures], self._figures[side][place].labels
        room = width - max(len(_value(each, is_short=False)) for each in figures) - CHANGE_WIDTH - 2
        for rank in range(len(labels), 1, -1):
            if all(len(each.labels[-rank]) <= room for each in figures if len(each.labels) >= rank):
                return labels[-rank]
        return labels[-1]

    def _change(self, side: int, place: int, room: int) -> Span:
        """Only the arrow where no more fits, except for the lead figure."""
        base, own = self._figures[0][place], self._figures[side][place]
        if not side or base.is_at_least or own.is_at_least:
            return "", ""
        text, style = change(base.value, own.value, own.difference, own.more_is_better)
        if place == 0:
            return text, f"bold {style}"
        return text if len(text) <= room else text[:1], style


def _value(figure: Figure, is_short: bool) -> str:
    text = (short_number if is_short and figure.write is number else figure.write)(figure.value)
    if figure.value is None:
        return text
    return f"{'~' if figure.is_estimate else ''}{text}{'+' if figure.is_at_least else ''}"
