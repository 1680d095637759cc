"""Put the sides on one axis: what the list shows at a position, and how far each run has got by then."""

import math
from bisect import bisect_right
from collections.abc import Container, Iterator
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from mcpwatch.model import END, Call
from mcpwatch.tui.playhead import timestamps_of
from mcpwatch.tui.side_by_side.aligned import AlignedCalls, is_failure

ROW_SECONDS = 0.5  # how long a row takes to play when aligned by calls
SHORTEST_FOLD = 3


class Entry(NamedTuple):
    """An item of the list: a row, a fold of equal rows, or by time one side's call."""

    position: float  # at which it appears
    row: int
    length: int = 1  # in rows
    side: int | None = None

    @property
    def rows(self) -> range:
        return range(self.row, self.row + self.length)


class Timeline:
    """The entries in the order that they appear, and the positions at which the playhead stops."""

    def __init__(self, aligned: AlignedCalls, entries: list[Entry], stops: list[float]) -> None:
        self.aligned, self.entries, self.stops = aligned, entries, stops

    def timestamp(self, side: int, position: float) -> float:
        """The time in that side's own session."""
        raise NotImplementedError

    def billed_until(self, side: int, position: float) -> float:
        """The time up to which that side's requests count."""
        return self.timestamp(side, position)

    def position_at(self, share: float) -> float:
        """The position that the chart shows this far along."""
        return share * self.stops[-1]

    def entries_shown(self, position: float) -> int:
        return bisect_right(self.entries, position, key=lambda entry: entry.position)

    @cached_property
    def entry_of_row(self) -> dict[int, int]:
        """The last entry that starts with each row."""
        return {entry.row: index for index, entry in enumerate(self.entries)}

    @cached_property
    def differences(self) -> list[float]:
        last = (index for row, index in self.entry_of_row.items() if self.aligned.differs[row])
        return sorted(self.entries[index].position for index in last)

    @cached_property
    def failures(self) -> list[float]:
        return [entry.position for entry in self.entries if self._is_failure(entry)]

    def _is_failure(self, entry: Entry) -> bool:
        if entry.side is None:
            return self.aligned.has_failure[entry.row]
        call = self.aligned.rows[entry.row][entry.side]
        return call is not None and is_failure(call)


class ByCalls(Timeline):
    """A position counts rows. A fold plays as one step."""

    def __init__(self, aligned: AlignedCalls, unfolded: Container[int]) -> None:
        """`unfolded` has the first row of each run of equal rows that is shown in full."""
        entries = list(_folded(aligned, unfolded))
        super().__init__(aligned, entries, [0.0, *([entry.position for entry in entries] or [ROW_SECONDS])])

    def timestamp(self, side: int, position: float) -> float:
        """Just before its next call."""
        if position < self.stops[1]:
            return math.nextafter(self.aligned.sides[side].session.started, 0)
        call = self._next_call(side, position)
        return math.nextafter(call.started, 0) if call else END

    def billed_until(self, side: int, position: float) -> float:
        """Through the request that wrote its next call, since that one paid for the results so far."""
        call = self._next_call(side, position) if position >= self.stops[1] else None
        written = self.aligned.sides[side].request_times.get(call.turn or "", 0.0) if call else 0.0
        return max(written, self.timestamp(side, position))

    def _next_call(self, side: int, position: float) -> Call | None:
        reached = self.stops[bisect_right(self.stops, position) - 1]
        sent = bisect_right(self.aligned.rows_of[side], round(reached / ROW_SECONDS) - 1)
        calls = self.aligned.sides[side].calls
        return calls[sent] if sent < len(calls) else None

    def entry_holding(self, row: int) -> int:
        return bisect_right(self.entries, row, key=lambda entry: entry.row) - 1

    def position_at(self, share: float) -> float:
        """Each step takes the same room, as on the playback bar."""
        return self.stops[math.ceil(share * (len(self.stops) - 1))]


def _folded(aligned: AlignedCalls, unfolded: Container[int]) -> Iterator[Entry]:
    def is_equal(row: int) -> bool:
        return len(aligned.sides) > 1 and not (aligned.differs[row] or aligned.has_failure[row])

    for are_equal, group in groupby(range(len(aligned.rows)), is_equal):
        rows = list(group)
        if are_equal and len(rows) >= SHORTEST_FOLD and rows[0] not in unfolded:
            yield Entry((rows[-1] + 1) * ROW_SECONDS, rows[0], len(rows))
        else:
            yield from (Entry((row + 1) * ROW_SECONDS, row) for row in rows)


class ByTime(Timeline):
    """A position is the seconds since each run started."""

    def __init__(self, aligned: AlignedCalls) -> None:
        sessions = [side.session for side in aligned.sides]
        entries = [
            Entry(call.started - sessions[side].started, index, 1, side)
            for index, row in enumerate(aligned.rows)
            for side, call in enumerate(row)
            if call
        ]
        stops = {timestamp - each.started for each in sessions for timestamp in timestamps_of(each)}
        stops.update(entry.position for entry in entries)
        super().__init__(aligned, sorted(entries), sorted(stops) or [0.0])

    def timestamp(self, side: int, position: float) -> float:
        session = self.aligned.sides[side].session
        if position >= session.ended - session.started:
            return END
        # Adding the start back can round to just before the event that was reached.
        return math.nextafter(session.started + position, END)
