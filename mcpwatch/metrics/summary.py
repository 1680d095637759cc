"""The one summary of a session: the report's JSON, a snapshot's row and the API's `Run`.

It holds names but no payloads. What was not measured is None.
"""

import os
from typing import Annotated, Literal

from msgspec import Meta, Struct, field, to_builtins
from msgspec.structs import asdict, replace

from mcpwatch.clients.registry import UNKNOWN, client_of
from mcpwatch.errors import UserError
from mcpwatch.jsontext import Json
from mcpwatch.metrics.bill import Bill, BillShare, CostSource
from mcpwatch.metrics.call_stats import NO_CALLS, CallStats, merge, percentile
from mcpwatch.metrics.context import INSTRUCTIONS, NAMES, Part
from mcpwatch.metrics.measure import plain_name
from mcpwatch.metrics.session import Metrics
from mcpwatch.model import Amount, Argument, CallKind, Charge, Labels, Server, Session, State, ToolKey, Usage

# Summaries are also read from snapshots, which people can edit.
Whole = Annotated[int, Meta(ge=0, le=10**15)]
Share = Annotated[float, Meta(ge=0, le=1)]
RunVerdict = Literal["pass", "fail"]

BYTES_PER_TOKEN = 4  # for text whose size is known, but which was not counted
OTHER_KINDS: tuple[CallKind, ...] = ("resource", "prompt", "builtin", "search")


class MenuSummary(Struct):
    """The size of the menu, as listed and in context."""

    tools: Whole | None = None
    tokens: Whole | None = None
    in_context: Whole | None = None
    complete: bool = False
    deferred: bool | None = None
    unused: Whole | None = None
    wire_bytes: Whole | None = None
    instruction_tokens: Whole | None = None
    parts: dict[str, int] | None = None


class RetryCounts(Struct):
    """Retries, by kind."""

    corrective: Whole | None = None
    infrastructure: Whole | None = None


class CallSizes(Struct):
    """The tokens of the MCP tool calls, each counted once."""

    arguments: Whole
    results: Whole
    results_sent: Whole | None = None
    waste: Whole | None = None
    p95_per_call: Whole | None = None
    results_if_structured: Whole | None = (
        None  # should an unknown client read structuredContent, not the text
    )


class RerunChanges(Struct):
    """How the results of a rerun differ from those of the baseline's same calls."""

    calls: Whole
    changed_results: Whole
    new_errors: Whole
    newly_empty: Whole  # calls that found something before, and now find nothing


class OtherCalls(Struct):
    """Resource reads, prompts, built-in tools or tool searches."""

    calls: Whole
    argument_tokens: Whole
    result_tokens: Whole
    result_bytes: Whole


class FaultCount(Struct):
    """How often a server broke the protocol in one way."""

    kind: str
    server: str
    count: Whole


class BillSummary(Struct):
    """The provider's usage, shared out by cause."""

    tokens: Whole
    cost: Amount | None = None
    parts: dict[Part, Charge] = {}
    waste: Charge = Charge(0)
    unlisted: Charge = Charge(0)  # input that has no request; a part of `other`
    cost_source: CostSource | None = None
    unknown_models: list[str] = []
    unknown_menus: list[str] = []  # servers whose definitions are left in `other`
    servers: "list[ServerBill]" = []  # largest first


class Billed(Struct):
    """A server's or a tool's share of the bill."""

    tokens: Whole
    cost: Amount | None = None
    menu: Charge = Charge(0)
    calls: Charge = Charge(0)
    waste: Charge = Charge(0)

    @property
    def total(self) -> Charge:
        return Charge(self.tokens, self.cost)


class ServerBill(Billed, kw_only=True):
    """Also for a server that only a transcript shows."""

    server: str


class ServerSummary(Struct):
    """A server that the tee recorded."""

    name: str
    version: str | None = None
    protocol: str | None = None
    tools: Whole | None = None
    tokens: Whole | None = None
    starts: Whole | None = None
    start_up_ms: float | None = None
    exits: list[str] = []


class ToolSummary(Struct):
    """One tool's calls, sizes and share of the bill."""

    server: str
    tool: str
    definition_tokens: Whole | None = None
    calls: Whole = 0
    failed: Whole = 0
    intents: Whole | None = None
    first_attempt_success: Share | None = None
    retries: RetryCounts = field(default_factory=RetryCounts)
    argument_tokens: Whole = 0
    result_tokens: Whole = 0
    largest_call_tokens: Whole | None = None
    p50_ms: float | None = None
    p95_ms: float | None = None
    billed: Billed | None = None
    arguments: list[Argument] | None = None  # from its definition, if that was listed

    @property
    def rank(self) -> tuple[float, int, int]:
        """Sorts the most expensive first."""
        billed = self.billed.total.weight if self.billed else 0
        return -billed, -self.argument_tokens - self.result_tokens, -(self.definition_tokens or 0)


class SessionSummary(Struct, kw_only=True):
    """One session's figures. In a comparison it is a run of an arm."""

    arm: str | None = None
    task: str | None = None
    run: str | None = None
    verdict: RunVerdict | None = None
    counterfactual: str | None = None  # how it was made, if no agent was deciding
    failure: str | None = None  # how the agent failed, if it crashed, timed out or met a limit
    varied: str | None = None  # "model", if the experiment gave this arm a model of its own
    scores: dict[str, float] | None = None  # a scorer's named numbers
    id: str
    sources: list[str] = []
    tokenizer: str
    tokenizer_family: str | None = None
    state: State
    client: str | None = None
    client_version: str | None = None
    model: str | None = None
    project: str | None = None
    prompt_digest: str | None = None  # equal for sessions with the same first prompt
    started: float | None = None
    seconds: Amount | None = None
    menu: MenuSummary = field(default_factory=MenuSummary)
    call_count: Whole
    failed: Whole
    intents: Whole | None = None
    intents_left_out: Whole | None = None
    first_attempt_success: Share | None = None
    retries: RetryCounts = field(default_factory=RetryCounts)
    automatic_resends: Whole | None = None
    never_reached_server: Whole | None = None
    tokens: CallSizes
    result_bytes: Whole
    resources: OtherCalls | None = None
    prompts: OtherCalls | None = None
    builtin: OtherCalls | None = None
    tool_searches: OtherCalls | None = None
    usage: Usage | None = None
    cost: Amount | None = None  # as the client reported it
    bill: BillSummary | None = None
    model_requests: Whole | None = None
    provenance: dict[str, str | None] = {}
    unreadable_lines: Whole = 0
    faults: list[FaultCount] = []
    missing_servers: list[str] = []
    servers: list[ServerSummary] = []
    tools: list[ToolSummary] = []
    break_even_searches: Amount | None = None  # of a run repriced with deferred loading
    rerun: RerunChanges | None = None  # set when it is compared with its original
    session: Session | None = None  # never saved; `compare.arms.session_of` loads it for a snapshot's row

    @property
    def complete(self) -> bool:
        return self.state is State.COMPLETE

    @property
    def judged(self) -> bool:
        return self.verdict is not None and not self.counterfactual

    @property
    def retained(self) -> bool:
        return bool(self.sources) and all(map(os.path.exists, self.sources))

    @property
    def call_tokens(self) -> int:
        return self.tokens.arguments + self.tokens.results

    @property
    def what_if_bill(self) -> BillSummary | None:
        """The estimated bill of a repriced run."""
        return self.bill if self.provenance.get("bill") == "estimated" else None

    @property
    def provider_tokens(self) -> int | None:
        """None for a rerun too: any usage that it has was spent on something else."""
        if self.what_if_bill:
            return self.what_if_bill.tokens
        if self.counterfactual or self.usage is None or self.usage.output is None:
            return None
        return self.usage.total or None

    @property
    def spent(self) -> float | None:
        """The cost that the client reported, or else the bill's at list prices."""
        if self.counterfactual:
            return self.what_if_bill.cost if self.what_if_bill else None
        return self.bill.cost if self.bill and not self.cost else self.cost

    @property
    def failed_at_once(self) -> bool:
        """The agent crashed or timed out before any call or reply, so it is taken to have spent nothing."""
        return bool(self.failure) and not (self.call_count or self.usage)

    @property
    def absent_servers(self) -> set[str]:
        """Those that the client could not reach, or that died before they answered."""
        dead = {row.name for row in self.servers if row.exits and not row.protocol and row.tools is None}
        return dead | set(self.missing_servers)

    @property
    def measured(self) -> bool:
        """Whether its files saw anything at all. If not, its zeros mean nothing."""
        has_menu = self.menu.tokens is not None or self.menu.in_context is not None
        was_repriced = self.counterfactual and self.model_requests  # from a run that had usage
        return has_menu or bool(self.call_count or self.provider_tokens or was_repriced or self.failure)

    def as_data(self) -> Json:
        """Plain values, for TOML."""
        data: Json = to_builtins(replace(self, session=None))
        del data["session"]
        return data

    def as_json(self) -> Json:
        """The same, with the labels in an object of their own."""
        data = self.as_data()
        labels = {key: data.pop(key) for key in Labels.__struct_fields__}
        return {"id": self.id, "labels": labels} | data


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


def tokenizer_of(runs: list[SessionSummary]) -> str:
    """The one tokenizer that counted these runs."""
    names = sorted({run.tokenizer for run in runs})
    if not names:
        raise UserError("There are no runs.")
    if len(names) > 1:
        raise UserError(
            f"These runs were counted with different tokenizers ({', '.join(names)}), so their figures "
            "cannot be set side by side. Save the snapshots again with one --tokenizer."
        )
    return names[0]


def milliseconds(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds * 1000, 3)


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
