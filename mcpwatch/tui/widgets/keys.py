"""The bottom line: the keys that work now. Textual's footer mounts a widget per key, which is slow to change."""

from textual import events

from mcpwatch.tui.drawing import Line, width_of
from mcpwatch.tui.widgets.canvas import Canvas

# Where the line is too short, other keys are dropped first, and then these from the last to the first.
MOST_NEEDED = ("question_mark", "q", "escape", "a", "h", "space", "p", "c", "slash", "r", "w")


def _need(key: str) -> int:
    return MOST_NEEDED.index(key) if key in MOST_NEEDED else len(MOST_NEEDED)


class Keys(Canvas):
    """The footer. A click on a key presses it."""

    def __init__(self) -> None:
        super().__init__(id="keys", background="surface")
        self._edges: list[tuple[int, str]] = []

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(
            self, lambda _: self.show(self._draw_keys), immediate=True
        )
        self.show(self._draw_keys)

    def _draw_keys(self, width: int, _height: int) -> list[Line]:
        gap = " " * (3 if width >= 120 else 1)
        shown: list[tuple[str, Line]] = [
            (
                binding.key,
                [
                    (f" {self.app.get_key_display(binding)}", "bold primary"),
                    (f" {binding.description}{gap}", ""),
                ],
            )
            for _, binding, enabled, _ in self.screen.active_bindings.values()
            if binding.show and enabled
        ]
        while shown and sum(width_of(label) for _, label in shown) > width + len(gap):
            shown.remove(max(reversed(shown), key=lambda each: _need(each[0])))
        line: Line = []
        self._edges = []
        for key, label in shown:
            line += label
            self._edges.append((width_of(line), key))
        if line:  # or the last gap could be taken for text that does not fit
            line[-1] = (line[-1][0].rstrip(), "")
        return [line]

    def on_click(self, event: events.Click) -> None:
        if key := next((key for edge, key in self._edges if event.x < edge), None):
            self.app.simulate_key(key)
