"""Read Claude Code's saved transcripts and its stream-json output, which share their messages."""

import re
from collections.abc import Iterator
from typing import Any

from mcpwatch.clients.claude_code.menu import SEARCH_TOOL, MenuTracker
from mcpwatch.clients.events import (
    AgentText,
    Event,
    Finished,
    Metadata,
    ModelContent,
    ModelRequest,
    ToolKind,
    ToolResult,
    ToolUse,
)
from mcpwatch.clients.fields import seconds, split_name
from mcpwatch.jsontext import Json
from mcpwatch.model import Usage

RESOURCE_TOOL = "ReadMcpResourceTool"
LOCAL_MODEL = "<synthetic>"  # marks a message that the client wrote itself

WITHHELD = re.compile(
    r"<persisted-output>"
    r"|Error: result \([^)]*\) exceeds maximum allowed tokens"
    r"|(Error: )?MCP tool \"[^\"]*\" response \([^)]*\) exceeds maximum allowed tokens"
)
CUT = re.compile(
    r"\n\.\.\. \[\d+ characters truncated\] \.\.\.\n|\[OUTPUT TRUNCATED - exceeded \d+ token limit\]"
)
NO_OUTPUT = re.compile(r"\(\S+ completed with no output\)")
CANCELLED = re.compile(
    r"The user doesn't want to (proceed|take this action)"
    r"|\[Request interrupted by user"
    r"|(<tool_use_error>)?(Cancelled: parallel tool call|Sibling tool call errored)"
    r"|Permission (to use \S+|for this (action|tool use)) (has been|was) denied"
    r"|Claude requested permissions to use"
)


class ClaudeCodeReader:
    def __init__(self) -> None:
        self._menu = MenuTracker()
        self._has_conversation = False
        self._has_folder = False
        self._model: str | None = None
        self._provider: str | None = None
        self._idle = False
        self._is_fork = False
        self._inherited_uses: set[str] = set()
        self._spent: list[Json] = []
        self._streamed_seconds = 0.0

    def read(self, row: Json) -> Iterator[Event]:
        kind = row.get("type")
        if not self._has_folder:
            yield from self._introduce(row)
        if kind == "assistant":
            yield from self._reply(row)
        elif kind == "user":
            yield from self._results(row)
        elif kind == "result":
            yield from self._stream_end(row)
        elif _agent(row):
            return
        elif kind == "attachment":
            yield from self._attachment(row["attachment"])
        elif kind == "api-request":
            self._menu.note_request(row)
        elif kind == "api-request-shape":
            self._menu.note_shape(row)
        elif kind == "api-request-route" and row["provider"] != self._provider:
            self._provider = row["provider"]
            yield Metadata(provider=self._provider)
        elif kind == "system" and row.get("subtype") == "init":
            self._menu.start_stream(row["tools"])
            absent = [each["name"] for each in row.get("mcp_servers", []) if each["status"] == "failed"]
            yield Metadata(model=row.get("model"), missing_servers=absent)
        elif kind == "cost-state" and self._idle and not self._is_fork:
            cost = None if row.get("hasUnknownModelCost") else row["totalCostUSD"]
            yield Finished(
                None, _total_usage(list(row["modelUsage"].values())), cost, row["totalDuration"] / 1000
            )

    def _introduce(self, row: Json) -> Iterator[Metadata]:
        conversation = row.get("sessionId") or row.get("session_id")
        folder = row.get("cwd")
        if conversation and (folder or not self._has_conversation):
            self._has_conversation, self._has_folder = True, bool(folder)
            version = row.get("version") or row.get("claude_code_version")
            self._menu.note_version(version or "")
            yield Metadata(
                seconds(row.get("timestamp") or row.get("written_at")), conversation, folder, version
            )

    def _reply(self, row: Json) -> Iterator[Event]:
        message = row["message"]
        if message.get("model") == LOCAL_MODEL:
            return
        time, agent, turn = seconds(row.get("timestamp")), _agent(row), message["id"]
        uses = [
            ToolUse(time, block["id"], turn, agent, *_identify(block["name"], block["input"]), block["input"])
            for block in message["content"]
            if block["type"] == "tool_use"
        ]
        if _is_inherited(row):
            self._is_fork = True
            self._inherited_uses.update(use.id for use in uses)
            return
        streamed = "session_id" in row
        if not agent:
            yield from self._main_thread(row, uses, time)
        for block in message["content"]:
            if block["type"] == "text" and isinstance(block.get("text"), str):
                yield AgentText(time, turn, agent, block["text"])
        yield from uses
        if usage := message.get("usage"):
            yield ModelRequest(time, turn, agent, _usage(usage, placeholder_output=streamed))
        if not agent and not streamed:
            self._idle = _ends_turn(message)
            if self._idle:
                yield Finished(time)

    def _main_thread(self, row: Json, uses: list[ToolUse], time: float | None) -> Iterator[Event]:
        if (model := row["message"].get("model")) != self._model:
            self._model = model
            yield Metadata(model=model)
        self._menu.note_reply(row.get("requestRef"))
        for use in uses:
            if use.kind == "tool":
                self._menu.note_called((use.server, use.tool))
        if menu := self._menu.news(time):
            yield menu

    def _results(self, row: Json) -> Iterator[ToolResult]:
        content = row["message"]["content"]
        for block in content if isinstance(content, list) else ():
            if block["type"] != "tool_result" or block["tool_use_id"] in self._inherited_uses:
                continue
            shown, found = _show(block.get("content") or "")
            if found and not _agent(row):
                self._menu.note_found(found)
            failed = bool(block.get("is_error"))
            cancelled = failed and CANCELLED.match(shown.text) is not None
            yield ToolResult(seconds(row.get("timestamp")), block["tool_use_id"], shown, failed, cancelled)

    def _attachment(self, attachment: Json) -> Iterator[Metadata]:
        kind = attachment.get("type")
        if kind == "deferred_tools_delta":
            self._menu.announce(attachment)
            if (failed := attachment.get("failedMcpServers")) is not None:
                yield Metadata(missing_servers=[each["name"] for each in failed])
        elif kind == "deferred_tools_record":
            self._menu.define(attachment["entries"])

    def _stream_end(self, row: Json) -> Iterator[Event]:
        by_model = row.get("modelUsage") or {}
        for model, usage in by_model.items():
            if model.partition("[")[0] == self._model and usage.get("contextWindow"):
                yield Metadata(window=usage["contextWindow"])
        # The totals run on from turn to turn, and include what was spent before a resumed run began.
        if (spent := row.get("model_usage_since_last_result")) is not None:
            self._spent += spent.values()
            total, cost = _total_usage(self._spent), sum(each["costUSD"] for each in self._spent)
        else:
            total, cost = _total_usage(list(by_model.values())), row.get("total_cost_usd")
        if total is None and row.get("usage"):
            total = _usage(row["usage"])
        self._streamed_seconds += row.get("duration_ms", 0) / 1000
        yield Finished(seconds(row.get("written_at")), total, cost, self._streamed_seconds or None)


def _is_inherited(row: Json) -> bool:
    """A fork starts with a copy of another conversation, where those calls are counted."""
    return "forkedFrom" in row or row.get("requestSessionId") not in (None, row.get("sessionId"))


def _ends_turn(message: Json) -> bool:
    """Older versions may save no stop reason. A tool use that follows then takes the ending back."""
    stop, blocks = message.get("stop_reason"), message["content"]
    return stop == "end_turn" or (stop is None and bool(blocks) and blocks[-1]["type"] == "text")


def _agent(row: Json) -> str:
    if row.get("isSidechain"):
        return row.get("agentId") or "subagent"
    return row.get("parent_tool_use_id") or ""


def _identify(name: str, arguments: Json) -> tuple[ToolKind, str, str]:
    if key := split_name(name):
        return "tool", *key
    if name == RESOURCE_TOOL:
        return "resource", str(arguments.get("server", "")), str(arguments.get("uri", name))
    return "search" if name == SEARCH_TOOL else "builtin", "", name


def _show(content: Any) -> tuple[ModelContent, list[str]]:
    """A result's content, and the tools that it loads."""
    texts, images, found = [], [], []
    blocks: list[Json] = [{"type": "text", "text": content}] if isinstance(content, str) else content
    for block in blocks:
        if block["type"] == "text":
            texts.append(block["text"])
        elif block["type"] == "image" and "data" in block["source"]:
            images.append(block["source"]["data"])
        elif block["type"] == "tool_reference":
            found.append(block["tool_name"])
    text = "\n".join(texts + found)
    shown = ModelContent(text, images, WITHHELD.match(text) is not None, CUT.search(text) is not None)
    if NO_OUTPUT.fullmatch(text):
        shown.bare = ""
    return shown, found


def _usage(usage: Json, placeholder_output: bool = False) -> Usage:
    return Usage(
        int(usage["input_tokens"]),
        int(usage.get("cache_read_input_tokens") or 0),
        int(usage.get("cache_creation_input_tokens") or 0),
        None if placeholder_output else int(usage["output_tokens"]),
    )


def _total_usage(by_model: list[Json]) -> Usage | None:
    fields = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")
    return Usage(*(sum(usage[field] for usage in by_model) for field in fields)) if by_model else None
