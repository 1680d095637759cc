"""What the folds of a recording and of a transcript have in common."""

import math

from mcpwatch.metrics.measure import Measurer
from mcpwatch.model import Call, Outcome, Result


class FileParser:
    """The calls that one file tells of."""

    def __init__(self, source: int, measurer: Measurer, started: float) -> None:
        self.source = source
        self.measurer = measurer
        self.started = started
        self.time = started  # of the latest event; it never goes back
        self.calls: list[Call] = []
        self.unreadable_lines = 0
        self.is_torn = False  # it was closed with half a line at its end
        self.is_closed = False
        self.changed_since = math.inf  # the start of the earliest call that changed since it was reset

    def touch(self, call: Call) -> None:
        if call.started < self.changed_since:
            self.changed_since = call.started

    def feed(self, offset: int, lines: list[bytes]) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Nothing more is coming, so what became of the unanswered calls is unknown."""
        self.is_closed = True
        for call in self.calls:
            if call.server_result is None and call.on_wire:
                call.server_result = Result(self.time, Outcome.UNKNOWN, cause="the recording ends first")
                self.touch(call)
            elif call.model_result is None and not call.on_wire:
                call.model_result = Result(self.time, Outcome.UNKNOWN, cause="the transcript ends first")
                self.touch(call)
