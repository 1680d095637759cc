"""Find the items whose time spans overlap a given one, without looking at them all."""

import math
from bisect import bisect_left, bisect_right, insort
from operator import itemgetter
from typing import Generic, TypeVar

Item = TypeVar("Item")
_start = itemgetter(0)


class IntervalIndex(Generic[Item]):
    """Spans are bucketed by length and sorted by start, so one long span does not slow every search."""

    def __init__(self) -> None:
        self._buckets: dict[float, list[tuple[float, float, Item]]] = {}  # by the longest span allowed

    def add(self, start: float, end: float, item: Item) -> None:
        longest = end if end == math.inf else 4 ** math.ceil(math.log(max(1.0, end - start) + 1, 4))
        insort(self._buckets.setdefault(longest, []), (start, end, item), key=_start)

    def overlapping(self, start: float, end: float) -> list[Item]:
        return [
            item
            for longest, spans in self._buckets.items()
            for _, ended, item in spans[
                bisect_left(spans, start - longest, key=_start) : bisect_right(spans, end, key=_start)
            ]
            if ended >= start
        ]
