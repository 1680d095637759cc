"""The monitor: it opens on the newest session, and picks up new ones as they start."""

import time
from collections.abc import Iterable
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.widget import Widget

from mcpwatch.model import State
from mcpwatch.sessions.discovery import SessionRef, keys_of
from mcpwatch.sessions.watcher import SessionWatcher
from mcpwatch.tui.base import Background, app_of
from mcpwatch.tui.drawing import Cell, Span
from mcpwatch.tui.screens.loading import SLOWEST_REDRAW
from mcpwatch.tui.screens.session import SessionScreen
from mcpwatch.tui.widgets.canvas import Canvas

QUIET_SECONDS = 30  # a live session gives way to a new one only once it has been idle this long
STATES: dict[State, Span] = {
    State.LIVE: ("● live", "bold success"),
    State.COMPLETE: ("■ ended", "muted"),
    State.INCOMPLETE: ("! incomplete", "warning"),
}
WELCOME: list[Cell] = [
    ("No sessions yet. This screen opens the first one that starts.", "bold"),
    "",
    "Attach to your agent's MCP servers, then restart the agent:",
    ("    mcpwatch wrap", "primary"),
    "",
    "Or record one server, by putting this before its command:",
    ("    mcpwatch tee -- COMMAND…", "primary"),
    "",
    "Or look around first, with a scripted client:",
    ("    mcpwatch demo", "primary"),
]


class LiveScreen(SessionScreen):
    """The monitor. It follows the newest session, unless the user picked another."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("p", "pick", "Sessions", tooltip="Open another session, or select several to compare"),
        Binding("h", "history", "History", tooltip="Switch to History, the totals of all sessions"),
        Binding("r", "replay", "Replay", tooltip="Replay this session"),
        Binding(
            "a",
            "arms",
            "Side by side",
            tooltip="Show the sessions that are labelled with an arm side by side",
        ),
    ]

    is_bill_live = True

    def __init__(self, watcher: SessionWatcher, is_demo: bool = False) -> None:
        super().__init__(None)
        self._watcher = watcher
        self._is_demo = is_demo
        self._is_pinned = False  # the user chose this session
        self._candidates = list(watcher.refs)
        self._arm_loader = Background(self)
        self._open_next()

    def under_header(self) -> Iterable[Widget]:
        welcome = Canvas(id="welcome")
        starting: list[Cell] = [("Starting the scripted demo…", "bold")]
        welcome.show(lambda _width, _height: [] if self.loader else starting if self._is_demo else WELCOME)
        yield welcome

    def state(self) -> Span:
        return STATES[self.metrics.session.state] if self.metrics else ("○ waiting", "muted")

    def notes(self) -> list[Cell]:
        demo: Cell = [
            (" Demo: scripted client, example prices. ", "accent"),
            ("a", "bold primary"),
            (" shows both setups side by side.", "accent"),
        ]
        return [demo, *super().notes()] if self._is_demo else super().notes()

    @property
    def _is_active(self) -> bool:
        session = self.loader.session if self.loader else None
        return session is not None and time.time() - session.ended < QUIET_SECONDS

    def _open_next(self) -> None:
        if self._candidates:
            self._open(self._candidates.pop(0))

    def _open(self, ref: SessionRef) -> None:
        self.ref = ref
        self.follow(self._watcher.store.loader(ref))

    def tick(self, seconds: float, changed: bool) -> None:
        self._watcher.store = app_of(self).store
        if self.loader and not (self.loader.sessions or self.loader.is_busy):
            self._open_next()
        new = self._watcher.poll(is_eager=self._is_active)
        if new is not None and self.loader:
            self.loader.look_for_files()
        if new:
            self._offer(new)
        if self.metrics and self.metrics.stats.running and self.seconds_since_drawn() > SLOWEST_REDRAW:
            self.is_stale = True

    def _offer(self, new: list[SessionRef]) -> None:
        session = self.loader.session if self.loader else None
        has_recording = bool(session and session.has_recording)
        new = [ref for ref in new if self._is_another_session(ref)]
        if not new:
            return
        if self._is_pinned or (self._is_active and has_recording and session and session.state is State.LIVE):
            self._candidates = new
            app_of(self).notify_info("Another session has started. Press p to open it.")
        else:
            # A process is the better one to follow: it goes on through /clear.
            self._candidates = sorted(new, key=lambda ref: not ref.recordings) + self._candidates
            self._open_next()

    def _is_another_session(self, ref: SessionRef) -> bool:
        """A transcript of the agent on screen is not one, and nor is a rerun."""
        if self.loader and self.loader.files and ref.key in keys_of(self.loader.files):
            return False
        return not (self.loader and ref.recordings and "counterfactual" in ref.recordings[0].header.labels)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not (action == "history" and self._is_demo) and super().check_action(action, parameters)

    async def action_history(self) -> None:
        await self.app.run_action("history")

    def action_pick(self) -> None:
        from mcpwatch.tui.screens.picker import PickerScreen

        def open_chosen(ref: SessionRef | None) -> None:
            if ref:
                self._is_pinned = ref.key != self._watcher.refs[0].key
                self._open(ref)

        self.app.push_screen(PickerScreen(self._watcher.list_again()), open_chosen)

    def action_replay(self) -> None:
        from mcpwatch.tui.screens.replay import ReplayScreen

        if self.metrics:
            self.app.push_screen(ReplayScreen(app_of(self).store.follow(self.metrics.session)))

    def action_arms(self) -> None:
        from mcpwatch.compare.arms import load_arms
        from mcpwatch.tui.screens.compare import screen_for

        store = app_of(self).store.with_tokenizer()
        self._arm_loader.run(
            lambda: load_arms(store, self._watcher.paths),
            lambda arms: self.app.push_screen(screen_for(store, arms)),
        )
