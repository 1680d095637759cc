"""Read Claude Code's saved transcripts and its stream-json output, which share their messages."""

import re
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from mcpwatch.clients.claude_code import rows
from mcpwatch.clients.claude_code.copies import copied_row_keys, named_origins, row_keys
from mcpwatch.clients.claude_code.menu import SEARCH_TOOL, MenuTracker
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
from mcpwatch.clients.fields import as_text, seconds, split_name
from mcpwatch.clients.rows import RowReader
from mcpwatch.clients.transcript import Transcript
from mcpwatch.jsontext import as_object, validate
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
# Text that the client puts in a user's message.
INJECTED = re.compile(
    r"<(system-reminder|(?:local-command|ide|bash)[-_][\w-]+|command-message|task-notification"
    r"|user-prompt-submit-hook)>"
    r".*?(</\1>|\Z)|\A\[Request interrupted by user.*",
    re.DOTALL,
)
SLASH_COMMAND = re.compile(
    r"<command-name>([^<]*)</command-name>\s*(?:<command-args>(.*)</command-args>)?", re.S
)
SIDE_REQUESTS = ("advisor_message", "compaction")


class ClaudeCodeReader(RowReader):
    """The events of one file. A stream holds its subagents' rows too."""

    def __init__(self, transcript: Transcript | None) -> None:
        self._transcript = transcript
        self._conversation = transcript.conversation if transcript else None
        self._copied: set[Hashable] | None = None
        self._menu = MenuTracker()
        self._has_conversation = False
        self._has_folder = False
        self._provider: str | None = None
        self._idle = False
        self._is_fork = False
        self._copied_uses: set[str | None] = set()
        self._unnamed = 0
        self._last_usage: object = None
        self._compaction = rows.SideRequest()  # the latest one sent
        self._spent: list[rows.ModelTotals] = []
        self._streamed_seconds = 0.0

    def _events(self, line: bytes) -> Iterator[Event]:
        row = rows.decode_row(line)
        if not self._has_folder:
            yield from self._metadata(row)
        if isinstance(row, rows.Assistant):
            yield from self._reply(row)
        elif isinstance(row, rows.User):
            yield from self._user(row)
        elif isinstance(row, rows.System):
            yield from self._system(row)
        elif isinstance(row, rows.StreamResult):
            yield from self._stream_end(row)
        elif row.agent and not self.is_subagent:
            return
        elif isinstance(row, rows.Attachment):
            yield from self._attachment(row)
        elif isinstance(row, rows.Request):
            self._menu.note_request(row)
        elif isinstance(row, rows.RequestShape):
            self._menu.note_shape(row)
        elif row.agent:
            return
        elif isinstance(row, rows.Route) and row.provider != self._provider:
            self._provider = row.provider
            yield Metadata(provider=row.provider)
        elif isinstance(row, rows.CostState) and self._idle and not self._is_fork:
            cost = None if row.hasUnknownModelCost else row.totalCostUSD
            yield Finished(None, _total_usage(row.modelUsage.values()), cost, row.totalDuration / 1000)

    def _metadata(self, row: rows.Row) -> Iterator[Metadata]:
        conversation = row.sessionId or row.session_id
        if conversation and (row.cwd or not self._has_conversation):
            self._has_conversation, self._has_folder = True, bool(row.cwd)
            self.is_subagent = bool(row.isSidechain or (row.agentId and not row.cwd))
            version = row.version or row.claude_code_version
            self._menu.note_version(version or "")
            time = None if row.cwd and self._is_copy(row) else seconds(row.timestamp or row.written_at)
            yield Metadata(time, self._conversation or conversation, row.cwd, version)

    def _is_copy(self, row: rows.Row) -> bool:
        if self._copied is None:  # a copy is written all at once, so by now it is there
            self._copied = copied_row_keys(self._transcript) if self._transcript else set()
        return bool(self._copied) and not self._copied.isdisjoint(row_keys(row))

    def _reply(self, row: rows.Assistant) -> Iterator[Event]:
        message, blocks = row.message, _blocks(row.message.content)
        if message.model == LOCAL_MODEL:
            return
        if self._is_copy(row):
            self._is_fork = True
            self._copied_uses.update(block.id for block in blocks)
            if any(block.type == "tool_use" and split_name(block.name) for block in blocks):
                yield Metadata(has_copied_calls=True)
            return
        if row.forkedFrom or row.requestSessionId:
            self._is_fork |= bool(named_origins(row, row.sessionId))
        time, agent = seconds(row.timestamp), row.agent
        message_id = turn = message.id or row.requestId or self._new_id(row)
        # Where several requests stand behind one message, the last one made its calls.
        if isinstance(steps := as_object(message.usage).get("iterations"), list) and len(steps) > 1:
            turn = f"{message_id}:{len(steps) - 1}"
        uses = [
            ToolUse(time, block.id or self._new_id(row), turn, agent, *_identify(block), block.input)
            for block in blocks
            if block.type == "tool_use"
        ]
        if self._copied_uses:  # a local model may repeat an id
            self._copied_uses.difference_update(use.id for use in uses)
        if message.model != self.model:
            yield from self._use_model(message.model, agent)
        if not agent or self.is_subagent:
            self._menu.note_reply(row.requestRef)
            for use in uses:
                if use.kind == "tool":
                    self._menu.note_called((use.server, use.tool))
            if menu := self._menu.take_change(time, agent):
                yield menu
        for block in blocks:
            if block.type == "text" and block.text:
                yield AgentText(time, turn, agent, block.text)
        yield from uses
        if message.usage and (message_id, message.usage) != self._last_usage:  # each block repeats it
            self._last_usage = message_id, message.usage
            yield from _requests(row, message_id, time)
        if not agent and not row.session_id:
            # Older versions may save no stop reason. A tool use that follows then takes the ending back.
            ends_in_text = bool(blocks) and blocks[-1].type == "text"
            self._idle = message.stop_reason == "end_turn" or (message.stop_reason is None and ends_in_text)
            if self._idle:
                yield Finished(time)

    def _new_id(self, row: rows.Row) -> str:
        self._unnamed += 1
        return f"{row.sessionId or row.session_id}:{row.agent}:{self._unnamed}"

    def _user(self, row: rows.User) -> Iterator[Event]:
        blocks, is_copy = _blocks(row.message.content), self._is_copy(row)
        results = [block for block in blocks if block.type == "tool_result"]
        for block in results:
            shown, found = _show(block.content)
            if found and (self.is_subagent or not row.agent):
                self._menu.note_found(found)
            if block.tool_use_id and block.tool_use_id not in self._copied_uses:
                failed = bool(block.is_error)
                cancelled = failed and CANCELLED.match(shown.text) is not None
                yield ToolResult(seconds(row.timestamp), block.tool_use_id, shown, failed, cancelled)
        if not (results or is_copy or row.isMeta or row.isSynthetic or row.isCompactSummary):
            yield from _prompt(row, "\n".join(block.text for block in blocks if block.text))

    def _system(self, row: rows.System) -> Iterator[Event]:
        if row.subtype == "compact_boundary" and not self._is_copy(row):
            yield Compacted(
                seconds(row.timestamp), row.agent, "preservedSegment" in as_object(row.compactMetadata)
            )
        elif row.subtype == "init" and not row.agent:
            self._menu.start_stream(validate(row.tools, list[str]))
            self.model = self.model or row.model
            failed = [server.name for server in row.mcp_servers if server.status == "failed"]
            yield Metadata(model=row.model, missing_servers=failed)

    def _attachment(self, row: rows.Attachment) -> Iterator[Event]:
        body = row.attachment
        if body.type == "deferred_tools_delta":
            self._menu.announce(body)
            if body.failedMcpServers is not None and not row.agent:
                yield Metadata(missing_servers=[server.name for server in body.failedMcpServers])
        elif body.type == "mcp_instructions_delta":
            self._menu.instruct(body)
        elif body.type == "deferred_tools_record":
            self._menu.define(validate(body.entries, list[rows.ToolDefinition]))
        elif body.type == "model_call" and body.source == "compact":
            yield from self._compaction_request(row)
        elif (
            body.type == "queued_command" and body.commandMode in (None, "prompt") and not self._is_copy(row)
        ):
            yield from _prompt(row, as_text(body.prompt))  # typed while the agent was working

    def _compaction_request(self, row: rows.Attachment) -> Iterator[ModelRequest]:
        """One row says what was sent, and a later one what it used."""
        if row.attachment.sent:
            self._compaction = validate(row.attachment.sent, rows.SideRequest)
        if (reply := validate(row.attachment.came or {}, rows.SideReply)).usage:
            sent = self._compaction
            yield ModelRequest(
                seconds(row.timestamp),
                reply.requestId or self._new_id(row),
                sent.rows.runs[0].agentId if sent.rows.runs else "",
                _usage(reply.usage),
                sent.model,
                cache_write_1h=_written_for_an_hour(reply.usage),
                is_side=True,
                resends_context=True,
            )

    def _stream_end(self, row: rows.StreamResult) -> Iterator[Event]:
        by_model = row.modelUsage or {}
        for model, totals in by_model.items():
            if model.partition("[")[0] == self.model and totals.contextWindow:
                yield Metadata(window=totals.contextWindow)
        total, cost = _total_usage(by_model.values()), row.total_cost_usd
        # Those totals run on from turn to turn, and include what was spent before a resumed run began.
        if row.model_usage_since_last_result is not None:
            self._spent += row.model_usage_since_last_result.values()
            total, cost = _total_usage(self._spent), sum(each.costUSD for each in self._spent)
        if total is None and row.usage:
            total = _usage(validate(row.usage, rows.RequestUsage))
        self._streamed_seconds += row.duration_ms / 1000
        yield Finished(seconds(row.written_at), total, cost, self._streamed_seconds or None)


def _requests(row: rows.Assistant, message_id: str, time: float | None) -> Iterator[Event]:
    usage = validate(row.message.usage, rows.RequestUsage)
    steps = usage.iterations if usage.iterations and len(usage.iterations) > 1 else [usage]
    for number, step in enumerate(steps):
        counts = _usage(
            step, has_output=not row.session_id or step is not usage
        )  # a stream's is a placeholder
        yield ModelRequest(
            time,
            f"{message_id}:{number}" if number else message_id,
            row.agent,
            counts,
            step.model or row.message.model,
            cache_write_1h=_written_for_an_hour(step),
            is_side=step.type in SIDE_REQUESTS,
            resends_context=step.type == "compaction",
        )
        if step.type == "compaction":
            yield Compacted(time, row.agent)


def _prompt(row: rows.Row, text: str) -> Iterator[Prompt]:
    text = INJECTED.sub("", text).strip()
    if command := SLASH_COMMAND.match(text):  # one without arguments, such as /clear, asks for nothing
        text = f"{command[1]} {command[2]}" if command[2] else ""
    if text:
        yield Prompt(seconds(row.timestamp), row.agent, text)


def _blocks(content: Any) -> list[rows.Block]:
    return content if isinstance(content, list) else [rows.Block("text", as_text(content))]


def _identify(use: rows.Block) -> tuple[ToolKind, str, str]:
    if key := split_name(use.name):
        return "tool", *key
    if use.name == RESOURCE_TOOL:
        arguments = as_object(use.input)
        return "resource", as_text(arguments.get("server")), as_text(arguments.get("uri")) or use.name
    return "search" if use.name == SEARCH_TOOL else "builtin", "", use.name


def _show(content: Any) -> tuple[ModelContent, list[str]]:
    """A result's content, and the tools that it loads."""
    texts, images, found = [], [], []
    for block in _blocks(content):
        if block.type == "text":
            texts.append(block.text)
        elif block.type == "image" and isinstance(block.source, rows.ImageSource) and block.source.data:
            images.append(block.source.data)
        elif block.type == "tool_reference":
            found.append(block.tool_name)
    text = "\n".join(texts + found)
    is_cut = ("truncated] " in text or "[OUTPUT TRUNC" in text) and CUT.search(
        text
    ) is not None  # `in` is quicker
    shown = ModelContent(text, images, WITHHELD.match(text) is not None, is_cut)
    if NO_OUTPUT.fullmatch(text):
        shown.unwrapped = ""
    return shown, found


def _usage(usage: rows.RequestUsage, has_output: bool = True) -> Usage:
    read, written = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
    return Usage(usage.input_tokens, read, written, usage.output_tokens if has_output else None)


def _written_for_an_hour(usage: rows.RequestUsage) -> int:
    for_an_hour = usage.cache_creation.ephemeral_1h_input_tokens if usage.cache_creation else 0
    return min(for_an_hour, usage.cache_creation_input_tokens or 0)


def _total_usage(by_model: Iterable[rows.ModelTotals]) -> Usage | None:
    counts = [
        (each.inputTokens, each.cacheReadInputTokens, each.cacheCreationInputTokens, each.outputTokens)
        for each in by_model
    ]
    return Usage(*map(sum, zip(*counts, strict=True))) if counts else None
