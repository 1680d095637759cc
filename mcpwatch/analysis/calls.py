"""One logical call and what became of it."""

from enum import StrEnum
from typing import Literal

from msgspec import Struct

CallKind = Literal["tool", "resource", "prompt", "builtin", "search"]


class Outcome(StrEnum):
    OK = "ok"
    ERROR = "error"
    INFRASTRUCTURE = "infrastructure"
    OVERSIZE = "oversize"
    CANCELLED = "cancelled"
    PENDING = "pending"
    UNKNOWN = "unknown"


FAILED = frozenset({Outcome.ERROR, Outcome.INFRASTRUCTURE, Outcome.OVERSIZE})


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
    spare_size: int = 0  # bytes of the form (text or structured) that was not counted
    structured: bool = False  # it has structuredContent
    cut: bool = False
    estimated: bool = False  # by an image formula, or by what the client is known to do


class Link(Struct, frozen=True, gc=False, array_like=True):
    """Why a call counts as a retry."""

    of: int  # `n` of the previous attempt
    infrastructure: bool  # otherwise corrective
    reason: str  # holds argument names at most, never values
    changed: tuple[str, ...] = ()  # the arguments that were added, dropped or altered


class Call(Struct, gc=False, array_like=True):
    kind: CallKind
    server: str
    tool: str
    started: float
    arguments: str = ""  # compact JSON, long values shortened; never cached
    argument_digest: int = 0  # of the whole arguments, whatever their key order
    argument_tokens: int | None = None
    source: int = 0
    offset: int = -1
    item: int = 0
    n: int = 0  # position among the session's tool calls
    use_id: str | None = None
    turn: str | None = None  # calls of one turn were all written before any of their results was seen
    agent: str = ""
    conversation: str | None = None
    on_wire: bool | None = None  # None when no recording could have seen it
    sent: Result | None = None
    received: Result | None = None
    latency: float | None = None  # seconds spent waiting for the server
    rounds: int = 0  # continuations and task polls folded in
    resends: int = 0  # automatic resends folded in
    progress: str = ""
    late: bool = False  # a reply came after the call was cancelled
    link: Link | None = None
    retried_at: float | None = None

    @property
    def name(self) -> str:
        return f"{self.server}.{self.tool}" if self.server else self.tool

    @property
    def result(self) -> Result | None:
        """The answer as the model got it, as far as that is known."""
        return self.received or self.sent

    @property
    def ended(self) -> float | None:
        first = self.sent or self.received
        return first.time if first else None

    @property
    def outcome(self) -> Outcome:
        sent, received = self.sent, self.received
        if sent is None:
            return received.outcome if received else Outcome.PENDING
        # The wire knows best why a call failed; only the client can spoil one that succeeded.
        if received and sent.outcome in (Outcome.OK, Outcome.UNKNOWN):
            return received.outcome
        return sent.outcome
