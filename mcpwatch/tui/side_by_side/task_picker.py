"""Choose a task, from a table of each task's result in every arm."""

from collections.abc import Sequence
from typing import ClassVar

from rich.cells import cell_len
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from mcpwatch.compare.accounting import accounting_for
from mcpwatch.compare.render.view import NO_TASK
from mcpwatch.compare.runs import Arm, by_task, with_inferred_tasks
from mcpwatch.compare.totals import Totals, totals_of
from mcpwatch.metrics.summary import SessionSummary
from mcpwatch.text import UNKNOWN, short_number
from mcpwatch.tui.drawing import Cell, Line, arm_mark, fit
from mcpwatch.tui.modals.dialog import Dialog
from mcpwatch.tui.side_by_side.cards import change
from mcpwatch.tui.widgets.rows import Column, Rows

Tasks = dict[str, list[list[SessionSummary]]]  # each task's runs, per arm

SHORTEST_NAME, LONGEST_NAME = 14, 40
FULL, SHORT = 21, 12  # the width of an arm's column, with and without its tokens
ALL, SOME, NONE = ("✓", "success"), ("◐", "warning"), ("✗", "error")  # of the runs passed
FRAME = 6  # the list's borders, cursor and scrollbar


def tasks_of(arms: Sequence[Arm]) -> Tasks:
    """Arms with no task in common are set side by side as they are."""
    split = [by_task(arm.runs) for arm in with_inferred_tasks(arms)]
    shared = [task for task in split[0] if any(task in other for other in split[1:])]
    return {task: [each.get(task, []) for each in split] for task in shared} or {
        "": [arm.runs for arm in arms]
    }


class TaskPicker(Dialog[str]):
    """The tasks whose results differ most come first."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,t", "close", "Close")]

    def __init__(self, arms: Sequence[Arm], tasks: Tasks, current: str) -> None:
        super().__init__()
        self._arms = arms
        accounting = accounting_for([Arm(arm.name, _complete(arm.runs)) for arm in arms])
        self._totals = {
            task: [totals_of(_complete(runs), accounting) for runs in per_arm]
            for task, per_arm in tasks.items()
        }
        self._names = sorted(tasks, key=lambda task: _distance(self._totals[task]), reverse=True)
        self._shows_tokens = True
        self._rows = Rows([], self._cells)
        self._rows.border_title = f"Tasks: runs passed, and {accounting.unit} per run"
        self._rows.border_subtitle = "largest difference first · enter choose · esc close"
        self._rows.styles.height = len(tasks) + 3
        self._rows.count, self._rows.cursor = len(tasks), self._names.index(current)

    def compose(self) -> ComposeResult:
        yield self._rows

    def on_resize(self) -> None:
        count = len(self._arms)
        self._shows_tokens = SHORTEST_NAME + (FULL + 1) * count + FRAME <= self.size.width
        width = FULL if self._shows_tokens else SHORT
        self._rows.columns = [
            Column("task"),
            *(Column(f"{arm_mark(place)[0]} {arm.name}", width) for place, arm in enumerate(self._arms)),
        ]
        names = min(LONGEST_NAME, max(SHORTEST_NAME, *map(cell_len, self._names)) + 2)
        self._rows.styles.width = min(self.size.width, max(60, names + (width + 1) * count + FRAME))

    def _cells(self, row: int) -> Sequence[Cell]:
        totals = self._totals[self._names[row]]
        return [self._names[row] or NO_TASK, *(self._result(totals[0], each) for each in totals)]

    def _result(self, base: Totals, own: Totals) -> Line:
        if not own.runs:
            return [("no complete run" if self._shows_tokens else UNKNOWN, "muted")]
        passed, style = UNKNOWN, "muted"
        if own.passed is not None:
            symbol, style = ALL if own.passed == own.judged else SOME if own.passed else NONE
            passed = f"{symbol} {own.passed}/{own.judged}"
        line = fit((passed, style), max(len(passed), 7 if self._shows_tokens else 5))
        if self._shows_tokens or own is base:
            line.append((f"{short_number(own.tokens_per_run):>6}", ""))
        if own is base:
            return line
        moved, style = change(base.tokens_per_run, own.tokens_per_run)
        fails_more = own.completion_rate is not None and own.completion_rate < (base.completion_rate or 0)
        return [*line, (f" {moved}", "muted" if fails_more else style)]  # giving up early is no saving

    def on_rows_opened(self) -> None:
        self.action_close(self._names[self._rows.cursor])


def _complete(runs: list[SessionSummary]) -> list[SessionSummary]:
    return [run for run in runs if run.complete]


def _distance(totals: list[Totals]) -> tuple[float, float]:
    """How far apart the arms are: in completion, and then in tokens."""
    rates = [each.completion_rate for each in totals if each.completion_rate is not None] or [0.0]
    tokens = [each.tokens_per_run for each in totals if each.tokens_per_run] or [1.0]
    return round(max(rates) - min(rates), 9), max(tokens) / min(tokens)
