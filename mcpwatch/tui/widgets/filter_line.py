"""A line above a list, for words that its rows must contain."""

from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.widgets import Input

from mcpwatch.text import has_words
from mcpwatch.tui.widgets.rows import Rows


class FilterLine(Input):
    """It is hidden while it is empty and not being typed in."""

    DEFAULT_CSS = "FilterLine, FilterLine:focus { height: 1; padding: 0 2; background: $surface; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "clear_filter", "Clear"),
        Binding("enter", "leave", "Done"),
        Binding("down", "leave", show=False),
    ]

    def __init__(self, rows: Rows, placeholder: str) -> None:
        super().__init__(placeholder=placeholder, compact=True, select_on_focus=False)
        self.display = False
        self._rows = rows

    def matches(self, text: str) -> bool:
        return has_words(text, self.value)

    def edit(self) -> None:
        self.display = True
        self.screen.set_focus(self)

    def put(self, text: str) -> None:
        self.value = text
        self.action_leave()

    def action_clear_filter(self) -> None:
        self.put("")

    def action_leave(self) -> None:
        self.screen.set_focus(self._rows)
        self.display = bool(self.value)
