"""A run is one session's figures with no payloads, under the names that `report --json` gives them."""

import os
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, field

from mcpwatch.compare.repeats import Depth, add_depths, depths_of
from mcpwatch.errors import UserError
from mcpwatch.metrics.session import Metrics
from mcpwatch.metrics.summary import summarize
from mcpwatch.model import Session, State, Usage

# Runs are also read from snapshots, which people can edit.
Whole = Annotated[int, Meta(ge=0, le=10**15)]
Amount = Annotated[float, Meta(ge=0, le=1e15)]
Share = Annotated[float, Meta(ge=0, le=1)]
RunVerdict = Literal["pass", "fail"]


class Menu(Struct):
    tools: Whole | None = None
    tokens: Whole | None = None
    in_context: Whole | None = None
    complete: bool = False
    deferred: bool | None = None
    unused: Whole | None = None
    wire_bytes: Whole | None = None
    instruction_tokens: Whole | None = None
    parts: dict[str, int] | None = None


class Retries(Struct):
    corrective: Whole | None = None
    infrastructure: Whole | None = None


class Tokens(Struct):
    arguments: Whole
    results: Whole
    results_sent: Whole | None = None
    waste: Whole | None = None
    p95_per_call: Whole | None = None


class OtherCalls(Struct):
    calls: Whole
    argument_tokens: Whole
    result_tokens: Whole
    result_bytes: Whole


class ServerRow(Struct):
    name: str
    version: str | None = None
    protocol: str | None = None
    tools: Whole | None = None
    tokens: Whole | None = None
    exits: list[str] = []


class ToolRow(Struct, omit_defaults=True):
    server: str
    tool: str
    definition_tokens: Whole | None = None
    calls: Whole = 0
    failed: Whole = 0
    intents: Whole | None = None
    first_attempt_success: Share | None = None
    retries: Retries | None = None
    argument_tokens: Whole = 0
    result_tokens: Whole = 0
    largest_call_tokens: Whole | None = None
    p50_ms: float | None = None
    p95_ms: float | None = None


class Run(Struct, kw_only=True):
    """What was not measured is None."""

    arm: str | None = None
    task: str | None = None
    run: str | None = None
    verdict: RunVerdict | None = None
    counterfactual: str | None = None  # how it was made, if no agent was deciding
    id: str
    sources: list[str] = []
    tokenizer: str
    tokenizer_family: str | None = None
    state: State
    client: str | None = None
    client_version: str | None = None
    model: str | None = None
    started: float | None = None
    seconds: Amount | None = None
    call_count: Whole
    failed: Whole
    intents: Whole | None = None
    intents_left_out: Whole | None = None
    first_attempt_success: Share | None = None
    automatic_resends: Whole | None = None
    result_bytes: Whole
    cost: Amount | None = None
    model_requests: Whole | None = None
    unreadable_lines: Whole = 0
    missing_servers: list[str] = []
    menu: Menu = field(default_factory=Menu)
    retries: Retries = field(default_factory=Retries)
    tokens: Tokens
    usage: Usage | None = None
    resources: OtherCalls | None = None
    prompts: OtherCalls | None = None
    builtin: OtherCalls | None = None
    tool_searches: OtherCalls | None = None
    provenance: dict[str, str | None] = {}
    servers: list[ServerRow] = []
    tools: list[ToolRow] = []
    repeat_depths: list[Depth] = []
    break_even_searches: Amount | None = None  # of a run repriced with deferred loading
    session: Session | None = None  # None when read from a snapshot; see `library.arms.session_of`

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
    def provider_tokens(self) -> int | None:
        """None for a counterfactual too: any usage that it has was spent on something else."""
        if self.counterfactual or self.usage is None or self.usage.output is None:
            return None
        return self.usage.total if self.usage.total > 0 else None

    @property
    def spent(self) -> float | None:
        return None if self.counterfactual else self.cost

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
        return has_menu or bool(self.call_count or self.provider_tokens or was_repriced)


@dataclass(frozen=True)
class Arm:
    name: str
    runs: list[Run]

    @property
    def is_counterfactual(self) -> bool:
        return any(run.counterfactual for run in self.runs)

    @property
    def repeat_depths(self) -> list[Depth]:
        return add_depths(row for run in self.runs for row in run.repeat_depths)


def run_of(metrics: Metrics) -> Run:
    """Figures from before the session's end, or before all is counted, make a partial run."""
    session, summary = metrics.session, summarize(metrics)
    summary |= summary["labels"]
    if summary["verdict"] not in ("pass", "fail"):
        summary["verdict"] = None
    if metrics.timestamp < session.ended:
        elapsed = round(max(0.0, metrics.timestamp - session.started), 3) if session.timed else None
        summary |= {"state": State.INCOMPLETE, "verdict": None, "seconds": elapsed}
    elif metrics.calls.uncounted:
        summary["state"] = State.INCOMPLETE
    try:
        run = msgspec.convert(summary, Run)
    except msgspec.ValidationError as error:
        raise UserError(f"{session.sources[-1]} reports a figure that cannot be right: {error}.") from error
    run.tools = [
        row if row.calls else ToolRow(row.server, row.tool, row.definition_tokens) for row in run.tools
    ]
    run.repeat_depths = [] if run.counterfactual else depths_of(session.calls, metrics.timestamp)
    run.break_even_searches = session.break_even_searches
    run.session = session
    return run


def tokenizer_of(runs: list[Run]) -> str:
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


def by_task(runs: list[Run]) -> dict[str, list[Run]]:
    """Runs with no task are all one task, named ""."""
    tasks: dict[str, list[Run]] = {}
    for run in runs:
        tasks.setdefault(run.task or "", []).append(run)
    return tasks


def tool_names(runs: list[Run]) -> dict[tuple[str, str], str]:
    """A name for each (server, tool). A tool whose server goes by several names is known by its own alone."""
    servers: dict[str, set[str]] = {}
    shared: set[str] = set()
    for run in runs:
        seen: set[str] = set()
        for row in run.tools:
            servers.setdefault(row.tool, set()).add(row.server)
            (shared if row.tool in seen else seen).add(row.tool)
    return {
        (server, tool): f"{server}.{tool}" if server and (len(known) == 1 or tool in shared) else tool
        for tool, known in servers.items()
        for server in known
    }
