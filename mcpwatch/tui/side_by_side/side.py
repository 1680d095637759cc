"""One arm's run on the screen, with running totals so that any moment of it is quick to look up."""

from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate

from mcpwatch.metrics.session import Metrics, MetricsCache
from mcpwatch.metrics.summary import SessionSummary
from mcpwatch.model import END, Call, Charge, Session, started_at
from mcpwatch.sessions.payloads import Payloads
from mcpwatch.tui.drawing import arm_mark


class RunningTotal:
    """The sum of the amounts up to any time."""

    def __init__(self, amounts: Iterable[tuple[float, float]]) -> None:
        """Each amount follows its time."""
        ordered = sorted(amounts)
        self._times = [time for time, _ in ordered]
        self._sums = [0, *accumulate(amount for _, amount in ordered)]

    def at(self, timestamp: float) -> float:
        return self._sums[bisect_right(self._times, timestamp)]


class Side:
    """One snapshot of a run. `place` is its arm's place among all the arms, which picks its mark."""

    def __init__(
        self, place: int, name: str, run: SessionSummary, session: Session, cache: MetricsCache
    ) -> None:
        self.place, self.name, self.run, self.session = place, name, run, session
        self.mark = arm_mark(place)
        self.calls: list[Call] = sorted([*session.calls, *session.others], key=started_at)
        self.payloads = Payloads(session)
        self._cache = cache
        whole = cache.at(session)
        self.bill = bill = whole.bill
        self.total: Charge | None = None
        if bill:
            self.total = bill.total
        elif whole.usage and whole.usage.total:
            self.total = Charge(whole.usage.total, whole.cost)
        charges = [(each.time, bill.of_request(each)) for each in session.requests] if bill else []
        self._tokens = RunningTotal((time, charge.tokens) for time, charge in charges)
        self._cost = RunningTotal((time, charge.cost or 0.0) for time, charge in charges)
        self._requests = RunningTotal((time, 1) for time, _ in charges)
        self.request_times = {each.id: each.time for each in session.requests}
        listed = sum(each.usage.context for each in session.requests)
        self._has_unlisted_requests = whole.usage is not None and whole.usage.context > listed

    def metrics_at(self, timestamp: float) -> Metrics:
        return self._cache.at(self.session, timestamp)

    def billed_at(self, timestamp: float) -> Charge | None:
        """The requests so far, at the whole bill's rates. Usage that has no request comes at the very end."""
        if timestamp == END:
            return self.total
        return (
            self.bill.charge(round(self._tokens.at(timestamp)), self._cost.at(timestamp))
            if self.bill
            else None
        )

    def requests_at(self, timestamp: float) -> int | None:
        return round(self._requests.at(timestamp)) if self.bill else None

    def has_unlisted_requests(self, timestamp: float) -> bool:
        """Whether the bill then holds requests that the transcript does not list, such as a subagent's."""
        return timestamp == END and self._has_unlisted_requests

    @cached_property
    def call_tokens(self) -> RunningTotal:
        """The size of the MCP calls."""
        calls = self.session.calls
        arguments = [(call.started, call.argument_tokens or 0) for call in calls]
        results = [(call.ended or END, call.result.tokens or 0) for call in calls if call.result]
        return RunningTotal(arguments + results)
