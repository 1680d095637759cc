"""The model's context at each request, by part, and the cause of each jump."""

from collections.abc import Iterator, Sequence

from textual.app import ComposeResult

from mcpwatch.charts import stacked_chart
from mcpwatch.metrics.bill import Bill
from mcpwatch.metrics.context import INSTRUCTIONS, NAMES, PARTS, Part, Step
from mcpwatch.metrics.session import Metrics
from mcpwatch.report.bill import PART_TITLES, total_words, why_no_bill
from mcpwatch.text import UNKNOWN, clock, money, number, percent, short_number
from mcpwatch.tui.detail import heading
from mcpwatch.tui.document import Document
from mcpwatch.tui.drawing import Cell, Line, Span, first_that_fits
from mcpwatch.tui.views.view import View
from mcpwatch.tui.widgets.canvas import Canvas
from mcpwatch.tui.widgets.page import Block, Prose
from mcpwatch.tui.widgets.rows import Column

PART_MARKS: dict[Part, Span] = {
    "menu": ("█", "accent"),
    "calls": ("█", "primary"),
    "builtin": ("█", "success"),
    "other": ("█", "border"),
}
SHORT_TITLES: dict[Part, str] = {"menu": "menu", "calls": "calls", "builtin": "built-in", "other": "other"}
MAX_CAUSES = 8


def causes_of(step: Step) -> list[tuple[str, Part, int]]:
    """What was new in this request, largest first."""
    found: dict[tuple[str, Part], int] = {}
    for item in step.new:
        server, tool = item.key
        piece = {NAMES: "tool names", INSTRUCTIONS: "instructions"}.get(tool, "definitions")
        key = (item.call.name if item.call else f"{server} {piece}", item.part)
        found[key] = found.get(key, 0) + item.tokens
    request = step.request
    is_fresh = step.growth is None or step.restarted
    rest = (request.usage.context if is_fresh else step.growth or 0) - sum(found.values())
    if request.resends_context:
        found["the context again, to write a summary", "other"] = request.usage.context
    elif step.restarted:
        kept = "system prompt and summary" if request.after_compaction else "text kept from before"
        found[kept, "other"] = rest
    elif is_fresh:
        found[
            "a background request" if request.is_side else "system prompt, built-in tools and task",
            "other",
        ] = rest
    else:
        found["your prompt and other text" if request.prompt_size else "other text", "other"] = rest
    return sorted(((*key, tokens) for key, tokens in found.items() if tokens > 0), key=lambda each: -each[2])


def _sizes(step: Step) -> list[int]:
    return [*step.sizes, step.request.usage.context - sum(step.sizes)]


def _fact(name: Cell, *values: str) -> Line:
    label = [name] if isinstance(name, tuple) else name if isinstance(name, list) else [(name, "")]
    padding = 19 - sum(len(text) for text, _ in label)
    widths = (7, 8, 6)
    figures = [
        (f"{value:>{width}}", "bold" if width == 7 else "")
        for value, width in zip(values, widths, strict=False)
    ]
    return [*label, (" " * padding, ""), *figures]


def _part_label(part: Part) -> Line:
    return [PART_MARKS[part], (f" {PART_TITLES[part]}", "")]


class ContextView(View):
    """A stacked chart of the context, above the list of model requests."""

    TITLE = "Model requests"
    COLUMNS = (
        Column("#", 4, right=True),
        Column("time", 8, min_table_width=80),
        Column("context", 8, right=True),
        Column("growth", 8, right=True),
        Column("cost", 7, right=True, min_table_width=60),
        Column("what was added, in tokens"),
    )
    _steps: Sequence[Step] = ()

    def __init__(self, metrics: Metrics) -> None:
        super().__init__(metrics)
        self._chart = Canvas(classes="chart", title="Tokens in the context, request by request")

    def compose(self) -> ComposeResult:
        yield self._chart
        yield from super().compose()

    def fill(self) -> None:
        follows, bill = self.rows.cursor >= self.rows.count - 1, self.metrics.bill
        self._steps = bill.layout.steps if bill else ()
        self.rows.empty = "No model requests."
        self.rows.show(len(self._steps), len(self._steps) - 1 if follows else None)
        self.on_rows_moved()

    def on_rows_moved(self) -> None:
        """Each agent has a context of its own, so the chart is of the selected request's agent."""
        self._chart.display = bool(self._steps)
        if not self._steps:
            return
        chosen = self._steps[self.rows.cursor]
        own = [
            each
            for each in self._steps
            if each.request.agent == chosen.request.agent and not each.request.is_side
        ]
        cursor = next((index for index, step in enumerate(own) if step is chosen), None)
        stacks = [*map(_sizes, own)]

        def draw(width: int, height: int) -> list[Cell]:
            legend = [span for part in PARTS for span in (*_part_label(part), ("  ", ""))]
            short = [span for part in PARTS for span in (PART_MARKS[part], (f" {SHORT_TITLES[part]}  ", ""))]
            chart = stacked_chart(
                stacks, [colour for _, colour in PART_MARKS.values()], cursor, width, height - 1
            )
            return [
                *chart,
                [
                    (" " * 7, ""),
                    *first_that_fits(width - 7, [("from the bottom:  ", "muted"), *legend], legend, short),
                ],
            ]

        whose = "a subagent's context" if chosen.request.agent else "the context"
        self._chart.set_titles(f"Tokens in {whose}, request by request", "")
        self._chart.show(draw)

    def cells(self, row: int) -> Sequence[Cell]:
        step, bill = self._steps[row], self.metrics.bill
        request = step.request
        added: Line = [("subagent: ", "warning")] if request.agent else []
        if step.restarted:
            added.append(("compacted: " if request.after_compaction else "cleared: ", "warning"))
        elif self._missed_cache(row):
            added.append(("cache missed: ", "warning"))
        for name, part, tokens in causes_of(step)[:MAX_CAUSES]:
            added += [
                (name, "" if part == "other" else PART_MARKS[part][1]),
                (f" {short_number(tokens)}  ", "muted"),
            ]
        return (
            (str(row + 1), "muted"),
            (clock(request.time) if self.metrics.session.timed else UNKNOWN, "muted"),
            number(request.usage.context),
            "" if step.growth is None else f"{step.growth:+,}",
            money(bill.of_request(request).cost if bill else None),
            added,
        )

    def _missed_cache(self, row: int) -> bool:
        """Whether most of the old context was paid for afresh, although the request before had it cached."""
        step, before = self._steps[row], self._steps[row - 1].request
        if step.growth is None or before.agent != step.request.agent or not before.usage.cache_read:
            return False
        return step.request.usage.cache_read < before.usage.cache_read / 2

    def document(self, row: int) -> Document:
        step, bill = self._steps[row], self.metrics.bill
        blocks: list[Block] = [*_bill_lines(bill)] if bill else []
        blocks += heading(f"Tokens in request {row + 1}", step.request.model or "")
        context = step.request.usage.context or 1
        for part, tokens in zip(PARTS, _sizes(step), strict=True):
            blocks.append(_fact(_part_label(part), short_number(tokens), "", percent(tokens / context)))
        if usage := self.metrics.usage:
            blocks += heading("Tokens billed so far", "by the provider")
            for name in ("input", "cache_read", "cache_write", "output"):
                blocks.append(_fact(name.replace("_", " "), short_number(getattr(usage, name))))
        return Document("The bill", lambda _: blocks, blocks)

    def default_document(self) -> Document:
        blocks: list[Block] = [Prose(why_no_bill(self.metrics), "muted")]
        return Document("The bill", lambda _: blocks, blocks)

    def open_row(self, row: int) -> None:
        calls = [item.call for item in self._steps[row].new if item.call and item.call.kind == "tool"]
        if calls:
            self.post_message(self.WantsCalls(f"n:{','.join(str(call.n) for call in calls)}"))


def _bill_lines(bill: Bill) -> Iterator[Block]:
    yield [(f"{'tokens':>26}{'cost':>8}{'share':>6}", "muted")]
    rows = [(_part_label(part), charge) for part, charge in bill.parts.items()]
    for label, charge in [*rows, ([("Of these, wasted", "warning")], bill.waste)]:
        if charge is bill.parts["menu"] and bill.is_menu_unknown:
            yield _fact(label, UNKNOWN, UNKNOWN)
        else:
            yield _fact(
                label, short_number(charge.tokens), money(charge.cost), percent(charge.share_of(bill.total))
            )
    yield Prose(f"{total_words(bill)}. The split is estimated.", "muted")
