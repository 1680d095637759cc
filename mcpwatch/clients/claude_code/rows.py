"""The rows of Claude Code's saved transcripts and of its stream-json output. Other fields are skipped."""

from typing import Any

from msgspec import Struct, field

from mcpwatch.clients.rows import TaggedDecoder
from mcpwatch.jsontext import Json
from mcpwatch.model import Amount, Tokens


class ImageSource(Struct):
    """An image's bytes, in base64."""

    data: str | None = None


class Block(Struct):
    """A piece of a message or of a tool result. Its type says which fields it has."""

    type: str = ""
    text: str = ""
    id: str | None = None
    name: str = ""
    input: Any = None
    tool_use_id: str | None = None
    content: "str | list[Block] | Json | None" = None
    is_error: bool | None = None
    source: ImageSource | str | None = None
    tool_name: str = ""


class Message(Struct):
    """A message of the Messages API."""

    content: str | list[Block]
    id: str | None = None
    model: str | None = None
    stop_reason: str | None = None
    usage: Any = None  # checked apart, so that damage to it does not lose the message's calls


class CacheWrites(Struct):
    """Cache writes by how long they are kept."""

    ephemeral_1h_input_tokens: Tokens = 0


class RequestUsage(Struct):
    """The usage of a message, or of one of the requests behind it."""

    input_tokens: Tokens
    output_tokens: Tokens = 0
    cache_read_input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None
    cache_creation: CacheWrites | None = None
    iterations: "list[RequestUsage] | None" = None
    type: str = "message"
    model: str | None = None


class ModelTotals(Struct):
    """What a run has spent on one model."""

    inputTokens: Tokens
    outputTokens: Tokens
    cacheReadInputTokens: Tokens = 0
    cacheCreationInputTokens: Tokens = 0
    costUSD: Amount = 0
    contextWindow: Tokens | None = None


class ForkOrigin(Struct):
    """The conversation that a row was copied from."""

    sessionId: str = ""


class ServerStatus(Struct):
    """An MCP server, and whether it connected."""

    name: str
    status: str = "failed"


class Row(Struct, kw_only=True):
    """What any row may say. The names in snake case are stream-json's."""

    uuid: str | None = None
    timestamp: str | None = None
    written_at: str | None = None
    sessionId: str | None = None
    session_id: str | None = None
    cwd: str | None = None
    version: str | None = None
    claude_code_version: str | None = None
    isSidechain: bool | None = None
    agentId: str | None = None
    parent_tool_use_id: str | None = None
    forkedFrom: ForkOrigin | None = None
    requestSessionId: str | None = None

    @property
    def agent(self) -> str:
        return (self.agentId or "subagent") if self.isSidechain else (self.parent_tool_use_id or "")


class Other(Row):
    """A row of a type that says nothing more."""

    type: str = ""


class Assistant(Row, tag="assistant"):
    """One block of a reply, or a whole reply."""

    message: Message
    requestId: str | None = None
    requestRef: str | None = None


class User(Row, tag="user"):
    """A prompt, tool results, or text that the client added."""

    message: Message
    isMeta: bool | None = None
    isSynthetic: bool | None = None
    isCompactSummary: bool | None = None


class System(Row, tag="system"):
    """The start of a stream, a compaction, or a notice."""

    subtype: str | None = None
    compactMetadata: Any = None
    tools: Any = None
    mcp_servers: list[ServerStatus] = []
    model: str | None = None


class RowRange(Struct):
    """Some rows of the main thread, or of a subagent."""

    agentId: str = ""


class SentRows(Struct):
    """The rows that a request was made of."""

    runs: list[RowRange] = []


class SideRequest(Struct):
    """A request that the client made for itself, such as the one that writes a summary."""

    model: str | None = None
    rows: SentRows = field(default_factory=SentRows, name="from")


class SideReply(Struct):
    """The reply to a `SideRequest`. One that failed has no usage."""

    requestId: str | None = None
    usage: RequestUsage | None = None


class AttachmentBody(Struct):
    """The fields of the attachments that are read. `type` says which of them it has."""

    type: str = ""
    addedNames: list[str] = []
    addedLines: list[str] = []
    addedBlocks: list[str] = []
    removedNames: list[str] = []
    failedMcpServers: list[ServerStatus] | None = None
    entries: Any = None
    prompt: Any = None
    commandMode: str | None = None
    loadedBeforeSummaryNames: list[str] = []
    source: Any = None
    sent: Any = None
    came: Any = None


class Attachment(Row, tag="attachment"):
    """Context that the client added."""

    attachment: AttachmentBody


class ToolDefinition(Struct):
    """A tool as the model is given it."""

    name: str = ""
    description: Any = None
    input_schema: Any = None


class Shape(Struct):
    """The part of a request that seldom changes."""

    tools: list[ToolDefinition] | None = None


class RequestShape(Row, tag="api-request-shape"):
    """A shape that later requests refer to."""

    shapeHash: str
    shape: Shape


class Request(Row, tag="api-request"):
    """A request that is about to be sent."""

    id: str
    shapeHash: str


class Route(Row, tag="api-request-route"):
    """Who serves the requests."""

    provider: str


class CostState(Row, tag="cost-state"):
    """A saved conversation's totals."""

    modelUsage: dict[str, ModelTotals]
    totalDuration: Amount
    totalCostUSD: Amount | None = None
    hasUnknownModelCost: bool | None = None


class StreamResult(Row, tag="result"):
    """The totals at the end of a turn of stream-json."""

    modelUsage: dict[str, ModelTotals] | None = None
    model_usage_since_last_result: dict[str, ModelTotals] | None = None
    usage: Any = None
    total_cost_usd: Amount | None = None
    duration_ms: Amount = 0


decode_row = TaggedDecoder(
    Other, Assistant, User, System, Attachment, RequestShape, Request, Route, CostState, StreamResult
)
