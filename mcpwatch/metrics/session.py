"""A session's figures at any moment. Every screen, report and gate reads these, so they cannot disagree."""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from mcpwatch.metrics.call_stats import END, CallStats, first_attempt_mark, merge, tally
from mcpwatch.metrics.menu import MenuMetrics, menu_metrics
from mcpwatch.model import BLOCK, Call, CallKind, Request, Session, Usage, started_at

ToolKey = tuple[str, str]  # server, tool


@dataclass
class _Block:
    calls: list[Call]
    timestamp: float
    stamp: int = 0
    settled_at: float = END  # after this, nothing more happens to its calls
    total: CallStats = field(init=False)

    def __post_init__(self) -> None:
        self.total = tally(self.calls, self.timestamp)

    @cached_property
    def calls_by_tool(self) -> dict[ToolKey, list[Call]]:
        grouped: dict[ToolKey, list[Call]] = {}
        for call in self.calls:
            if call.started <= self.timestamp:
                grouped.setdefault((call.server, call.tool), []).append(call)
        return grouped

    @cached_property
    def judged(self) -> Counter[ToolKey]:
        return Counter(self._tools_marked(True, False))

    @cached_property
    def misses(self) -> Counter[ToolKey]:
        return Counter(self._tools_marked(False))

    def _tools_marked(self, *marks: bool) -> list[ToolKey]:
        return [
            (call.server, call.tool)
            for call in self.calls
            if first_attempt_mark(call, self.timestamp) in marks
        ]


class MetricsCache:
    """Remembers the tallies of the blocks of calls that have not changed."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._blocks: dict[int, _Block] = {}
        self._tools: dict[ToolKey, tuple[list[list[Call]], CallStats]] = {}

    def at(self, timestamp: float = END) -> "Metrics":
        sent = bisect_right(self.session.calls, timestamp, key=started_at)
        return Metrics(
            self, timestamp, sent, [self._block(index, timestamp) for index in range(-(-sent // BLOCK))]
        )

    def _block(self, index: int, timestamp: float) -> _Block:
        block, stamp = self._blocks.get(index), self.session.stamps[index]
        if block is None or block.stamp != stamp or block.total.uncounted:
            calls = self.session.calls[index * BLOCK : (index + 1) * BLOCK]
            settled_at = max(max(call.ended or call.started, call.retried_at or 0.0) for call in calls)
            block = self._blocks[index] = _Block(calls, END, stamp, settled_at)
        return block if block.settled_at <= timestamp else _Block(block.calls, timestamp, stamp)

    def has_tallied(self, key: ToolKey) -> bool:
        return key in self._tools

    def tally_tool(self, key: ToolKey, runs: list[list[Call]], timestamp: float) -> CallStats:
        """Only the runs that changed since this tool was last tallied are added up again."""
        known, total = self._tools.get(key, ([], CallStats()))
        same = 0
        while same < min(len(known), len(runs)) and known[same] is runs[same]:
            same += 1
        if same < len(known) or total.uncounted:
            known, total = [], CallStats()
        settled = runs[:-_UNSETTLED_RUNS]
        if len(settled) > len(known):
            total = merge([total, tally((call for run in settled[len(known) :] for call in run), timestamp)])
            known = settled
        self._tools[key] = (known, total)
        rest = tally((call for run in runs[len(known) :] for call in run), timestamp)
        return merge([total, rest]) if known else rest


_UNSETTLED_RUNS = 2  # the last blocks of a live session change all the time


@dataclass
class Metrics:
    ledger: MetricsCache
    timestamp: float
    sent: int  # how many of the session's calls had been sent
    _blocks: list[_Block]

    @property
    def session(self) -> Session:
        return self.ledger.session

    @cached_property
    def calls(self) -> CallStats:
        return merge([block.total for block in self._blocks])

    @cached_property
    def _runs_by_tool(self) -> dict[ToolKey, list[list[Call]]]:
        grouped: dict[ToolKey, list[list[Call]]] = {}
        for block in self._blocks:
            for key, calls in block.calls_by_tool.items():
                grouped.setdefault(key, []).append(calls)
        return grouped

    @cached_property
    def by_tool(self) -> dict[ToolKey, CallStats]:
        return {
            key: self.ledger.tally_tool(key, runs, self.timestamp) for key, runs in self._runs_by_tool.items()
        }

    def prepare_one_tool(self) -> None:
        """Do a little of the work of `by_tool` ahead of time."""
        for key, runs in self._runs_by_tool.items():
            if len(runs) > _UNSETTLED_RUNS and not self.ledger.has_tallied(key):
                self.ledger.tally_tool(key, runs, self.timestamp)
                return

    @property
    def block_stamps(self) -> list[object]:
        """Per block, a value that changes when its calls or their links do."""
        return [(block.stamp, block.total.calls) for block in self._blocks]

    @property
    def block_versions(self) -> list[object]:
        """Per block, a value that also changes with the moment and with counts coming in."""
        return [(block.stamp, block.timestamp, block.total.uncounted) for block in self._blocks]

    @cached_property
    def worst_tool(self) -> tuple[ToolKey, int, int] | None:
        """The tool with the most failed first attempts, how many, and of how many."""
        misses: Counter[ToolKey] = Counter()
        for block in self._blocks:
            misses.update(block.misses)
        if not misses:
            return None
        key, missed = misses.most_common(1)[0]
        return key, missed, sum(block.judged[key] for block in self._blocks)

    @cached_property
    def called(self) -> set[ToolKey]:
        return set().union(*(block.calls_by_tool for block in self._blocks))

    @cached_property
    def menu(self) -> MenuMetrics:
        return menu_metrics(self.session, self.timestamp, self.called)

    @property
    def first_attempt_success(self) -> float | None:
        """None for a counterfactual too: no agent was deciding."""
        return None if self.session.is_counterfactual else self.calls.first_attempt_success

    def other(self, kind: CallKind) -> CallStats | None:
        """Resource reads, prompts, built-in tools or tool searches; None if no source could have seen them."""
        if kind in ("builtin", "search") and not self.session.has_transcript:
            return None
        if kind == "prompt" and not self.session.has_recording:
            return None
        return tally((call for call in self.session.others if call.kind == kind), self.timestamp)

    @cached_property
    def requests(self) -> list[Request]:
        return [request for request in self.session.requests if request.time <= self.timestamp]

    @cached_property
    def usage(self) -> Usage | None:
        """As the provider reported it, subagents included."""
        totals = self.session.totals
        if totals and totals.time <= self.timestamp:
            return totals.usage
        if not self.requests:
            return None
        usages = [request.usage for request in self.requests]
        return Usage(
            input=sum(usage.input for usage in usages),
            cache_read=sum(usage.cache_read for usage in usages),
            cache_write=_sum_if_known([usage.cache_write for usage in usages]),
            output=_sum_if_known([usage.output for usage in usages]),
        )

    @property
    def cost(self) -> float | None:
        totals = self.session.totals
        return totals.cost if totals and totals.time <= self.timestamp else None


def _sum_if_known(values: list[int | None]) -> int | None:
    return None if None in values else sum(value or 0 for value in values)


def metrics_of(session: Session) -> Metrics:
    return MetricsCache(session).at(END)
