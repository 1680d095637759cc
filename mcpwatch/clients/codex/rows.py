"""The rows of a Codex rollout. Other rows and fields are skipped."""

from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.json import Decoder

from mcpwatch.clients.fields import as_text
from mcpwatch.clients.rows import wrapped_decoders
from mcpwatch.jsontext import Json, as_object, decode
from mcpwatch.model import Amount, Tokens
from mcpwatch.recording.reader import LATEST_TIME


class SessionMeta(Struct):
    """A thread's first row. A copied history starts with those of the threads that it came from."""

    id: str
    timestamp: str | None = None
    session_id: str | None = None
    cwd: str | None = None
    cli_version: str | None = None
    model_provider: str | None = None
    source: Any = None
    parent_thread_id: str | None = None
    forked_from_id: str | None = None
    subagent_history_start_ordinal: int | None = None

    @property
    def parent(self) -> str:
        """The thread that started this one as a subagent."""
        spawn = as_object(self.source, "subagent", "thread_spawn")
        return self.parent_thread_id or as_text(spawn.get("parent_thread_id"))


class Part(Struct):
    """A piece of a message or of a call's output."""

    text: str | None = None
    image_url: str | None = None


class Message(Struct):
    """A message in the model's history, or from one agent to another."""

    type: str
    role: str = ""
    content: str | list[Part] = ""


class Call(Struct):
    """The model called a function, ran a script or searched for tools."""

    type: str
    call_id: str | None = None
    id: str | None = None
    name: str = ""
    namespace: str | None = None
    arguments: Any = None
    input: str | None = None


class CallOutput(Struct):
    """What the model got back."""

    call_id: str
    output: str | list[Part]


class ToolList(Struct):
    """The tools that a search found, or the client's own."""

    type: str
    tools: list[Json]
    call_id: str | None = None
    id: str | None = None


class Invocation(Struct):
    """An MCP call, under the server's own names."""

    server: str
    tool: str
    arguments: Any = None


class McpCall(Invocation, kw_only=True):
    """An MCP call and its result."""

    id: str
    status: str | None = None
    result: Json | None = None
    error: Any = None


class McpCallCompleted(Struct):
    """An MCP call has ended."""

    item: McpCall
    started_at_ms: Annotated[float, Meta(ge=0, lt=LATEST_TIME * 1000)] | None = None


class Duration(Struct):
    """How long a call took."""

    secs: Amount = 0
    nanos: Amount = 0


class McpCallEnd(Struct):
    """The same in a legacy thread. `result` holds `Ok` or `Err`."""

    call_id: str
    result: Json
    invocation: Invocation | None = None
    duration: Duration | None = None


class UserMessageCompleted(Struct):
    """A prompt."""

    item: Message


class UserMessage(Struct):
    """The same in a legacy thread."""

    message: str


class TokenCounts(Struct):
    """Input includes cached tokens, and output includes reasoning."""

    input_tokens: Tokens
    output_tokens: Tokens
    cached_input_tokens: Tokens | None = None
    cache_write_input_tokens: Tokens | None = None


class UsageRecord(Struct):
    """The usage of one request."""

    usage: TokenCounts
    model: str | None = None


class UsageInfo(Struct):
    """The usage of the thread, and of its last request."""

    total_token_usage: TokenCounts
    last_token_usage: TokenCounts


class TokenCount(Struct):
    """Usage as older versions save it, often more than once."""

    info: UsageInfo | None = None


class TaskStarted(Struct):
    """A turn has begun."""

    turn_id: str | None = None
    model_context_window: Tokens | None = None


class TaskComplete(Struct):
    """A turn has ended."""

    error: Any = None


class TurnContext(Struct):
    """A turn's settings."""

    model: str | None = None


class State(Struct):
    """`tools` describes each deferred namespace."""

    tools: dict[str, str | None] | None = None


class WorldState(Struct):
    """What the model is told of its surroundings: in full, or the changes."""

    state: State
    full: bool = False


class Compaction(Struct):
    """The history was replaced with this summary."""

    message: str | None = None


class _Kind(Struct):
    """The type of a payload, and of the item in it."""

    type: str | None = None
    item: "_Kind | None" = None


class Envelope(Struct):
    """What every row has."""

    type: str = ""
    timestamp: str | None = None
    ordinal: int | None = None
    payload: _Kind | None = None


_SHAPES: dict[str, Any] = {
    "session_meta": SessionMeta,
    "turn_context": TurnContext,
    "world_state": WorldState,
    "compacted": Compaction,
    "token_usage_record": UsageRecord,
    "response_item message": Message,
    "response_item agent_message": Message,
    "response_item function_call": Call,
    "response_item custom_tool_call": Call,
    "response_item tool_search_call": Call,
    "response_item function_call_output": CallOutput,
    "response_item custom_tool_call_output": CallOutput,
    "response_item tool_search_output": ToolList,
    "response_item additional_tools": ToolList,
    "event_msg item_completed McpToolCall": McpCallCompleted,
    "event_msg item_completed UserMessage": UserMessageCompleted,
    "event_msg mcp_tool_call_end": McpCallEnd,
    "event_msg user_message": UserMessage,
    "event_msg token_count": TokenCount,
    "event_msg task_started": TaskStarted,
    "event_msg task_complete": TaskComplete,
}
_DECODERS = wrapped_decoders("payload", _SHAPES)
_ENVELOPE = Decoder(Envelope)


def decode_row(line: bytes) -> tuple[Envelope, object]:
    """A row and its payload, which is None for a row of no interest."""
    row = decode(line, _ENVELOPE)
    kind, inner = row.type, row.payload
    while inner and inner.type:
        kind, inner = f"{kind} {inner.type}", inner.item
    decoder = _DECODERS.get(kind)
    return row, decode(line, decoder).payload if decoder else None
