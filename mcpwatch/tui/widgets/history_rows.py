"""History's two lists: the table of totals, and the agents that are running now."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date

from mcpwatch.history import columns as figures
from mcpwatch.history.overview import Overview, Running
from mcpwatch.history.query import Row, StoredSession
from mcpwatch.text import date_and_time, percent
from mcpwatch.tui.drawing import Cell, Line, Span, bar, tool_name, width_of
from mcpwatch.tui.widgets.rows import Column, Rows

BAR_WIDTH = 12
POOR_SUCCESS = 0.8
NAME_WIDTHS = {"session": 44, "day": 14}  # otherwise the longest name, up to MAX_NAME_WIDTH
MAX_NAME_WIDTH = 21
MAX_PROJECT_WIDTH = 16
# Where the names need the room, these columns go, in this order. The one with no title is the bar.
OPTIONAL = ("tokens", "calls cost", "call tokens", "", "share", "menu cost", "menu tokens", "wasted")


def _title(session: StoredSession) -> Span:
    return (session.title, "") if session.title else (session.id, "muted")


class TotalsRows(Rows):
    """A table of `history`, sorted and filtered. The cursor stays with its row when the figures change."""

    def __init__(self) -> None:
        super().__init__([Column("")], self._row_cells)
        self.rows: list[Row] = []
        self.figures: list[figures.Column] = []
        self._view: Overview | None = None
        self._top = 0.0

    @property
    def selected(self) -> Row | None:
        return self.rows[self.cursor] if self.rows else None

    def fill(self, view: Overview, matches: Callable[[str], bool], key: str | None) -> None:
        """The cursor goes to the row with this key, or else to the top."""
        self._view, by = view, view.table.by
        self.figures = figures.columns_of(view.table)
        rows = [row for row in view.table.rows if matches(self._words(view, row))]
        if by == "day":
            rows.reverse()
        title, descending = self.sorted_by or ("", True)
        sign = -1 if descending else 1
        if column := next((each for each in self.figures if each.title == title), None):
            rows.sort(
                key=lambda row: (not row.is_mcp, (value := column.value(row)) is None, sign * (value or 0))
            )
        elif title == "started" and by == "session":
            rows.sort(key=lambda row: sign * view.sessions[row.key].started)
        elif title in (by, "project"):
            rows.sort(key=lambda row: self._words(view, row).casefold(), reverse=descending)
        self.rows = rows
        self._top = max((view.table.share(row) or 0 for row in rows if row.is_mcp), default=0)
        self._lay_out(view)
        index = next((index for index, row in enumerate(rows) if row.key == key), 0)
        self.show(len(rows), index if index != self.cursor or key is None else None)

    def on_resize(self) -> None:
        if self._view:
            self._lay_out(self._view)

    def _lay_out(self, view: Overview) -> None:
        by, rows = view.table.by, view.table.rows
        columns = [Column(by), Column("", BAR_WIDTH)]
        if by == "session":
            longest = max((width_of(view.sessions[row.key].project) for row in rows), default=0)
            columns[:0] = [Column("started", 11), Column("project", max(7, min(MAX_PROJECT_WIDTH, longest)))]
        for each in self.figures:
            # The total is the largest, so its text is about the longest. A title has room for the sort mark.
            width = max(len(each.title) + 1, width_of(each.text(view.table.total)), 6)
            columns.append(Column(each.title, width, right=True))
        prefix = f"{view.selection.exactly.get('server')}."
        longest = max((width_of(row.key.removeprefix(prefix)) + 2 for row in rows), default=0)
        wanted = NAME_WIDTHS.get(by, min(MAX_NAME_WIDTH, longest))
        needed = 1 + wanted + sum(column.width + 1 for column in columns)
        for title in OPTIONAL:
            for index, column in enumerate(columns):
                if column.title == title and needed > self.scrollable_content_region.width:
                    columns[index], needed = (
                        replace(column, min_table_width=sys.maxsize),
                        needed - column.width - 1,
                    )
        if needed + len(self.figures) <= self.scrollable_content_region.width:
            columns = [replace(each, width=each.width + 1) if each.right else each for each in columns]
        self.columns = columns

    def _words(self, view: Overview, row: Row) -> str:
        return view.sessions[row.key].words if view.table.by == "session" else row.key

    def _row_cells(self, index: int) -> Sequence[Cell]:
        view, row = self._view, self.rows[index]
        assert view
        share = (view.table.share(row) or 0) / self._top if self._top and row.is_mcp else 0
        return [
            *self._name_cells(view, row),
            (bar(share, BAR_WIDTH), "primary"),
            *((text := column.text(row), _style(column.title, text, row, view)) for column in self.figures),
        ]

    def _name_cells(self, view: Overview, row: Row) -> list[Cell]:
        style = "" if row.is_callable else "muted"
        match view.table.by:
            case "session":
                session = view.sessions[row.key]
                gone: Line = [("∅ ", "muted")] if session.is_kept else []
                return [
                    (date_and_time(session.started)[5:], "muted"),
                    (session.project, "accent"),
                    [*gone, _title(session)],
                ]
            case "tool" if row.server:
                name = row.key.removeprefix(f"{row.server}.")
                return [tool_name(row.server, name, "server" not in view.selection.exactly, style)]
            case "day":
                return [[(row.key, ""), (f" {date.fromisoformat(row.key):%a}", "muted")]]
            case "server" if any(change.server == row.key for change in view.changes):
                return [[(row.key, style), (" ▲", "warning")]]
        return [(row.key, style)]


def _style(title: str, text: str, row: Row, view: Overview) -> str:
    if title == "1st attempt" and row.first_attempt_success is not None:
        return "warning" if row.first_attempt_success < POOR_SUCCESS else "success"
    if title == "sessions used" and not row.calls:
        return "warning"
    if not row.is_mcp or not text.strip("$0.—"):
        return "muted"
    return "bold" if title == ("cost" if figures.has_cost(view.table) else "tokens") else ""


class RunningRows(Rows):
    """Each agent with its cost so far and its first-attempt success."""

    SHOWS_IDLE_CURSOR = False

    def __init__(self) -> None:
        columns = [Column("", 1), Column(""), Column("", 7, True), Column("", 17, True, 50)]
        super().__init__(columns, self._row_cells)
        self.border_title, self.empty = "Running now", "No agent is running."
        self.agents: list[Running] = []

    def fill(self, agents: list[Running]) -> None:
        self.agents, self.can_focus = agents, bool(agents)
        self.border_subtitle = "tab, enter: open" if agents else None
        self.show(len(agents))

    def _row_cells(self, index: int) -> Sequence[Cell]:
        agent = self.agents[index]
        total, project = agent.row.total, agent.session.project
        return (
            ("●", "success") if agent.is_working else ("○", "muted"),
            [(f"{project}  " if project else "", "accent"), _title(agent.session)],
            (figures.amount(total, in_money=total is not None and total.cost is not None), "bold"),
            [("1st attempt ", "muted"), (f"{percent(agent.row.first_attempt_success):>4}", "")],
        )
