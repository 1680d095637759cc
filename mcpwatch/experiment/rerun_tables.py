"""A rerun beside its original, for the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from mcpwatch.compare.totals import change
from mcpwatch.experiment.rerun_metrics import PERCENTILES, RerunMetrics
from mcpwatch.metrics.call_stats import is_enough_for
from mcpwatch.terminal import table
from mcpwatch.text import counted, duration, number, one_line, signed


def rerun_tables(metrics: RerunMetrics) -> Iterator[RenderableType]:
    title = f"{counted(metrics.calls, 'call')} to {one_line(metrics.server)}, sent again"
    yield Text.assemble((title, "bold"), (f"  tokenizer: {metrics.tokenizer}", "dim"))
    yield Text("Simulated (rerun): no agent made these calls, so this shows cost and not success.\n", "dim")
    if metrics.calls:
        yield from _sides(metrics)
        yield from _tools(metrics)
    if metrics.left_out:
        left_out = table("Not counted on either side", "why", "calls", left=2)
        for each in metrics.left_out:
            left_out.add_row(one_line(each.tool), each.reason, number(each.calls))
        yield left_out
        yield ""


def _change(before: float | None, after: float | None) -> str:
    return signed(change(before, after))


def _sides(metrics: RerunMetrics) -> Iterator[RenderableType]:
    before, after = metrics.before, metrics.after
    sides = table("", "original", one_line(metrics.arm), "change")
    for label, old, new in (
        ("Menu tokens listed", before.menu_tokens, after.menu_tokens),
        ("Argument tokens", before.argument_tokens, after.argument_tokens),
        ("Result tokens", before.result_tokens, after.result_tokens),
        ("Errors", before.errors, after.errors),
    ):
        sides.add_row(label, number(old), number(new), _change(old, new))
    for name in (name for name, share in PERCENTILES.items() if is_enough_for(share, metrics.calls)):
        times = before.latency[name], after.latency[name]
        sides.add_row(f"Latency {name}", *map(duration, times), _change(*times))
    yield sides
    yield (
        f"\n{metrics.changed_results:,} of {counted(metrics.calls, 'result')} changed. "
        f"{number(metrics.calls_per_second)} calls a second at concurrency {metrics.concurrency}."
    )
    if metrics.new_errors:
        failing = counted(
            metrics.new_errors, "call that worked before now fails", "calls that worked before now fail"
        )
        yield Text(f"{failing}. A short error is not a saving.", "yellow")
    yield ""


def _tools(metrics: RerunMetrics) -> Iterator[RenderableType]:
    tools = table("Tool", "calls", "result tokens", "now", "change", "changed", "new errors")
    for each in metrics.tools:
        sizes = each.result_tokens_before, each.result_tokens_after
        tools.add_row(
            one_line(each.tool),
            number(each.calls),
            *map(number, sizes),
            _change(*sizes),
            number(each.changed_results),
            number(each.new_errors),
        )
    yield tools
    yield ""
