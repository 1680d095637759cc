"""A row per tool: how it was used, and what it costs."""

from collections.abc import Callable, Sequence

from mcpwatch.metrics.call_stats import NO_CALLS, CallStats, percentile
from mcpwatch.metrics.session import ToolKey
from mcpwatch.text import UNKNOWN, counted, duration, number, percent
from mcpwatch.tui.base import app_of
from mcpwatch.tui.definitions import describe_definition
from mcpwatch.tui.drawing import Cell, tool_name
from mcpwatch.tui.subject import Subject
from mcpwatch.tui.views.view import SortedView
from mcpwatch.tui.widgets.page import Block, Prose
from mcpwatch.tui.widgets.rows import Column

_Row = tuple[ToolKey, CallStats, int | None]  # and the tokens of its definition
_VALUES: dict[str, Callable[[_Row], float | None]] = {
    "calls": lambda row: row[1].calls,
    "first": lambda row: row[1].first_attempt_success,
    "retries": lambda row: row[1].corrective,
    "infra": lambda row: row[1].infrastructure,
    "tokens": lambda row: row[1].tokens,
    "p50": lambda row: percentile(row[1].latencies, 0.5),
    "p95": lambda row: percentile(row[1].latencies, 0.95),
    "definition": lambda row: row[2],
}


class ToolsView(SortedView):
    TITLE = "Tools"
    SORTS = (*_VALUES, "tool")
    COLUMNS = (
        Column("tool"),
        Column("calls", 6, right=True),
        Column("first", 6, right=True),
        Column("retries", 8, right=True, needs=50),
        Column("infra", 6, right=True, needs=90),
        Column("tokens", 9, right=True),
        Column("p50", 6, right=True, needs=76),
        Column("p95", 6, right=True, needs=69),
        Column("definition", 11, right=True, needs=62),
    )
    _rows: Sequence[_Row] = ()

    def fill(self) -> None:
        used, costs = self.metrics.by_tool, self.metrics.menu.definition_tokens
        selected = self._rows[self.rows.cursor][0] if self.rows.cursor and self._rows else None
        rows = [(key, used.get(key, NO_CALLS), costs.get(key)) for key in {**used, **costs}]
        rows.sort(key=lambda row: (-row[1].tokens, -(row[2] or 0)))
        if self.sort == "tool":
            rows.sort(key=lambda row: row[0], reverse=self.descending)
        elif self.sort:
            value_of, sign = _VALUES[self.sort], -1 if self.descending else 1
            rows.sort(key=lambda row: ((value := value_of(row)) is None, sign * (value or 0)))
        self._rows = rows
        self.rows.empty = "No tools have been listed or called yet."
        self.rows.cursor = next((index for index, row in enumerate(rows) if row[0] == selected), 0)
        self.rows.show(len(rows))
        self.set_subtitle(f"{len(used):,} called of {len(rows):,} · enter lists its calls")

    def cells(self, row: int) -> Sequence[Cell]:
        (server, tool), tally, definition = self._rows[row]
        plain = "" if tally.calls else "muted"
        decided = not self.metrics.session.is_counterfactual
        success = tally.first_attempt_success if decided else None
        return (
            tool_name(server, tool, self.rows.width_of("tool"), plain),
            (number(tally.calls), plain),
            (percent(success), "muted" if success is None else "success" if success == 1 else "warning"),
            (number(tally.corrective) if decided else UNKNOWN, "warning" if tally.corrective else "muted"),
            (
                number(tally.infrastructure) if decided else UNKNOWN,
                "warning" if tally.infrastructure else "muted",
            ),
            ("…" if tally.uncounted else number(tally.tokens), plain),
            (duration(percentile(tally.latencies, 0.5)), plain),
            (duration(percentile(tally.latencies, 0.95)), plain),
            number(definition),
        )

    def subject(self, row: int) -> Subject:
        (server, tool), tally, definition = self._rows[row]
        metrics, mask = self.metrics, app_of(self).masked
        use = "Never called."
        if tally.calls:
            use = (
                f"{counted(tally.calls, 'call')}, {tally.failed:,} failed. Arguments {number(tally.argument_tokens)} "
                f"tokens, results {number(tally.result_tokens)}, wasted {number(tally.waste)}."
            )

        def describe(limit: int) -> list[Block]:
            return [Prose(use), *describe_definition(metrics, self.payloads, server, tool, mask, limit)]

        return Subject(f"{server}.{tool}", describe, (use, definition))

    def open_row(self, row: int) -> None:
        (server, tool), tally, _ = self._rows[row]
        if tally.calls:
            self.post_message(self.WantsCalls(f'tool:"={server}.{tool}"'))
        else:
            super().open_row(row)
