"""What a session is made of: calls, servers, menus and model requests.

Payloads stay in their files, so a session is small and can be cached. `metrics/` works out every figure
from these types.
"""

import math
import os
from enum import StrEnum
from operator import attrgetter
from pathlib import PurePath
from typing import Annotated, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import astuple, replace

Tokens = Annotated[int, Meta(ge=0, le=10**15)]
Amount = Annotated[float, Meta(ge=0, le=1e12)]
ToolKey = tuple[str, str]  # a server and one of its tools
CallKind = Literal["tool", "resource", "prompt", "builtin", "search"]


DAY = 86_400
WHAT_IF = "what-if"  # starts the `counterfactual` label of a repriced session
END = math.inf  # the time that is after everything


class Outcome(StrEnum):
    """What became of a call; docs/retries.md defines each."""

    OK = "ok"
    ERROR = "error"
    INFRASTRUCTURE = "infrastructure"
    OVERSIZE = "oversize"
    CANCELLED = "cancelled"
    PENDING = "pending"
    UNKNOWN = "unknown"


FAILED = frozenset({Outcome.ERROR, Outcome.INFRASTRUCTURE, Outcome.OVERSIZE})
JUDGED = frozenset({Outcome.OK, Outcome.ERROR, Outcome.OVERSIZE})  # these say whether the agent got it right


class Basis(StrEnum):
    """What an outcome rests on."""

    FLAG = "flag"  # isError, or a JSON-RPC error
    WORDING = "wording"
    PATTERN = "pattern"  # the user's `failure` pattern
    CLIENT = "client"  # the client's own notice
    USER = "user"  # a correction


class Usage(Struct, frozen=True):
    """Tokens as the provider reported them. `input` excludes cached tokens; None is unreported."""

    input: Tokens
    cache_read: Tokens
    cache_write: Tokens | None
    output: Tokens | None

    @property
    def context(self) -> int:
        return self.input + self.cache_read + (self.cache_write or 0)

    @property
    def total(self) -> int:
        return self.context + (self.output or 0)


class Charge(Struct, frozen=True, gc=False):
    """An amount on the bill: the provider's tokens, and US dollars where the prices are known."""

    tokens: Tokens
    cost: Amount | None = None

    @property
    def weight(self) -> float:
        """What to rank it by."""
        return self.tokens if self.cost is None else self.cost

    def share_of(self, whole: "Charge") -> float | None:
        if self.cost is not None and whole.cost:
            return self.cost / whole.cost
        return self.tokens / whole.tokens if whole.tokens else None


class Rates(Struct, frozen=True, gc=False):
    """US dollars per token."""

    input: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    output: float

    def scaled(self, factor: float) -> "Rates":
        return Rates(*(rate * factor for rate in astuple(self)))


class PricePeriod(Struct):
    """A model's rates from some date on, or during some hours of each day."""

    tiers: list[tuple[int, Rates]]  # each for contexts above that size
    since: float = 0.0
    daily: tuple[float, float] | None = None  # seconds after midnight UTC

    def applies(self, time: float) -> bool:
        if self.daily:
            start, end = self.daily
            return (time - start) % DAY < (end - start) % DAY
        return time >= self.since


class Prices(Struct):
    """A model's list prices. Of the periods that apply, the last one counts."""

    periods: list[PricePeriod]

    def rates(self, time: float, context: int) -> Rates:
        period = self.periods[0]
        for each in self.periods[1:]:
            if each.applies(time):
                period = each
        for above, rates in reversed(period.tiers):
            if context > above:
                return rates
        return period.tiers[0][1]


class Count(Struct, gc=False, array_like=True):
    """The tokens of a text that recurs, such as a definition. It is None until counted, and then never changes."""

    tokens: int | None = None


class Result(Struct, gc=False, array_like=True):
    """An answer, as the server sent it or as the model got it. The text stays in its file."""

    time: float
    outcome: Outcome
    marks: int = 0  # what `outcomes.judge` noticed in the text, as bit flags
    tokens: int | None = None  # None until counted, and where there was no answer to count
    size: int = 0  # bytes of the text
    digest: int = 0
    source: int = 0  # index into the session's sources
    offset: int = -1  # of its line in that source; -1 when there is none
    item: int = 0  # its index in a batch
    cause: str = ""  # why the call ended, in mcpwatch's words, when no result says
    other_form_size: int = 0  # bytes of the form (text or structured) that was not counted
    structured: bool = False  # it has structuredContent
    cut: bool = False
    image_tokens: int = 0  # the part of `tokens` that stands for images
    estimated: bool = False  # by an image formula, or by what the client is known to do
    basis: Basis | None = None  # None where nothing spoke of a failure


class Retry(Struct, frozen=True, gc=False, array_like=True):
    """Why a call counts as a retry."""

    of: int  # `n` of the previous attempt
    infrastructure: bool  # otherwise corrective
    reason: str  # holds argument names at most, never values
    changed: tuple[str, ...] = ()  # the arguments that were added, dropped or altered
    likely: bool = False  # only likely, not sure, because the earlier call succeeded


class Gateway(Struct, frozen=True, gc=False, array_like=True):
    """A tool that runs other tools."""

    name: str
    tool_in: str  # its argument that names the inner tool
    arguments_in: str | None  # the one that holds that tool's arguments; None where all the others do


class Call(Struct, gc=False, array_like=True):
    """One logical call, with its continuations, task polls and automatic resends folded in."""

    kind: CallKind
    server: str
    tool: str
    started: float
    arguments: str = ""  # compact JSON, long values shortened; never cached
    argument_digest: int = 0  # of the whole arguments, whatever their key order
    argument_tokens: int | None = None
    argument_bytes: int = 0
    source: int = 0  # with `offset` and `item`, the `Location` of the request
    offset: int = -1
    item: int = 0
    n: int = 0  # position among the session's tool calls
    use_id: str | None = None  # the client's id for it
    turn: str | None = None  # calls of one turn were all written before any of their results was seen
    agent: str = ""  # the subagent that made it; empty for the main thread
    conversation: str | None = None
    on_wire: bool | None = None  # False if a recording was running but did not see it; None if none was
    server_result: Result | None = None  # as the server sent it
    model_result: Result | None = None  # as the model got it, where that is known or differs
    latency: float | None = None  # seconds spent waiting for the server
    rounds: int = 0  # continuations and task polls folded in
    resends: int = 0  # automatic resends folded in
    progress: str = ""
    late: bool = False  # a reply came after the call was cancelled
    retry: Retry | None = None
    retried_at: float | None = None  # when its own retry was sent
    cues: int = 0  # the kinds of thing that the agent said before it, as bit flags
    gateway: Gateway | None = None  # what it went through; `tool` and `arguments` are the inner call's
    gateway_in_menu: bool | None = None  # whether its server lists a gateway; None if not checked
    is_lookup: bool = False  # it asked a gateway about its tools; its cost belongs to the menu
    corrected_outcome: Outcome | None = None  # by the user
    is_link_corrected: bool = False

    @property
    def name(self) -> str:
        return f"{self.server}.{self.tool}" if self.server else self.tool

    @property
    def listed_tool(self) -> str:
        """The tool in the server's menu that was called."""
        return self.gateway.name if self.gateway else self.tool

    @property
    def is_attempt(self) -> bool:
        """False for a gateway's look-up, and for a call that was refused or cancelled before it was sent."""
        unsent = None if self.server_result or self.corrected_outcome else self.model_result
        return not (self.is_lookup or (unsent and unsent.outcome is Outcome.CANCELLED))

    @property
    def result(self) -> Result | None:
        """The answer as the model got it, as far as that is known."""
        return self.model_result or self.server_result

    @property
    def marks(self) -> int:
        result = self.model_result or self.server_result
        return result.marks if result else 0

    @property
    def ended(self) -> float | None:
        first = self.server_result or self.model_result
        return first.time if first else None

    @property
    def outcome(self) -> Outcome:
        if self.corrected_outcome:
            return self.corrected_outcome
        sent, received = self.server_result, self.model_result
        if sent is None:
            return received.outcome if received else Outcome.PENDING
        # The wire knows best why a call failed; only the client can spoil one that succeeded.
        if received and sent.outcome in (Outcome.OK, Outcome.UNKNOWN):
            return received.outcome
        return sent.outcome

    @property
    def basis(self) -> Basis | None:
        """What the outcome rests on."""
        if self.corrected_outcome:
            return Basis.USER
        sent, received = self.server_result, self.model_result
        if sent is None or (received and sent.outcome in (Outcome.OK, Outcome.UNKNOWN)):
            return received.basis if received else None
        return sent.basis

    @property
    def tokens(self) -> int:
        """Arguments and result together, as far as they are counted."""
        result = self.model_result or self.server_result
        return (self.argument_tokens or 0) + ((result.tokens or 0) if result else 0)

    @property
    def is_wasted(self) -> bool:
        """Whether it is an attempt that failed or was redone."""
        return (self.retried_at is not None or self.outcome in FAILED) and self.is_attempt

    @property
    def has_token_counts(self) -> bool:
        results = (self.server_result, self.model_result)
        is_waiting = any(each and each.tokens is None and each.offset >= 0 for each in results)
        return self.argument_tokens is not None and not is_waiting

    @property
    def first_attempt_ok(self) -> bool | None:
        """Whether it worked and was not redone. None for a retry, and for a call that cannot be judged."""
        if self.retry or (outcome := self.outcome) not in JUDGED or not self.is_attempt:
            return None
        return outcome is Outcome.OK and self.retried_at is None

    def as_of(self, timestamp: float) -> "Call":
        """The call as it stood then."""
        call = replace(self, retried_at=None) if (self.retried_at or 0) > timestamp else self
        if (self.ended or 0) <= timestamp:
            return call
        return replace(
            call,
            server_result=None,
            model_result=None,
            latency=None,
            rounds=0,
            resends=0,
            progress="",
            late=False,
            corrected_outcome=None,
        )


started_at = attrgetter("started")  # the sort key of calls

FaultKind = Literal[
    "stray-output",
    "invalid-message",
    "unreadable",
    "duplicate-id",
    "unknown-id",
    "unanswered",
    "stuck-cursor",
]


class State(StrEnum):
    """Whether a session is still going, and how it ended."""

    LIVE = "live"
    COMPLETE = "complete"  # it ended normally
    INCOMPLETE = "incomplete"  # the tee was killed or could not write, or the agent was cut off


class Location(Struct, frozen=True, gc=False, array_like=True):
    """Where a message is: a source of the session, the offset of a line, and its index in a batch."""

    source: int
    offset: int
    item: int = 0


class Argument(Struct, frozen=True, gc=False, omit_defaults=True):
    """An argument in a tool's input schema."""

    name: str
    type: str = ""  # empty where the schema gives none, or several
    required: bool = False


class Tool(Struct, gc=False, array_like=True):
    """One listed tool and what its definition costs."""

    name: str
    name_count: Count
    description_count: Count
    schema_count: Count
    description_digest: int
    schema_digest: int  # whatever the key order
    read_only: bool
    pinned: bool  # by _meta["anthropic/alwaysLoad"]
    has_output_schema: bool
    schema_is_object: bool
    arguments: list[Argument] = []

    @property
    def parts(self) -> tuple[int, int, int]:
        return self.name_count.tokens or 0, self.description_count.tokens or 0, self.schema_count.tokens or 0

    @property
    def tokens(self) -> int:
        return sum(self.parts)


class Listing(Struct):
    """A server's menu from `time` on. A listing equal to the one before it is not kept."""

    time: float
    tools: list[Tool]
    count: Count
    complete: bool
    wire_size: int
    pages: list[Location]
    claude_count: Count | None = None


class Exit(Struct):
    """A server that ended by itself, or could not be started."""

    time: float
    cause: str
    last_stderr: Location | None


class Server(Struct):
    """An MCP server of a session, over all the times that it was started."""

    name: str
    command: list[str] | None = None
    url: str | None = None
    version: str | None = None
    protocol: str | None = None
    started: float = 0.0
    starts: int = 1
    ready_after: float | None = None  # seconds from launch to its first answer
    instructions: Count | None = None
    listings: list[Listing] = []
    exits: list[Exit] = []

    def listing_at(self, timestamp: float) -> Listing | None:
        """The latest complete listing, or failing that the latest unfinished one."""
        seen = [listing for listing in self.listings if listing.time <= timestamp]
        return max(seen, key=lambda listing: (listing.complete, listing.time), default=None)


class LoadedTool(Struct, gc=False, array_like=True):
    """A tool whose definition is in the model's context."""

    server: str
    tool: str
    count: Count | None  # None where the definition is not known
    is_from_listing: bool = False  # the transcript does not hold it


class MenuInContext(Struct):
    """What the model is shown of the menu from `time` on."""

    time: float
    counts: list[Count] | None  # None where the size is not known
    loaded: list[LoadedTool]
    deferred: int  # how many tools wait for a search
    deferral: bool
    estimated: bool
    claude_counts: list[Count] | None = None
    from_transcript: bool = False  # otherwise it is what the client usually does
    announced: bool = False  # the model was given a list of tools to search for
    framing: int = 0  # tokens that the client adds to each loaded definition; not part of `counts`
    names: dict[str, list[Count]] = {}  # by server: that list
    instructions: dict[str, list[Count]] = {}  # by server: the text and its framing; not part of `counts`
    deferrable_builtins: Count | None = None  # the client's own tools that deferral would hide too


class Request(Struct):
    """One request to the model."""

    time: float
    id: str
    agent: str
    usage: Usage
    is_side: bool = False  # an advisor's or a summary's, which adds nothing to the agent's context
    model: str | None = None
    cost: float | None = None  # US dollars, where the client reports it per request
    cache_write_1h: int = 0  # the part of `usage.cache_write` that is kept for an hour
    prompt_size: int = 0  # roughly, the tokens that the user typed since the agent's previous request
    after_compaction: bool = False
    keeps_last_calls: bool = True  # a compaction, if there was one, kept the previous request's calls
    resends_context: bool = False  # a side request that starts with the agent's whole context


class Totals(Struct):
    """The client's own account of a finished run."""

    time: float
    usage: Usage | None
    cost: float | None
    seconds: float | None


class Fault(Struct):
    """A kind of protocol trouble on one server, with the first few places where it happened."""

    kind: FaultKind
    server: str
    time: float
    count: int
    places: list[Location]


class Source(Struct):
    """A recording or a transcript."""

    path: str
    client: str | None = None  # the client whose transcript this is; None for a recording
    server: str = ""  # the server that a recording is of
    part: str = ""  # which transcript, in a database that holds many


class Labels(Struct, frozen=True):
    """A session's place in a comparison."""

    arm: str | None = None
    task: str | None = None
    run: str | None = None
    verdict: str | None = None  # "pass" or "fail"
    counterfactual: str | None = None  # how it was made, if no agent was deciding
    failure: str | None = None  # how the agent failed, if it crashed, timed out or met a limit
    varied: str | None = None  # "model", if the experiment gave this arm a model of its own
    scores: dict[str, float] | None = None  # a scorer's named numbers


TEXT_LABELS = tuple(key for key in Labels.__struct_fields__ if key != "scores")


class Session(Struct):
    """All that one agent conversation did, across its servers and subagents."""

    id: str
    tokenizer: str
    files: list[Source] = []  # what `source` indexes; shared by the sessions of one agent process
    used_files: list[int] = []  # indexes of those that this session draws on
    tokenizer_family: str | None = None
    menu_overhead: int = 0
    labels: Labels = field(default_factory=Labels)
    recorded_labels: Labels = field(default_factory=Labels)  # before any were given afterwards
    state: State = State.LIVE
    client: str | None = None
    client_version: str | None = None
    model: str | None = None
    provider: str | None = None
    window: int | None = None
    cwd: str | None = None
    title: str | None = None  # the first prompt, masked and cut; never for anything that is shared
    prompt_digest: str | None = None  # equal for sessions with the same first prompt
    started: float = 0.0
    ended: float = 0.0  # the time of its last event so far
    timed: bool = True  # false when the times only give the order
    calls: list[Call] = []  # MCP tool calls, in the order sent
    others: list[Call] = []  # resource reads, prompts, built-in tools and tool searches
    servers: list[Server] = []
    missing_servers: list[str] = []
    has_copied_calls: bool = False  # a fork carries MCP calls that count under its original
    menus_in_context: list[MenuInContext] = []
    shown_tools: dict[str, list[str]] = {}  # by server: all of its tools, where the transcript names them
    subagent_menus: dict[str, list[MenuInContext]] = {}  # where a subagent's transcript shows its own
    requests: list[Request] = []
    prices: dict[str, Prices] = {}  # by model; added after loading, since the user can change them
    totals: Totals | None = None
    faults: list[Fault] = []
    unreadable_lines: int = 0
    break_even_searches: float | None = None  # of a copy repriced with deferred loading

    @property
    def own_files(self) -> list[Source]:
        return [self.files[index] for index in self.used_files]

    @property
    def sources(self) -> list[str]:
        return [file.path for file in self.own_files]

    @property
    def project(self) -> str | None:
        """The name of the folder that the agent worked in."""
        return PurePath(self.cwd.replace("\\", "/")).name if self.cwd else None

    @property
    def files_exist(self) -> bool:
        return all(map(os.path.exists, self.sources))

    @property
    def has_transcript(self) -> bool:
        return any(file.client for file in self.own_files)

    @property
    def has_recording(self) -> bool:
        return any(not file.client for file in self.own_files)

    @property
    def is_counterfactual(self) -> bool:
        return bool(self.labels.counterfactual)

    @property
    def is_repriced(self) -> bool:
        """If so, its requests are estimates, and no provider reported them."""
        return (self.labels.counterfactual or "").startswith(WHAT_IF)

    @property
    def is_claude(self) -> bool:
        return "claude" in (self.model or self.client or "").lower()

    @property
    def seconds(self) -> float | None:
        if self.totals and self.totals.seconds is not None:
            return self.totals.seconds
        return self.ended - self.started if self.timed else None
