"""The calls, as they happen."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.widgets import Input

from mcpwatch.metrics.columns import CALL_COLUMNS, titled
from mcpwatch.metrics.session import Metrics
from mcpwatch.model import Call
from mcpwatch.sessions.search import TextSearch
from mcpwatch.text import UNKNOWN, clock, duration, number
from mcpwatch.tui.base import Background, app_of
from mcpwatch.tui.call_order import CallOrder, SortKey
from mcpwatch.tui.detail import call_as_text, describe_call
from mcpwatch.tui.document import Document
from mcpwatch.tui.drawing import Cell, bar, call_name, shows_servers, status_of
from mcpwatch.tui.filters import Filter, FilterError, Test, parse_filter
from mcpwatch.tui.views.view import SortedView
from mcpwatch.tui.widgets.rows import Column, figure_columns

BAR = 8
MARKS = 2  # columns before a name, for the sign of a retry or a subagent
LONGEST_NAME = 40
MIN_ARGUMENTS = 12
NEWEST_WITHIN = 200  # rows from the end
SORT_KEYS: dict[str, SortKey] = {
    **{column.title: column.value for column in CALL_COLUMNS if column.title},
    "tool": lambda call, _: call.name,
    "status": lambda call, _: call.outcome,
}


def result_size(call: Call) -> Cell:
    result = call.result
    if result is None or (result.tokens is None and result.offset >= 0):
        return "…", "muted"
    return [
        ("cut " if result.cut else "", "warning"),
        (("~" if result.estimated else "") + number(result.tokens), ""),
    ]


class CallsView(SortedView):
    """The list of calls, with its filter."""

    TITLE = "Calls"
    COLUMNS = ()  # they depend on the session
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("f", "follow", "Follow", tooltip="Follow new calls, or pause the list"),
        Binding("escape", "clear_filter", "Clear", tooltip="Clear the filter"),
        Binding(
            "x", "rerun", "Rerun", show=False, tooltip="Send the selected call again, to a server you confirm"
        ),
        Binding(
            "E", "correct", "Correct", show=False, tooltip="Correct the call's outcome, or what it retries"
        ),
    ]

    @dataclass
    class WantsCorrection(Message):
        """Let the user correct this call."""

        call: Call

    def __init__(self, metrics: Metrics) -> None:
        super().__init__(metrics)
        self.follows = True
        self._input = Input(placeholder="tool:query status:error tokens:>1000 text", compact=True)
        self._input.cursor_blink = self._input.display = False
        self._filter = Filter()
        self._problem = ""
        self._order = CallOrder()
        self._numbers: Sequence[int] = ()
        self._searches: dict[str, TextSearch] = {}
        self._found: dict[str, set[int]] = {}
        self._searched: object = None
        self._searcher = Background(self, rest=1.0)
        self._figures = titled(CALL_COLUMNS, metrics)
        self._bill = metrics.bill
        self._paused_at = 0
        self._largest = 1.0

    def compose(self) -> ComposeResult:
        yield self._input
        yield from super().compose()

    def fill(self) -> None:
        metrics, rows = self.metrics, self.rows
        selected = self._numbers[rows.cursor] if rows.cursor < len(self._numbers) else None
        self._search()
        if metrics.bill is not self._bill and (self.sort or self._filter.tests):
            self._bill = metrics.bill  # every call's share has grown, so none of the order holds
            self._order = self._new_order()
        numbers = self._numbers = self._order.of(metrics)
        self._figures = titled(CALL_COLUMNS, metrics)
        rows.columns = self._columns()
        by_importance = sorted(self._figures, key=lambda each: (each.title != "billed", each.min_table_width))
        self.sorts = [*(column.title for column in by_importance), "tool", "status"]
        self._largest = metrics.stats.largest or 1
        if self.follows and not self.sort:
            rows.show(len(numbers), self._newest_row)
        elif (
            selected is not None
            and selected not in numbers[rows.cursor : rows.cursor + 1]
            and selected in numbers
        ):
            rows.cursor = numbers.index(selected)
            rows.show(len(numbers))
        else:
            rows.show(len(numbers))
        searching = any(text not in self._found for text, _ in self._filter.texts)
        rows.empty = (
            "Searching…" if searching else "No call matches." if metrics.calls else "No tool calls yet."
        )
        new = len(metrics.calls) - self._paused_at
        state = [
            "sizes in tokens",
            f"{len(numbers):,} of {len(metrics.calls):,}" if self._input.value and not searching else "",
            "following new calls" if self.follows else f"paused, {new:,} new" if new > 0 else "not following",
        ]
        self.set_subtitle(self._problem or " · ".join(filter(None, state)))

    @property
    def _newest_row(self) -> int:
        """Not always the last, since a retry sits under what it retries."""
        last = range(max(0, len(self._numbers) - NEWEST_WITHIN), len(self._numbers))
        return max(last, key=self._numbers.__getitem__, default=0)

    def _columns(self) -> list[Column]:
        longest = max((len(server) + 1 + len(tool) for server, tool in self.metrics.called), default=0)
        tool = Column("tool", needed=min(longest + MARKS, LONGEST_NAME))
        number = Column("#", len(str(len(self.metrics.calls))) + 1, right=True)
        figures = [*figure_columns(self._figures), Column("status", 11)]
        # Arguments come in when there is room for them, and only after them the time and the bars.
        room = sum(each.width + 1 for each in (number, *figures)) + tool.needed + 2 + MIN_ARGUMENTS
        return [
            number,
            Column("time", 8, min_table_width=room + 18),
            tool,
            Column("arguments", min_table_width=room),
            Column(" ", BAR, min_table_width=room + 40),
            *figures,
        ]

    def cells(self, row: int) -> Sequence[Cell]:
        metrics, call = self.metrics, self._call(row)
        result, timed = call.result, metrics.session.timed
        figures: dict[str, Cell] = {column.title: column.text(call, metrics) for column in self._figures}
        figures["result"] = result_size(call)
        if call.argument_tokens is None:
            figures["input"] = "…"
        if result is None and timed:
            figures["took"] = (
                duration(max(0.0, min(metrics.timestamp, time.time()) - call.started)),
                "primary",
            )
        return (
            (str(call.n), "muted"),
            (clock(call.started) if timed else UNKNOWN, "muted"),
            call_name(call, shows_servers(metrics.called, self.rows.width_of("tool") - MARKS)),
            (self._arguments(call) if self.rows.width_of("arguments") else "", "muted"),
            (bar((result.tokens or 0) / self._largest, BAR) if result else "", "primary"),
            *figures.values(),
            status_of(call, metrics.timestamp),
        )

    def _call(self, row: int) -> Call:
        return self.metrics.calls[self._numbers[row]]

    def _arguments(self, call: Call) -> str:
        return app_of(self).masked(self.payloads.short_arguments(call))[1:].removesuffix("}")

    def document(self, row: int) -> Document:
        call, metrics, mask = self._call(row), self.metrics, app_of(self).masked
        return Document(
            f"#{call.n} {call.name}",
            lambda limit: describe_call(metrics, self.payloads, call, mask, limit),
            (call, metrics.bill and metrics.bill.of_call(call)),
            lambda: call_as_text(self.payloads, call),
        )

    def _search(self) -> None:
        session, texts = self.metrics.session, self._filter.texts
        if not texts or (texts, id(session)) == self._searched:
            return
        self._searched = (texts, id(session))
        searches = self._searches = {
            text: self._searches.get(text) or TextSearch(session, text) for text, _ in texts
        }
        self._searcher.run(
            lambda: {text: search.matches(session) for text, search in searches.items()}, self._on_found
        )

    def _on_found(self, found: dict[str, set[int]]) -> None:
        self._found = found
        self.reorder()

    def reorder(self) -> None:
        self._order = self._new_order()
        self.show(self.metrics)

    def _new_order(self) -> CallOrder:
        tests = [*self._filter.tests]
        for text, wanted in self._filter.texts:
            tests.append(_text_test(self._found.get(text), wanted))
        return CallOrder(tests, SORT_KEYS.get(self.sort or ""), self.descending)

    def filter_by(self, text: str) -> None:
        self._input.display = bool(text)
        self._input.value = text

    def edit_filter(self) -> None:
        self._input.display = True
        self._input.focus()

    def on_input_changed(self) -> None:
        try:
            self._filter, self._problem = parse_filter(self._input.value), ""
        except FilterError as error:
            self._problem = str(error)
        self._input.set_class(bool(self._problem), "problem")
        self.reorder()
        self.refresh_bindings()

    def on_input_submitted(self) -> None:
        self._input.display = bool(self._input.value)
        self.rows.focus()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "clear_filter" or self._input.display

    def action_clear_filter(self) -> None:
        self._input.value = ""
        self.on_input_submitted()

    def on_rows_moved(self) -> None:
        if self.follows and self.rows.cursor != self._newest_row:
            self.action_follow()

    def action_follow(self) -> None:
        self.follows, self._paused_at = not self.follows, len(self.metrics.calls)
        self.show(self.metrics)

    def action_correct(self) -> None:
        if self.rows.count:
            self.post_message(self.WantsCorrection(self._call(self.rows.cursor)))

    def action_rerun(self) -> None:
        from mcpwatch.tui.rerun import rerun_dialog

        if self.rows.count:
            self.app.push_screen(
                rerun_dialog(app_of(self), self.metrics.session, self._call(self.rows.cursor))
            )


def _text_test(found: set[int] | None, wanted: bool) -> Test:
    """Nothing passes until the search has answered."""
    return lambda call, _: found is not None and (call.n in found) == wanted
