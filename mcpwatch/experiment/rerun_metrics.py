"""What a rerun found. Both sides hold the same calls, and neither has a success rate: no agent was deciding."""

from dataclasses import dataclass

from mcpwatch.experiment.rerun import Rerun
from mcpwatch.metrics.call_stats import percentile, stats_of
from mcpwatch.metrics.menu import menu_metrics
from mcpwatch.model import END, FAILED, Call, Session

PERCENTILES = {"p50": 0.5, "p95": 0.95, "p99": 0.99}


@dataclass
class Side:
    """The totals of the original calls, or of the rerun's."""

    session: str
    menu_tokens: int | None
    argument_tokens: int | None
    result_tokens: int | None
    errors: int | None
    latency: dict[str, float | None]  # seconds


@dataclass
class ToolChange:
    """How one tool's results changed."""

    tool: str
    calls: int
    result_tokens_before: int
    result_tokens_after: int
    changed_results: int
    new_errors: int


@dataclass
class LeftOut:
    """Calls that neither side counts, and why."""

    tool: str
    calls: int
    reason: str


@dataclass
class RerunMetrics:
    """All that `rerun` reports. The field names are its JSON keys."""

    format: int
    verdict: str
    server: str
    arm: str
    tokenizer: str
    calls: int
    concurrency: int
    seconds: float | None
    calls_per_second: float | None
    changed_results: int
    new_errors: int
    before: Side
    after: Side
    tools: list[ToolChange]
    left_out: list[LeftOut]
    stopped: str | None


def rerun_metrics(rerun: Rerun) -> RerunMetrics:
    by_tool: dict[str, list[tuple[Call, Call]]] = {}
    for pair in rerun.pairs:
        by_tool.setdefault(pair[0].tool, []).append(pair)
    tools = [_tool_change(tool, pairs) for tool, pairs in by_tool.items()]
    before, after = [old for old, _ in rerun.pairs], [new for _, new in rerun.pairs]
    seconds = max(call.ended or call.started for call in after) - after[0].started if after else None
    server = rerun.workload.server
    return RerunMetrics(
        format=1,
        verdict="counterfactual",
        server=server,
        arm=rerun.options.arm,
        tokenizer=rerun.session.tokenizer,
        calls=len(after),
        concurrency=rerun.options.concurrency,
        seconds=seconds,
        calls_per_second=len(after) / seconds if seconds else None,
        changed_results=sum(tool.changed_results for tool in tools),
        new_errors=sum(tool.new_errors for tool in tools),
        before=_side(rerun.workload.session, server, before),
        after=_side(rerun.session, server, after),
        tools=sorted(tools, key=lambda tool: -tool.result_tokens_before),
        left_out=[LeftOut(tool, calls, reason) for (tool, reason), calls in rerun.left_out.items()],
        stopped=rerun.problem,
    )


def _side(session: Session, server: str, calls: list[Call]) -> Side:
    total = stats_of(calls)
    listing = menu_metrics(session, END, set()).listings.get(server)
    menu = listing.count.tokens if listing and listing.complete else None
    return Side(
        session.id,
        None if menu is None else menu + session.menu_overhead,
        total.argument_tokens if calls else None,
        total.result_tokens if calls else None,
        total.failed if calls else None,
        {name: percentile(total.latencies, share) for name, share in PERCENTILES.items()},
    )


def _tool_change(tool: str, pairs: list[tuple[Call, Call]]) -> ToolChange:
    return ToolChange(
        tool,
        len(pairs),
        stats_of(old for old, _ in pairs).result_tokens,
        stats_of(new for _, new in pairs).result_tokens,
        sum(_digest(old) != _digest(new) for old, new in pairs),
        sum(new.outcome in FAILED and old.outcome not in FAILED for old, new in pairs),
    )


def _digest(call: Call) -> int | None:
    return call.result.digest if call.result else None
