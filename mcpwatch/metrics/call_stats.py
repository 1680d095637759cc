"""Add calls up."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from mcpwatch.model import FAILED, JUDGED, Call, Outcome


def is_enough_for(share: float, count: int) -> bool:
    """Whether this percentile of so many values says more than their maximum does."""
    return round(count * (1 - share), 9) >= 1


def percentile(ordered: list[float], share: float) -> float | None:
    """By nearest rank, so the answer is always a value that occurred."""
    return ordered[max(0, math.ceil(share * len(ordered)) - 1)] if ordered else None


@dataclass
class CallStats:
    """The totals of some calls. Every field is a sum or a list, so that `merge` needs no list of them."""

    calls: int = 0
    running: int = 0
    failed: int = 0
    argument_tokens: int = 0
    result_tokens: int = 0
    result_bytes: int = 0
    sent_tokens: int = 0  # of the results seen on the wire, before the client had them
    off_wire: int = 0  # calls that never reached their server
    corrective: int = 0
    infrastructure: int = 0
    resends: int = 0
    intents: int = 0  # first attempts that can be judged
    first_time: int = 0  # those that worked
    left_out: int = 0  # first attempts that cannot be judged
    left_out_outcomes: list[Outcome] = field(default_factory=list, compare=False)  # why; may repeat
    waste: int = 0
    estimated: int = 0  # results whose size is an estimate
    uncounted: int = 0  # texts that the tokenizer has yet to count
    # Sorted runs of values, so that merging copies none of them.
    latency_runs: list[list[float]] = field(default_factory=list, compare=False, repr=False)
    size_runs: list[list[float]] = field(default_factory=list, compare=False, repr=False)

    @property
    def tokens(self) -> int:
        return self.argument_tokens + self.result_tokens

    @property
    def first_attempt_success(self) -> float | None:
        return self.first_time / self.intents if self.intents else None

    @property
    def largest(self) -> float | None:
        return max((run[-1] for run in self.size_runs if run), default=None)

    @cached_property
    def latencies(self) -> list[float]:
        """In seconds, ascending."""
        return sorted(chain.from_iterable(self.latency_runs))

    @cached_property
    def sizes(self) -> list[float]:
        """The tokens of each finished call, ascending."""
        return sorted(chain.from_iterable(self.size_runs))


NO_CALLS = CallStats()


def stats_of(calls: Iterable[Call]) -> CallStats:
    total = CallStats()
    latencies: list[float] = []
    sizes: list[float] = []
    for call in calls:
        outcome, sent, tokens = call.outcome, call.server_result, call.argument_tokens or 0
        result = call.model_result or sent
        total.calls += 1
        total.argument_tokens += tokens
        total.uncounted += call.argument_tokens is None
        if result is None:
            total.running += 1
        else:
            if result.offset >= 0:
                total.uncounted += result.tokens is None
                total.result_tokens += result.tokens or 0
                total.result_bytes += result.size
                total.estimated += result.estimated
                tokens += result.tokens or 0
                sizes.append(tokens)
            if sent and sent.offset >= 0:
                total.uncounted += sent.tokens is None
                total.sent_tokens += sent.tokens or 0
                if call.latency is not None:
                    latencies.append(call.latency)
            total.resends += call.resends
            total.off_wire += call.on_wire is False
        total.failed += outcome in FAILED
        if not call.is_attempt:
            continue
        is_wasted = outcome in FAILED or call.retried_at is not None
        if is_wasted:
            total.waste += tokens
        if call.retry and call.retry.infrastructure:
            total.infrastructure += 1
        elif call.retry:
            total.corrective += 1
        elif outcome in JUDGED:
            total.intents += 1
            total.first_time += not is_wasted
        else:
            total.left_out += 1
            if outcome not in total.left_out_outcomes:
                total.left_out_outcomes.append(outcome)
    total.latency_runs, total.size_runs = [sorted(latencies)], [sorted(sizes)]
    return total


def merge(parts: list[CallStats]) -> CallStats:
    if len(parts) == 1:
        return parts[0]
    total = CallStats()
    for name, start in vars(CallStats()).items():
        values = [getattr(each, name) for each in parts]
        setattr(total, name, list(chain.from_iterable(values)) if isinstance(start, list) else sum(values))
    return total
