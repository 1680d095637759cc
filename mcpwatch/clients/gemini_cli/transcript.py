"""Read a Gemini CLI chat. It writes a message again each time one of its calls moves on."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field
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
from mcpwatch.clients.fields import as_text, seconds, usage_including_cache
from mcpwatch.clients.rows import RewrittenRowReader
from mcpwatch.jsontext import Json, as_object, decode, validate
from mcpwatch.model import Tokens

OPEN_TAG = "<untrusted_context>\n"
CLOSE_TAG = "\n</untrusted_context>"
RESOURCE_TOOL = "read_mcp_resource"
CUT_NOTICE = "Output too large. Showing first"
SUMMARY_TAG = "<state_snapshot>"
INJECTED = ("<session_context>", "<hook_context>", "This is the Gemini CLI.", "System: ")

DISPLAY_NAME = re.compile(r"(?P<tool>.+?) \((?P<server>.+) MCP Server\)")
FULL_NAME = re.compile(r"mcp_(?P<server>[^_]+)_(?P<tool>.+)")
RESOURCE_SERVER = re.compile(r'from server "(.+)"')
WORKSPACE = re.compile(r"Workspace Directories:\*\*\n +- (.+)")


class InlineData(Struct):
    """An image or another file, in base64."""

    mimeType: str = ""
    data: str = ""


class FunctionResponse(Struct):
    """A tool's result. Newer models take its images in `parts`."""

    response: Json = {}
    parts: "list[Part]" = []


class Part(Struct):
    """A piece of a call's result."""

    text: str | None = None
    inlineData: InlineData | None = None
    functionResponse: FunctionResponse | None = None


class TextPart(Struct):
    """A piece of a message. The results that it repeats are skipped."""

    text: str = ""
    thought: Any = None


class ToolCall(Struct):
    """A call, in its latest state."""

    name: str
    id: str | None = None
    args: Any = None
    status: str | None = None
    timestamp: str | None = None
    displayName: str | None = None
    description: str | None = None
    result: list[Part | str] | Part | str | None = None


class TokenCounts(Struct):
    """Input includes cached tokens. Output leaves out thoughts."""

    input: Tokens
    output: Tokens
    cached: Tokens | None = None
    thoughts: Tokens | None = None
    tool: Tokens | None = None


class Row(Struct):
    """The chat's header, a message, or an update that may hold messages."""

    sessionId: str | None = None
    startTime: str | None = None
    kind: str | None = None
    directories: list[str] | None = None
    type: str | None = None
    id: str | None = None
    timestamp: str | None = None
    content: list[TextPart | str] | TextPart | str | None = None
    model: str | None = None
    tokens: Any = None  # checked apart, so that damage to it does not lose the message's calls
    toolCalls: list[ToolCall] | None = None
    update: "Row | None" = field(default=None, name="$set")
    messages: "list[Row]" = []


_ROW = Decoder(Row)


def unwrap(text: str) -> str:
    return text.replace(OPEN_TAG, "").replace(CLOSE_TAG, "")


class GeminiCliReader(RewrittenRowReader):
    """The events of one chat."""

    def __init__(self) -> None:
        super().__init__()
        self._agent = ""
        self._has_folder = False

    def _events(self, line: bytes) -> Iterator[Event]:
        row = decode(line, _ROW)
        if row.sessionId and not row.type:
            folder = next(iter(row.directories or ()), None)
            self._has_folder, self.is_subagent = folder is not None, row.kind == "subagent"
            self._agent = row.sessionId if self.is_subagent else ""
            yield Metadata(seconds(row.startTime), None if self._agent else row.sessionId, folder)
        for message in (row, *(row.update or row).messages):
            if message.type == "gemini":
                yield from self._reply(message)
            elif message.type == "user" and self._is_new("prompt", message.id, message.timestamp):
                yield from self._user(_text(message), seconds(message.timestamp))

    def _user(self, text: str, time: float | None) -> Iterator[Event]:
        if not self._has_folder and (workspace := WORKSPACE.search(text)):
            self._has_folder = True
            yield Metadata(time, cwd=workspace[1])
        if SUMMARY_TAG in text:
            yield Compacted(time, self._agent)
        elif text and not text.startswith(INJECTED):
            yield Prompt(time, self._agent, text)

    def _reply(self, message: Row) -> Iterator[Event]:
        time, turn = seconds(message.timestamp), message.id or message.timestamp or ""
        yield from self._use_model(message.model, self._agent)
        text, calls = _text(message), message.toolCalls or []
        # A message without a model is the client's own.
        if text and (message.model or message.tokens) and self._is_new("text", turn):
            yield AgentText(time, turn, self._agent, text)
        for number, call in enumerate(calls):
            id = call.id or f"{turn}:{number}"
            if self._is_new("use", id):
                yield ToolUse(time, id, turn, self._agent, *_identify(call), call.args)
            if call.status in ("success", "error", "cancelled") and self._is_new("result", id):
                failed, cancelled = call.status != "success", call.status == "cancelled"
                yield ToolResult(seconds(call.timestamp), id, _show(call.result), failed, cancelled)
        if message.tokens and self._is_new("usage", turn, repr(message.tokens)):
            tokens = validate(message.tokens, TokenCounts)
            total, output = tokens.input + (tokens.tool or 0), tokens.output + (tokens.thoughts or 0)
            usage = usage_including_cache(total, tokens.cached or 0, None, output)
            yield ModelRequest(time, turn, self._agent, usage, message.model)
        # Calls may still be added to this message, which takes the ending back.
        if text and not calls and not self._agent:
            yield Finished(time)


def _text(message: Row) -> str:
    parts = message.content if isinstance(message.content, list) else [message.content or ""]
    return "".join(part if isinstance(part, str) else "" if part.thought else part.text for part in parts)


def _identify(call: ToolCall) -> tuple[ToolKind, str, str]:
    if match := DISPLAY_NAME.fullmatch(call.displayName or "") or FULL_NAME.fullmatch(call.name):
        return "tool", match["server"], match["tool"]
    if call.name == RESOURCE_TOOL:
        server = RESOURCE_SERVER.search(call.description or "")
        return "resource", server[1] if server else "", as_text(as_object(call.args).get("uri")) or call.name
    return "builtin", "", call.name


def _show(result: list[Part | str] | Part | str | None) -> ModelContent:
    texts: list[str] = []
    images: list[str] = []
    for each in result if isinstance(result, list) else [result or Part()]:
        part = Part(each) if isinstance(each, str) else each
        if response := part.functionResponse:
            texts += map(str, response.response.values())
        elif part.text is not None:
            texts.append(part.text)
        for holder in (part, *(response.parts if response else ())):
            if holder.inlineData and holder.inlineData.mimeType.startswith("image/"):
                images.append(holder.inlineData.data)
    text = "\n".join(texts)
    return ModelContent(text, images, cut=text.startswith(CUT_NOTICE), unwrapped=unwrap(text))
