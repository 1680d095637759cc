"""Fill in a session's summary from its `Metrics`."""

from msgspec.structs import asdict

from mcpwatch.clients.registry import UNKNOWN, client_of
from mcpwatch.metrics.bill import Bill, BillShare
from mcpwatch.metrics.call_stats import NO_CALLS, CallStats, merge, percentile
from mcpwatch.metrics.context import INSTRUCTIONS, NAMES
from mcpwatch.metrics.measure import plain_name
from mcpwatch.metrics.session import Metrics
from mcpwatch.metrics.summary import (
    OTHER_KINDS,
    Billed,
    BillSummary,
    CallSizes,
    FaultCount,
    MenuSummary,
    OtherCalls,
    RetryCounts,
    ServerBill,
    ServerSummary,
    SessionSummary,
    ToolSummary,
    milliseconds,
)
from mcpwatch.model import Server, State, ToolKey

BYTES_PER_TOKEN = 4  # for text whose size is known, but which was not counted


def summarize(metrics: Metrics) -> SessionSummary:
    """Figures from before the session's end, or from before all is counted, are marked incomplete."""
    session, stats, menu = metrics.session, metrics.stats, metrics.menu
    decided, is_partial = not session.is_counterfactual, metrics.timestamp < session.ended
    seconds, labels = session.seconds, asdict(session.labels)
    if is_partial:
        seconds = max(0.0, metrics.timestamp - session.started) if session.timed else None
    if is_partial or labels["verdict"] not in ("pass", "fail"):
        labels["verdict"] = None
    resources, prompts, builtin, searches = (_other_calls(metrics.other(kind)) for kind in OTHER_KINDS)
    return SessionSummary(
        **labels,
        id=plain_name(session.id),
        sources=[plain_name(path) for path in session.sources],
        tokenizer=session.tokenizer,
        tokenizer_family=session.tokenizer_family,
        state=State.INCOMPLETE if is_partial or stats.uncounted else session.state,
        client=session.client,
        client_version=session.client_version,
        model=session.model,
        project=session.project,
        prompt_digest=session.prompt_digest,
        started=session.started if session.timed else None,
        seconds=None if seconds is None else round(seconds, 3),
        menu=MenuSummary(
            tools=menu.tools,
            tokens=menu.tokens,
            in_context=menu.in_context,
            complete=menu.complete,
            deferred=menu.shown.deferral if menu.shown else None,
            unused=len(menu.unused) if menu.listings else None,
            wire_bytes=menu.wire_size,
            instruction_tokens=menu.instructions,
            parts=menu.by_part or None,
        ),
        call_count=stats.calls,
        failed=stats.failed,
        intents=stats.intents if decided else None,
        intents_left_out=stats.left_out if decided else None,
        first_attempt_success=metrics.first_attempt_success,
        retries=_retry_counts(stats, decided),
        automatic_resends=stats.resends if session.has_recording else None,
        never_reached_server=stats.off_wire if session.has_recording and session.has_transcript else None,
        tokens=CallSizes(
            arguments=stats.argument_tokens,
            results=stats.result_tokens,
            results_sent=stats.sent_tokens if session.has_recording else None,
            waste=stats.waste if decided else None,
            p95_per_call=_whole(percentile(stats.sizes, 0.95)),
            results_if_structured=_results_if_structured(metrics),
        ),
        result_bytes=stats.result_bytes,
        resources=resources,
        prompts=prompts,
        builtin=builtin,
        tool_searches=searches,
        usage=metrics.usage,
        cost=metrics.cost,
        bill=bill_summary(metrics.bill) if metrics.bill else None,
        model_requests=len(metrics.requests) if session.requests else None,
        provenance=_provenance(metrics),
        unreadable_lines=session.unreadable_lines,
        faults=[FaultCount(fault.kind, fault.server, fault.count) for fault in session.faults],
        missing_servers=session.missing_servers,
        servers=[_server_summary(server, metrics) for server in session.servers],
        tools=tool_summaries(metrics),
        break_even_searches=session.break_even_searches,
        session=session,
    )


def tool_summaries(metrics: Metrics, by_server: bool = False) -> list[ToolSummary]:
    """Of every tool that was listed, loaded or called, by name. A server's row has no tool's name."""
    decided, bill, menu = not metrics.session.is_counterfactual, metrics.bill, metrics.menu
    definitions = menu.definition_tokens
    arguments = {
        (server, tool.name): tool.arguments for server, each in menu.listings.items() for tool in each.tools
    }
    shares = bill.by_tool if bill else {}
    groups: dict[ToolKey, list[ToolKey]] = {}
    for key in sorted({*metrics.by_tool, *definitions, *shares}):
        if by_server or key[1] not in (NAMES, INSTRUCTIONS):
            groups.setdefault((key[0], "") if by_server else key, []).append(key)

    def summary(name: ToolKey, keys: list[ToolKey]) -> ToolSummary:
        stats = merge([metrics.by_tool.get(key, NO_CALLS) for key in keys])
        sizes = [definitions[key] for key in keys if key in definitions]
        return ToolSummary(
            *name,
            definition_tokens=sum(sizes) if sizes else None,
            calls=stats.calls,
            failed=stats.failed,
            intents=stats.intents if decided else None,
            first_attempt_success=stats.first_attempt_success if decided else None,
            retries=_retry_counts(stats, decided),
            argument_tokens=stats.argument_tokens,
            result_tokens=stats.result_tokens,
            largest_call_tokens=_whole(stats.largest),
            p50_ms=milliseconds(percentile(stats.latencies, 0.5)),
            p95_ms=milliseconds(percentile(stats.latencies, 0.95)),
            billed=billed(bill, [share for key in keys for share in shares.get(key, ())]) if bill else None,
            arguments=arguments.get(name),
        )

    return [summary(name, keys) for name, keys in groups.items()]


def billed(bill: Bill, shares: list[BillShare]) -> Billed:
    total = bill.sum(shares)
    menu, calls = (bill.sum(each for each in shares if each.part == part) for part in ("menu", "calls"))
    return Billed(total.tokens, total.cost, menu, calls, bill.sum_wasted(shares))


def bill_summary(bill: Bill) -> BillSummary:
    servers = [
        ServerBill(**asdict(billed(bill, shares)), server=name) for name, shares in bill.by_server.items()
    ]
    return BillSummary(
        tokens=bill.total.tokens,
        cost=bill.total.cost,
        parts=bill.parts,
        waste=bill.waste,
        unlisted=bill.unlisted,
        cost_source=bill.cost_source,
        unknown_models=bill.unknown_models if bill.cost_source is None else [],
        unknown_menus=bill.layout.unknown_menus,
        servers=sorted(servers, key=lambda each: -each.total.weight),
    )


def _whole(value: float | None) -> int | None:
    return None if value is None else int(value)


def _provenance(metrics: Metrics) -> dict[str, str | None]:
    session, menu = metrics.session, metrics.menu
    in_context = "estimated" if menu.shown and menu.shown.estimated else "computed"
    return {
        "menu": None if menu.tokens is None else "computed",
        "in_context": None if menu.in_context is None else in_context,
        "arguments": "computed",
        "results": "estimated" if metrics.stats.estimated else "computed",
        "retries": None if session.is_counterfactual else "computed",
        "latency": "measured" if session.has_recording else None,
        "usage": "measured" if metrics.usage else None,
        "cost": None if metrics.cost is None else "measured",
        "bill": ("estimated" if session.is_repriced else "measured") if metrics.bill else None,
        "bill_parts": "estimated" if metrics.bill else None,
    }


def _results_if_structured(metrics: Metrics) -> int | None:
    """None where it is known which form of a result the client reads, or no result has both."""
    if metrics.session.has_transcript or client_of(metrics.session.client) is not UNKNOWN:
        return None
    both = [result for call in metrics.calls if (result := call.result) and result.other_form_size]
    if not both:
        return None
    growth = sum(result.other_form_size // BYTES_PER_TOKEN - (result.tokens or 0) for result in both)
    return max(0, metrics.stats.result_tokens + growth)


def _retry_counts(stats: CallStats, decided: bool) -> RetryCounts:
    return RetryCounts(stats.corrective, stats.infrastructure) if decided else RetryCounts()


def _other_calls(stats: CallStats | None) -> OtherCalls | None:
    if stats is None:
        return None
    return OtherCalls(stats.calls, stats.argument_tokens, stats.result_tokens, stats.result_bytes)


def _server_summary(server: Server, metrics: Metrics) -> ServerSummary:
    listing = metrics.menu.listings.get(server.name)
    return ServerSummary(
        name=server.name,
        version=server.version,
        protocol=server.protocol,
        tools=len(listing.tools) if listing else None,
        tokens=listing.count.tokens if listing else None,
        starts=server.starts,
        start_up_ms=milliseconds(server.ready_after),
        exits=[each.cause for each in server.exits],
    )
