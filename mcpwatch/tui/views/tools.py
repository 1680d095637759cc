"""A row per tool: how it was used, and what it costs."""

from collections.abc import Sequence

from mcpwatch.metrics.call_stats import NO_CALLS
from mcpwatch.metrics.columns import TOOL_COLUMNS, titled
from mcpwatch.metrics.summary import ToolSummary, tool_summaries
from mcpwatch.text import counted, number
from mcpwatch.tui.base import app_of
from mcpwatch.tui.definitions import describe_definition
from mcpwatch.tui.drawing import Cell, tool_name
from mcpwatch.tui.subject import Subject
from mcpwatch.tui.views.view import SortedView
from mcpwatch.tui.widgets.page import Block, Prose
from mcpwatch.tui.widgets.rows import Column, figure_columns

_BY_TITLE = {column.title: column for column in TOOL_COLUMNS}


def _style(title: str, value: float | None, is_called: bool) -> str:
    if title == "first try" and value is not None:
        return "success" if value == 1 else "warning"
    if title in ("retries", "infra"):
        return "warning" if value else "muted"
    return "" if title == "definition" or (is_called and value is not None) else "muted"


class ToolsView(SortedView):
    """Every tool that was listed or called."""

    TITLE = "Tools"
    COLUMNS = (Column("tool"),)
    _rows: Sequence[ToolSummary] = ()

    def fill(self) -> None:
        metrics = self.metrics
        selected = self._rows[self.rows.cursor] if self.rows.cursor and self._rows else None
        figures = titled(TOOL_COLUMNS, metrics)
        self.rows.columns = (*self.COLUMNS, *figure_columns(figures))
        self.sorts = [*(column.title for column in figures), "tool"]
        rows = tool_summaries(metrics)
        if self.sort == "tool":
            rows.sort(key=lambda row: (row.server, row.tool), reverse=self.descending)
        else:
            rows.sort(
                key=lambda row: (-row.argument_tokens - row.result_tokens, -(row.definition_tokens or 0))
            )
        if column := _BY_TITLE.get(self.sort or ""):
            sign = -1 if self.descending else 1
            rows.sort(key=lambda row: ((value := column.value(row, metrics)) is None, sign * (value or 0)))
        self._rows = rows
        self.rows.empty = "No tools have been listed or called yet."
        names = [(row.server, row.tool) for row in rows]
        key = selected and (selected.server, selected.tool)
        self.rows.cursor = next((index for index, name in enumerate(names) if name == key), 0)
        self.rows.show(len(rows))
        self.set_subtitle(f"{len(metrics.by_tool):,} called of {len(rows):,} · enter lists its calls")

    def cells(self, row: int) -> Sequence[Cell]:
        tool = self._rows[row]
        values = ((column, column.value(tool, self.metrics)) for column in titled(TOOL_COLUMNS, self.metrics))
        return (
            tool_name(tool.server, tool.tool, self.rows.width_of("tool"), "" if tool.calls else "muted"),
            *(
                (column.format(value), _style(column.title, value, tool.calls > 0))
                for column, value in values
            ),
        )

    def subject(self, row: int) -> Subject:
        tool, metrics, mask = self._rows[row], self.metrics, app_of(self).masked
        use = "Never called."
        if tool.calls:
            waste = metrics.by_tool.get((tool.server, tool.tool), NO_CALLS).waste
            use = (
                f"{counted(tool.calls, 'call')}, {tool.failed:,} failed. Arguments {number(tool.argument_tokens)} "
                f"tokens, results {number(tool.result_tokens)}, wasted {number(waste)}."
            )

        def describe(limit: int) -> list[Block]:
            return [
                Prose(use),
                *describe_definition(metrics, self.payloads, tool.server, tool.tool, mask, limit),
            ]

        return Subject(f"{tool.server}.{tool.tool}", describe, (use, tool.definition_tokens))

    def open_row(self, row: int) -> None:
        tool = self._rows[row]
        if tool.calls:
            self.post_message(self.WantsCalls(f'tool:"={tool.server}.{tool.tool}"'))
        else:
            super().open_row(row)
