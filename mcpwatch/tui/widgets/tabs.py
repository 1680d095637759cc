"""A line of numbered tabs."""

from collections.abc import Sequence
from dataclasses import dataclass

from textual import events
from textual.message import Message

from mcpwatch.tui.drawing import Line
from mcpwatch.tui.widgets.canvas import Canvas


class Tabs(Canvas):
    """The titles of the views, with the chosen one highlighted."""

    @dataclass
    class Chosen(Message):
        """The user clicked a tab."""

        index: int

    def __init__(self, titles: Sequence[str]) -> None:
        super().__init__(id="tabs")
        self._labels = [f" {index} {title} " for index, title in enumerate(titles, 1)]

    def select(self, chosen: int) -> None:
        line: Line = [(" ", "")]
        for index, label in enumerate(self._labels):
            if index == chosen:
                line.append((label, "bold background on primary"))
            else:
                line += [(label[:2], "primary"), (label[2:], "muted")]
        self.show(lambda _width, _height: [line])

    def on_click(self, event: events.Click) -> None:
        edge = 1
        for index, label in enumerate(self._labels):
            edge += len(label)
            if event.x < edge:
                self.post_message(self.Chosen(index))
                return
