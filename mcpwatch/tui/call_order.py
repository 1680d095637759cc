"""Which calls a list shows, and in what order."""

import math
from array import array
from collections.abc import Callable, Sequence

from mcpwatch.metrics.session import BLOCK, Block, Metrics
from mcpwatch.model import Call
from mcpwatch.tui.filters import Test

SortKey = Callable[[Call, Metrics], float | str | None]


class CallOrder:
    """Filters and sorts block by block, and redoes only the blocks that changed."""

    def __init__(
        self, tests: Sequence[Test] = (), key: SortKey | None = None, descending: bool = True
    ) -> None:
        self._tests = tests
        self._key = key
        self._descending = descending
        self._blocks: list[tuple[Block, Sequence[int]]] = []
        self._ranks: list[float | str] = []
        self._order: Sequence[int] = ()

    def of(self, metrics: Metrics) -> Sequence[int]:
        """The `n` of each row. Unsorted, a retry comes under the attempts before it."""
        sent = len(metrics.calls)
        if sent < len(metrics.session.calls) and not (self._tests or self._key):
            # This order is the same at every time, so a seek only leaves the later calls out.
            return array("i", filter(sent.__gt__, self.of(metrics.cache.at(metrics.session))))
        changed = len(metrics.blocks) != len(self._blocks)
        del self._blocks[len(metrics.blocks) :], self._ranks[sent:]
        self._ranks += [0] * (sent - len(self._ranks))
        for index, block in enumerate(metrics.blocks):
            if index < len(self._blocks) and self._blocks[index][0] is block:
                continue
            changed, calls = True, block.calls
            self._rank(calls, index * BLOCK, metrics)
            for test in self._tests:
                calls = [call for call in calls if test(call, metrics)]
            self._blocks[index : index + 1] = [(block, array("i", [call.n for call in calls]))]
        if changed:
            numbers = [n for _, kept in self._blocks for n in kept]
            numbers.sort(key=self._ranks.__getitem__, reverse=bool(self._key) and self._descending)
            self._order = array("i", numbers)
        return self._order

    def _rank(self, calls: list[Call], start: int, metrics: Metrics) -> None:
        ranks, key = self._ranks, self._key
        if key:
            values = [key(call, metrics) for call in calls]
            ranks[start : start + len(calls)] = [-math.inf if value is None else value for value in values]
            return
        for call in calls:
            ranks[call.n] = ranks[call.retry.of] if call.retry else call.n
