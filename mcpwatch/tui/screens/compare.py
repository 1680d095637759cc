"""The comparison: who won and why, beside the tables by arm, task, tool and run."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from rich.cells import cell_len
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.screen import Screen

from mcpwatch.compare.arms import session_of
from mcpwatch.compare.comparison import compare
from mcpwatch.compare.render.view import ArmView, Table, view_of
from mcpwatch.compare.runs import Arm
from mcpwatch.metrics.summary import SessionSummary
from mcpwatch.sessions.store import SessionStore
from mcpwatch.text import UNKNOWN
from mcpwatch.tui.base import BackScreen, app_of
from mcpwatch.tui.dialogs import save_comparison
from mcpwatch.tui.drawing import Cell, Line, arm_mark, plain_title, spread
from mcpwatch.tui.screens.replay import ReplayScreen
from mcpwatch.tui.screens.side_by_side import SideBySideScreen
from mcpwatch.tui.widgets.canvas import Canvas
from mcpwatch.tui.widgets.keys import Keys
from mcpwatch.tui.widgets.page import Block, Page, Prose
from mcpwatch.tui.widgets.rows import Column, Rows
from mcpwatch.tui.widgets.tabs import Tabs

TABS = ("Result", "Arms", "Tasks", "Tools", "Runs")
RESULT, ARMS, TASKS, TOOLS, RUNS = range(len(TABS))
WIDEST_NAME = 16
WIDEST_LABEL = 34
ANSWER_STYLES = {"better": "success", "worse": "error"}


class CompareScreen(BackScreen):
    """Every run of every arm, added up."""

    BINDINGS: ClassVar[list[BindingType]] = [
        *(
            Binding(str(index + 1), f"tab({index})", title, show=False, tooltip=f"Show the {title} tab")
            for index, title in enumerate(TABS)
        ),
        Binding("r", "replay", "Replay", key_display="enter", tooltip="Replay the runs behind this row"),
        Binding("enter", "replay", "Replay", show=False, system=True),
        Binding("s", "snapshot", "Snapshot", tooltip="Save the whole comparison as TOML"),
    ]

    def __init__(self, arms: Sequence[Arm]) -> None:
        super().__init__()
        self._arms = arms
        self._comparison = comparison = compare(arms)
        self._view = view = view_of(comparison)
        self._runs = [run for arm in comparison.arms for run, _ in arm.every_run]
        self._tables = {ARMS: view.arms, TASKS: view.tasks, TOOLS: view.tools, RUNS: view.runs}
        self._marks = {name: arm_mark(index) for index, name in enumerate(view.arms.columns[1:])}
        self._tab = RESULT
        self._header = Canvas(id="header", background="surface")
        self._tabs = Tabs(TABS)
        self._rows = Rows([], self._cells)
        self._page = Page()

    def compose(self) -> ComposeResult:
        yield from (self._header, self._tabs)
        yield Container(self._page, self._rows)
        yield Keys()

    def on_mount(self) -> None:
        view = self._view
        title: Line = [(" mcpwatch ", "bold primary"), (" compare", "bold accent")]
        for name, (mark, style) in self._marks.items():
            title += [(f"  {mark} ", style), (name, "")]
        self._header.show(
            lambda width, _: [spread(title, (f"tokenizer {self._comparison.tokenizer} ", "muted"), width)]
        )
        blocks: list[Block] = [Prose(view.sentence, "bold")]
        for result in view.results:
            blocks += self._result(result)
        blocks += [[], *(Prose(f"! {warning}", "warning") for warning in view.warnings)]
        blocks += [Prose(note, "muted") for note in (*view.setup, view.basis, *view.limits)]
        self._page.border_title = plain_title(view.title)
        self._page.show(blocks)
        self._page.styles.height = self._rows.styles.height = "1fr"
        self.action_tab(RESULT if view.results else ARMS)

    def _result(self, result: ArmView) -> Iterator[Block]:
        if result is not self._view.results[0]:
            yield from ([], Prose(result.sentence, "bold"))
        yield from map(Prose, result.cautions)
        for table in (result.answers, result.why, result.definitions):
            if table.rows:
                yield []
                yield from _lines(table)

    @property
    def _table(self) -> Table:
        return self._tables.get(self._tab, self._view.arms)

    def _heading(self, title: str) -> str:
        arm, _, part = title.rpartition("\n")
        return f"{self._marks[arm][0]} {part}" if arm in self._marks else part

    def action_tab(self, index: int) -> None:
        self._tab = index
        self._tabs.select(index)
        self._page.display, self._rows.display = index == RESULT, index != RESULT
        (self._page if index == RESULT else self._rows).focus()
        table = self._table
        titles = [*map(self._heading, table.columns)]
        widths = _widths([titles, *(row.cells for row in table.rows)])
        widest = max(range(table.left), key=widths.__getitem__)
        self._rows.columns = [
            Column(title, width + 1, right=True)
            if place >= table.left
            else Column(title, 0 if place == widest else min(WIDEST_NAME, width + 1))
            for place, (title, width) in enumerate(zip(titles, widths, strict=True))
        ]
        self._rows.border_title = plain_title(table.title)
        self._rows.empty = "Nothing to show."
        self._rows.show(len(table.rows), 0)

    def on_tabs_chosen(self, event: Tabs.Chosen) -> None:
        self.action_tab(event.index)

    def _cells(self, row: int) -> Sequence[Cell]:
        cells, _, is_headline = self._table.rows[row]
        cells = [*cells]
        if self._tab == TOOLS and len(cells[0]) > self._rows.width_of("Tool"):
            cells[0] = cells[0].partition(".")[2] or cells[0]  # the server's name gives way first
        style = "bold" if is_headline else "muted" if cells[0].startswith(" ") else ""
        return [(cell, style) for cell in cells]

    def on_rows_opened(self) -> None:
        self.action_replay()

    def action_replay(self) -> None:
        row = self._table.rows[self._rows.cursor] if self._table.rows else None
        if self._tab == RUNS and row:
            self._replay_run(self._runs[self._rows.cursor])
        elif len(self._arms) == 1:
            self._replay_run(next((run for run in self._runs if row and run.task == row.key), self._runs[0]))
        else:
            task = row.key if row else None
            if self._tab == TOOLS and row:
                task = next((run.task or "" for run in self._runs if _uses(run, row.key)), None)
            self.app.push_screen(SideBySideScreen(self._arms, task))

    def _replay_run(self, run: SessionSummary) -> None:
        app = app_of(self)
        if session := session_of(app.store, run):
            app.push_screen(ReplayScreen(app.store.follow(session)))
        else:
            app.notify_info(f"{run.id} cannot be replayed: its files are gone.")

    def action_snapshot(self) -> None:
        save_comparison(app_of(self), self._comparison)


def _widths(rows: list[list[str]]) -> list[int]:
    return [max(map(cell_len, column)) for column in zip(*rows, strict=True)]


def _lines(table: Table) -> Iterator[Line]:
    """A small table as lines of a page. Words that are too long for their column go on to a line of their own."""
    rows = [(table.columns, "muted"), *((row.cells, "bold" if row.headline else "") for row in table.rows)]
    widths = [min(width, WIDEST_LABEL) for width in _widths([cells for cells, _ in rows])]
    for cells, style in rows:
        line: Line = []
        for index, (cell, width) in enumerate(zip(cells, widths, strict=True)):
            if cell_len(cell) > width:
                yield [*line, (cell, style)]
                line, cell = [(" " * sum(each + 2 for each in widths[:index]), "")], ""
            padding = " " * (width - cell_len(cell))
            text = cell + padding if index < table.left else padding + cell
            line.append((f"{text}  ", "muted" if cell == UNKNOWN else ANSWER_STYLES.get(cell, style)))
        yield line


def _uses(run: SessionSummary, name: str) -> bool:
    return any(row.calls and name in (row.tool, f"{row.server}.{row.tool}") for row in run.tools)


def screen_for(store: SessionStore, arms: list[Arm]) -> Screen[None]:
    runs = [run for arm in arms for run in arm.runs]
    if len(runs) == 1 and runs[0].session:
        return ReplayScreen(store.follow(runs[0].session))
    # A snapshot holds figures, not calls, and the runs of a single arm have nothing to stand beside.
    return (
        SideBySideScreen(arms) if len(arms) > 1 and any(run.session for run in runs) else CompareScreen(arms)
    )
