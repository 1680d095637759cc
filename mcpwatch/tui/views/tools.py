"""A row per tool: how it was used, and what it costs."""

from collections.abc import Sequence
from typing import ClassVar

from textual.binding import Binding, BindingType

from mcpwatch.metrics.columns import TOOL_COLUMNS, titled
from mcpwatch.metrics.summarize import tool_summaries
from mcpwatch.metrics.summary import ToolSummary
from mcpwatch.model import ToolKey
from mcpwatch.report.bill import charge_words
from mcpwatch.text import counted, number
from mcpwatch.tui.base import app_of
from mcpwatch.tui.definitions import describe_definition
from mcpwatch.tui.document import Document
from mcpwatch.tui.drawing import Cell, shows_servers, tool_name
from mcpwatch.tui.views.view import SortedView
from mcpwatch.tui.widgets.page import Block, Prose
from mcpwatch.tui.widgets.rows import Column, figure_columns

_BY_TITLE = {column.title: column for column in TOOL_COLUMNS}


def _style(title: str, value: float | None, is_called: bool) -> str:
    if title == "1st attempt" and value is not None:
        return "success" if value == 1 else "warning"
    if title in ("retries", "after outage"):
        return "warning" if value else "muted"
    return "" if title in ("definition", "billed", "cost") or (is_called and value is not None) else "muted"


class ToolsView(SortedView):
    """Every tool that was listed or called."""

    TITLE = "Tools"
    COLUMNS = (Column("tool"),)
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("g", "group", "Group", tooltip="Group by server, or list each tool")
    ]
    _rows: Sequence[ToolSummary] = ()
    _by_server = False
    _names: Sequence[ToolKey] = ()

    def fill(self) -> None:
        metrics = self.metrics
        selected = self._rows[self.rows.cursor] if self.rows.cursor and self._rows else None
        figures = titled(TOOL_COLUMNS, metrics)
        self.rows.columns = (Column("server" if self._by_server else "tool"), *figure_columns(figures))
        self.sorts = [*(column.title for column in figures), "tool"]
        rows = tool_summaries(metrics, self._by_server)
        if self.sort == "tool":
            rows.sort(key=lambda row: (row.server, row.tool), reverse=self.descending)
        else:
            rows.sort(key=lambda row: row.rank)
        if column := _BY_TITLE.get(self.sort or ""):
            sign = -1 if self.descending else 1
            rows.sort(key=lambda row: ((value := column.value(row, metrics)) is None, sign * (value or 0)))
        self._rows = rows
        self.rows.empty = "No tools have been listed or called yet."
        names = self._names = [(row.server, row.tool) for row in rows]
        key = selected and (selected.server, selected.tool)
        self.rows.cursor = next((index for index, name in enumerate(names) if name == key), 0)
        self.rows.show(len(rows))
        called = sum(row.calls > 0 for row in rows)
        what = counted(len(rows), "server" if self._by_server else "tool")
        self.set_subtitle(f"sizes in tokens · {called:,} of {what} called · enter lists the calls")

    @property
    def _with_servers(self) -> bool:
        return shows_servers(self._names, self.rows.width_of("tool"))

    def action_group(self) -> None:
        self._by_server, self.rows.cursor = not self._by_server, 0
        self.rows.border_title = "Servers" if self._by_server else self.TITLE
        self.show(self.metrics)

    def cells(self, row: int) -> Sequence[Cell]:
        tool = self._rows[row]
        style = "" if tool.calls else "muted"
        values = ((column, column.value(tool, self.metrics)) for column in titled(TOOL_COLUMNS, self.metrics))
        return (
            (tool.server, style)
            if self._by_server
            else tool_name(tool.server, tool.tool, self._with_servers, style),
            *(
                (column.format(value), _style(column.title, value, tool.calls > 0))
                for column, value in values
            ),
        )

    def document(self, row: int) -> Document:
        tool, metrics, mask = self._rows[row], self.metrics, app_of(self).masked
        facts = ["Never called."]
        if tool.calls:
            facts = [
                f"{counted(tool.calls, 'call')}, {tool.failed:,} failed. Counted once, the arguments are "
                f"{number(tool.argument_tokens)} tokens and the results {number(tool.result_tokens)}."
            ]
        if billed := tool.billed:
            shares = {"Its definition": billed.menu, "Its calls": billed.calls, "Wasted": billed.waste}
            facts += [f"{name}: about {charge_words(each)}." for name, each in shares.items() if each.tokens]

        def describe(limit: int) -> list[Block]:
            if not tool.tool:
                return [*map(Prose, facts)]
            return [
                *map(Prose, facts),
                *describe_definition(metrics, self.payloads, tool.server, tool.tool, mask, limit),
            ]

        return Document(
            ".".join(filter(None, (tool.server, tool.tool))), describe, (facts, tool.definition_tokens)
        )

    def open_row(self, row: int) -> None:
        tool = self._rows[row]
        if not tool.calls:
            super().open_row(row)
        elif self._by_server:
            self.post_message(self.WantsCalls(f'server:"={tool.server}"'))
        else:
            self.post_message(self.WantsCalls(f'tool:"={tool.server}.{tool.tool}"'))
