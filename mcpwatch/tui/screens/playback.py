"""The keys and the clock that the replay screens share."""

from collections.abc import Sequence
from typing import ClassVar

from textual.binding import Binding, BindingType

from mcpwatch.tui.base import app_of
from mcpwatch.tui.playhead import Playhead
from mcpwatch.tui.screens.loading import LoadingScreen
from mcpwatch.tui.widgets.playback_bar import PlaybackBar


class PlaybackScreen(LoadingScreen):
    """A screen with a playhead, which moves between the stops that the subclass gives."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "play", "Play", tooltip="Play or pause"),
        Binding("right", "step(1)", "Step", key_display="←→", tooltip="Step forward or back"),
        Binding("left", "step(-1)", "Step back", show=False, system=True),
        Binding("n", "failure(1)", "Next failure", tooltip="Jump to the next failure or retry"),
        Binding(
            "N",
            "failure(-1)",
            "Previous failure",
            show=False,
            tooltip="Jump to the previous failure or retry",
        ),
        Binding("right_square_bracket", "skip(0.1)", "Skip", show=False, tooltip="Seek forward by a tenth"),
        Binding("left_square_bracket", "skip(-0.1)", "Skip back", show=False, tooltip="Seek back by a tenth"),
        Binding("greater_than_sign", "skip(1)", "End", show=False, tooltip="Seek to the end"),
        Binding("less_than_sign", "skip(-1)", "Start", show=False, tooltip="Seek to the start"),
        Binding("plus,equals_sign", "speed(1)", "Faster", show=False, key_display="+", tooltip="Play faster"),
        Binding("minus", "speed(-1)", "Slower", show=False, tooltip="Play slower"),
        Binding("i", "idle", "Idle gaps", show=False, tooltip="Skip idle gaps, or play them"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.playhead = Playhead()
        self.playback_bar = PlaybackBar(self.playhead)
        self.stops_are_stale = True

    def stops(self) -> Sequence[float]:
        raise NotImplementedError

    def failures(self) -> Sequence[float]:
        raise NotImplementedError

    @property
    def idle_note(self) -> str:
        return "skipping idle gaps" if self.playhead.skips_idle else "real time"

    def update_stops(self) -> None:
        if self.stops_are_stale:
            self.stops_are_stale = False
            self.playhead.set_stops(self.stops(), stay_at_end=not self.playhead.is_playing)

    def tick(self, seconds: float, changed: bool) -> None:
        self.stops_are_stale |= changed
        head = self.playhead
        if head.is_playing and self.is_active and not (self.stops_are_stale and head.is_at_end):
            head.play(seconds)
            head.is_playing = not head.is_at_end or any(loader.is_busy for loader in self.loaders)
            self.is_stale = True

    def on_playback_bar_moved(self) -> None:
        self.draw_now()

    def action_play(self) -> None:
        self.playhead.toggle()
        self.draw_now()

    def action_step(self, direction: int) -> None:
        self.playhead.step(direction)
        self.draw_now()

    def action_failure(self, direction: int) -> None:
        self.jump(self.failures(), direction, "failure or retry")

    def jump(self, targets: Sequence[float], direction: int, what: str) -> None:
        """From the very end, the next one is the first."""
        if direction > 0 and targets and self.playhead.is_at_end:
            self.playhead.is_playing = False
            self.playhead.go_to(targets[0])
        elif not self.playhead.jump(targets, direction):
            app_of(self).notify_info(f"There is no {'later' if direction > 0 else 'earlier'} {what}.")
        self.draw_now()

    def action_skip(self, share: float) -> None:
        self.playhead.skip(share)
        self.draw_now()

    def action_speed(self, direction: int) -> None:
        self.playhead.change_speed(direction)
        self.draw_now()

    def action_idle(self) -> None:
        self.playhead.skips_idle = not self.playhead.skips_idle
        self.draw_now()
