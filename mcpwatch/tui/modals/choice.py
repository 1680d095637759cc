"""Choose one row of a list."""

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from mcpwatch.tui.modals.dialog import Dialog
from mcpwatch.tui.widgets.rows import Column, Rows


class ChoiceScreen(Dialog[int]):
    """Answers with the index of the chosen row."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q", "close", "Close")]

    def __init__(self, title: str, choices: Sequence[str], current: int) -> None:
        super().__init__()
        self._rows = Rows([Column("")], lambda row: [choices[row]])
        self._rows.border_title, self._rows.border_subtitle = title, "enter choose · esc close"
        self._rows.styles.height = len(choices) + 2
        self._rows.count, self._rows.cursor = len(choices), current

    def compose(self) -> ComposeResult:
        yield self._rows

    def on_rows_opened(self) -> None:
        self.action_close(self._rows.cursor)
