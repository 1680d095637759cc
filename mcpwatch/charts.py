"""Charts, drawn as lines of text."""

from collections.abc import Callable, Sequence

from mcpwatch.text import short_number

Span = tuple[str, str]  # text, and a style in the theme's colour names
Line = list[Span]

HEIGHTS = "▁▂▃▄▅▆▇█"
AXIS = 7  # the width of the labels on the left
_DOTS = ((0x40, 0x04, 0x02, 0x01), (0x80, 0x20, 0x10, 0x08))  # a braille cell's dots, from the bottom
MARK_EVERY = 12


def _with_axis(grid: list[list[Span]], top: str, bottom: str = "0") -> list[Line]:
    labels = [top, *[""] * (len(grid) - 2), bottom]
    return [
        [(f"{label:>{AXIS - 2}} ", "muted"), ("┤" if label else "│", "border"), *row]
        for label, row in zip(labels, grid, strict=False)
    ]


def column_chart(values: Sequence[tuple[float, str]], width: int, height: int) -> list[Line]:
    """A column for each (value, style). Where they do not fit, the tallest of each group stands for it."""
    room = max(1, width - AXIS)
    group = -(-len(values) // room) or 1
    shown = [max(values[start : start + group]) for start in range(0, len(values), group)]
    top = max((value for value, _ in shown), default=0) or 1
    step = min(6, room // max(1, len(shown)))
    grid = []
    for row in reversed(range(height)):
        line: Line = []
        for value, style in shown:
            eighths = min(8, max(1, round(value / top * height * 8)) - row * 8)
            line += [((HEIGHTS[eighths - 1] if eighths > 0 else " ") * max(1, step - 1), style)]
            line += [(" ", "")] * (step > 1)
        grid.append(line)
    return _with_axis(grid, short_number(top))


def line_chart(
    series: Sequence[tuple[Span, Callable[[float], float | None]]], top: float, width: int, height: int
) -> list[Line]:
    """Each series is a mark and a function from the share of the way along to a value, or None past its end."""
    room = max(1, width - AXIS)
    grid: list[list[Span]] = [[(" ", "")] * room for _ in range(height)]
    marks: list[tuple[int, int, Span]] = []
    for index, (mark, value_at) in enumerate(series):
        previous = None
        for x in range(room * 2):
            if (value := value_at(x / (room * 2 - 1))) is None:
                break
            y = min(height * 4 - 1, round(value / (top or 1) * (height * 4 - 1)))
            for level in range(y if previous is None else min(previous[1] + 1, y), y + 1):
                row = grid[height - 1 - level // 4]
                dots = max(0, ord(row[x // 2][0]) - 0x2800) | _DOTS[x % 2][level % 4]
                row[x // 2] = (chr(0x2800 + dots), mark[1])
            previous = (x, y)
            if x % (MARK_EVERY * 2) == (index * 6 + 6) % (MARK_EVERY * 2):
                marks.append((x, y, mark))
        marks += [(*previous, mark)] if previous else []
    for x, y, mark in marks:
        grid[height - 1 - y // 4][x // 2] = mark
    return _with_axis(grid, short_number(top))
