"""A list with a heading and a cursor. Only the visible rows are drawn, so it may be of any length."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from mcpwatch.metrics import columns as metrics_columns
from mcpwatch.tui.base import app_of
from mcpwatch.tui.drawing import Cell, Line, fit, strip


@dataclass(frozen=True)
class Column:
    """How wide a column is drawn."""

    title: str
    width: int = 0  # 0 takes a share of the room that is left
    right: bool = False
    min_table_width: int = 0  # a narrower list leaves it out
    share: int = 1
    needed: int = 0  # of the room that is left, it takes this much before the others share the rest


def figure_columns(columns: Sequence[metrics_columns.Column[Any]]) -> list[Column]:
    return [Column(each.title, each.width, True, each.min_table_width) for each in columns]


class Rows(ScrollView, can_focus=True, inherit_bindings=False):
    """A table that asks for the cells of each row as it comes into view."""

    SHOWS_IDLE_CURSOR = True  # while the focus is elsewhere
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", "Move up", show=False, system=True),
        Binding("down,j", "move(1)", "Move down", show=False, system=True),
        Binding("pageup", "page(-1)", "Page up", show=False, system=True),
        Binding("pagedown", "page(1)", "Page down", show=False, system=True),
        Binding("home", "edge(-1)", "First row", show=False, system=True),
        Binding("end", "edge(1)", "Last row", show=False, system=True),
        Binding("enter", "open", "Open", show=False, system=True),
    ]

    class Moved(Message):
        """The user moved the cursor, or scrolled back."""

    class Opened(Message):
        """The user opened the row at the cursor."""

    @dataclass
    class HeadingClicked(Message):
        """The user clicked a column's heading."""

        title: str

    def __init__(self, columns: Sequence[Column], cells: Callable[[int], Sequence[Cell]]) -> None:
        super().__init__()
        self.columns = columns
        self.count = 0
        self.cursor = 0
        self.row_height = 1  # in lines; a taller list overrides `cells_at`
        self.empty = ""  # what to say when there are no rows
        self.sorted_by: tuple[str, bool] | None = None  # a column's title, and whether it descends
        self._cells = cells

    @property
    def _heading_height(self) -> int:
        return int(any(column.title for column in self.columns))

    @property
    def page_height(self) -> int:
        return max(1, (self.size.height - self._heading_height) // self.row_height)

    @property
    def visible_rows(self) -> range:
        return range(self.scroll_offset.y, min(self.count, self.scroll_offset.y + self.page_height))

    def show(self, count: int, cursor: int | None = None) -> None:
        """Draw again. A cursor that is given is also scrolled into view."""
        self.count = count
        self.cursor = max(0, min(count - 1, self.cursor if cursor is None else cursor))
        # Set without the layout pass that a change of size would start, which a live list cannot afford.
        spare = max(
            self._heading_height, self.size.height - self.page_height
        )  # it scrolls by rows, not lines
        self.set_reactive(Rows.virtual_size, Size(0, count + spare))
        self._scroll_update(self.virtual_size)
        top = min(self.scroll_offset.y, max(0, count - self.page_height))
        if cursor is not None and self.size.height:
            top = max(min(top, self.cursor), self.cursor - self.page_height + 1)
        self.scroll_target_y = self.scroll_y = top
        self.refresh()

    def on_resize(self) -> None:
        self.show(self.count, self.cursor)

    def width_of(self, title: str) -> int:
        return next((width for column, width, _ in self._layout_columns() if column.title == title), 0)

    def _layout_columns(self) -> list[tuple[Column, int, int]]:
        """Each visible column with its width and its place among all the columns."""
        width = self.scrollable_content_region.width
        shown = [
            (column, index) for index, column in enumerate(self.columns) if column.min_table_width <= width
        ]
        spare = width - 1 - sum(column.width + 1 for column, _ in shown)
        flexible = [column for column, _ in shown if not column.width]
        sharing = [column for column in flexible if not column.needed] or flexible
        widths = {column: max(1, min(column.needed, spare)) for column in flexible if column not in sharing}
        spare, shares = spare - sum(widths.values()), sum(column.share for column in sharing)
        widths |= {column: max(1, spare * column.share // shares) for column in sharing}
        return [(column, column.width or widths[column], index) for column, index in shown]

    def _heading(self, column: Column) -> Cell:
        if self.sorted_by and self.sorted_by[0] == column.title:
            return f"{'▼' if self.sorted_by[1] else '▲'}{column.title}", "bold primary"
        return column.title, "muted"

    def cells_at(self, row: int, line: int) -> Sequence[Cell]:
        return self._cells(row)

    def _row_at(self, y: int) -> int:
        return (y - self._heading_height) // self.row_height + self.scroll_offset.y

    def render_line(self, y: int) -> Strip:
        color_theme, width = app_of(self).color_theme, self.size.width
        row = self._row_at(y)
        if y < self._heading_height:
            cells: Sequence[Cell] = [self._heading(column) for column in self.columns]
        elif row < self.count:
            cells = self.cells_at(row, (y - self._heading_height) % self.row_height)
        else:
            is_first = not self.count and y == self._heading_height
            return strip(color_theme, (f" {self.empty}" if is_first else "", "muted"), width)
        is_cursor = (
            y >= self._heading_height and row == self.cursor and (self.SHOWS_IDLE_CURSOR or self.has_focus)
        )
        line: Line = [("▌" if is_cursor else " ", "primary" if self.has_focus else "muted")]
        for column, column_width, index in self._layout_columns():
            line += [*fit(cells[index], column_width, column.right), (" ", "")]
        return strip(color_theme, line[:-1], width, "cursor" if is_cursor else "background")

    def move_to(self, row: int) -> None:
        self.show(self.count, row)
        self.post_message(self.Moved())

    def action_move(self, rows: int) -> None:
        self.move_to(self.cursor + rows)

    def action_page(self, pages: int) -> None:
        self.move_to(self.cursor + pages * self.page_height)

    def action_edge(self, side: int) -> None:
        self.move_to(self.cursor + side * self.count)

    def action_open(self) -> None:
        if self.count:
            self.post_message(self.Opened())

    def on_mouse_scroll_up(self) -> None:
        if self.cursor == self.count - 1:
            self.action_move(-1)  # or following would pull the list straight back

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) is None:
            return
        if offset.y < self._heading_height:
            edge = 1
            for column, width, _ in self._layout_columns():
                edge += width + 1
                if offset.x < edge:
                    self.post_message(self.HeadingClicked(column.title))
                    return
        elif (row := self._row_at(offset.y)) < self.count:
            self.move_to(row)
            if event.chain > 1:
                self.action_open()
