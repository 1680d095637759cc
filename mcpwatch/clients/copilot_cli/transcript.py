"""Read Copilot CLI's log of a session, which holds its subagents' events too."""

import re
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from mcpwatch.clients.copies import Outline, copied_keys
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
from mcpwatch.clients.fields import as_text, seconds, split_at_server, usage_including_cache
from mcpwatch.clients.folder_index import FolderIndex
from mcpwatch.clients.rows import RowReader, lines_of, readable, wrapped_decoders
from mcpwatch.clients.transcript import Transcript
from mcpwatch.jsontext import Json, as_object, decode
from mcpwatch.model import Tokens, Usage

WITHHELD_NOTICE = "Output too large to read at once"
ERROR_PREFIX = re.compile(r"MCP server '[^']*': ")
REFUSED = ("denied", "rejected", "cancelled")
OWN_REQUESTS = (None, "conversation-agent", "conversation-subagent", "conversation-user")


class Envelope(Struct):
    """What every row has."""

    type: str = ""
    id: str | None = None
    timestamp: str | None = None
    agentId: str | None = None


class Start(Struct):
    """A session has begun."""

    sessionId: str
    startTime: str | None = None
    copilotVersion: str | None = None
    selectedModel: str | None = None
    context: Json | None = None


class UserMessage(Struct):
    """A prompt. One with a `source` came from a skill, a hook or another agent."""

    content: str = ""
    source: str | None = None
    isAutopilotContinuation: bool | None = None


class TokenCounts(Struct):
    """Input includes cached tokens. The `cost` beside them is a multiplier, not money."""

    inputTokens: Tokens = 0
    outputTokens: Tokens = 0
    cacheReadTokens: Tokens = 0
    cacheWriteTokens: Tokens = 0
    model: str | None = None
    maxPromptTokens: Tokens | None = None
    interactionType: str | None = None
    isByok: bool | None = None
    apiEndpoint: str | None = None


class UsageRecord(Struct):
    """The usage of one request, saved just before its reply."""

    usage: TokenCounts


class AssistantMessage(Struct):
    """A reply. Older versions name a subagent by `parentToolCallId` alone."""

    content: str | None = None
    model: str | None = None
    toolRequests: list[Json] | None = None
    parentToolCallId: str | None = None


class ToolStart(Struct):
    """A call has begun."""

    toolName: str
    toolCallId: str | None = None
    arguments: Any = None
    mcpServerName: str | None = None
    mcpToolName: str | None = None
    parentToolCallId: str | None = None


class Asset(Struct):
    """An image or another file. A result refers to one that was saved just before it."""

    assetId: str = ""
    mimeType: str = ""
    data: str | None = None


class ToolOutput(Struct):
    """What the model got from a call."""

    content: str = ""
    binaryResultsForLlm: list[Asset] | None = None


class ToolError(Struct):
    """Why a call failed."""

    message: str = ""
    code: str | None = None


class ToolComplete(Struct):
    """A call has ended."""

    toolCallId: str
    success: bool
    result: ToolOutput | None = None
    error: ToolError | None = None


class Compaction(Struct):
    """The conversation was summarised or cleared."""

    success: bool = True


class Shutdown(Struct):
    """The client has exited. Older versions save usage nowhere else."""

    modelMetrics: dict[str, UsageRecord] = {}


_SHAPES: dict[str, Any] = {
    "session.start": Start,
    "user.message": UserMessage,
    "session.usage_record": UsageRecord,
    "assistant.message": AssistantMessage,
    "tool.execution_start": ToolStart,
    "session.binary_asset": Asset,
    "tool.execution_complete": ToolComplete,
    "session.compaction_complete": Compaction,
    "session.context_cleared": Compaction,
    "session.shutdown": Shutdown,
}
_DECODERS = wrapped_decoders("data", _SHAPES)
_ENVELOPE = Decoder(Envelope)


class CopilotCliReader(RowReader):
    """The events of one session."""

    def __init__(self, transcript: Transcript | None) -> None:
        self._path = transcript.key.path.absolute() if transcript else None
        self._copied: set[Hashable] = set()
        self._rows = 0
        self._latest_request: dict[str, str] = {}  # by agent
        self._turns: dict[str, str] = {}  # by agent: the request that made the latest reply
        self._servers: set[str] = set()
        self._assets: dict[str, str] = {}
        self._sends_images = True
        self._window: int | None = None
        self._is_idle = False
        self._needs_totals = True  # false once they would repeat or miss something

    def _events(self, line: bytes) -> Iterator[Event]:
        row = _envelope(line)
        self._rows += 1
        if row.type == "session.resume" or row.id in self._copied:
            self._needs_totals = False
        if row.id in self._copied and row.type == "tool.execution_start" and b'"mcpServerName"' in line:
            yield Metadata(has_copied_calls=True)
        if row.type not in _DECODERS or row.id in self._copied:
            return
        data, time = decode(line, _DECODERS[row.type]).data, seconds(row.timestamp)
        id, agent = row.id or f"row-{self._rows}", row.agentId or ""
        match data:
            case Start():
                self._copied = (
                    copied_keys(self._path, _outline, (), starting_alike(self._path)) if self._path else set()
                )
                cwd = as_text(as_object(data.context).get("cwd")) or None
                yield Metadata(seconds(data.startTime) or time, data.sessionId, cwd, data.copilotVersion)
                yield from self._use_model(data.selectedModel, "")
            case UserMessage() if data.content and not data.isAutopilotContinuation:
                if data.source in (None, "user") or (agent and (data.source or "").startswith("agent-")):
                    yield Prompt(time, agent, data.content)
            case UsageRecord():
                yield from self._request(data.usage, id, agent, time)
            case AssistantMessage():
                yield from self._reply(data, id, agent or data.parentToolCallId or "", time)
            case ToolStart():
                agent = agent or data.parentToolCallId or ""
                turn = self._turns.get(agent, id)
                yield ToolUse(time, data.toolCallId or id, turn, agent, *self._identify(data), data.arguments)
            case Asset(data=str(content)):
                self._assets[data.assetId] = content
            case ToolComplete():
                is_refused = data.error is not None and data.error.code in REFUSED
                yield ToolResult(time, data.toolCallId, self._show(data), not data.success, is_refused)
            case Compaction(success=True):
                yield Compacted(time, agent)
            case Shutdown() if self._needs_totals and self._is_idle and data.modelMetrics:
                yield Finished(time, _usage(*(each.usage for each in data.modelMetrics.values())))

    def _request(self, counts: TokenCounts, id: str, agent: str, time: float | None) -> Iterator[Event]:
        self._needs_totals = False
        is_side = counts.interactionType not in OWN_REQUESTS
        if not is_side:
            self._latest_request[agent] = id
            # A provider of the user's own gets no images over this API.
            self._sends_images = not (counts.isByok and counts.apiEndpoint == "/chat/completions")
            yield from self._use_model(counts.model, agent)
            if not agent and counts.maxPromptTokens != self._window:
                self._window = counts.maxPromptTokens
                yield Metadata(window=self._window)
        yield ModelRequest(time, id, agent, _usage(counts), counts.model, is_side=is_side)
        if is_side and self._is_idle:
            yield Finished(time)

    def _reply(self, reply: AssistantMessage, id: str, agent: str, time: float | None) -> Iterator[Event]:
        turn = self._turns[agent] = self._latest_request.get(agent, id)
        yield from self._use_model(reply.model, agent)
        if reply.content:
            yield AgentText(time, turn, agent, reply.content)
        if not agent:
            self._is_idle = not reply.toolRequests
            if self._is_idle:
                yield Finished(time)

    def _identify(self, call: ToolStart) -> tuple[ToolKind, str, str]:
        if call.mcpServerName and call.mcpToolName:
            self._servers.add(call.mcpServerName)
            return "tool", call.mcpServerName, call.mcpToolName
        if "-" in call.toolName:  # SERVER-TOOL, but no tool that the server lists
            return "tool", *split_at_server(call.toolName, "-", self._servers)
        return "search" if call.toolName.startswith("tool_search") else "builtin", "", call.toolName

    def _show(self, end: ToolComplete) -> ModelContent:
        output = end.result or ToolOutput(end.error.message if end.error else "")
        files = (each for each in output.binaryResultsForLlm or () if each.mimeType.startswith("image/"))
        images = [each.data or self._assets.get(each.assetId, "") for each in files if self._sends_images]
        shown = ModelContent(output.content, images, withheld=output.content.startswith(WITHHELD_NOTICE))
        if prefix := ERROR_PREFIX.match(shown.text):
            shown.unwrapped = shown.text[prefix.end() :]
        return shown


def _usage(*counts: TokenCounts) -> Usage:
    return usage_including_cache(
        sum(each.inputTokens for each in counts),
        sum(each.cacheReadTokens for each in counts),
        sum(each.cacheWriteTokens for each in counts),
        sum(each.outputTokens for each in counts),
    )


def _envelope(line: bytes) -> Envelope:
    return decode(line, _ENVELOPE)


def _first_prompt(path: Path) -> list[Hashable]:
    prompts = (
        row for row in readable(lines_of(path, 100), _envelope) if row.type == "user.message" and row.id
    )
    return next(([(row.id, row.timestamp)] for row in prompts), [])


def _outline(path: Path) -> Outline:
    rows = list(readable(lines_of(path), _envelope))
    times = [row.timestamp for row in rows if row.timestamp]
    return Outline({row.id for row in rows if row.id}, path.parent.name, (0, times))


_INDEX = FolderIndex("*/events.jsonl", _first_prompt)


def starting_alike(path: Path) -> list[Path]:
    """A fork starts with the rows of its original, under the same ids."""
    sessions = path.parent.parent
    keys = _INDEX.keys(path) if sessions.name == "session-state" else ()
    return [other for key in keys for other in _INDEX.find(sessions, key) if other != path]
