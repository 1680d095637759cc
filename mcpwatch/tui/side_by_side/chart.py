"""The chart of each side's running total, drawn up to the playhead."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from rich.cells import cell_len
from textual import events
from textual.message import Message

from mcpwatch.charts import AXIS, STROKES, Series, line_chart
from mcpwatch.model import END
from mcpwatch.text import short_number
from mcpwatch.tui.drawing import Line, fit
from mcpwatch.tui.side_by_side.timeline import Timeline
from mcpwatch.tui.widgets.canvas import Canvas

LONGEST_NAME = 16
AROUND_NAME = 13  # a label's stroke, mark and figure


class BillChart(Canvas):
    """Billed tokens, or sizes where a side has no bill. A click seeks."""

    @dataclass
    class Clicked(Message):
        """The user wants the playhead here."""

        position: float

    def __init__(self) -> None:
        super().__init__(id="bill-chart")
        self._positions: list[float] = []  # of each column

    def update(self, timeline: Timeline, position: float, menus: Sequence[int] | None) -> None:
        """With `menus`, sizes are drawn, and each side's line starts from its menu."""
        if menus is None:
            self.set_titles("Tokens billed so far", "")
        else:
            self.set_titles(
                f"Size so far: {'menu and ' if any(menus) else ''}calls, each token counted once", ""
            )
        self.show(partial(self._plot, timeline, position, menus))

    def _plot(
        self, timeline: Timeline, position: float, menus: Sequence[int] | None, width: int, height: int
    ) -> list[Line]:
        sides = timeline.aligned.sides
        name_width = min(LONGEST_NAME, max((cell_len(side.name) for side in sides), default=0))
        room = max(2, width - AXIS - name_width - AROUND_NAME)
        self._positions = [timeline.position_at(column / (room - 1)) for column in range(room)]
        reached = [each for each in self._positions if each <= position]

        def total(index: int, timestamp: float) -> float:
            if menus is not None:
                return menus[index] + sides[index].call_tokens.at(timestamp)
            billed = sides[index].billed_at(timestamp)
            return billed.tokens if billed else 0

        time_at = timeline.billed_until if menus is None else timeline.timestamp
        series = []
        for index, side in enumerate(sides):
            totals = {each: total(index, time_at(index, each)) for each in {*reached, position}}
            label = [
                *fit((side.name, side.mark[1]), name_width),
                (f" {short_number(totals[position]):>6}", "bold"),
            ]
            values = [totals[each] for each in reached]
            series.append(Series(side.mark, STROKES[side.place % len(STROKES)], label, values))
        top = max((total(index, END) for index in range(len(sides))), default=0)
        return line_chart(series, top, room, height)

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is not None and 0 <= offset.x - AXIS < len(self._positions):
            self.post_message(self.Clicked(self._positions[offset.x - AXIS]))
