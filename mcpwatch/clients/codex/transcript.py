"""Read a Codex rollout. The model calls MCP tools either directly or from a script that it writes."""

import json
import re
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

from mcpwatch.clients.codex import rows
from mcpwatch.clients.codex.menu import MenuTracker
from mcpwatch.clients.codex.results import (
    APPS_SERVER,
    direct_output,
    identifier,
    joined,
    output_parts,
    show_result,
    tool_key,
)
from mcpwatch.clients.codex.scripts import RESOURCE_TOOL, NestedCall, Script, share_out, split_output
from mcpwatch.clients.codex.threads import copied_row_keys, row_key
from mcpwatch.clients.events import (
    AgentText,
    Compacted,
    Event,
    Finished,
    MenuShown,
    Metadata,
    ModelContent,
    ModelRequest,
    Prompt,
    ToolKind,
    ToolResult,
    ToolUse,
)
from mcpwatch.clients.fields import as_text, seconds, usage_including_cache
from mcpwatch.clients.rows import RowReader
from mcpwatch.clients.transcript import Transcript
from mcpwatch.jsontext import as_object, compact

FAILED = re.compile(r"unsupported call: |err: |failed to parse function arguments|tool call error: ")
CANCELLED = re.compile(r"user (rejected|cancelled) MCP tool call|(Wall time: [^\n]*\n)?aborted by user")
LISTING_TOOLS = ("list_mcp_resources", "list_mcp_resource_templates")


class CodexReader(RowReader):
    """The events of one thread."""

    def __init__(self, transcript: Transcript | None) -> None:
        self._transcript = transcript
        self._menu = MenuTracker()
        self._thread = ""
        self._agent = ""
        self._own_history_start = 0
        self._copied: set[Hashable] = set()  # emptied where the thread's own history begins
        self._is_copying = False
        self._requests = 0
        self._unnamed = 0
        self._has_usage_records = False
        self._last_total: rows.TokenCounts | None = None
        self._last_prompt: tuple[str, str] | None = None
        self._reply: str | None = ""  # the text of the current request, or None if it made calls
        self._last_request: tuple[ModelRequest, str | None] | None = None  # with its reply
        self._script: Script | None = None
        self._awaits_script: set[str] = set()
        self._nested: list[NestedCall] = []
        self._direct_failed: dict[str, bool] = {}

    @property
    def _turn(self) -> str:
        # A response's own id is saved only after the calls that it made.
        return f"{self._thread}:{self._requests}"

    def _events(self, line: bytes) -> Iterator[Event]:
        row, payload = rows.decode_row(line)
        if payload is None or 0 < (row.ordinal or 0) < self._own_history_start:
            return
        if self._copied and (key := row_key(payload)):
            self._is_copying = key in self._copied
            if not self._is_copying:
                self._copied = set()
        for event in self._interpret(payload, seconds(row.timestamp)):
            # A copy still sets the model, the menu and the running totals.
            if not self._is_copying or isinstance(event, Metadata | MenuShown):
                yield event
            elif isinstance(event, ToolUse) and event.kind == "tool":
                yield Metadata(has_copied_calls=True)

    def _interpret(self, payload: object, time: float | None) -> Iterator[Event]:
        match payload:
            case rows.Call():
                yield from self._call(payload, time)
            case rows.CallOutput() if payload.call_id in self._awaits_script:
                yield from self._script_output(payload, time)
            case rows.CallOutput():
                shown = direct_output(payload.output)
                failed = self._direct_failed.pop(payload.call_id, False) or bool(
                    FAILED.match(shown.tool_text)
                )
                yield ToolResult(time, payload.call_id, shown, failed, bool(CANCELLED.match(shown.tool_text)))
            case rows.McpCallCompleted():
                start = payload.started_at_ms / 1000 if payload.started_at_ms else time
                yield from self._mcp_call(payload.item, start, time)
            case rows.McpCallEnd():
                yield from self._mcp_call(_as_item(payload), _start(payload, time), time)
            case rows.UsageRecord():
                self._has_usage_records = True
                yield self._request(payload.usage, payload.model, time)
            case rows.TokenCount(info=info) if info and not self._has_usage_records:
                is_new, self._last_total = info.total_token_usage != self._last_total, info.total_token_usage
                if is_new and info.last_token_usage.input_tokens:
                    yield self._request(info.last_token_usage, None, time)
            case rows.Message(role="assistant") if text := _text(payload):
                self._reply = None if self._reply is None else text
                yield AgentText(time, self._turn, self._agent, text)
            case rows.Message(type="agent_message") if self._agent:
                yield from self._prompt(_text(payload), time)
            case rows.UserMessageCompleted():
                yield from self._prompt(_text(payload.item), time)
            case rows.UserMessage():
                yield from self._prompt(payload.message, time)
            case rows.ToolList(type="additional_tools"):
                self._menu.note_own_tools(payload.tools)
            case rows.ToolList():
                yield ToolResult(
                    time, payload.call_id or payload.id or "", ModelContent(compact(payload.tools)), False
                )
                if not self._agent:
                    self._menu.note_search(payload.tools)
                    yield self._menu.shown(time)
            case rows.Compaction():
                yield from self._compaction(payload.message or "", time)
            case rows.SessionMeta() if not self._thread:
                yield self._metadata(payload, time)
            case rows.TurnContext():
                yield from self._use_model(payload.model, self._agent)
            case rows.TaskStarted() if not self._agent:
                yield Metadata(window=payload.model_context_window)
            case rows.TaskComplete() if not self._agent and not payload.error:
                yield Finished(time)
            case rows.WorldState() if not self._agent and (payload.full or payload.state.tools is not None):
                self._menu.note_namespaces(payload.state.tools or {})
                yield self._menu.shown(time)

    def _metadata(self, meta: rows.SessionMeta, time: float | None) -> Metadata:
        self._thread, self.is_subagent = meta.id, bool(meta.parent)
        self._agent = meta.id if meta.parent else ""
        self._own_history_start = meta.subagent_history_start_ordinal or 0
        conversation = meta.session_id or meta.parent or meta.id
        if self._transcript:
            conversation = self._transcript.conversation
            if (meta.forked_from_id or meta.parent) and not self._own_history_start:
                self._copied = copied_row_keys(self._transcript.key.path)
        time = seconds(meta.timestamp) or time
        return Metadata(time, conversation, meta.cwd, meta.cli_version, provider=meta.model_provider)

    def _prompt(self, text: str, time: float | None) -> Iterator[Prompt]:
        if text and (self._turn, text) != self._last_prompt:  # some versions save it in two forms
            self._last_prompt = self._turn, text
            yield Prompt(time, self._agent, text)

    def _request(self, counts: rows.TokenCounts, model: str | None, time: float | None) -> ModelRequest:
        read, written = counts.cached_input_tokens or 0, counts.cache_write_input_tokens
        usage = usage_including_cache(counts.input_tokens, read, written, counts.output_tokens)
        request = ModelRequest(time, self._turn, self._agent, usage, model or self.model)
        self._last_request = None if self._is_copying else (request, self._reply)
        self._reply = ""
        self._requests += 1
        return request

    def _compaction(self, summary: str, time: float | None) -> Iterator[Event]:
        request, reply = self._last_request or (None, None)
        if request and reply is not None and reply in summary:  # that request wrote the summary
            yield replace(request, is_side=True)
        self._last_request = None
        yield Compacted(time, self._agent)
        if self._menu.forget_lookups() and not self._agent:
            yield self._menu.shown(time)

    def _call(self, call: rows.Call, time: float | None) -> Iterator[Event]:
        self._reply = None
        if not (id := call.call_id or call.id):
            self._unnamed += 1
            id = f"{self._turn}:{self._unnamed}"
        if call.type == "tool_search_call":
            yield ToolUse(time, id, self._turn, self._agent, "search", "", "tool_search", call.arguments)
            return
        if call.name == "exec" and call.input is not None:
            self._script = Script(id, call.input, self._turn, time)
            self._awaits_script.add(id)
            return
        arguments = _parsed(call.arguments) if call.input is None else call.input
        if call.name == "wait" and self._script and "cell_id" in as_object(arguments):
            self._awaits_script.add(id)
            return
        self._direct_failed[id] = False
        kind, server, tool = _identify(tool_key(call.namespace or "", call.name), call.name, arguments)
        if kind == "tool" and not self._agent and self._menu.note_called(server, tool):
            yield self._menu.shown(time)
        yield ToolUse(time, id, self._turn, self._agent, kind, server, tool, arguments)

    def _mcp_call(self, call: rows.McpCall, start: float | None, time: float | None) -> Iterator[Event]:
        failed = call.status != "completed"
        if call.id in self._direct_failed:
            self._direct_failed[call.id] = failed
        elif self._script and call.tool and call.tool not in LISTING_TOOLS:
            tool = call.tool if call.server == APPS_SERVER else identifier(call.tool)
            key = None if tool == RESOURCE_TOOL else (identifier(call.server), tool)
            called = _identify(key, tool, call.arguments)
            yield ToolUse(start, call.id, self._script.turn, self._agent, *called, call.arguments)
            error = as_text(call.error) or as_text(as_object(call.error).get("message"))
            sent = call.result or {"content": [{"type": "text", "text": error}]}
            shown = show_result(sent)
            result = ToolResult(time, call.id, shown, failed, failed and bool(CANCELLED.match(shown.text)))
            self._nested.append(NestedCall(result, sent))
            yield result

    def _script_output(self, output: rows.CallOutput, time: float | None) -> Iterator[Event]:
        id, script = output.call_id, self._script
        self._awaits_script.remove(id)
        header, state, printed = split_output(output.output)
        if script is None or (state == "running" and not printed):
            return
        calls, self._nested = self._nested, []
        own = share_out(printed, calls, keep_rest=script.does_other_work)
        if calls and not own:
            calls[0].parts.insert(0, header)
        yield from (call.as_printed() for call in calls)
        if calls and not own:
            return
        shown = joined([header, *own])
        shown.unwrapped = text = joined(own).text
        use = ToolUse(script.time, id, script.turn, self._agent, "builtin", "", "exec", script.source)
        if refused := script.refused_call(text):
            use.kind, (use.server, use.tool, use.arguments) = "tool", refused
        elif script.looks_up_tools:
            use.kind = "search"
        yield use
        yield ToolResult(time, id, shown, state == "failed", bool(CANCELLED.match(text)))
        if use.kind == "search" and not self._agent:
            self._menu.note_printout(text)
            yield self._menu.shown(time)


def _as_item(end: rows.McpCallEnd) -> rows.McpCall:
    call, result = end.invocation or rows.Invocation("", ""), as_object(end.result, "Ok")
    status = "completed" if "Ok" in end.result and not result.get("isError") else "failed"
    error = end.result.get("Err")
    return rows.McpCall(
        call.server, call.tool, call.arguments, id=end.call_id, status=status, result=result, error=error
    )


def _start(end: rows.McpCallEnd, time: float | None) -> float | None:
    return time and max(0.0, time - end.duration.secs - end.duration.nanos / 1e9) if end.duration else time


def _text(message: rows.Message) -> str:
    return joined(output_parts(message.content)).text


def _parsed(arguments: Any) -> Any:
    try:
        return json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
    except ValueError:
        return arguments


def _identify(key: tuple[str, str] | None, name: str, arguments: Any) -> tuple[ToolKind, str, str]:
    if key:
        return "tool", *key
    if name == RESOURCE_TOOL and isinstance(arguments, dict):
        return "resource", identifier(as_text(arguments.get("server"))), as_text(arguments.get("uri")) or name
    return "builtin", "", name
