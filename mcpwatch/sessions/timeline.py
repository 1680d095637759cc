"""Find what was going on during a period, without looking at all that ever did."""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable
from operator import itemgetter
from typing import Generic, TypeVar

Item = TypeVar("Item")
_START = itemgetter(0)


class Timeline(Generic[Item]):
    """Periods of like length share a shelf, so that a long one does not widen the search among short ones."""

    def __init__(self, periods: Iterable[tuple[float, float, Item]] = ()) -> None:
        self._shelves: dict[float, list[tuple[float, float, int, Item]]] = {}  # by the longest allowed
        self._added = 0
        for period in periods:
            self.add(*period)

    def __len__(self) -> int:
        return self._added

    def add(self, start: float, end: float, item: Item) -> None:
        longest = end if end == math.inf else 4 ** math.ceil(math.log(max(1.0, end - start) + 1, 4))
        insort(self._shelves.setdefault(longest, []), (start, end, self._added, item), key=_START)
        self._added += 1

    def during(self, start: float, end: float) -> list[Item]:
        """In the order in which they were added."""
        found = []
        for longest, shelf in self._shelves.items():
            near = shelf[
                bisect_left(shelf, start - longest, key=_START) : bisect_right(shelf, end, key=_START)
            ]
            found += [(order, item) for _, ended, order, item in near if ended >= start]
        return [item for _, item in sorted(found, key=_START)]
