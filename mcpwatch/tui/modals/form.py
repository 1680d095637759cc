"""A small dialog that asks for a few values."""

from collections.abc import Callable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.widgets import Input, Label

from mcpwatch.errors import UserError
from mcpwatch.text import one_line, printable
from mcpwatch.tui.drawing import plain_title
from mcpwatch.tui.modals.dialog import Dialog


class FormScreen(Dialog[None]):
    """Enter hands the values to `submit`. If that raises UserError, the dialog stays open and says why."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "close", "Cancel"),
        Binding("down", "app.focus_next", show=False),
        Binding("up", "app.focus_previous", show=False),
    ]

    def __init__(
        self,
        title: str,
        words: str,
        fields: dict[str, str],
        submit: Callable[[dict[str, str]], None],
        verb: str = "save",
    ) -> None:
        super().__init__()
        self._heading, self._words, self._fields, self._submit, self._verb = (
            title,
            words,
            fields,
            submit,
            verb,
        )

    def compose(self) -> ComposeResult:
        with Vertical() as box:
            box.border_title = plain_title(self._heading)
            box.border_subtitle = f"enter {self._verb} · esc cancel"
            yield Label(printable(self._words), markup=False, classes="words")
            for name, value in self._fields.items():
                with Horizontal():
                    yield Label(name, classes="name")
                    yield Input(one_line(value), name=name, compact=True)
            yield Label("", markup=False, classes="problem")

    def on_input_submitted(self) -> None:
        if not self.is_open:
            return
        try:
            self._submit({field.name or "": field.value.strip() for field in self.query(Input)})
        except UserError as error:
            self.query_one(".problem", Label).update(printable(str(error)))
        else:
            self.action_close()
