"""What the parsers of a recording and of a transcript have in common."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left

from mcpwatch.metrics.measure import Measurer
from mcpwatch.model import Call, Outcome, Result, started_at


class FileParser(ABC):
    """Reads one growing file into calls, and keeps track of the earliest call that changed."""

    def __init__(self, source: int, measurer: Measurer, started: float) -> None:
        self.source = source  # the file's index in `Session.files`
        self.measurer = measurer
        self.started = started
        self.time = started  # of the latest record; it never goes back
        self.calls: list[Call] = []
        self.unreadable_lines = 0
        self.is_closed = False
        self.changed_since = math.inf  # the start of the earliest call that changed since this was reset

    @property
    @abstractmethod
    def progress(self) -> tuple[int, int]:
        """Bytes read, and bytes in all."""

    @property
    @abstractmethod
    def is_torn(self) -> bool:
        """Whether it was closed with half a line at its end."""

    @abstractmethod
    def has_more(self) -> bool: ...

    @abstractmethod
    def read(self) -> bool:
        """Read for a few milliseconds. Returns whether there is more."""

    @abstractmethod
    def release(self) -> None:
        """Close the file. A later `read` opens it again."""

    def touch(self, call: Call) -> None:
        """Note that a call changed."""
        if call.started < self.changed_since:
            self.changed_since = call.started

    def calls_since(self, time: float) -> list[Call]:
        return self.calls[bisect_left(self.calls, time, key=started_at) :]

    def close(self) -> None:
        """Nothing more is coming, so what became of the unanswered calls is unknown."""
        self.is_closed = True
        self.release()
        for call in self.calls:
            if call.server_result is None and call.on_wire:
                call.server_result = Result(self.time, Outcome.UNKNOWN, cause="the recording ends first")
                self.touch(call)
            elif call.model_result is None and not call.on_wire:
                call.model_result = Result(self.time, Outcome.UNKNOWN, cause="the transcript ends first")
                self.touch(call)
