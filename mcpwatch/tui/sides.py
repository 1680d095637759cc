"""Several sessions on one axis: which calls share a row, and how far each session is at a position."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from mcpwatch.compare.alignment import Row, align, differs
from mcpwatch.model import END, FAILED, Call, Session
from mcpwatch.tui.playhead import timestamps_of

ROW_SECONDS = 0.5  # how long a row takes to play when aligned by calls


class Sides:
    """By calls, a position counts rows. By time, it is the seconds since each session started."""

    def __init__(self, sessions: Sequence[Session], by_time: bool) -> None:
        self.sessions = sessions
        self.by_time = by_time
        self._calls = [session.calls for session in sessions]
        self.aligned = align(self._calls) if sessions else []
        self._aligned_at = {
            (side, call.n): index
            for index, row in enumerate(self.aligned)
            for side, call in enumerate(row)
            if call
        }
        self._appears = [
            [self._appearance(side, call) for call in calls] for side, calls in enumerate(self._calls)
        ]
        self._spent = [[0, *accumulate(call.tokens for call in calls)] for calls in self._calls]
        self.rows: list[Row] = self.aligned
        self._row_positions = [(row + 1) * ROW_SECONDS for row in range(len(self.aligned))]
        self.stops = [0.0, *self._row_positions]
        if by_time:
            self._lay_out_by_time()

    def _appearance(self, side: int, call: Call) -> float:
        """The position at which a call appears. It never goes back within a session."""
        if self.by_time:
            return call.started - self.sessions[side].started
        return (self._aligned_at[side, call.n] + 1) * ROW_SECONDS

    def _lay_out_by_time(self) -> None:
        sides = range(len(self.sessions))
        order = sorted((at, side, n) for side in sides for n, at in enumerate(self._appears[side]))
        self.rows = [
            tuple(self._calls[own][n] if side == own else None for side in sides) for _, own, n in order
        ]
        self._row_positions = [at for at, _, _ in order]
        self.stops = sorted(
            {timestamp - each.started for each in self.sessions for timestamp in timestamps_of(each)}
        )

    def rows_shown(self, position: float) -> int:
        return bisect_right(self._row_positions, position)

    def timestamp(self, side: int, position: float) -> float:
        session, sent = self.sessions[side], bisect_right(self._appears[side], position)
        calls = self._calls[side]
        if self.by_time:
            if position >= session.ended - session.started:
                return END
            # Adding the start back can round to just before the call that was reached.
            return max(session.started + position, calls[sent - 1].started if sent else 0.0)
        return math.nextafter(calls[sent].started, 0) if sent < len(calls) else END

    def spent(self, side: int, position: float) -> int:
        """The tokens of the calls that have appeared by then. A row's tokens span its whole width."""
        position = position if self.by_time else math.ceil(position / ROW_SECONDS) * ROW_SECONDS
        return self._spent[side][bisect_right(self._appears[side], position)]

    def partners(self, row: int) -> Row:
        """The aligned row that a shown row belongs to."""
        side, call = next((side, call) for side, call in enumerate(self.rows[row]) if call)
        return self.aligned[self._aligned_at[side, call.n]]

    def differences(self) -> list[float]:
        return sorted(self._position_of(row) for row in self.aligned if differs(row))

    def troubles(self) -> list[float]:
        return sorted(
            self._appearance(side, call)
            for side, calls in enumerate(self._calls)
            for call in calls
            if _is_trouble(call)
        )

    def _position_of(self, row: Row) -> float:
        return max(self._appearance(side, call) for side, call in enumerate(row) if call)


def _is_trouble(call: Call) -> bool:
    return call.retry is not None or call.outcome in FAILED
