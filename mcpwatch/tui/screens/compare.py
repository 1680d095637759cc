"""The comparison: the table of arms, the tables per task, tool and run, and cost against completion."""

from collections.abc import Sequence
from typing import ClassVar

from rich.cells import cell_len
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Vertical

from mcpwatch.charts import scatter
from mcpwatch.compare.arms import session_of
from mcpwatch.compare.comparison import compare
from mcpwatch.compare.render.view import Sheet, view_of
from mcpwatch.compare.runs import Arm
from mcpwatch.metrics.summary import SessionSummary
from mcpwatch.tui.base import BackScreen, app_of
from mcpwatch.tui.dialogs import save_runs
from mcpwatch.tui.drawing import Cell, Line, arm_mark, plain_title, spread
from mcpwatch.tui.screens.arms import ArmsScreen
from mcpwatch.tui.screens.replay import ReplayScreen
from mcpwatch.tui.widgets.canvas import Canvas
from mcpwatch.tui.widgets.keys import Keys
from mcpwatch.tui.widgets.page import Block, Page, Prose
from mcpwatch.tui.widgets.rows import Column, Rows
from mcpwatch.tui.widgets.tabs import Tabs

TABS = ("Arms", "Tasks", "Tools", "Runs", "Plot")
ARMS, TASKS, TOOLS, RUNS, PLOT = range(len(TABS))
WIDEST_NAME = 16
SOURCE = 4  # a column of the table of runs
VERDICT_STYLES = {"saving": "success", "costlier": "error", "regression": "error", "mixed": "warning"}


class CompareScreen(BackScreen):
    BINDINGS: ClassVar[list[BindingType]] = [
        *(
            Binding(str(index + 1), f"tab({index})", title, show=False, tooltip=f"Show the {title} table")
            for index, title in enumerate(TABS)
        ),
        Binding("r", "replay", "Replay", key_display="enter", tooltip="Replay the runs behind this row"),
        Binding("s", "snapshot", "Snapshot", tooltip="Save every run's figures as TOML"),
    ]

    def __init__(self, arms: Sequence[Arm]) -> None:
        super().__init__()
        self._arms = arms
        comparison = compare(arms)
        self._view = view = view_of(comparison)
        self._runs = [run for arm in comparison.arms for run, _ in arm.every_run]
        self._sheets = (view.arms, view.tasks, view.tools, view.runs)
        self._marks = {name: arm_mark(index) for index, name in enumerate(view.arms.columns[1:])}
        self._tab = ARMS
        self._header = Canvas(id="header", background="surface")
        self._tabs = Tabs(TABS)
        self._rows = Rows([], self._cells)
        self._page = Page()
        self._plot = Canvas(id="plot")

    def compose(self) -> ComposeResult:
        yield from (self._header, self._tabs)
        yield Container(self._rows, Vertical(self._page, self._plot, id="aside"), classes="split")
        yield Keys()

    def on_mount(self) -> None:
        view, plot = self._view, self._view.plot
        title: Line = [(" mcpwatch ", "bold primary"), (" compare", "bold accent")]
        for name, (mark, style) in self._marks.items():
            title += [(f"  {mark} ", style), (name, "")]
        self._header.show(
            lambda width, _: [spread(title, (f"{self._arms[0].runs[0].tokenizer} ", "muted"), width)]
        )
        blocks: list[Block] = []
        for arm, verdict, reason in view.rulings:
            blocks += [
                [(f"{arm}: ", "bold"), (verdict, f"bold {VERDICT_STYLES.get(verdict, 'primary')}")],
                Prose(reason),
            ]
        blocks += [Prose(f"! {warning}", "warning") for warning in view.warnings]
        self._page.border_title = "Verdict"
        self._page.show([*blocks, [], *(Prose(note, "muted") for note in (view.basis, *view.limits))])
        points = [
            (each.cost, each.completion, self._marks[each.arm], f"{each.arm} {each.label}")
            for each in plot.points
        ]
        dearest = plot.write_cost(max((each.cost for each in plot.points), default=0))
        nothing: list[Cell] = [("No arm has both a cost and verdicts.", "muted")]
        self._plot.set_titles(plot.title, plot.cost_title)
        self._plot.show(lambda width, height: scatter(points, dearest, width, height) if points else nothing)
        self.action_tab(ARMS)

    @property
    def _sheet(self) -> Sheet:
        return self._sheets[self._tab % PLOT]

    def _heading(self, title: str) -> str:
        arm, _, part = title.rpartition("\n")
        return f"{self._marks[arm][0]} {part}" if arm in self._marks else part

    def action_tab(self, index: int) -> None:
        self._tab = index
        self._tabs.select(index)
        self.set_class(index == PLOT, "plot-only")
        self.set_class(index not in (ARMS, PLOT), "table-only")
        if index != PLOT:
            self._rows.focus()
        sheet = self._sheet
        titles = [*map(self._heading, sheet.columns)]
        widths = [
            max(cell_len(cell) for cell in column)
            for column in zip(titles, *(row.cells for row in sheet.rows), strict=True)
        ]
        widest = max(range(sheet.left), key=widths.__getitem__)
        self._rows.columns = [
            Column(title, width + 1, right=True)
            if place >= sheet.left
            else Column(title, 0 if place == widest else min(WIDEST_NAME, width + 1))
            for place, (title, width) in enumerate(zip(titles, widths, strict=True))
        ]
        self._rows.border_title = plain_title(sheet.title)
        self._rows.empty = "Nothing to show."
        self._rows.show(len(sheet.rows), 0)

    def on_tabs_chosen(self, event: Tabs.Chosen) -> None:
        self.action_tab(event.index)

    def _cells(self, row: int) -> Sequence[Cell]:
        cells, _, is_headline = self._sheet.rows[row]
        cells = [*cells]
        if self._tab == TOOLS and len(cells[0]) > self._rows.width_of("Tool"):
            cells[0] = cells[0].partition(".")[2] or cells[0]  # the server's name gives way first
        if self._tab == RUNS and len(cells[SOURCE]) > (room := self._rows.width_of("source")) > 1:
            cells[SOURCE] = f"…{cells[SOURCE][1 - room :]}"  # the end of a path says most
        style = "bold" if is_headline else "muted" if cells[0].startswith(" ") else ""
        return [(cell, f"{style} {VERDICT_STYLES.get(cell, '') if is_headline else ''}") for cell in cells]

    def on_rows_opened(self) -> None:
        self.action_replay()

    def action_replay(self) -> None:
        row = self._sheet.rows[self._rows.cursor] if self._sheet.rows else None
        if self._tab == RUNS and row:
            self._replay_run(self._runs[self._rows.cursor])
        elif len(self._arms) == 1:
            self._replay_run(next((run for run in self._runs if row and run.task == row.key), self._runs[0]))
        else:
            task = row.key if row else None
            if self._tab == TOOLS and row:
                task = next((run.task or "" for run in self._runs if _uses(run, row.key)), None)
            self.app.push_screen(ArmsScreen(self._arms, task))

    def _replay_run(self, run: SessionSummary) -> None:
        app = app_of(self)
        if session := session_of(app.store, run):
            app.push_screen(ReplayScreen(app.store.follow(session)))
        else:
            app.notify_info(f"{run.id} is not retained: only its figures were kept.")

    def action_snapshot(self) -> None:
        save_runs(app_of(self), [run for arm in self._arms for run in arm.runs])


def _uses(run: SessionSummary, name: str) -> bool:
    return any(row.calls and name in (row.tool, f"{row.server}.{row.tool}") for row in run.tools)
