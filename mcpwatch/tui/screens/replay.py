"""One session played back, in the live layout."""

from collections.abc import Iterable, Sequence
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.widget import Widget

from mcpwatch.model import END
from mcpwatch.sessions.loader import SessionLoader
from mcpwatch.text import clock
from mcpwatch.tui.drawing import Span
from mcpwatch.tui.playhead import failures_of, timestamps_of
from mcpwatch.tui.screens.playback import PlaybackScreen
from mcpwatch.tui.screens.session import SessionScreen


class ReplayScreen(SessionScreen, PlaybackScreen):
    """The monitor's panes and views, as they stood at the playhead."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "filter", "Filter", False, tooltip="Filter the calls")
    ]

    def __init__(self, loader: SessionLoader) -> None:
        super().__init__(loader)
        self.playhead.is_playing = True
        self._failures: list[float] | None = None

    @property
    def timestamp(self) -> float:
        return END if self.playhead.is_at_end and self.playhead.last_step else self.playhead.position

    def state(self) -> Span:
        return "↺ replay", "bold accent"

    def under_header(self) -> Iterable[Widget]:
        yield self.playback_bar

    def stops(self) -> Sequence[float]:
        self._failures = None
        return timestamps_of(self.loader.session) if self.loader and self.loader.session else ()

    def failures(self) -> Sequence[float]:
        if self._failures is None and self.metrics:
            self._failures = failures_of(self.metrics.session)
        return self._failures or ()

    def draw(self) -> None:
        self.update_stops()
        super().draw()
        when = clock(self.playhead.position) if self.metrics and self.metrics.session.timed else "no times"
        self.playback_bar.update(f"{when}  {self.idle_note}", when)
