"""A rerun beside its original, for the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from mcpwatch.compare.totals import change
from mcpwatch.experiment.rerun_figures import PERCENTILES, RerunFigures
from mcpwatch.terminal import table
from mcpwatch.text import counted, duration, number, one_line, signed


def rerun_tables(figures: RerunFigures) -> Iterator[RenderableType]:
    title = f"{counted(figures.calls, 'call')} to {one_line(figures.server)}, sent again"
    yield Text.assemble((title, "bold"), (f"  tokens: {figures.tokenizer}", "dim"))
    yield Text(
        "Counterfactual: no agent was deciding, so this shows cost and says nothing of success.\n", "dim"
    )
    if figures.calls:
        yield from _sides(figures)
        yield from _tools(figures)
    if figures.left_out:
        left_out = table("Left out of both sides", "why", "calls", left=2)
        for each in figures.left_out:
            left_out.add_row(one_line(each.tool), each.reason, number(each.calls))
        yield left_out
        yield ""


def _change(before: float | None, after: float | None) -> str:
    return signed(change(before, after))


def _sides(figures: RerunFigures) -> Iterator[RenderableType]:
    before, after = figures.before, figures.after
    sides = table("", "original", one_line(figures.arm), "change")
    for label, old, new in (
        ("Menu tokens, offered", before.menu_tokens, after.menu_tokens),
        ("Argument tokens", before.argument_tokens, after.argument_tokens),
        ("Result tokens", before.result_tokens, after.result_tokens),
        ("Errors", before.errors, after.errors),
    ):
        sides.add_row(label, number(old), number(new), _change(old, new))
    for name in PERCENTILES:
        times = before.latency[name], after.latency[name]
        sides.add_row(f"Latency {name}", *map(duration, times), _change(*times))
    yield sides
    yield (
        f"\n{figures.changed_results:,} of {counted(figures.calls, 'result')} changed. "
        f"{number(figures.calls_per_second)} calls a second at concurrency {figures.concurrency}."
    )
    if figures.new_errors:
        failing = counted(
            figures.new_errors, "call that worked before now fails", "calls that worked before now fail"
        )
        yield Text(f"{failing}. A short error is not a saving.", "yellow")
    yield ""


def _tools(figures: RerunFigures) -> Iterator[RenderableType]:
    tools = table("Tool", "calls", "result tokens", "now", "change", "changed", "new errors")
    for each in figures.tools:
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
