"""Which calls a list shows, and in what order."""

from array import array
from collections.abc import Callable, Sequence

from mcpwatch.metrics.call_stats import END, standing
from mcpwatch.metrics.session import Metrics
from mcpwatch.model import BLOCK, Call
from mcpwatch.tui.filters import Test

SortKey = Callable[[Call, float], float | str]


def _result_tokens(call: Call, timestamp: float) -> float:
    result = standing(call, timestamp)[1]
    return -1 if result is None or result.tokens is None else result.tokens


SORT_KEYS: dict[str, SortKey] = {
    "result": _result_tokens,
    "args": lambda call, _: call.argument_tokens or 0,
    "took": lambda call, timestamp: (call.latency or 0) if standing(call, timestamp)[1] else -1,
    "tool": lambda call, _: call.name,
    "status": lambda call, timestamp: standing(call, timestamp)[0],
}


class CallOrder:
    """Works block by block, and redoes only the blocks that changed."""

    def __init__(self, tests: Sequence[Test] = (), sort: str | None = None, descending: bool = True) -> None:
        self._tests = tests
        self._key = SORT_KEYS[sort] if sort else None
        self._descending = descending
        self._blocks: list[tuple[object, Sequence[int]]] = []
        self._ranks: list[float | str] = []
        self._order: Sequence[int] = ()

    def of(self, metrics: Metrics) -> Sequence[int]:
        """The `n` of each row. Unsorted, a retry comes under the attempts before it."""
        calls = metrics.session.calls
        if metrics.sent < len(calls) and not (self._tests or self._key):
            # This order is the same at every moment, so a seek only leaves the later calls out.
            return array("i", filter(metrics.sent.__gt__, self.of(metrics.ledger.at(END))))
        # Nothing but a test or a sort key depends on the moment or on counts.
        versions = metrics.block_versions if self._tests or self._key else metrics.block_stamps
        changed = len(versions) != len(self._blocks)
        del self._blocks[len(versions) :], self._ranks[metrics.sent :]
        for index, version in enumerate(versions):
            if index < len(self._blocks) and self._blocks[index][0] == version:
                continue
            changed = True
            block = calls[index * BLOCK : min(metrics.sent, (index + 1) * BLOCK)]
            self._rank(block, metrics.timestamp)
            for test in self._tests:
                block = [call for call in block if test(call, metrics.timestamp)]
            self._blocks[index : index + 1] = [(version, array("i", [call.n for call in block]))]
        if changed:
            numbers = [n for _, kept in self._blocks for n in kept]
            numbers.sort(key=self._ranks.__getitem__, reverse=bool(self._key) and self._descending)
            self._order = array("i", numbers)
        return self._order

    def _rank(self, block: list[Call], timestamp: float) -> None:
        ranks, key = self._ranks, self._key
        ranks += [0] * (block[-1].n + 1 - len(ranks))
        for call in block:
            ranks[call.n] = key(call, timestamp) if key else ranks[call.retry.of] if call.retry else call.n
