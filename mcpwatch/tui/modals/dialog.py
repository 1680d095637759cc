"""A screen on top of another."""

from typing import TypeVar

from textual.screen import ModalScreen

Answer = TypeVar("Answer")


class Dialog(ModalScreen[Answer | None]):
    """Keys that arrive together can outlive the dialog, so whatever closes it must check `is_open`."""

    @property
    def is_open(self) -> bool:
        return bool(self.app.screen_stack) and self.app.screen_stack[-1] is self

    def action_close(self, answer: Answer | None = None) -> None:
        if self.is_open:
            self.dismiss(answer)
