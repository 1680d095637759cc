"""The one summary of a session: the report's JSON, a snapshot's row and the API's `Run`.

It holds names but no payloads. What was not measured is None.
"""

import os
from typing import Annotated, Literal

from msgspec import Meta, Struct, field, to_builtins
from msgspec.structs import replace

from mcpwatch.errors import UserError
from mcpwatch.jsontext import Json
from mcpwatch.metrics.bill import CostSource
from mcpwatch.metrics.context import Part
from mcpwatch.model import Amount, Argument, CallKind, Charge, Labels, Session, State, Usage

# Summaries are also read from snapshots, which people can edit.
Whole = Annotated[int, Meta(ge=0, le=10**15)]
Share = Annotated[float, Meta(ge=0, le=1)]
RunVerdict = Literal["pass", "fail"]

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
