"""Add calls up, as they stood at a moment."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from mcpwatch.model import FAILED, Call, Outcome, Result

END = math.inf  # the moment that is after everything
JUDGED = frozenset({Outcome.OK, Outcome.ERROR, Outcome.OVERSIZE})


def standing(call: Call, timestamp: float = END) -> tuple[Outcome, Result | None]:
    """A call's outcome and result at that moment."""
    first = call.server_result or call.model_result
    if first is None or first.time > timestamp:
        return Outcome.PENDING, None
    return call.outcome, call.model_result or first


def was_retried(call: Call, timestamp: float = END) -> bool:
    return call.retried_at is not None and call.retried_at <= timestamp


def first_attempt_mark(call: Call, timestamp: float = END) -> bool | None:
    """Whether the intent that this call opens worked first time; None for a retry, or an intent left out."""
    outcome, _ = standing(call, timestamp)
    if call.retry or outcome not in JUDGED:
        return None
    return outcome is Outcome.OK and not was_retried(call, timestamp)


def call_tokens(call: Call, timestamp: float = END) -> int:
    """Arguments and result together, as far as they are counted."""
    _, result = standing(call, timestamp)
    return (call.argument_tokens or 0) + ((result.tokens or 0) if result else 0)


def percentile(ordered: list[float], share: float) -> float | None:
    """By nearest rank, so the answer is always a value that occurred."""
    return ordered[max(0, math.ceil(share * len(ordered)) - 1)] if ordered else None


@dataclass
class CallStats:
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
    intents: int = 0  # those that can be judged
    first_time: int = 0
    left_out: int = 0
    waste: int = 0
    estimated: int = 0  # results whose size is an estimate
    uncounted: int = 0  # texts that the tokenizer has yet to count
    # Runs of values, so that merging tallies copies none of them.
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


def tally(calls: Iterable[Call], timestamp: float = END) -> CallStats:
    total = CallStats()
    latencies: list[float] = []
    sizes: list[float] = []
    for call in calls:
        if call.started > timestamp:
            break
        outcome, result = standing(call, timestamp)
        retried = was_retried(call, timestamp)
        tokens = call.argument_tokens or 0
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
            if (sent := call.server_result) and sent.offset >= 0:
                total.uncounted += sent.tokens is None
                total.sent_tokens += sent.tokens or 0
                if call.latency is not None:
                    latencies.append(call.latency)
            total.resends += call.resends
            total.off_wire += call.on_wire is False
        failed = outcome in FAILED
        total.failed += failed
        if failed or retried:
            total.waste += tokens
        if call.retry and call.retry.infrastructure:
            total.infrastructure += 1
        elif call.retry:
            total.corrective += 1
        elif outcome in JUDGED:
            total.intents += 1
            total.first_time += not (failed or retried)
        else:
            total.left_out += 1
    total.latency_runs, total.size_runs = [sorted(latencies)], [sorted(sizes)]
    return total


def merge(tallies: list[CallStats]) -> CallStats:
    if len(tallies) == 1:
        return tallies[0]
    total = CallStats()
    for name, start in vars(CallStats()).items():
        values = [getattr(each, name) for each in tallies]
        setattr(total, name, list(chain.from_iterable(values)) if isinstance(start, list) else sum(values))
    return total
