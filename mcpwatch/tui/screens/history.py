"""History: the bill over weeks, as a table under a chart by day. Enter goes down a level, and escape comes back."""

import asyncio
import os
import time
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.content import Content

from mcpwatch.clients.transcript import TranscriptKey
from mcpwatch.history.around import REACH, around
from mcpwatch.history.changes import Change
from mcpwatch.history.columns import cautions, headline
from mcpwatch.history.overview import Overview, breakdown, grouping_below, inside, overview
from mcpwatch.history.query import GROUPINGS, Row, Selection, StoredSession
from mcpwatch.recording.format import SUFFIX
from mcpwatch.sessions.discovery import SessionRef
from mcpwatch.text import counted, date_and_time
from mcpwatch.tui.base import Background, BackScreen, app_of
from mcpwatch.tui.dialogs import save_history
from mcpwatch.tui.document import Document
from mcpwatch.tui.drawing import Cell, Line, first_that_fits, gauge, plain_title, spread, width_of
from mcpwatch.tui.history_chart import MCP, REST, calendar, day_chart
from mcpwatch.tui.history_pages import TERMS, describe_change, describe_row, unit_of
from mcpwatch.tui.indexing import Indexer
from mcpwatch.tui.modals.choice import ChoiceScreen
from mcpwatch.tui.modals.reader import ReaderScreen
from mcpwatch.tui.widgets.canvas import Canvas
from mcpwatch.tui.widgets.filter_line import FilterLine
from mcpwatch.tui.widgets.history_rows import RunningRows, TotalsRows
from mcpwatch.tui.widgets.keys import Keys
from mcpwatch.tui.widgets.page import Block, Page
from mcpwatch.tui.widgets.rows import Rows

PERIODS = {"today": 1, "last 7 days": 7, "last 30 days": 30, "last 90 days": 90, "all time": 0}
ROOTS = (*GROUPINGS, "session")
MIN_PAUSE = 2.0  # seconds between looks for new work
BUSY_SHARE = 0.03  # of a core, at most, that those looks may take
REFRESH_SECONDS = 30  # even with no change, agents go quiet and days end


@dataclass
class Level:
    """One table on the way down, and where the user was in it."""

    by: str
    exactly: dict[str, str] = field(default_factory=dict)
    name: str = ""  # of the row that led here
    calls_filter: str = ""  # for a session that is opened from here
    key: str | None = None  # of the row under the cursor, once the user has moved it
    words: str = ""


class HistoryScreen(BackScreen):
    """Draws from an `Overview`, which is made off the screen's thread and replaced whole."""

    AUTO_FOCUS = "TotalsRows"
    TERMS = TERMS
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "back", "Back", tooltip="Go back"),
        Binding(
            "g", "group", "Group", tooltip="Total by server, tool, project, day, model, client or session"
        ),
        Binding("P", "period", "Period", tooltip="Choose the period"),
        Binding("slash", "filter", "Filter", tooltip="Show only the rows with some words"),
        Binding("h", "app.monitor", "Monitor", tooltip="Switch to the live monitor"),
        Binding("c", "changes", "Compare", tooltip="Compare before and after a change of version or menu"),
        Binding("o", "sort", "Sort", tooltip="Sort by the next column"),
        Binding("O", "reverse", "Reverse", show=False, tooltip="Reverse the sort"),
        Binding("s", "snapshot", "Snapshot", tooltip="Save the table as TOML"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._levels = [Level("server")]
        self._period = "last 30 days"
        self._view: Overview | None = None
        self._shown: Level | None = None  # the level that `_view` was made for
        self._is_read = False  # the first update has ended
        self._loaded_at = 0.0
        self._header = Canvas(id="header", background="surface")
        self._notes = Canvas(id="notes")
        self._chart = Canvas(id="days", classes="chart")
        self._agents, self._rows, self._detail = RunningRows(), TotalsRows(), Page()
        self._filter = FilterLine(self._rows, "Words that a row must contain")
        self._loader, self._describer = Background(self), Background(self, rest=1.0)

    def compose(self) -> ComposeResult:
        yield self._header
        with Horizontal(id="top"):
            yield from (self._chart, self._agents)
        yield from (self._notes, self._filter)
        with Horizontal(id="totals"):
            yield from (self._rows, self._detail)
        yield Keys()

    def on_mount(self) -> None:
        self._indexer = Indexer(app_of(self))
        self._draw_header()
        self._load()
        self.watch(self.app, "theme", self._draw, init=False)
        self.run_worker(self._keep_current)  # type: ignore[arg-type]

    def on_unmount(self) -> None:
        self._indexer.stop()

    def on_resize(self) -> None:
        self.call_after_refresh(self._describe)

    async def _keep_current(self) -> None:
        pause = 0.0
        while True:
            await asyncio.sleep(pause)
            started, was_read = time.monotonic(), self._is_read
            is_changed = self.is_current and await self._update()
            if is_changed or time.monotonic() - self._loaded_at > REFRESH_SECONDS:
                self._load()
            elif not was_read:
                self._draw()
            spent = time.monotonic() - started if was_read else 0.0
            pause = min(REFRESH_SECONDS, max(MIN_PAUSE, spent / BUSY_SHARE))

    async def _update(self) -> bool:
        """A long update shows its figures as they come, less and less often so that it is not held up."""
        update, started = asyncio.ensure_future(self._indexer.update()), time.monotonic()
        try:
            while not (await asyncio.wait([update], timeout=0.2))[0]:
                now = time.monotonic()
                self._draw_header()
                if self._indexer.progress and now - self._loaded_at > (now - started) / 4:
                    self._load()
            self._is_read = True
            return update.result()
        finally:
            update.cancel()

    def _selection(self, level: Level) -> Selection:
        midnight = datetime.now().replace(hour=0, minute=0, second=0, microsecond=0)
        days = PERIODS[self._period]
        return Selection((midnight - timedelta(days - 1)).timestamp() if days else 0.0, exactly=level.exactly)

    def _load(self) -> None:
        level, self._loaded_at = self._levels[-1], time.monotonic()
        query = partial(overview, by=level.by, selection=self._selection(level))

        def show(view: Overview) -> None:
            if level is self._levels[-1]:
                self._view, self._shown = view, level
                self._draw()

        self._loader.run(lambda: self._indexer.ask(query), show)

    def _draw(self) -> None:
        if (view := self._view) is None or self._shown is not self._levels[-1]:
            return
        self._draw_header()
        self._draw_chart(view)
        self.set_class(bool(view.running), "has-agents")
        self._agents.fill(view.running)
        if not view.running and self._agents.has_focus:
            self._rows.focus()
        notes: list[Cell] = [(f" ! {note}", "warning") for note in cautions(view.table)]
        self._notes.styles.height = len(notes)
        self._notes.show(lambda _width, _height: notes)
        self._draw_rows(view)
        self.refresh_bindings()

    def _draw_rows(self, view: Overview) -> None:
        level, rows, by = self._levels[-1], self._rows, view.table.by
        rows.fill(view, self._filter.matches, level.key)
        rows.border_title = plain_title(" › ".join([*(each.name for each in self._levels[1:]), f"By {by}"]))
        count = counted(sum(row.is_mcp for row in rows.rows), by)
        gone = " · ∅ files gone" if by == "session" and view.table.kept else ""
        rows.border_subtitle = f"{count}{gone} · enter opens" if rows.rows else None
        if not self._is_read and not view.table.rows:
            rows.empty = "Reading your sessions…"
        elif view.table.rows:
            rows.empty = "No row has these words."
        elif view.has_sessions:
            rows.empty = "No sessions in this period. Press P for a longer one."
        else:
            rows.empty = "No sessions yet. Agents' transcripts and recordings appear here."
        self._describe()

    def _draw_header(self) -> None:
        view, progress = self._view, self._indexer.progress
        left: Line = [(" mcpwatch ", "bold primary"), (f" {self._period}", "bold")]
        figures: list[Line] = [[]]
        if view and view.table.rows:
            styled = list(zip(headline(view.table), ("bold", "primary", "warning"), strict=False))
            brief = [(text.replace(" at list prices", ""), style) for text, style in styled]
            figures = [_joined(parts) for parts in (styled, brief, brief[:2], brief[:1])]
        count: Line = [(f" · {counted(view.table.total.sessions, 'session')}", "muted")] if view else []
        if progress is not None and not self._is_read:
            left, count = (
                [*left, ("  reading ", "muted"), *gauge(progress, 10), (f" {progress:.0%}", "muted")],
                [],
            )

        def line(width: int, _height: int) -> list[Line]:
            right = first_that_fits(width - width_of(left) - 2, *figures)
            return [spread(first_that_fits(width - width_of(right) - 2, left + count, left), right, width)]

        self._header.show(line)

    def _draw_chart(self, view: Overview) -> None:
        unit, days = unit_of(view.table), calendar(view.days, view.selection.since)
        marks = [change.time for change in view.changes]
        title = Content(f"{unit.capitalize()} by day")
        if unit != "calls" and not view.table.is_narrowed:
            colors = app_of(self).color_theme.colors
            for color, name in ((MCP, "MCP"), (REST, "the rest")):
                title += Content.assemble(("  ■ ", colors[color]), (name, f"not bold {colors['muted']}"))
        self._chart.border_title = title
        self._chart.border_subtitle = plain_title(f"▲ {view.changes[-1].title}" if view.changes else "")
        self._chart.show(partial(day_chart, view.days, days, marks, unit))

    def _describe(self) -> None:
        view, row = self._view, self._rows.selected
        if view is None or not self.has_class("wide"):
            return
        if row is None:
            self._detail.border_title = None
            self._detail.show([], True)
            return
        query = partial(breakdown, by=view.table.by, row=row, selection=view.selection)
        width = self._detail.scrollable_content_region.width

        def show(blocks: list[Block]) -> None:
            self._detail.border_title = plain_title("Session" if view.table.by == "session" else row.key)
            self._detail.show(blocks, False)

        self._describer.run(lambda: describe_row(view, row, self._indexer.ask(query), max(20, width)), show)

    def on_rows_moved(self) -> None:
        if self._rows.selected and self._shown:
            self._shown.key = self._rows.selected.key
        self._describe()

    def on_rows_opened(self) -> None:
        view, row, level = self._view, self._rows.selected, self._levels[-1]
        if self._agents.has_focus:
            self._open_session(self._agents.agents[self._agents.cursor].session, "")
        elif view and row and level is self._shown and level.by == "session":
            self._open_session(view.sessions[row.key], level.calls_filter)
        elif view and row and level is self._shown:
            level.key, level.words = row.key, self._filter.value
            name = row.key.removeprefix(f"{level.name}.")
            exactly = dict(inside(view.selection, level.by, row.key).exactly)
            self._go(
                [
                    *self._levels,
                    Level(grouping_below(level.by, row), exactly, name, _calls_filter(level, row)),
                ]
            )

    def _go(self, levels: list[Level]) -> None:
        self._levels, self._rows.sorted_by = levels, None
        self._filter.put(levels[-1].words)
        self._load()

    def _open_session(self, session: StoredSession, calls_filter: str) -> None:
        from mcpwatch.tui.screens.stored import StoredScreen

        app = app_of(self)
        path, part = session.main
        if not os.path.exists(path):
            app.notify_info("This session's files are gone. Its figures are kept, but not its calls.")
            return
        app.store.catalog.refresh()
        if not path.endswith(SUFFIX):
            ref = SessionRef(session.ended, [], TranscriptKey(Path(path), part))
        elif recording := app.store.catalog.recording(Path(path)):
            ref = SessionRef(session.ended, [recording.facts.file], session_id=session.id)
        else:
            app.notify_error(f"{path} can no longer be read.")
            return
        app.push_screen(StoredScreen(app.store.loader(ref), calls_filter))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "back" and (len(self._levels) > 1 or self._filter.value):
            return True
        if action == "changes":
            return bool(self._view and self._view.changes)
        return super().check_action(action, parameters)

    def action_back(self) -> None:
        if self._filter.value:
            self._filter.put("")
        elif len(self._levels) > 1:
            self._go(self._levels[:-1])
        else:
            super().action_back()

    def action_group(self) -> None:
        """It regroups what is on screen, so one server can be seen by project."""
        level = self._levels[-1]

        def regroup(index: int | None) -> None:
            if index is not None:
                self._go([*self._levels[:-1], replace(level, by=ROOTS[index], key=None, words="")])

        self.app.push_screen(ChoiceScreen("Group by", ROOTS, ROOTS.index(level.by)), regroup)

    def action_period(self) -> None:
        names = list(PERIODS)

        def choose(index: int | None) -> None:
            if index is not None:
                self._period = names[index]
                self._load()

        self.app.push_screen(ChoiceScreen("Period", names, names.index(self._period)), choose)

    def action_filter(self) -> None:
        self._filter.edit()

    def on_input_changed(self) -> None:
        self._draw()

    def _sort(self, title: str | None, descending: bool) -> None:
        self._rows.sorted_by = (title, descending) if title else None
        self._levels[-1].key = None
        self._draw()

    def action_sort(self) -> None:
        titles = [column.title for column in self._rows.figures if self._rows.width_of(column.title)]
        choices = [None, *titles, *(["started"] if self._levels[-1].by == "session" else []), None]
        current = self._rows.sorted_by[0] if self._rows.sorted_by else None
        self._sort(choices[choices.index(current) + 1] if current in choices else None, True)

    def action_reverse(self) -> None:
        if self._rows.figures:
            title, descending = self._rows.sorted_by or (self._rows.figures[0].title, True)
            self._sort(title, not descending)

    def on_rows_heading_clicked(self, event: Rows.HeadingClicked) -> None:
        self._sort(event.title, self._rows.sorted_by != (event.title, True))

    def action_changes(self) -> None:
        changes = self._view.changes[::-1] if self._view else []
        if len(changes) == 1:
            self._show_change(changes[0])
        elif changes:
            titles = [f"{date_and_time(change.time)[5:]}  {change.title}" for change in changes]
            self.app.push_screen(
                ChoiceScreen("Changes", titles, 0),
                lambda index: None if index is None else self._show_change(changes[index]),
            )

    def _show_change(self, change: Change) -> None:
        selection = Selection(change.time - REACH, change.time + REACH, exactly={"server": change.server})
        query = partial(around, moment=change.time, selection=selection)
        width = min(140, self.size.width * 94 // 100 - 5)
        document = Document(change.title, lambda _: describe_change(change, self._indexer.ask(query), width))
        self.app.push_screen(ReaderScreen(document))

    def action_snapshot(self) -> None:
        if self._view and self._is_read:
            save_history(app_of(self), self._view)
        else:
            app_of(self).notify_info("Still reading.")


def _joined(parts: Line) -> Line:
    _, *line = (span for part in parts for span in ((" · ", "muted"), part))
    return [*line, (" ", "")]


def _calls_filter(level: Level, row: Row) -> str:
    if level.by == "tool" and row.is_callable:
        return f'tool:"={row.key}"'
    if level.by == "server" and row.is_mcp:
        return f'server:"={row.key}"'
    return level.calls_filter
