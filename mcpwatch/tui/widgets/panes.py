"""The four panes that are always in view."""

from dataclasses import dataclass
from functools import partial

from textual.containers import Horizontal
from textual.message import Message

from mcpwatch.metrics.call_stats import percentile
from mcpwatch.metrics.session import Metrics
from mcpwatch.model import Charge, Outcome
from mcpwatch.text import UNKNOWN, counted, money, number, percent, short_number
from mcpwatch.tui.base import app_of
from mcpwatch.tui.drawing import Cell, Line, first_that_fits, fit, gauge, sparkline, width_of
from mcpwatch.tui.widgets.canvas import Canvas, Draw

TITLES = ("Menu", "Calls", "Retries", "First attempt")
USUAL_WINDOW = 200_000
NO_AGENT: list[Cell] = [(UNKNOWN, "bold"), ("counterfactual:", "muted"), ("no agent decided", "muted")]


def _figure(width: int, value: int | None, *labels: str, style: str = "bold", counting: bool = False) -> Line:
    """A number with the longest label that fits; the number is shortened only as a last resort."""
    amounts = [number(value), short_number(value)]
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
    choices = [f" · {tokens} {label}" for label in labels] + [f" {labels[-1]}"]
    return first_that_fits(width, *([cost, (words, "muted")] for words in choices))


def window_share(tokens: int | None, window: int) -> str:
    if tokens is None:
        return UNKNOWN
    return "<0.1%" if 0 < tokens / window < 0.0005 else f"{tokens / window:.1%}"


def menu_lines(metrics: Metrics, window: int | None, width: int, _height: int) -> list[Cell]:
    menu = metrics.menu
    window = window or metrics.session.window or USUAL_WINDOW
    of_window = f"of {short_number(window)}"
    partial_labels = ("offered, incomplete", "offered so far", "offered+")
    offered = ("offered",) if menu.complete or menu.tokens is None else partial_labels
    lines: list[Cell] = []
    if menu.listings and menu.tokens is None:
        return [("…", "bold"), ("counting…", "muted")]
    if menu.shown and menu.in_context is not None:
        guessed = ("in context, estimated", "in context, est.", "in ctx, est.")
        lines.append(_figure(width, menu.in_context, *(guessed if menu.shown.estimated else ("in context",))))
        lines.append(_figure(width, menu.tokens, *offered, style=""))
    else:
        lines += [_figure(width, menu.tokens, *offered), [(UNKNOWN, ""), (" in context", "muted")]]
    if menu.tools is not None:
        tools, unused = counted(menu.tools, "tool"), f"{len(menu.unused):,} unused"
        lines.append(
            first_that_fits(width, f"{tools}, {unused}", f"{len(menu.unused):,}/{menu.tools:,} unused")
        )
    elif menu.shown and (menu.shown.loaded or menu.shown.deferred):
        loaded, deferred = len(menu.shown.loaded), menu.shown.deferred
        lines.append(
            first_that_fits(width, f"{loaded:,} loaded, {deferred:,} deferred", f"{loaded:,} loaded")
        )
    else:
        lines.append(("not listed", "muted"))
    sizes = (menu.claude.in_context, menu.claude.offered) if menu.claude else (menu.in_context, menu.tokens)
    size = sizes[0] if menu.in_context is not None else sizes[1]
    share = window_share(size, window)
    if menu.claude and size is not None:
        long, short = (" estimated", " est.") if menu.claude.estimated else ("", "")
        words = first_that_fits(
            width,
            f"Claude {number(size)}{long}, {share} {of_window}",
            f"Claude {number(size)}{short}, {share} {of_window}",
            f"Claude {short_number(size)}{short} {share}",
            f"Claude ~{short_number(size)} {share}" if short else f"Claude {short_number(size)}",
            f"Claude {short_number(size)}{short}",
        )
        lines.append([(text, "accent") for text, _ in words])
    elif size is not None:
        label = f" {share} {of_window}"
        lines.append([*gauge(size / window, max(0, width - len(label))), (label, "muted")])
    return lines


def token_lines(metrics: Metrics, width: int, _height: int) -> list[Cell]:
    calls = metrics.stats
    recent = metrics.calls[-width:]
    finished = [call for call in recent if call.outcome is not Outcome.PENDING]
    total = counted(calls.calls, "call")
    headline = _figure(width, calls.tokens, f"in {total}", total, "tokens", counting=calls.uncounted > 0)
    if calls.uncounted > calls.calls:  # most texts are still to be counted
        return [headline, "", ("counting…", "muted")]
    arguments, results = short_number(calls.argument_tokens), short_number(calls.result_tokens)
    estimated = f" ({calls.estimated:,} estimated)" if calls.estimated else ""
    about = "~" if calls.estimated else ""
    middle, high = (short_number(percentile(calls.sizes, share)) for share in (0.5, 0.95))
    return [
        headline,
        (sparkline([call.tokens for call in finished]), "primary"),
        first_that_fits(
            width,
            f"args {arguments}  results {results}{estimated}",
            f"args {arguments}  results {about}{results}",
            f"results {about}{results}",
        ),
        first_that_fits(
            width, (f"per call: p50 {middle}  p95 {high}", "muted"), (f"p95 {high} a call", "muted")
        ),
    ]


def retry_lines(metrics: Metrics, width: int, _height: int) -> list[Cell]:
    if metrics.session.is_counterfactual:
        return NO_AGENT
    calls = metrics.stats
    counts = {"failed": calls.failed, "resent": calls.resends, "never sent": calls.off_wire}
    asides = [f"{count:,} {what}" for what, count in counts.items() if count]
    return [
        _figure(width, calls.corrective, "corrective", style="bold warning" if calls.corrective else "bold"),
        _figure(width, calls.infrastructure, "infrastructure", "infra", style=""),
        _figure(width, calls.waste, "tokens wasted", "wasted", style="", counting=calls.uncounted > 0),
        first_that_fits(width, (", ".join(asides), "muted"), ("".join(asides[:1]), "muted")),
    ]


def first_attempt_lines(metrics: Metrics, width: int, _height: int) -> list[Cell]:
    if metrics.session.is_counterfactual:
        return NO_AGENT
    calls = metrics.stats
    share = (percent(calls.first_attempt_success), "bold")
    recent = metrics.calls[-4 * width :]
    marks = [mark for call in recent if (mark := call.first_attempt_ok) is not None]
    lines: list[Cell] = [
        first_that_fits(
            width,
            [share, (f" {calls.first_time:,} of {counted(calls.intents, 'intent')}", "muted")],
            [share, (f" {calls.first_time:,} of {calls.intents:,}", "muted")],
            [share, (f" of {short_number(calls.intents)}", "muted")],
        ),
        [("✓", "success") if mark else ("✗", "error") for mark in marks[-width:]],
        "",
        (f"{calls.left_out:,} left out" if calls.left_out else "", "muted"),
    ]
    if worst := metrics.worst_tool:
        (_, tool), missed, intents = worst
        short = (f" {short_number(missed)} missed", "error")
        lines[2] = first_that_fits(
            width,
            [(tool, ""), (f" missed {missed:,} of {intents:,}", "error")],
            [(tool, ""), short],
            [*fit(tool, max(0, width - width_of(short))), short],
        )
    return lines


def _pane_lines(index: int, metrics: Metrics, draw: Draw, width: int, height: int) -> list[Cell]:
    """With a bill, the first three panes lead with their part of it."""
    lines, bill = list(draw(width, height)), metrics.bill
    if bill is None or index == 3:
        return lines
    if index == 2:
        return [_billed(bill.waste, width, "tokens wasted", "wasted"), *lines[:2], *lines[3:]]
    charge = bill.parts["calls"] if index else None if bill.is_menu_unknown else bill.parts["menu"]
    return [_billed(charge, width, "tokens billed", "billed"), *lines]


class Pane(Canvas):
    """One of the four. A click opens the view with its details."""

    @dataclass
    class Clicked(Message):
        index: int

    def __init__(self, index: int) -> None:
        super().__init__(classes="pane", title=TITLES[index])
        self._index = index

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
