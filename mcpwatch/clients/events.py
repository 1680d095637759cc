"""What a transcript says, in terms that are the same for every client.

A time is seconds since the epoch, or None where the transcript has none. `agent` is empty for the
main thread and names the subagent otherwise.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from mcpwatch.jsontext import Json
from mcpwatch.model import Amount, Tokens, Usage
from mcpwatch.tokens.images import image_tokens

ToolKind = Literal["tool", "resource", "builtin", "search"]


@dataclass(slots=True)
class ModelContent:
    """A tool result as the model gets it."""

    text: str
    images: list[str] = field(default_factory=list)  # base64
    withheld: bool = False  # the client sent a notice or a preview instead
    cut: bool = False  # the client dropped part of the text
    other_form_size: int = 0  # bytes of the form, text or structured, that was left out
    unwrapped: str | None = None  # the tool's own text, where the client wrapped it or a script rewrote it
    model: str | None = None  # whose rule counts the images

    @property
    def tool_text(self) -> str:
        """The text to judge a result by. `text` is the one to count."""
        return self.text if self.unwrapped is None else self.unwrapped

    @property
    def image_tokens(self) -> int:
        return sum(image_tokens(image, self.model) for image in self.images)


@dataclass(slots=True)
class Metadata:
    """Facts about the conversation. None leaves a fact as it was."""

    time: float | None = None
    conversation: str | None = None
    cwd: str | None = None
    version: str | None = None
    model: str | None = None  # of the main thread
    window: Tokens | None = None
    provider: str | None = None
    missing_servers: list[str] | None = None  # configured, but failed to connect
    has_copied_calls: bool | None = None  # its context starts with MCP calls that count under another


@dataclass(slots=True)
class ModelRequest:
    """One request to the model. A later event with the same id replaces this one."""

    time: float | None
    id: str
    agent: str
    usage: Usage
    model: str | None = None  # None: the conversation's model
    cost: Amount | None = None  # US dollars, where the client reports it per request
    cache_write_1h: Tokens = 0  # the part of `usage.cache_write` that is kept for an hour, at a higher price
    is_side: bool = False  # it does not carry the agent's conversation on: an advisor, a title, a summary
    resends_context: bool = False  # a side request that starts with the agent's whole context


@dataclass(slots=True)
class ToolUse:
    """The model asked for a tool. A later event with the same id is ignored."""

    time: float | None
    id: str  # the key that the client also puts on the wire, if it puts one
    turn: str  # the id of the ModelRequest that asked
    agent: str
    kind: ToolKind
    server: str  # empty unless the tool is an MCP server's
    tool: str
    arguments: Any


@dataclass(slots=True)
class ToolResult:
    """What the model got back. A later event with the same id replaces this one."""

    time: float | None
    id: str
    shown: ModelContent
    is_error: bool
    cancelled: bool = False  # the user refused or interrupted the call


@dataclass(slots=True)
class MenuShown:
    """All that one agent's model sees of the MCP menu from now on. Tools are (server, tool)."""

    time: float | None
    # Loaded tools, as {name, description, input_schema}. None: loaded, but the text is not in the transcript.
    definitions: dict[tuple[str, str], Json | None] = field(default_factory=dict)
    deferred: list[tuple[str, str]] = field(default_factory=list)  # tools that a search has to load
    texts: dict[str, str] = field(default_factory=dict)  # by server: name lists, or anything else shown
    deferral: bool = False  # whether the client is deferring tools at all
    all_loaded: bool = False  # every listed tool is loaded, except those of the servers in `texts`
    estimated: bool = False  # inferred from how the tools were used, or from names alone
    instructions: dict[str, str] | None = None  # by server; None where the transcript does not show them
    agent: str = ""
    deferrable_builtins: list[Json] = field(default_factory=list)  # loaded, but deferral would hide them


@dataclass(slots=True)
class Finished:
    """The agent finished its work normally. Totals given here replace the sum of the requests."""

    time: float | None
    usage: Usage | None = None  # subagents included
    cost: Amount | None = None  # US dollars
    seconds: Amount | None = None


@dataclass(slots=True)
class Prompt:
    """What the user typed, or the task that a subagent was given."""

    time: float | None
    agent: str
    text: str


@dataclass(slots=True)
class AgentText:
    """What the model said, apart from its tool calls and its private reasoning."""

    time: float | None
    turn: str
    agent: str
    text: str


@dataclass(slots=True)
class Compacted:
    """The client cleared this agent's conversation so far, or replaced it with a summary."""

    time: float | None
    agent: str
    keeps_last_calls: bool = False  # the latest turn stays as it was, after the summary


@dataclass(slots=True)
class Unreadable:
    """Stands for a record that raised `BadRecord`."""

    time: None = None


Event = (
    Metadata
    | ModelRequest
    | ToolUse
    | ToolResult
    | MenuShown
    | Finished
    | Prompt
    | AgentText
    | Compacted
    | Unreadable
)
