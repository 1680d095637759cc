"""One session played back, in the live layout."""

from collections.abc import Iterable, Sequence
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.widget import Widget

from mcpwatch.analysis.tally import END
from mcpwatch.library.follower import Follower
from mcpwatch.outputs.text import clock
from mcpwatch.tui.drawing import Span
from mcpwatch.tui.playhead import moments_of, troubles_of
from mcpwatch.tui.screens.playback import PlaybackScreen
from mcpwatch.tui.screens.session import SessionScreen


class ReplayScreen(SessionScreen, PlaybackScreen):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "filter", "Filter", False, tooltip="Filter the calls")
    ]

    def __init__(self, follower: Follower) -> None:
        super().__init__(follower)
        self.playhead.is_playing = True

    @property
    def moment(self) -> float:
        return END if self.playhead.is_at_end and self.playhead.last_step else self.playhead.position

    def state(self) -> Span:
        return "↺ replay", "bold accent"

    def under_header(self) -> Iterable[Widget]:
        yield self.transport

    def stops(self) -> Sequence[float]:
        return moments_of(self.follower.session) if self.follower and self.follower.session else ()

    def troubles(self) -> Sequence[float]:
        return troubles_of(self.figures.session) if self.figures else ()

    def draw(self) -> None:
        self.update_stops()
        super().draw()
        when = clock(self.playhead.position) if self.figures and self.figures.session.timed else "no times"
        self.transport.update(f"{when}  {self.idle_note}", when)
