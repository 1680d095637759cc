"""A widget that shows the lines that a function draws for its size."""

from collections.abc import Callable, Sequence

from textual.strip import Strip
from textual.widget import Widget

from mcpwatch.tui.base import app_of
from mcpwatch.tui.drawing import Cell, plain_title, strip

Draw = Callable[[int, int], Sequence[Cell]]


class Canvas(Widget):
    """Lines of styled text, drawn again when the size changes."""

    def __init__(
        self,
        id: str | None = None,
        classes: str | None = None,
        title: str = "",
        background: str = "background",
    ) -> None:
        super().__init__(id=id, classes=classes)
        self.border_title = title or None
        self._draw: Draw = lambda _width, _height: ()
        self._background = background
        self._titles = (title, "")
        self._lines: Sequence[Cell] = ()

    def show(self, draw: Draw) -> None:
        self._draw = draw
        lines = draw(*self.size) if self.size else ()
        if lines != self._lines:
            self._lines = lines
            self.refresh()

    def set_titles(self, title: str, subtitle: str) -> None:
        if (title, subtitle) != self._titles:
            self._titles = (title, subtitle)
            self.border_title, self.border_subtitle = plain_title(title), plain_title(subtitle)

    def on_resize(self) -> None:
        self.show(self._draw)

    def render_line(self, y: int) -> Strip:
        line = self._lines[y] if y < len(self._lines) else ""
        return strip(app_of(self).color_theme, line, self.size.width, self._background)
