"""What the views have in common: a list, and a pane that describes the row under the cursor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Vertical
from textual.message import Message

from mcpwatch.metrics.session import Metrics
from mcpwatch.sessions.payloads import Payloads
from mcpwatch.tui.base import Background, app_of
from mcpwatch.tui.detail import PREVIEW
from mcpwatch.tui.document import Document
from mcpwatch.tui.drawing import Cell, plain_title
from mcpwatch.tui.modals.reader import ReaderScreen
from mcpwatch.tui.widgets.page import Block, Page
from mcpwatch.tui.widgets.rows import Column, Rows


class View(Vertical):
    """One tab under the panes. It draws from a snapshot, which `show` replaces."""

    TITLE: ClassVar[str]
    COLUMNS: ClassVar[Sequence[Column]]
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "copy", "Copy", show=False, tooltip="Copy the selected row")
    ]

    @dataclass
    class WantsCalls(Message):
        """Show the calls that this filter selects."""

        filter: str

    def __init__(self, metrics: Metrics) -> None:
        super().__init__()
        self.metrics = metrics
        self.payloads = Payloads(metrics.session)
        self.rows = Rows(self.COLUMNS, self.cells)
        self.detail = Page()
        self._describer = Background(self, rest=1.0)
        self._subtitle = ""
        self._described: tuple[object, ...] = ()

    def compose(self) -> ComposeResult:
        with Container(classes="split"):
            yield self.rows
            yield self.detail

    def on_mount(self) -> None:
        self.rows.border_title = self.TITLE
        if self.display:
            self.show(self.metrics)
            self.rows.focus()

    def show(self, metrics: Metrics) -> None:
        self.metrics, self.payloads.session = metrics, metrics.session
        if self.rows.is_attached:
            self.fill()
            self.describe_selection()

    def set_subtitle(self, text: str) -> None:
        if text != self._subtitle:
            self._subtitle, self.rows.border_subtitle = text, plain_title(text)

    def fill(self) -> None:
        """Bring the rows up to date with `metrics`."""
        raise NotImplementedError

    def cells(self, row: int) -> Sequence[Cell]:
        raise NotImplementedError

    def document(self, row: int) -> Document:
        raise NotImplementedError

    def default_document(self) -> Document:
        return Document()

    def describe_selection(self) -> None:
        document = self.document(self.rows.cursor) if self.rows.count else self.default_document()
        key = (document.title, document.version, app_of(self).reveals_secrets)
        if key == self._described:
            return
        is_new, self._described = key[:1] != self._described[:1], key

        def put(blocks: list[Block]) -> None:
            self.detail.border_title = plain_title(document.title)
            self.detail.show(blocks, from_top=is_new)

        # A payload may be of any size, so it is read and laid out off the screen's thread.
        self._describer.run(lambda: document.blocks(PREVIEW), put)

    def on_rows_moved(self) -> None:
        self.describe_selection()

    def on_rows_opened(self) -> None:
        self.open_row(self.rows.cursor)

    def open_row(self, row: int) -> None:
        self.app.push_screen(ReaderScreen(self.document(row)))

    def action_copy(self) -> None:
        if self.rows.count:
            self.document(self.rows.cursor).copy(app_of(self))


class SortedView(View):
    """A view whose rows can be sorted by a column."""

    sorts: Sequence[str] = ()  # column titles
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("o", "next_sort", "Sort", tooltip="Sort by the next column"),
        Binding("O", "reverse", "Reverse", show=False, tooltip="Reverse the sort"),
    ]
    sort: str | None = None  # None is the view's own order
    descending = True

    def reorder(self) -> None:
        self.show(self.metrics)

    def _sort_by(self, title: str | None, descending: bool) -> None:
        self.sort, self.descending = title, descending
        self.rows.sorted_by = (title, descending) if title else None
        self.reorder()
        if title:
            self.rows.move_to(0)

    def action_next_sort(self) -> None:
        choices = [None, *self.sorts, None]
        title = choices[choices.index(self.sort) + 1] if self.sort in choices else None
        self._sort_by(title, title != "tool")

    def action_reverse(self) -> None:
        self._sort_by(self.sort, not self.descending)

    def on_rows_heading_clicked(self, event: Rows.HeadingClicked) -> None:
        title = event.title if event.title in self.sorts else None
        self._sort_by(title, not self.descending if title == self.sort else title != "tool")
