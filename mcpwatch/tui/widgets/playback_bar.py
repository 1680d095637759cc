"""The replay bar: it shows the playhead, and seeks when clicked or dragged."""

from textual import events
from textual.message import Message

from mcpwatch.tui.drawing import Cell, Line, first_that_fits, width_of
from mcpwatch.tui.playhead import Playhead
from mcpwatch.tui.widgets.canvas import Canvas


class PlaybackBar(Canvas):
    """Its left end plays and pauses."""

    class Moved(Message):
        """The user moved the playhead with the mouse."""

    def __init__(self, playhead: Playhead) -> None:
        super().__init__(id="transport")
        self._playhead = playhead
        self._track = range(1)

    def update(self, *notes: str) -> None:
        """The notes are choices, the longest first."""
        self.show(lambda width, _: [self._line(notes, width)])

    def _line(self, notes: tuple[str, ...], width: int) -> Cell:
        head = self._playhead
        left: Line = [(f" {'▶' if head.is_playing else '‖'} {head.speed:g}x".ljust(9), "bold primary")]
        steps = f"  step {head.step_number:>{len(f'{head.last_step:,}')},} of {head.last_step:,}"
        right = first_that_fits(
            width - 24, *([(steps, ""), (f"  {note} ", "muted")] for note in (*notes, ""))
        )
        self._track = range(width_of(left), max(width_of(left) + 2, width - width_of(right)))
        done = round(head.step_number / max(1, head.last_step) * (len(self._track) - 1))
        rest = len(self._track) - 1 - done
        return [*left, ("━" * done + "●", "primary"), ("─" * rest, "border"), *right]

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if event.x < self._track.start:
            self._playhead.toggle()
            self.post_message(self.Moved())
        elif event.x in self._track:
            self.capture_mouse()
            self._seek(event.x)

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self.app.mouse_captured is self:
            self._seek(event.x)

    def on_mouse_up(self) -> None:
        self.release_mouse()

    def _seek(self, x: int) -> None:
        self._playhead.seek((x - self._track.start) / (len(self._track) - 1))
        self.post_message(self.Moved())
