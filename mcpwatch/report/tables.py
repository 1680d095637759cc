"""The report as tables for a terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from mcpwatch.metrics.call_stats import is_enough_for, percentile
from mcpwatch.metrics.columns import TOOL_COLUMNS, titled
from mcpwatch.metrics.session import Metrics, metrics_of
from mcpwatch.metrics.summarize import tool_summaries
from mcpwatch.metrics.summary import OTHER_KINDS
from mcpwatch.model import END, Session
from mcpwatch.report.bill import bill_gaps, parts_table, servers_table, total_words, why_no_bill
from mcpwatch.report.notes import (
    KIND_TITLES,
    cautions,
    labels_of,
    not_counted_words,
    project_of,
    tokenizer_of,
)
from mcpwatch.terminal import table
from mcpwatch.text import UNKNOWN, counted, date_and_time, duration, money, number, one_line, percent

ROWS_SHOWN = 15


def report_tables(session: Session, width: int) -> Iterator[RenderableType]:
    metrics = metrics_of(session)
    facts = (
        session.client,
        session.model,
        project_of(session),
        labels_of(session),
        session.timed and date_and_time(session.started),
        session.seconds is not None and duration(session.seconds),
        session.state.value,
    )
    yield Text.assemble((one_line(session.id), "bold"), "  ", (f"tokenizer: {tokenizer_of(session)}", "dim"))
    yield Text(one_line(" · ".join(fact for fact in facts if fact)), "dim")
    for note in cautions(session, END):
        yield Text(f"! {note}", "yellow")
    if bill := metrics.bill:
        yield from (Text(f"! {one_line(note)}", "yellow") for note in bill_gaps(bill))
        share = f"{'at least' if bill.is_mcp_partial else 'about'} {percent(bill.mcp_share)}"
        yield Text.assemble("\n", ("Billed ", "bold"), total_words(bill), f". MCP's share: {share}.")
        for shares in (parts_table(bill), servers_table(bill)):
            if shares.row_count:
                yield from ("", shares)
    elif not session.is_counterfactual:
        yield Text(why_no_bill(metrics), "dim")
    headline = Table.grid(padding=(0, 2))
    headline.add_column(style="bold", no_wrap=True)
    for title, words in _headline(metrics):
        headline.add_row(title, words)
    for part in (headline, _servers(metrics), _called(metrics, width), _unused(metrics)):
        if part.row_count:
            yield from ("", part)
    yield ""


def _headline(metrics: Metrics) -> Iterator[tuple[str, str]]:
    calls, session = metrics.stats, metrics.session
    yield "Menu size", _menu_words(metrics)
    if calls.calls:
        estimated = f" ({counted(calls.estimated, 'result')} estimated)" if calls.estimated else ""
        p95 = (
            f"; p95 {number(percentile(calls.sizes, 0.95))} per call"
            if is_enough_for(0.95, calls.calls)
            else ""
        )
        yield (
            "Call sizes",
            f"{number(calls.tokens)} tokens in {counted(calls.calls, 'call')}: "
            f"arguments {number(calls.argument_tokens)}, results {number(calls.result_tokens)}{estimated}{p95}",
        )
    else:
        yield "Call sizes", "no MCP tool calls"
    if calls.calls and not session.is_counterfactual:
        yield (
            "Retries",
            f"{calls.corrective:,} to correct a call, {calls.infrastructure:,} after an outage; "
            f"{counted(calls.waste, 'token')} in failed or retried calls"
            + (f"; {counted(calls.resends, 'automatic resend')}" if calls.resends else ""),
        )
        left_out = f"; {not_counted_words(calls)}" if calls.left_out else ""
        share = percent(calls.first_attempt_success)
        yield (
            "First attempt",
            f"{share}: {calls.first_time:,} of {counted(calls.intents, 'first attempt')} worked{left_out}",
        )
    if session.has_recording and (calls.off_wire or calls.sent_tokens != calls.result_tokens):
        missed = f"; {counted(calls.off_wire, 'call')} never reached a server" if calls.off_wire else ""
        yield "On the wire", f"the servers sent {number(calls.sent_tokens)} tokens of results{missed}"
    for kind in OTHER_KINDS:
        if (other := metrics.other(kind)) and other.calls:
            yield KIND_TITLES[kind], f"{number(other.tokens)} tokens in {counted(other.calls, 'call')}"
    if usage := metrics.usage:
        yield (
            "Billed tokens",
            f"input {number(usage.input)}, cache read {number(usage.cache_read)}, "
            f"cache write {number(usage.cache_write)}, output {number(usage.output)}; cost {money(metrics.cost)}",
        )


def _menu_words(metrics: Metrics) -> str:
    menu = metrics.menu
    words = []
    if menu.shown and menu.in_context is not None:
        words.append(
            f"{number(menu.in_context)} tokens in context" + (" (estimated)" if menu.shown.estimated else "")
        )
    if menu.tools is None:
        return ", ".join([*words, f"{UNKNOWN} listed (no tool list was recorded)"])
    words.append(f"{number(menu.tokens)} tokens listed" + ("" if menu.complete else " (incomplete)"))
    unused = f", {len(menu.unused):,} never called" if metrics.stats.calls else ""
    return f"{', '.join(words)}; {counted(menu.tools, 'tool')}{unused}"


def _servers(metrics: Metrics) -> Table:
    servers = table("Server", "tools", "menu tokens", "instruction tokens", "start-up time", "starts")
    for server in metrics.session.servers:
        listing = metrics.menu.listings.get(server.name)
        servers.add_row(
            one_line(server.name),
            number(len(listing.tools) if listing else None),
            number(listing.count.tokens if listing else None),
            number(server.instructions.tokens if server.instructions else None),
            duration(server.ready_after),
            number(server.starts),
        )
    return servers


def _called(metrics: Metrics, width: int) -> Table:
    called = (tool for tool in tool_summaries(metrics) if tool.calls)
    ranked = sorted(called, key=lambda tool: tool.rank)
    names = [one_line(f"{tool.server}.{tool.tool}") for tool in ranked[:ROWS_SHOWN]]
    columns = [
        each
        for each in titled(TOOL_COLUMNS, metrics)
        if each.title != "after outage" or metrics.stats.infrastructure
    ]
    for column in sorted(
        columns, key=lambda each: -each.min_table_width
    ):  # they give way before a name is broken
        if (
            column.min_table_width
            and max(map(len, names), default=0) + sum(each.width + 1 for each in columns) > width
        ):
            columns.remove(column)
    tools = table("Tool", *(column.title for column in columns))
    for name, tool in zip(names, ranked, strict=False):
        tools.add_row(name, *(column.text(tool, metrics) for column in columns))
    return _with_rest(tools, len(ranked))


def _unused(metrics: Metrics) -> Table:
    title = "Never called" if metrics.stats.calls else "Tool"
    tools = table(title, "definition tokens", "name", "description", "schema")
    ranked = sorted(metrics.menu.unused, key=lambda item: -item[1].tokens)
    for server, tool in ranked[:ROWS_SHOWN]:
        tools.add_row(one_line(f"{server}.{tool.name}"), number(tool.tokens), *map(number, tool.parts))
    return _with_rest(tools, len(ranked))


def _with_rest(tools: Table, total: int) -> Table:
    if total > ROWS_SHOWN:
        tools.caption, tools.caption_justify = f"and {total - ROWS_SHOWN:,} more; --json has them all", "left"
    return tools
