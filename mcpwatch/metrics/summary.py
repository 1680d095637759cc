"""A session's figures as plain data, with names but no payloads. What was not measured is None."""

from typing import Any

from msgspec.structs import asdict

from mcpwatch.metrics.call_stats import NO_CALLS, CallStats, percentile
from mcpwatch.metrics.measure import plain_name
from mcpwatch.metrics.session import Metrics
from mcpwatch.model import Call, CallKind, Server

Summary = dict[str, Any]
OTHER_KINDS: dict[str, CallKind] = {
    "resources": "resource",
    "prompts": "prompt",
    "builtin": "builtin",
    "tool_searches": "search",
}


def summarize(metrics: Metrics) -> Summary:
    session, calls, menu = metrics.session, metrics.calls, metrics.menu
    decided = not session.is_counterfactual
    costs = menu.definition_tokens
    return {
        "id": plain_name(session.id),
        "sources": [plain_name(path) for path in session.sources],
        "tokenizer": session.tokenizer,
        "tokenizer_family": session.tokenizer_family,
        "state": session.state.value,
        "client": session.client,
        "client_version": session.client_version,
        "model": session.model,
        "started": session.started if session.timed else None,
        "seconds": _rounded(session.seconds, 3),
        "labels": asdict(session.labels),
        "menu": {
            "tools": menu.tools,
            "tokens": menu.tokens,
            "in_context": menu.in_context,
            "complete": menu.complete,
            "deferred": menu.shown.deferral if menu.shown else None,
            "unused": len(menu.unused) if menu.listings else None,
            "wire_bytes": menu.wire_size,
            "instruction_tokens": menu.instructions,
            "parts": menu.by_part or None,
        },
        "call_count": calls.calls,
        "failed": calls.failed,
        "intents": calls.intents if decided else None,
        "intents_left_out": calls.left_out if decided else None,
        "first_attempt_success": metrics.first_attempt_success,
        "retries": _retries(calls, decided),
        "automatic_resends": calls.resends if session.has_recording else None,
        "never_reached_server": calls.off_wire if session.has_recording and session.has_transcript else None,
        "tokens": {
            "arguments": calls.argument_tokens,
            "results": calls.result_tokens,
            "results_sent": calls.sent_tokens if session.has_recording else None,
            "waste": calls.waste if decided else None,
            "p95_per_call": percentile(calls.sizes, 0.95),
        },
        "result_bytes": calls.result_bytes,
        **{name: _other(metrics.other(kind)) for name, kind in OTHER_KINDS.items()},
        "usage": asdict(metrics.usage) if metrics.usage else None,
        "cost": metrics.cost,
        "model_requests": len(metrics.requests) if session.has_transcript else None,
        "provenance": provenance(metrics),
        "unreadable_lines": session.unreadable_lines,
        "faults": [
            {"kind": fault.kind, "server": fault.server, "count": fault.count} for fault in session.faults
        ],
        "missing_servers": session.missing_servers,
        "servers": [_server(server, metrics) for server in session.servers],
        "tools": [
            _tool(server, tool, metrics.by_tool.get((server, tool), NO_CALLS), costs, decided)
            for server, tool in sorted(metrics.by_tool.keys() | costs.keys())
        ],
    }


def provenance(metrics: Metrics) -> dict[str, str | None]:
    session, menu = metrics.session, metrics.menu
    in_context = "estimated" if menu.shown and menu.shown.estimated else "computed"
    return {
        "menu": None if menu.tokens is None else "computed",
        "in_context": None if menu.in_context is None else in_context,
        "arguments": "computed",
        "results": "estimated" if metrics.calls.estimated else "computed",
        "retries": None if session.is_counterfactual else "computed",
        "latency": "measured" if session.has_recording else None,
        "usage": "measured" if metrics.usage else None,
        "cost": None if metrics.cost is None else "measured",
    }


def call_row(call: Call) -> Summary:
    result, sent, link = call.result, call.server_result, call.retry
    return {
        "n": call.n,
        "server": call.server,
        "tool": call.tool,
        "outcome": call.outcome,
        "retry_of": link.of if link else None,
        "retry_kind": ("infrastructure" if link.infrastructure else "corrective") if link else None,
        "retry_reason": link.reason if link else None,
        "argument_tokens": call.argument_tokens,
        "result_tokens": result.tokens if result else None,
        "sent_tokens": sent.tokens if sent else None,
        "estimated": result.estimated if result else False,
        "latency_ms": _milliseconds(call.latency) if sent and sent.offset >= 0 else None,
        "on_wire": call.on_wire,
    }


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)


def _milliseconds(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds * 1000, 3)


def _retries(tally: CallStats, decided: bool) -> Summary:
    return {
        "corrective": tally.corrective if decided else None,
        "infrastructure": tally.infrastructure if decided else None,
    }


def _other(tally: CallStats | None) -> Summary | None:
    if tally is None:
        return None
    return {
        "calls": tally.calls,
        "argument_tokens": tally.argument_tokens,
        "result_tokens": tally.result_tokens,
        "result_bytes": tally.result_bytes,
    }


def _server(server: Server, metrics: Metrics) -> Summary:
    listing = metrics.menu.listings.get(server.name)
    return {
        "name": server.name,
        "version": server.version,
        "protocol": server.protocol,
        "tools": len(listing.tools) if listing else None,
        "tokens": listing.count.tokens if listing else None,
        "starts": server.starts,
        "start_up_ms": _milliseconds(server.ready_after),
        "exits": [each.cause for each in server.exits],
    }


def _tool(
    server: str, tool: str, tally: CallStats, costs: dict[tuple[str, str], int], decided: bool
) -> Summary:
    return {
        "server": server,
        "tool": tool,
        "definition_tokens": costs.get((server, tool)),
        "calls": tally.calls,
        "failed": tally.failed,
        "intents": tally.intents if decided else None,
        "first_attempt_success": tally.first_attempt_success if decided else None,
        "retries": _retries(tally, decided),
        "argument_tokens": tally.argument_tokens,
        "result_tokens": tally.result_tokens,
        "largest_call_tokens": tally.largest,
        "p50_ms": _milliseconds(percentile(tally.latencies, 0.5)),
        "p95_ms": _milliseconds(percentile(tally.latencies, 0.95)),
    }
