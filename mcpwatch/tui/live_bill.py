"""Keep a long session's bill from holding up its newest call."""

import time
from collections.abc import Callable

from textual.dom import DOMNode

from mcpwatch.metrics.bill import Bill
from mcpwatch.metrics.session import Metrics
from mcpwatch.model import Session
from mcpwatch.tui.base import Background

MOST_REQUESTS_AT_ONCE = 500  # their bill takes about 10 ms
DRAWING_SECONDS = 0.1  # left to the screen first, since a busy thread halves its speed


class LiveBill:
    """Works out the bill of a long session in a thread. Until that is done, the screen shows the last one.

    A new request can change every share, through the token ratio or the reported cost, so a bill is always
    worked out whole.
    """

    def __init__(self, owner: DOMNode, on_change: Callable[[], object]) -> None:
        self._background = Background(owner, rest=1.0)
        self._on_change = on_change
        self._bill: Bill | None = None
        self._asked_for: Session | None = None

    def supply(self, metrics: Metrics) -> None:
        session = metrics.session
        if self._bill is None or len(session.requests) <= MOST_REQUESTS_AT_ONCE:
            self._bill, self._asked_for = metrics.bill, session
            return
        if session is not self._asked_for:
            self._asked_for, exact = session, metrics.cache.at(session)
            self._background.run(lambda: _worked_out(exact), self._take)
        metrics.bill = self._bill

    def _take(self, bill: Bill | None) -> None:
        if bill is not self._bill:
            self._bill = bill
            self._on_change()


def _worked_out(metrics: Metrics) -> Bill | None:
    """With the sums that every screen shows, which a bill otherwise leaves until they are asked for."""
    time.sleep(DRAWING_SECONDS)
    if bill := metrics.bill:
        _ = bill.parts, bill.mcp, bill.waste, bill.by_server
    return bill
