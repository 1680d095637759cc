"""Scrolling text: prose, styled lines and payloads, wrapped once and highlighted only as they are drawn."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import chop_cells
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from mcpwatch.text import printable
from mcpwatch.tui.base import app_of
from mcpwatch.tui.drawing import Cell, Line, strip

JSON = "json"
CRAMPED = 8  # a page with fewer lines than this has no room for blank ones
_JSON_TOKEN = re.compile(
    r'("(?:[^"\\]|\\.)*")(?=\s*:)|("(?:[^"\\]|\\.)*"?)|(-?\b\d[\d.eE+-]*|\b(?:true|false|null)\b)'
)
_TOKEN_STYLES = ("", "primary", "success", "accent")


class Prose(NamedTuple):
    """Wrapped at spaces."""

    text: str
    style: str = ""


class Code(NamedTuple):
    """Wrapped with its spacing kept. The style may be JSON."""

    text: str
    style: str = ""


Block = Prose | Code | Line


class _Piece(NamedTuple):
    """The part of a JSON line that one row shows."""

    line: str
    start: int
    end: int


def _highlighted(piece: _Piece) -> Line:
    line, start, end = piece
    drawn: Line = []
    for token in _JSON_TOKEN.finditer(line):
        if token.start() >= end:
            break
        if token.end() > start:
            first, last = max(start, token.start()), min(end, token.end())
            drawn += [(line[start:first], "muted"), (line[first:last], _TOKEN_STYLES[token.lastindex or 0])]
            start = last
    return [*drawn, (line[start:end], "muted")]


def _chopped(line: str, width: int) -> list[str]:
    """After a space, where there is one near the edge."""
    parts, start = [], 0
    while len(line) - start > width:
        end = line.rfind(" ", start + width * 2 // 3, start + width) + 1 or start + width
        parts.append(line[start:end])
        start = end
    return [*parts, line[start:]]


def _wrapped(block: Block, width: int) -> Iterator[Cell | _Piece]:
    if isinstance(block, list):
        yield block
        return
    for line in printable(block.text).split("\n"):
        if isinstance(block, Prose):
            yield from ((part, block.style) for part in textwrap.wrap(line, width) or [""])
            continue
        parts = _chopped(line, width) if line.isascii() else chop_cells(line, width)
        start = 0
        for part in parts or [""]:
            if block.style != JSON:
                yield part, block.style
            else:
                yield _Piece(line, start, start + len(part)) if len(line) < 5000 else (part, "success")
            start += len(part)


class Page(ScrollView, can_focus=True):
    """Scrolling text, wrapped to the width."""

    def __init__(self) -> None:
        super().__init__()
        self._blocks: Sequence[Block] = ()
        self._lines: list[Cell | _Piece] = []

    def show(self, blocks: Sequence[Block], from_top: bool = True) -> None:
        self._blocks = blocks
        if self.size.height < CRAMPED:
            blocks = [block for block in blocks if block != []]
        width = max(10, self.size.width - 1)
        self._lines = [line for block in blocks for line in _wrapped(block, width)] if self.size else []
        self.set_reactive(Page.virtual_size, Size(0, len(self._lines)))
        self._scroll_update(self.virtual_size)
        if from_top:
            self.scroll_target_y = self.scroll_y = 0
        self.refresh()

    def on_resize(self) -> None:
        self.show(self._blocks, from_top=False)

    def render_line(self, y: int) -> Strip:
        y += self.scroll_offset.y
        line = self._lines[y] if y < len(self._lines) else ""
        return strip(
            app_of(self).color_theme,
            _highlighted(line) if isinstance(line, _Piece) else line,
            self.size.width,
        )
