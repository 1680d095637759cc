"""One subject, on nearly the whole screen."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from mcpwatch.tui.base import Background, app_of
from mcpwatch.tui.detail import WHOLE
from mcpwatch.tui.drawing import plain_title
from mcpwatch.tui.modals.dialog import Dialog
from mcpwatch.tui.subject import Subject
from mcpwatch.tui.widgets.page import Page


class ReaderScreen(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q,enter,question_mark", "close", "Close"),
        Binding("c", "copy", "Copy"),
        Binding("v", "app.reveal", "Reveal"),
    ]

    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self._subject = subject
        self._page = Page()
        self._describer = Background(self)

    def compose(self) -> ComposeResult:
        self._page.border_title = plain_title(self._subject.title)
        self._page.border_subtitle = "c copy · v reveal secrets · esc close"
        yield self._page

    def on_mount(self) -> None:
        self.watch(self.app, "reveals_secrets", self._describe)

    def _describe(self) -> None:
        self._describer.run(
            lambda: self._subject.blocks(WHOLE), lambda blocks: self._page.show(blocks, False)
        )

    def action_copy(self) -> None:
        self._subject.copy(app_of(self))
