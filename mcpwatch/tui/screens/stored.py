"""A session that was opened from History, with its calls narrowed to what the user came for."""

from typing import ClassVar

from textual.binding import Binding, BindingType

from mcpwatch.sessions.loader import SessionLoader
from mcpwatch.tui.base import app_of
from mcpwatch.tui.drawing import Span
from mcpwatch.tui.screens.live import STATES
from mcpwatch.tui.screens.session import SessionScreen
from mcpwatch.tui.views.view import View


class StoredScreen(SessionScreen):
    """It stays with its session, which it follows if that is live."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "back", "Back", priority=True, tooltip="Go back to History"),
        Binding("r", "replay", "Replay", tooltip="Replay this session"),
    ]

    def __init__(self, loader: SessionLoader, calls_filter: str) -> None:
        super().__init__(loader)
        self._calls_filter = calls_filter

    def state(self) -> Span:
        return STATES[self.metrics.session.state] if self.metrics else ("reading…", "muted")

    def draw(self) -> None:
        super().draw()
        if self.metrics and self._calls_filter:
            self.post_message(View.WantsCalls(self._calls_filter))
            self._calls_filter = ""

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        is_typing = self.focused is not None and self.focused.check_consume_key("a", "a")
        return not (action == "back" and is_typing) and super().check_action(action, parameters)

    def action_replay(self) -> None:
        from mcpwatch.tui.screens.replay import ReplayScreen

        if self.metrics:
            self.app.push_screen(ReplayScreen(app_of(self).store.follow(self.metrics.session)))
