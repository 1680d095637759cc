"""The monitor: it opens on the newest session, and picks up new ones as they start."""

import time
from collections.abc import Iterable
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.widget import Widget

from mcpwatch.analysis.session import State
from mcpwatch.library.follower import Follower
from mcpwatch.library.library import Entry
from mcpwatch.library.lookout import Lookout
from mcpwatch.tui.base import Background, app_of
from mcpwatch.tui.drawing import Cell, Span
from mcpwatch.tui.screens.pump import SLOWEST_REDRAW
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
    "Or put the tee in front of one server's command by hand:",
    ("    mcpwatch tee -- COMMAND…", "primary"),
    "",
    "Or look around first, with a scripted client:",
    ("    mcpwatch demo", "primary"),
]


class LiveScreen(SessionScreen):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("p", "pick", "Sessions", tooltip="Open another session, or mark several to compare"),
        Binding("r", "replay", "Replay", tooltip="Replay this session"),
        Binding("a", "arms", "Arms", show=False, tooltip="Show the labelled sessions side by side"),
    ]

    def __init__(self, lookout: Lookout, is_demo: bool = False) -> None:
        super().__init__(None)
        self._lookout = lookout
        self._is_demo = is_demo
        self._is_pinned = False  # the user chose this session
        self._candidates = list(lookout.entries)
        self._arm_loader = Background(self)
        self._open_next()

    def under_header(self) -> Iterable[Widget]:
        welcome = Canvas(id="welcome")
        starting: list[Cell] = [("Starting the scripted demo…", "bold")]
        welcome.show(lambda _width, _height: [] if self.follower else starting if self._is_demo else WELCOME)
        yield welcome

    def state(self) -> Span:
        return STATES[self.figures.session.state] if self.figures else ("○ waiting", "muted")

    def notes(self) -> list[Cell]:
        demo: Cell = [
            (" Demo: real servers, scripted client. ", "accent"),
            ("a", "bold primary"),
            (" shows its arms side by side.", "accent"),
        ]
        return [demo] * self._is_demo + super().notes()

    @property
    def _is_active(self) -> bool:
        session = self.follower.session if self.follower else None
        return session is not None and time.time() - session.ended < QUIET_SECONDS

    def _open_next(self) -> None:
        if self._candidates:
            self.follow(Follower(self._lookout.library, self._candidates.pop(0)))

    def tick(self, seconds: float, changed: bool) -> None:
        self._lookout.library = app_of(self).library
        if self.follower and self.follower.is_exhausted:
            self._open_next()
        new = self._lookout.look(is_eager=self._is_active)
        if new is not None and self.follower:
            self.follower.look_for_files()
        if new:
            self._offer(new)
        if self.figures and self.figures.calls.running and self.seconds_since_drawn() > SLOWEST_REDRAW:
            self.is_stale = True

    def _offer(self, new: list[Entry]) -> None:
        session = self.follower.session if self.follower else None
        has_recording = bool(session and session.has_recording)
        new = [entry for entry in new if self._is_another_session(entry)]
        if not new:
            return
        if self._is_pinned or (self._is_active and has_recording and session and session.state is State.LIVE):
            self._candidates = new
            app_of(self).tell("Another session has started. Press p to open it.")
        else:
            # A process is the better one to follow: it goes on through /clear.
            self._candidates = sorted(new, key=lambda entry: entry.process is None) + self._candidates
            self._open_next()

    def _is_another_session(self, entry: Entry) -> bool:
        """A transcript of the agent on screen is not one, and nor is a rerun."""
        if self.follower is None:
            return True
        if entry.process:
            return "counterfactual" not in entry.process.recordings[0].header.labels
        return not self.follower.may_own(entry)

    def action_pick(self) -> None:
        from mcpwatch.tui.screens.picker import PickerScreen

        def open_entry(entry: Entry | None) -> None:
            if entry:
                self._is_pinned = entry.key != self._lookout.entries[0].key
                self.follow(Follower(self._lookout.library, entry))

        self.app.push_screen(PickerScreen(self._lookout.fresh_entries()), open_entry)

    def action_replay(self) -> None:
        from mcpwatch.tui.screens.replay import ReplayScreen

        if self.figures:
            self.app.push_screen(ReplayScreen(Follower.of(app_of(self).library, self.figures.session)))

    def action_arms(self) -> None:
        from mcpwatch.library.arms import load_arms
        from mcpwatch.tui.opening import screen_for

        library = app_of(self).library.with_tokenizer()
        self._arm_loader.run(
            lambda: load_arms(library, self._lookout.paths),
            lambda arms: self.app.push_screen(screen_for(library, arms)),
        )
