"""One document, on nearly the whole screen."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from mcpwatch.tui.base import Background, app_of
from mcpwatch.tui.detail import WHOLE
from mcpwatch.tui.document import Document
from mcpwatch.tui.drawing import plain_title
from mcpwatch.tui.modals.dialog import Dialog
from mcpwatch.tui.widgets.page import Page


class ReaderScreen(Dialog[None]):
    """A dialog that shows a document in full."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q,enter,question_mark", "close", "Close"),
        Binding("y", "copy", "Copy"),
        Binding("v", "app.reveal", "Reveal"),
    ]

    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document = document
        self._page = Page()
        self._describer = Background(self)

    def compose(self) -> ComposeResult:
        self._page.border_title = plain_title(self._document.title)
        self._page.border_subtitle = "y copy · v reveal secrets · esc close"
        yield self._page

    def on_mount(self) -> None:
        self.watch(self.app, "reveals_secrets", self._describe)

    def _describe(self) -> None:
        self._describer.run(
            lambda: self._document.blocks(WHOLE), lambda blocks: self._page.show(blocks, False)
        )

    def action_copy(self) -> None:
        self._document.copy(app_of(self))
