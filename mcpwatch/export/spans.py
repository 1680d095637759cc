"""A span for each call, by OpenTelemetry's conventions for MCP. A span holds names and figures, never a payload."""

import os
import socket
from functools import cache
from hashlib import blake2b
from pathlib import PurePath
from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from mcpwatch import __version__
from mcpwatch.jsontext import as_object
from mcpwatch.metrics.columns import call_facts
from mcpwatch.metrics.session import metrics_of
from mcpwatch.model import FAILED, Call, Outcome, Session
from mcpwatch.redact.redactor import Redactor
from mcpwatch.sessions.payloads import Payloads, retained
from mcpwatch.sessions.servers import host_of

SCOPE = InstrumentationScope("mcpwatch", __version__)
METHOD = "tools/call"


@cache
def _resource() -> Resource:
    service = os.environ.get("OTEL_SERVICE_NAME") or "mcpwatch"
    return Resource({"host.name": socket.gethostname()}).merge(Resource.create({"service.name": service}))


def identity(session: Session, call: Call) -> bytes:
    """The same at every export, so that a back end can tell a span that it already has."""
    place = (PurePath(session.files[call.source].path).name, call.offset, call.item)
    key = place if call.on_wire else (call.conversation, call.use_id)
    return blake2b(repr(key).encode(), digest_size=24).digest()


class SpanBuilder:
    """Builds the spans of one session's calls."""

    def __init__(self, session: Session, redactor: Redactor | None) -> None:
        self._session, self._redactor = session, redactor
        self._payloads, self._metrics = Payloads(session), metrics_of(session)
        self._servers = {server.name: server for server in session.servers}

    def build(self, call: Call) -> ReadableSpan:
        request = retained(self._payloads.request, call) or {}
        context, parent = self._contexts(call, request)
        links = []
        if call.retry:
            earlier = self._session.calls[call.retry.of]
            linked, _ = self._contexts(earlier, retained(self._payloads.request, earlier) or {})
            links.append(Link(linked, {"mcpwatch.link": "retry_of"}))
        attributes = self._attributes(call, request)
        ended = call.ended if call.ended and self._session.timed else call.started
        return ReadableSpan(
            f"{METHOD} {attributes['gen_ai.tool.name']}",
            context,
            parent,
            _resource(),
            attributes,
            links=links,
            kind=SpanKind.CLIENT,
            status=Status(StatusCode.ERROR if call.outcome in FAILED else StatusCode.UNSET),
            start_time=round(call.started * 1e6) * 1000,
            end_time=round(ended * 1e6) * 1000,
            instrumentation_scope=SCOPE,
        )

    def _contexts(self, call: Call, request: dict[str, Any]) -> tuple[SpanContext, SpanContext | None]:
        """The call's own context, and that of the client's span, if `_meta` names one."""
        meta = as_object(as_object(request.get("params")).get("_meta"))
        carrier = {"traceparent": str(meta.get("traceparent"))}
        parent = get_current_span(TraceContextTextMapPropagator().extract(carrier)).get_span_context()
        own = identity(self._session, call)
        trace_id = parent.trace_id or int.from_bytes(own[:16])
        context = SpanContext(trace_id, int.from_bytes(own[16:]), False, TraceFlags(TraceFlags.SAMPLED))
        return context, parent if parent.is_valid else None

    def _attributes(self, call: Call, request: dict[str, Any]) -> dict[str, Any]:
        session, row, server = (
            self._session,
            next(call_facts([call], self._metrics)),
            self._servers.get(call.server),
        )
        reply = retained(self._payloads.reply, call) if call.outcome in FAILED else None
        code = as_object(as_object(reply).get("error")).get("code")
        code = str(code) if isinstance(code, int) else None
        failure = "tool_error" if call.outcome is Outcome.ERROR else call.outcome.value
        url = server.url if server else None
        names = {
            "gen_ai.tool.name": call.tool,
            "mcpwatch.server": call.server,
            "mcpwatch.arm": session.labels.arm,
            "mcpwatch.task": session.labels.task,
            "server.address": url and host_of(url),
            "jsonrpc.request.id": str(request["id"]).encode(errors="replace").decode()
            if "id" in request
            else None,
        }
        if self._redactor:
            names = {key: name and self._redactor.name(name) for key, name in names.items()}
        attributes = names | {
            "mcp.method.name": METHOD,
            "mcp.protocol.version": server and server.protocol,
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.call.id": call.use_id,
            "network.transport": "tcp" if url else "pipe" if server and server.command else None,
            "error.type": (code or failure) if call.outcome in FAILED else None,
            "rpc.response.status_code": code,
            "session.id": session.id,
            "mcpwatch.client": session.client,
            "mcpwatch.run": session.labels.run,
            "mcpwatch.counterfactual": session.labels.counterfactual,
            "mcpwatch.timed": session.timed,
            "mcpwatch.n": call.n,
            "mcpwatch.outcome": call.outcome.value,
            "mcpwatch.retry.of": row["retry_of"],
            "mcpwatch.retry.kind": row["retry_kind"],
            "mcpwatch.tokens.arguments": row["argument_tokens"],
            "mcpwatch.tokens.result": row["result_tokens"],
            "mcpwatch.tokens.estimated": row["estimated"],
            "mcpwatch.billed.tokens": row["billed"] and row["billed"].tokens,
            "mcpwatch.billed.cost": row["billed"] and row["billed"].cost,
            "mcpwatch.tokens.tokenizer": session.tokenizer,
        }
        return {key: value for key, value in attributes.items() if value is not None}
