"""Read opencode's messages. Each comes with its parts, and again whenever one of them changes."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.json import Decoder

from mcpwatch.clients.events import (
    AgentText,
    Compacted,
    Event,
    Finished,
    Metadata,
    ModelContent,
    ModelRequest,
    Prompt,
    ToolKind,
    ToolResult,
    ToolUse,
)
from mcpwatch.clients.fields import as_text, split_at_server
from mcpwatch.clients.rows import RewrittenRowReader
from mcpwatch.jsontext import as_object, decode
from mcpwatch.model import Amount, Tokens, Usage
from mcpwatch.recording.reader import LATEST_TIME

RESOURCE_TOOL = "read_mcp_resource"
# An MCP tool is SERVER_TOOL, so only the built-in tools with an underscore need naming.
BUILTIN = re.compile(r"[^_]*|apply_patch|plan_(enter|exit)|lsp_(hover|diagnostics)|list_mcp_resource\w+")
CANCELLED = re.compile(
    r"(Error: )?(The user (rejected|dismissed|has specified a rule)|Tool execution (was )?(aborted|interrupted))"
)
NOTHING_KEPT = re.compile(r"\s*\.\.\.\d+ \w+ truncated\.\.\.")

Milliseconds = Annotated[float, Meta(ge=0, lt=LATEST_TIME * 1000)]


class Times(Struct):
    """A message is created and completed. A part starts and ends."""

    created: Milliseconds | None = None
    completed: Milliseconds | None = None
    start: Milliseconds | None = None
    end: Milliseconds | None = None


class Cache(Struct):
    """Cached input tokens."""

    read: Tokens = 0
    write: Tokens = 0


class TokenCounts(Struct):
    """Input leaves out cached tokens. Output leaves out reasoning, unless `total` shows otherwise."""

    input: Tokens
    output: Tokens
    reasoning: Tokens = 0
    cache: Cache | None = None
    total: Tokens | None = None


class Attachment(Struct):
    """A file in a result, as a data URL."""

    mime: str = ""
    url: str = ""


class ToolMetadata(Struct):
    """What the client noted about a result."""

    truncated: Any = None


class ToolState(Struct):
    """A call, in its latest state."""

    status: str
    input: Any = None
    output: str = ""
    error: str = ""
    attachments: list[Attachment] | None = None
    metadata: ToolMetadata | None = None
    time: Times | None = None


class Part(Struct):
    """A text, a call, or the end of a request. Its type says which fields it has."""

    type: str = ""
    text: str = ""
    synthetic: bool | None = None
    time: Times | None = None
    tool: str = ""
    callID: str | None = None
    state: ToolState | None = None
    tokens: TokenCounts | None = None
    cost: Amount | None = None


class Info(Struct):
    """A message without its parts. `summary` is true for the reply that compacts the conversation."""

    role: str
    time: Times
    modelID: str | None = None
    providerID: str | None = None
    tokens: TokenCounts | None = None
    cost: Amount | None = None
    finish: str | None = None
    summary: Any = None
    error: Any = None


class Message(Struct):
    """A message with its parts."""

    id: str
    info: Info
    parts: list[Part]


_MESSAGE = Decoder(Message)


class OpencodeReader(RewrittenRowReader):
    """The events of one session. `servers` are the configured names, which tell where a tool's begins."""

    def __init__(self, agent: str, servers: set[str]) -> None:
        super().__init__()
        self._agent, self._servers = agent, servers
        self.is_subagent = bool(agent)
        self._provider: str | None = None

    def _events(self, line: bytes) -> Iterator[Event]:
        message = decode(line, _MESSAGE)
        if message.info.role == "assistant":
            yield from self._reply(message)
            return
        text = "\n".join(part.text for part in message.parts if part.type == "text" and not part.synthetic)
        if text and self._is_new("prompt", message.id):
            yield Prompt(_seconds(message.info.time.created), self._agent, text)

    def _reply(self, message: Message) -> Iterator[Event]:
        info, is_summary = message.info, message.info.summary is True
        time, completed = _seconds(info.time.created), _seconds(info.time.completed)
        if not is_summary:
            yield from self._use_model(info.modelID, self._agent)
            if info.providerID not in (None, self._provider) and not self._agent:
                self._provider = info.providerID
                yield Metadata(provider=info.providerID)
        parts = message.parts
        if completed and not any(part.type == "step-finish" for part in parts):
            parts = [*parts, Part("step-finish", tokens=info.tokens, cost=info.cost)]
        steps = 0  # older versions make several requests for one message
        for number, part in enumerate(parts):
            turn = f"{message.id}:{steps}" if steps else message.id
            if part.type == "tool" and part.state and part.state.status != "pending":
                yield from self._call(part.callID or f"{turn}#{number}", part.tool, part.state, turn, time)
            elif part.type == "text" and part.text and not is_summary:
                if (completed or (part.time and part.time.end)) and self._is_new("text", message.id, number):
                    yield AgentText(time, turn, self._agent, part.text)
            elif part.type == "step-finish":
                steps += 1
                if part.tokens and (usage := _usage(part.tokens)).total and self._is_new("usage", turn):
                    cost = part.cost or None  # 0 stands for a model whose price opencode does not know
                    yield ModelRequest(time, turn, self._agent, usage, info.modelID, cost, is_side=is_summary)
        if completed and not info.error and self._is_new("end", message.id):
            if is_summary:
                yield Compacted(completed, self._agent)
            if info.finish == "stop" and not self._agent:
                yield Finished(completed)

    def _call(self, id: str, name: str, state: ToolState, turn: str, time: float | None) -> Iterator[Event]:
        times, arguments = state.time or Times(), state.input
        is_invalid = name == "invalid"  # stands in for a call to an unknown tool, or one that did not parse
        if is_invalid:
            name, arguments = as_text(as_object(arguments).get("tool")) or name, None
        if self._is_new("use", turn, id):
            called = self._identify(name, arguments)
            yield ToolUse(_seconds(times.start) or time, id, turn, self._agent, *called, arguments)
        if state.status in ("completed", "error") and self._is_new("result", turn, id):
            images = [
                each.url.partition(",")[2] for each in state.attachments or () if each.mime[:6] == "image/"
            ]
            shown = ModelContent(state.output or state.error, images)
            if state.metadata and state.metadata.truncated is True:
                shown.withheld = NOTHING_KEPT.match(shown.text) is not None
                shown.cut = not shown.withheld
            failed = is_invalid or state.status == "error"
            yield ToolResult(_seconds(times.end), id, shown, failed, bool(CANCELLED.match(state.error)))

    def _identify(self, name: str, arguments: Any) -> tuple[ToolKind, str, str]:
        if name == RESOURCE_TOOL:
            wanted = as_object(arguments)
            return "resource", as_text(wanted.get("server")), as_text(wanted.get("uri")) or name
        if BUILTIN.fullmatch(name):
            return "builtin", "", name
        return "tool", *split_at_server(name, "_", self._servers)


def _seconds(milliseconds: float | None) -> float | None:
    return milliseconds / 1000 if milliseconds else None


def _usage(tokens: TokenCounts) -> Usage:
    cache = tokens.cache or Cache()
    includes_reasoning = tokens.total == tokens.input + cache.read + cache.write + tokens.output
    output = tokens.output if includes_reasoning else tokens.output + tokens.reasoning
    return Usage(tokens.input, cache.read, cache.write, output)
