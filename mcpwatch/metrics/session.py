"""A session's figures at any time. Every screen, report and gate reads these, so they cannot disagree."""

from bisect import bisect_right
from collections import Counter
from functools import cached_property
from itertools import chain

from mcpwatch.metrics.bill import Bill
from mcpwatch.metrics.call_stats import CallStats, merge, stats_of
from mcpwatch.metrics.context import lay_out
from mcpwatch.metrics.menu import MenuMetrics, menu_metrics
from mcpwatch.model import END, Call, CallKind, Request, Session, ToolKey, Totals, Usage, started_at

BLOCK = 256  # calls are added up in blocks of this many, so that a new call or a seek redoes few of them
_CHANGING_BLOCKS = 2  # the last blocks of a live session change all the time


class Block:
    """Consecutive calls and their totals. A block that did not change is the same object in later `Metrics`."""

    def __init__(self, calls: list[Call]) -> None:
        self.calls = calls
        self.stats = stats_of(calls)

    @cached_property
    def settled_at(self) -> float:
        """After this, nothing more happens to its calls."""
        return max(max(call.ended or call.started, call.retried_at or 0.0) for call in self.calls)

    @cached_property
    def calls_by_tool(self) -> dict[ToolKey, list[Call]]:
        grouped: dict[ToolKey, list[Call]] = {}
        for call in self.calls:
            grouped.setdefault((call.server, call.tool), []).append(call)
        return grouped

    @cached_property
    def called(self) -> set[ToolKey]:
        """The listed tools that were called: for a call through a gateway, the gateway."""
        return {(call.server, call.listed_tool) for call in self.calls}

    @cached_property
    def first_attempts(self) -> Counter[tuple[ToolKey, bool | None]]:
        """How many of each tool's first attempts worked, and how many did not."""
        return Counter(((call.server, call.tool), call.first_attempt_ok) for call in self.calls)


class MetricsCache:
    """Remembers the totals of the calls that have not changed, from one snapshot or seek to the next."""

    def __init__(self) -> None:
        self._blocks: dict[int, Block] = {}
        self._tools: dict[ToolKey, tuple[list[list[Call]], CallStats]] = {}
        self._bill: tuple[object, Bill] | None = None

    def at(self, session: Session, timestamp: float = END) -> "Metrics":
        sent = bisect_right(session.calls, timestamp, key=started_at)
        blocks = [self._block(session.calls, start, timestamp) for start in range(0, sent, BLOCK)]
        return Metrics(session, timestamp, blocks, self)

    def _block(self, calls: list[Call], start: int, timestamp: float) -> Block:
        block, calls = self._blocks.get(start), calls[start : start + BLOCK]
        if block is None or block.calls != calls:  # quick, since unchanged calls are the same objects
            block = self._blocks[start] = Block(calls)
        return block if timestamp == END or block.settled_at <= timestamp else Block(_as_of(calls, timestamp))

    def bill(self, metrics: "Metrics") -> Bill:
        session, totals = metrics.session, metrics.totals
        basis = (
            metrics.requests,
            metrics.calls,
            metrics.others,
            totals,
            session.prices,
            metrics.menu.in_context,
        )
        if self._bill is None or self._bill[0] != basis:
            layout = lay_out(session, metrics.requests, [*metrics.calls, *metrics.others])
            self._bill = (basis, Bill(session, layout, totals))
        return self._bill[1]

    def has_tool(self, key: ToolKey) -> bool:
        return key in self._tools

    def tool_stats(self, key: ToolKey, calls_per_block: list[list[Call]]) -> CallStats:
        """Only the blocks that are new since the last time are added up."""
        known, total = self._tools.get(key, ([], CallStats()))
        if calls_per_block[: len(known)] != known:
            known, total = [], CallStats()
        if len(settled := calls_per_block[:-_CHANGING_BLOCKS]) > len(known):
            known, total = settled, merge([total, stats_of(chain.from_iterable(settled[len(known) :]))])
        self._tools[key] = (known, total)
        rest = stats_of(chain.from_iterable(calls_per_block[len(known) :]))
        return merge([total, rest]) if known else rest


class Metrics:
    """The figures of a session as it stood at `timestamp`. Each is worked out when it is first asked for."""

    def __init__(self, session: Session, timestamp: float, blocks: list[Block], cache: MetricsCache) -> None:
        self.session = session
        self.timestamp = timestamp
        self.blocks = blocks
        self.cache = cache

    @cached_property
    def calls(self) -> list[Call]:
        """The MCP tool calls that had been sent, as they stood then."""
        if self.timestamp == END:
            return self.session.calls
        return [*chain.from_iterable(block.calls for block in self.blocks)]

    @cached_property
    def others(self) -> list[Call]:
        return _as_of(self.session.others, self.timestamp)

    @cached_property
    def stats(self) -> CallStats:
        return merge([block.stats for block in self.blocks])

    @cached_property
    def _runs_by_tool(self) -> dict[ToolKey, list[list[Call]]]:
        grouped: dict[ToolKey, list[list[Call]]] = {}
        for block in self.blocks:
            for key, calls in block.calls_by_tool.items():
                grouped.setdefault(key, []).append(calls)
        return grouped

    @cached_property
    def by_tool(self) -> dict[ToolKey, CallStats]:
        return {key: self.cache.tool_stats(key, runs) for key, runs in self._runs_by_tool.items()}

    def prepare_one_tool(self) -> None:
        """Do a little of the work of `by_tool` ahead of time, so that its view opens at once."""
        for key, runs in self._runs_by_tool.items():
            if len(runs) > _CHANGING_BLOCKS and not self.cache.has_tool(key):
                self.cache.tool_stats(key, runs)
                return

    @cached_property
    def worst_tool(self) -> tuple[ToolKey, int, int] | None:
        """The tool with the most failed first attempts, how many, and of how many."""
        misses: Counter[ToolKey] = Counter()
        for block in self.blocks:
            if block.stats.first_time < block.stats.intents:
                misses.update(
                    {key: count for (key, ok), count in block.first_attempts.items() if ok is False}
                )
        if not misses:
            return None
        key, missed = misses.most_common(1)[0]
        return key, missed, missed + sum(block.first_attempts[key, True] for block in self.blocks)

    @cached_property
    def called(self) -> set[ToolKey]:
        return set().union(*(block.called for block in self.blocks))

    @cached_property
    def menu(self) -> MenuMetrics:
        return menu_metrics(self.session, self.timestamp, self.called)

    @property
    def first_attempt_success(self) -> float | None:
        """None for a counterfactual too: no agent was deciding."""
        return None if self.session.is_counterfactual else self.stats.first_attempt_success

    def other(self, kind: CallKind) -> CallStats | None:
        """Resource reads, prompts, built-in tools or tool searches; None if no source could have seen them."""
        if kind in ("builtin", "search") and not self.session.has_transcript:
            return None
        if kind == "prompt" and not self.session.has_recording:
            return None
        return stats_of(call for call in self.others if call.kind == kind)

    @cached_property
    def requests(self) -> list[Request]:
        return [request for request in self.session.requests if request.time <= self.timestamp]

    @property
    def totals(self) -> Totals | None:
        totals = self.session.totals
        return totals if totals and totals.time <= self.timestamp else None

    @cached_property
    def bill(self) -> Bill | None:
        """None without usage per request."""
        return self.cache.bill(self) if any(request.usage.total for request in self.requests) else None

    @cached_property
    def usage(self) -> Usage | None:
        """As the provider reported it, subagents included."""
        if self.session.is_repriced:
            return None
        if self.totals:
            return self.totals.usage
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
        """As the client reported it. `bill` also knows list prices."""
        return self.totals.cost if self.totals and not self.session.is_repriced else None


def _as_of(calls: list[Call], timestamp: float) -> list[Call]:
    return (
        calls if timestamp == END else [call.as_of(timestamp) for call in calls if call.started <= timestamp]
    )


def _sum_if_known(values: list[int | None]) -> int | None:
    return None if None in values else sum(value or 0 for value in values)


def metrics_of(session: Session) -> Metrics:
    return MetricsCache().at(session)
