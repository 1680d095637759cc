"""A position among the moments at which something happened, and how it moves."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from mcpwatch.model import FAILED, Session

SPEEDS = (0.25, 0.5, 1, 2, 4, 8, 16, 64, 256)
LONGEST_GAP = 1.0  # seconds of an idle stretch that are played when skipping


def timestamps_of(session: Session) -> list[float]:
    timestamps = [session.started, session.ended]
    timestamps += [call.started for call in session.calls]
    timestamps += [ended for call in session.calls if (ended := call.ended)]
    timestamps += [call.ended or call.started for call in session.others]
    timestamps += [listing.time for server in session.servers for listing in server.listings]
    timestamps.sort()
    return list(dict.fromkeys(timestamps))


def failures_of(session: Session) -> list[float]:
    """When a call failed or a retry was sent."""
    failures = [call.ended or call.started for call in session.calls if call.outcome in FAILED]
    return sorted(failures + [call.started for call in session.calls if call.retry])


class Playhead:
    """A position on an axis of seconds, and the stops on it that stepping goes between."""

    def __init__(self) -> None:
        self.stops: Sequence[float] = (0.0,)
        self.position = 0.0
        self.is_playing = False
        self.speed: float = 1
        self.skips_idle = True

    @property
    def step_number(self) -> int:
        return max(0, bisect_right(self.stops, self.position) - 1)

    @property
    def last_step(self) -> int:
        return len(self.stops) - 1

    @property
    def is_at_end(self) -> bool:
        return self.position >= self.stops[-1]

    def set_stops(self, stops: Sequence[float], stay_at_end: bool) -> None:
        was_at_end = self.is_at_end
        self.stops = stops or (0.0,)
        self.go_to(self.stops[-1] if was_at_end and stay_at_end else self.position)

    def go_to(self, position: float) -> None:
        self.position = min(max(position, self.stops[0]), self.stops[-1])

    def toggle(self) -> None:
        self.is_playing = not self.is_playing
        if self.is_playing and self.is_at_end:
            self.position = self.stops[0]

    def play(self, seconds: float) -> None:
        left = seconds * self.speed
        while left > 0 and not self.is_at_end:
            following = self.stops[self.step_number + 1]
            if self.skips_idle:
                self.position = max(self.position, following - LONGEST_GAP)
            left, self.position = left - (following - self.position), min(following, self.position + left)

    def step(self, direction: int) -> bool:
        return self.jump(self.stops, direction)

    def jump(self, targets: Sequence[float], direction: int) -> bool:
        """Pause at the nearest target in that direction. Returns whether there was one."""
        self.is_playing = False
        index = (
            bisect_right(targets, self.position) if direction > 0 else bisect_left(targets, self.position) - 1
        )
        if 0 <= index < len(targets):
            self.go_to(targets[index])
        return 0 <= index < len(targets)

    def seek(self, share: float) -> None:
        """To a share of the steps, so that idle time takes no room on the bar."""
        self.position = self.stops[round(min(1.0, max(0.0, share)) * self.last_step)]

    def skip(self, share: float) -> None:
        steps = max(1, round(abs(share) * self.last_step)) * (1 if share > 0 else -1)
        self.seek((self.step_number + steps) / max(1, self.last_step))

    def change_speed(self, direction: int) -> None:
        self.speed = SPEEDS[min(len(SPEEDS) - 1, max(0, SPEEDS.index(self.speed) + direction))]
