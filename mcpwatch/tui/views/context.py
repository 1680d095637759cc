"""The size of the model's context at each request, the calls that made it jump, and the provider's bill."""

from collections.abc import Sequence
from typing import NamedTuple

from textual.app import ComposeResult

from mcpwatch.charts import column_chart
from mcpwatch.metrics.session import Metrics
from mcpwatch.metrics.summary import OTHER_KINDS
from mcpwatch.model import Call, Request
from mcpwatch.report.notes import KIND_TITLES
from mcpwatch.text import UNKNOWN, clock, counted, money, number, short_number
from mcpwatch.tui.detail import heading
from mcpwatch.tui.drawing import Cell, Line
from mcpwatch.tui.subject import Subject
from mcpwatch.tui.views.view import View
from mcpwatch.tui.widgets.canvas import Canvas
from mcpwatch.tui.widgets.page import Block
from mcpwatch.tui.widgets.rows import Column


class _Step(NamedTuple):
    request: Request
    jump: int | None
    calls: list[Call]  # whose results this request was the first to carry, largest first


def _steps(metrics: Metrics) -> list[_Step]:
    by_turn: dict[str | None, list[Call]] = {}
    for call in (*metrics.calls, *metrics.others):
        by_turn.setdefault(call.turn, []).append(call)
    steps: list[_Step] = []
    for request in metrics.requests:
        if not request.agent and not request.is_side:
            before = steps[-1].request if steps else None
            calls = (
                sorted(by_turn.get(before.id, []), key=lambda call: call.tokens, reverse=True)
                if before
                else []
            )
            steps.append(
                _Step(request, request.usage.context - before.usage.context if before else None, calls)
            )
    return steps


def _fact(name: str, value: str, note: str = "") -> Line:
    return [(f"{name:<16}", ""), (f"{value:>11}", "bold"), (f" {note}", "muted")]


class ContextView(View):
    TITLE = "Model requests"
    COLUMNS = (
        Column("#", 4, right=True),
        Column("time", 8, min_table_width=70),
        Column("context", 9, right=True),
        Column("jump", 8, right=True),
        Column("after"),
    )
    _steps: Sequence[_Step] = ()

    def __init__(self, metrics: Metrics) -> None:
        super().__init__(metrics)
        self._chart = Canvas(classes="chart", title="Context size, as the provider reported it")

    def compose(self) -> ComposeResult:
        yield self._chart
        yield from super().compose()

    def fill(self) -> None:
        follows = self.rows.cursor >= self.rows.count - 1
        self._steps = _steps(self.metrics) if self.metrics.requests else ()
        self.rows.empty = (
            "No request yet." if self.metrics.session.has_transcript else "Needs the agent's transcript."
        )
        self.rows.show(len(self._steps), len(self._steps) - 1 if follows else None)
        self.on_rows_moved()

    def on_rows_moved(self) -> None:
        def style(row: int, step: _Step) -> str:
            after_mcp = any(call.kind == "tool" for call in step.calls)
            return "accent" if row == self.rows.cursor else "primary" if after_mcp else "border"

        values = [
            (float(step.request.usage.context), style(row, step)) for row, step in enumerate(self._steps)
        ]
        self._chart.display = bool(values)
        self._chart.show(lambda width, height: column_chart(values, width, height))

    def cells(self, row: int) -> Sequence[Cell]:
        request, jump, calls = self._steps[row]
        after: Line = []
        for call in calls[:8]:
            after += [(call.name, "primary" if call.kind == "tool" else "muted")]
            after += [(f" {short_number(call.tokens)}  ", "muted")]
        return (
            (str(row + 1), "muted"),
            (clock(request.time) if self.metrics.session.timed else UNKNOWN, "muted"),
            number(request.usage.context),
            "" if jump is None else f"{jump:+,}",
            after,
        )

    def subject(self, row: int) -> Subject:
        return self.subject_of_nothing()

    def subject_of_nothing(self) -> Subject:
        metrics = self.metrics
        usage, calls = metrics.usage, metrics.stats
        blocks: list[Block] = [
            *(
                _fact(name.replace("_", " "), number(getattr(usage, name, None)))
                for name in ("input", "cache_read", "cache_write", "output")
            ),
            _fact("cost", money(metrics.cost)),
            *heading("Calls", metrics.session.tokenizer),
            _fact("MCP tools", number(calls.tokens), counted(calls.calls, "call")),
        ]
        for kind in OTHER_KINDS:
            other = metrics.other(kind)
            blocks.append(
                _fact(
                    KIND_TITLES[kind],
                    number(other.tokens if other else None),
                    counted(other.calls, "call") if other else "",
                )
            )
        if metrics.session.has_recording:
            blocks += heading("MCP results")
            blocks.append(_fact("sent", number(calls.sent_tokens)))
            blocks.append(
                _fact("received", number(calls.result_tokens), "part estimated" * bool(calls.estimated))
            )
        return Subject("Provider usage", lambda _: blocks, blocks)

    def open_row(self, row: int) -> None:
        if numbers := [str(call.n) for call in self._steps[row].calls if call.kind == "tool"]:
            self.post_message(self.WantsCalls(f"n:{','.join(numbers)}"))
