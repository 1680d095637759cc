"""The four panes that are always in view."""

from dataclasses import dataclass
from functools import partial

from textual.containers import Horizontal
from textual.message import Message

from mcpwatch.metrics.call_stats import percentile
from mcpwatch.metrics.menu import MenuMetrics
from mcpwatch.metrics.session import Metrics
from mcpwatch.model import Charge, Outcome
from mcpwatch.report.notes import not_counted_words
from mcpwatch.text import UNKNOWN, counted, money, number, percent, short_number
from mcpwatch.tui.base import app_of
from mcpwatch.tui.drawing import Cell, Line, first_that_fits, gauge, sparkline, width_of
from mcpwatch.tui.widgets.canvas import Canvas, Draw

TITLES = ("Tool menu", "Calls", "Retries", "First attempt")
USUAL_WINDOW = 200_000
UNIT_FITS = 24  # from this width, a pane's lines have room for the word "tokens"
MIN_GAUGE = 6
NO_AGENT: list[Cell] = [(UNKNOWN, "bold"), ("simulated: no", "muted"), ("agent made calls", "muted")]


def _figure(
    width: int,
    value: int | None,
    *labels: str,
    style: str = "bold",
    counting: bool = False,
    is_estimate: bool = False,
) -> Line:
    """A number with the longest label that fits; the number is shortened only as a last resort."""
    amounts = [number(value), short_number(value)]
    if is_estimate:
        amounts = [f"~{amount}" for amount in amounts]
    if counting:  # the tokenizer is still adding to it
        amounts = [f"{amount}+" if value else "…" for amount in amounts]
    choices = [[(amount, style), (f" {label}", "muted")] for amount in amounts for label in labels]
    return first_that_fits(width, *choices)


def _billed(charge: Charge | None, width: int, *labels: str) -> Line:
    """A pane's share of the bill, which is always an estimate. None is unknown."""
    if charge is None:
        return [(UNKNOWN, "bold"), (f" {labels[-1]}", "muted")]
    tokens = short_number(charge.tokens)
    if charge.cost is None:
        return first_that_fits(
            width, *([(f"~{tokens}", "bold accent"), (f" {label}", "muted")] for label in labels)
        )
    cost = (money(charge.cost) if charge.cost < 0.0005 else f"~{money(charge.cost)}", "bold accent")
    choices = [f" {labels[-1]}, {tokens} tokens", f" {labels[-1]}"]
    return first_that_fits(width, *([cost, (words, "muted")] for words in choices))


def window_share(tokens: int | None, window: int) -> str:
    if tokens is None:
        return UNKNOWN
    return "<0.1%" if 0 < tokens / window < 0.0005 else f"{tokens / window:.1%}"


def _muted(width: int, *choices: str) -> Line:
    return first_that_fits(width, *((choice, "muted") for choice in choices))


def _window_line(size: int, window: int, width: int) -> Line:
    share = window_share(size, window)
    words = _muted(
        width,
        f"{share} of the {short_number(window)} context window",
        f"{share} of the context window",
        f"{share} of context window",
        f"{share} of the window",
    )
    spare = width - width_of(words) - 1
    return [*words, (" ", ""), *gauge(size / window, spare)] if spare >= MIN_GAUGE else words


def _tools_line(menu: MenuMetrics, width: int) -> Line:
    if menu.tools is not None:
        tools, unused = counted(menu.tools, "tool"), f"{len(menu.unused):,}"
        return first_that_fits(width, f"{tools}, {unused} never called", f"{tools}, {unused} unused", tools)
    if menu.shown and (menu.shown.loaded or menu.shown.deferred):
        loaded = f"{counted(len(menu.shown.loaded), 'tool')} loaded"
        deferred = f"{menu.shown.deferred:,}"
        return first_that_fits(width, f"{loaded}, {deferred} by name only", loaded)
    return _muted(width, "no tool list was recorded", "no tool list seen")


def menu_lines(metrics: Metrics, window: int | None, width: int, _height: int) -> list[Cell]:
    menu = metrics.menu
    if menu.listings and menu.tokens is None:
        return [("…", "bold"), ("counting…", "muted")]
    window = window or metrics.session.window or USUAL_WINDOW
    listed = ["tokens listed by servers", "tokens listed", "listed"]
    in_context = ["tokens in context", "in context"]
    if width < UNIT_FITS:
        listed, in_context = listed[-1:], in_context[-1:]
    if not menu.complete and menu.tokens is not None:
        listed = ["tokens listed so far", "listed so far"]
    if menu.shown and menu.in_context is not None:
        lines: list[Cell] = [
            _figure(width, menu.in_context, *in_context, is_estimate=menu.shown.estimated),
            _figure(width, menu.tokens, *listed, style=""),
        ]
    else:
        lines = [_figure(width, menu.tokens, *listed), _figure(width, None, *in_context, style="")]
    lines.append(_tools_line(menu, width))
    sizes = (menu.claude.in_context, menu.claude.offered) if menu.claude else (menu.in_context, menu.tokens)
    size = sizes[0] if menu.in_context is not None else sizes[1]
    if size is None:
        return lines
    share = _window_line(size, window, width)
    if menu.claude is None:
        return [*lines, share]
    count = f"Claude counts {'~' if menu.claude.estimated else ''}{short_number(size)}"
    both = f"{count}, {window_share(size, window)} of the window"
    if len(both) <= width:
        longer = both.replace("the window", "the context window")
        return [*lines, first_that_fits(width, (longer, "accent"), (both, "accent"))]
    return [*lines, share, first_that_fits(width, (f"{count} tokens", "accent"), (count, "accent"), "")]


def token_lines(metrics: Metrics, width: int, _height: int) -> list[Cell]:
    calls = metrics.stats
    recent = metrics.calls[-width:]
    finished = [call for call in recent if call.outcome is not Outcome.PENDING]
    total = f"in {counted(calls.calls, 'call')}"
    labels = (
        [f"tokens {total}, counted once", f"tokens {total}", "tokens"] if width >= UNIT_FITS else ["tokens"]
    )
    # Under a billed figure, a bare count of tokens would be taken for what that figure bought.
    size: Line = [("size ", "muted")] if metrics.bill else []
    if size and width < UNIT_FITS:
        labels = [""]
    headline = size + _figure(width - width_of(size), calls.tokens, *labels, counting=calls.uncounted > 0)
    lines: list[Cell] = [headline]
    if total not in headline[-1][0]:
        lines.append((total, "muted"))
    if calls.uncounted > calls.calls:  # most texts are still to be counted
        return [*lines, ("counting…", "muted")]
    results = f"results {'~' if calls.estimated else ''}{short_number(calls.result_tokens)}"
    arguments = f"arguments {short_number(calls.argument_tokens)}"
    median, p95 = (short_number(percentile(calls.sizes, share)) for share in (0.5, 0.95))
    return [
        *lines,
        (sparkline([call.tokens for call in finished]), "primary"),
        first_that_fits(width, f"{arguments}, {results}", f"{results} tokens", results),
        _muted(
            width,
            f"tokens per call: median {median}, p95 {p95}",
            f"median {median} tokens per call",
            f"median call {median}",
        ),
    ]


def retry_lines(metrics: Metrics, width: int, _height: int) -> list[Cell]:
    if metrics.session.is_counterfactual:
        return NO_AGENT
    calls = metrics.stats
    counts = {"failed": calls.failed, "resent": calls.resends, "never sent": calls.off_wire}
    asides = [f"{counted(count, 'call')} {what}" for what, count in counts.items() if count]
    style = "bold warning" if calls.corrective else "bold"
    retries = "retry" if calls.corrective == 1 else "retries"
    return [
        _figure(
            width,
            calls.corrective,
            f"{retries} to correct a call",
            "to correct a call",
            "to correct",
            style=style,
        ),
        _figure(width, calls.infrastructure, "after an outage", style=""),
        _figure(width, calls.waste, "tokens wasted", "wasted", style="", counting=calls.uncounted > 0),
        _muted(width, ", ".join(asides), "".join(asides[:1])),
    ]


def first_attempt_lines(metrics: Metrics, width: int, _height: int) -> list[Cell]:
    if metrics.session.is_counterfactual:
        return NO_AGENT
    calls = metrics.stats
    share = (percent(calls.first_attempt_success), "bold")
    worked = f"{calls.first_time:,} of {calls.intents:,}"
    headline = first_that_fits(
        width,
        [share, (f" · {worked} first attempts worked", "muted")],
        [share, (f" · {worked} worked", "muted")],
        [share, (" worked", "muted")],
    )
    lines: list[Cell] = [headline]
    if worked not in headline[-1][0]:
        lines.append(_muted(width, f"{worked} attempts", worked))
    recent = metrics.calls[-4 * width :]
    marks = [mark for call in recent if (mark := call.first_attempt_ok) is not None]
    lines.append([("✓", "success") if mark else ("✗", "error") for mark in marks[-width:]])
    if worst := metrics.worst_tool:
        (_, tool), missed, attempts = worst
        name: Line = [("worst: ", "muted"), (tool, "")]
        lines.append(
            first_that_fits(
                width, [*name, (f", {attempts - missed:,} of {attempts:,} worked", "error")], name
            )
        )
    if calls.left_out:
        lines.append(_muted(width, not_counted_words(calls), f"{calls.left_out:,} more not counted", ""))
    return lines


def _pane_lines(index: int, metrics: Metrics, draw: Draw, width: int, height: int) -> list[Cell]:
    """With a bill, the first three panes lead with their part of it."""
    lines, bill = list(draw(width, height)), metrics.bill
    if bill is None or index == 3:
        return lines
    if index == 2:
        share = percent(bill.waste.share_of(bill.total))
        part = _muted(
            width,
            f"{share} of the whole bill",
            f"{share} of the bill",
        )
        return [_billed(bill.waste, width, "tokens wasted", "wasted"), part, *lines[:2], *lines[3:]]
    charge = bill.parts["calls"] if index else None if bill.is_menu_unknown else bill.parts["menu"]
    return [_billed(charge, width, "tokens billed", "billed"), *lines]


class Pane(Canvas):
    """One of the four. A click opens the view with its details."""

    @dataclass
    class Clicked(Message):
        """The user clicked the pane at this position."""

        index: int

    def __init__(self, index: int) -> None:
        super().__init__(classes=f"pane pane-{index}", title=TITLES[index])
        self._index = index

    def on_resize(self) -> None:
        if self._index == 0:
            self.set_titles("Menu tokens" if self.size.width < UNIT_FITS else TITLES[0], "")

    def on_click(self) -> None:
        self.post_message(self.Clicked(self._index))


class Panes(Horizontal):
    """The row of four panes."""

    def __init__(self) -> None:
        self._panes = [Pane(index) for index in range(len(TITLES))]
        super().__init__(*self._panes)

    def show(self, metrics: Metrics) -> None:
        window = app_of(self).store.config.context_window
        drawers = (
            partial(menu_lines, metrics, window),
            partial(token_lines, metrics),
            partial(retry_lines, metrics),
            partial(first_attempt_lines, metrics),
        )
        self.set_class(metrics.bill is not None, "billed")
        for index, (pane, draw) in enumerate(zip(self._panes, drawers, strict=True)):
            pane.show(partial(_pane_lines, index, metrics, draw))
