"""History's chart: a column for each day, with MCP's part at its foot and changes of menu under it."""

import time
from collections.abc import Sequence
from datetime import date, timedelta
from itertools import chain, repeat

from mcpwatch.charts import HEIGHTS
from mcpwatch.history.query import Row, day_of
from mcpwatch.model import Charge
from mcpwatch.text import short_number
from mcpwatch.tui.drawing import Line

AXIS = 7  # the width of the labels on the left
MAX_STEP = 12  # cells for one day
MAX_DAYS = 3660
MCP, REST = "primary", "border"


def calendar(rows: Sequence[Row], since: float) -> list[date]:
    """Every day of the period, up to today."""
    days = [date.fromisoformat(row.key) for row in rows]
    today = date.fromisoformat(day_of(time.time()))
    last = max([today, *days])
    first = date.fromisoformat(day_of(since)) if since else min(days, default=today)
    return [last - timedelta(back) for back in range(min((last - first).days, MAX_DAYS), -1, -1)]


def day_chart(
    rows: Sequence[Row], days: Sequence[date], marks: Sequence[float], unit: str, width: int, height: int
) -> list[Line]:
    """`unit` is "cost", "tokens" or "calls". Where the days do not fit, a column is the mean of several."""
    room, levels = max(1, width - AXIS), max(1, height - 2)
    size = -(-len(days) // room)
    groups = [days[max(0, end - size) : end] for end in range(len(days), 0, -size)][::-1]
    values = {row.key: _values(row, unit) for row in rows}
    columns = [
        [sum(values.get(str(day), (0, 0))[part] for day in group) / len(group) for part in (0, 1)]
        for group in groups
    ]
    top = max(whole for whole, _ in columns)
    step = min(MAX_STEP, room // len(groups))
    lines: list[Line] = []
    labels = [_label(top, unit), *((f"{size}d", "mean") if size > 1 else ())] if top else []
    for level, label in zip(reversed(range(levels)), chain(labels, repeat("")), strict=False):
        tick = "┤" if label and not lines else "│"
        line: Line = [(f"{label:>{AXIS - 2}} ", "muted"), (tick, "border")]
        for whole, mcp in columns:
            glyph, style = _cell(*(_eighths(each, top, levels) - 8 * level for each in (whole, mcp)))
            line.append((glyph * max(1, step - 1), style))
            if step > 1:
                line.append((" ", ""))
        lines.append(line)
    marked = {date.fromisoformat(day_of(mark)) for mark in marks}
    floor: Line = [(" " * (AXIS - 1) + "└", "border")]
    for group in groups:
        is_marked = not marked.isdisjoint(group)
        floor += [("▲", "bold warning") if is_marked else ("─", "border"), ("─" * (step - 1), "border")]
    return [*lines, floor, [(" " * AXIS + _dates(groups, step, room), "muted")]]


def _values(row: Row, unit: str) -> tuple[float, float]:
    def value(charge: Charge | None) -> float:
        return 0 if charge is None else charge.tokens if unit == "tokens" else charge.cost or 0

    return (row.calls, row.calls) if unit == "calls" else (value(row.total), value(row.mcp))


def _label(top: float, unit: str) -> str:
    return short_number(top) if unit != "cost" else f"${top:.2f}" if top < 9.995 else f"${short_number(top)}"


def _eighths(value: float, top: float, levels: int) -> int:
    return max(1, round(value / top * levels * 8)) if value > 0 else 0


def _cell(whole: int, mcp: int) -> tuple[str, str]:
    """A cell has two colours, so one that would need three shows the part that fills more of it."""
    if whole <= 0:
        return " ", ""
    if 0 < mcp < 8 <= whole:
        return HEIGHTS[mcp - 1], f"{MCP} on {REST}"
    return HEIGHTS[min(whole, 8) - 1], MCP if 2 * mcp >= min(whole, 8) else REST


def _dates(groups: Sequence[Sequence[date]], step: int, room: int) -> str:
    """Each label starts under its column."""
    every = -(-8 // step)
    if len(groups[-1]) == 1 and 3 < every <= 14:
        every = 7 if every <= 7 else 14
    text = ""
    for index in range(0, len(groups), every):
        label = f"{groups[index][0]:%b} {groups[index][0].day}"
        if index * step + len(label) <= room:
            text = text.ljust(index * step) + label
    return text
