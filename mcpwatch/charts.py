"""Charts, drawn as lines of text."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise
from operator import itemgetter
from typing import NamedTuple

from mcpwatch.text import short_number

Span = tuple[str, str]  # text, and a style in the theme's colour names
Line = list[Span]

HEIGHTS = "▁▂▃▄▅▆▇█"
AXIS = 7  # the width of the labels on the left
STROKES = ("─│╯╭╮╰", "━┃┛┏┓┗", "═║╝╔╗╚", "╌╎┘┌┐└")  # so that lines differ without colour
TURN = 3  # columns that each of several lines gets where they run together


def _with_axis(grid: list[list[Span]], top: str, bottom: str = "0") -> list[Line]:
    labels = [top, *[""] * (len(grid) - 2), bottom]
    return [
        [(f"{label:>{AXIS - 2}} ", "muted"), ("┤" if label else "│", "border"), *row]
        for label, row in zip(labels, grid, strict=False)
    ]


def stacked_chart(
    stacks: Sequence[Sequence[float]], colours: Sequence[str], cursor: int | None, width: int, height: int
) -> list[Line]:
    """A column for each stack, its first value at the bottom. Where they do not fit, the tallest of a group stands
    for it. A pointer under the chart marks the stack at `cursor`."""
    room, rows = max(1, width - AXIS), max(1, height - 1)
    group = -(-len(stacks) // room) or 1
    shown = [max(stacks[start : start + group], key=sum) for start in range(0, len(stacks), group)]
    top = max(map(sum, shown), default=0) or 1
    step = min(10, room // max(1, len(shown)))
    edges = [
        [round(upto / top * rows * 8) for upto in accumulate(stack)] for stack in shown
    ]  # in eighths of a row
    grid: list[Line] = []
    for floor in range((rows - 1) * 8, -1, -8):
        line: Line = []
        for column in edges:
            glyph, style = _stacked_cell(column, floor, colours)
            line += [(glyph * max(1, step - 1), style), (" " if step > 1 else "", "")]
        grid.append(line)
    pointer = "" if cursor is None else " " * (AXIS + cursor // group * step) + "▲" * max(1, step - 1)
    return [*_with_axis(grid, short_number(top)), [(pointer, "foreground")]]


def _stacked_cell(edges: list[int], floor: int, colours: Sequence[str]) -> Span:
    """A cell has two colours. At the top of a stack one is the background, so the largest part gets the other."""
    if edges[-1] <= floor:
        return " ", ""
    if edges[-1] < floor + 8:
        heights = [max(0, top - max(floor, bottom)) for bottom, top in pairwise([0, *edges])]
        return HEIGHTS[edges[-1] - floor - 1], colours[heights.index(max(heights))]
    low, high = bisect_right(edges, floor), bisect_right(edges, floor + 7)
    style = " on ".join(colours[part] for part in dict.fromkeys((low, high)))
    return HEIGHTS[min(8, edges[low] - floor) - 1], style


class Series(NamedTuple):
    """One line of a chart."""

    mark: Span  # ends the line, and gives it its colour
    stroke: str  # one of STROKES
    label: Line
    values: Sequence[float]  # one for each column, as far as the line goes


def line_chart(series: Sequence[Series], top: float, columns: int, height: int) -> list[Line]:
    """Lines in steps, labelled on the right. Where lines run together they take turns, so none is hidden."""

    def level(value: float) -> int:
        return min(height - 1, max(0, round(value / (top or 1) * (height - 1))))

    cells: dict[tuple[int, int], list[Span]] = defaultdict(list)
    for each in series:
        levels = [level(value) for value in each.values]
        for x, y in enumerate(levels):
            for at, piece in _step(levels[max(0, x - 1)], y, each.stroke):
                cells[x, at].append((piece, each.mark[1]))
    grid: list[Line] = [[(" ", "")] * columns for _ in range(height)]
    for (x, y), pieces in cells.items():
        grid[y][x] = pieces[(x // TURN + y) % len(pieces)]
    ends: set[tuple[int, int]] = set()
    for each in series:
        if each.values:
            x, y = len(each.values) - 1, level(each.values[-1])
            while x and (x, y) in ends:
                x -= 1
            ends.add((x, y))
            grid[y][x] = each.mark
    lines = [_joined(line) for line in grid]
    ranked = sorted(series, key=lambda each: each.values[-1] if each.values else 0)[:height]
    y = -1
    for place, each in enumerate(ranked):
        y = min(max(y + 1, level(each.values[-1]) if each.values else 0), height - len(ranked) + place)
        lines[y] += [(f"  {each.stroke[0] * 2}{each.mark[0]} ", each.mark[1]), *each.label]
    return _with_axis(lines[::-1], short_number(top))


def _step(before: int, after: int, stroke: str) -> list[tuple[int, str]]:
    """The pieces of a line in one column, each with its level."""
    flat, upright, from_left_up, up_to_right, from_left_down, down_to_right = list(stroke)
    if before == after:
        return [(after, flat)]
    first, last = (from_left_up, up_to_right) if after > before else (from_left_down, down_to_right)
    between = range(min(before, after) + 1, max(before, after))
    return [(before, first), (after, last), *((level, upright) for level in between)]


def _joined(line: Line) -> Line:
    """Fewer spans are quicker to draw."""
    return [("".join(text for text, _ in run), style) for style, run in groupby(line, itemgetter(1))]
