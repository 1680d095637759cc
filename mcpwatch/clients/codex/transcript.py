"""Read a Codex rollout. The model calls MCP tools either directly or from a script that it writes."""

import json
import re
from collections.abc import Iterator
from typing import Any

from mcpwatch.clients.codex.menu import MenuTracker
from mcpwatch.clients.codex.results import direct_output, identifier, joined, output_parts, show_result
from mcpwatch.clients.codex.scripts import RESOURCE_TOOL, NestedCall, Script, share_out, split_output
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
from mcpwatch.clients.fields import MCP_PREFIX, full_name, seconds, split_name, string
from mcpwatch.jsontext import Json, compact
from mcpwatch.model import Usage

FAILED = re.compile(r"unsupported call: |err: |failed to parse function arguments|tool call error: ")
CANCELLED = re.compile(r"user (rejected|cancelled) MCP tool call|(Wall time: [^\n]*\n)?aborted by user")
LISTING_TOOLS = ("list_mcp_resources", "list_mcp_resource_templates")


def parent_thread(session_meta: Json) -> str | None:
    return string(session_meta.get("parent_thread_id"))


class CodexReader:
    def __init__(self) -> None:
        self._menu = MenuTracker()
        self._thread = ""
        self._agent = ""
        self._own_history_start = 0
        self._requests = 0
        self._has_usage_records = False
        self._last_total: Json | None = None
        self._script: Script | None = None
        self._awaits_script: set[str] = set()
        self._nested: list[NestedCall] = []
        self._direct_failed: dict[str, bool] = {}

    @property
    def _turn(self) -> str:
        # A response's own id is saved only after the calls that it made.
        return f"{self._thread}:{self._requests}"

    def read(self, row: Json) -> Iterator[Event]:
        kind, payload = row.get("type"), row.get("payload")
        # A subagent's file starts with a copy of its parent's history.
        if not isinstance(payload, dict) or 0 < row.get("ordinal", 0) < self._own_history_start:
            return
        time = seconds(row.get("timestamp"))
        if kind == "response_item":
            yield from self._response_item(payload, time)
        elif kind == "event_msg":
            yield from self._event(payload, time)
        elif kind == "token_usage_record":
            self._has_usage_records = True
            yield self._request(payload["usage"], time)
        elif kind == "session_meta" and not self._thread:
            yield self._introduce(payload, time)
        elif self._agent:
            return
        elif kind == "turn_context":
            yield Metadata(model=payload.get("model"))
        elif kind == "world_state" and (payload.get("full") or "tools" in payload["state"]):
            self._menu.note_state(payload["state"])
            yield self._menu.shown(time)
        elif kind == "compacted" and self._menu.forget_lookups():
            yield self._menu.shown(time)

    def _introduce(self, meta: Json, time: float | None) -> Metadata:
        self._thread = meta["id"]
        self._own_history_start = meta.get("subagent_history_start_ordinal") or 0
        if parent := parent_thread(meta):
            self._agent = self._thread
        return Metadata(
            time=seconds(meta.get("timestamp")) or time,
            conversation=meta.get("session_id") or parent or self._thread,
            cwd=meta.get("cwd"),
            version=meta.get("cli_version"),
            provider=meta.get("model_provider"),
        )

    def _request(self, usage: Json, time: float | None) -> ModelRequest:
        read, written = usage.get("cached_input_tokens") or 0, usage.get("cache_write_input_tokens")
        fresh = usage["input_tokens"] - read - (written or 0)
        request = ModelRequest(
            time, self._turn, self._agent, Usage(fresh, read, written, int(usage["output_tokens"]))
        )
        self._requests += 1
        return request

    def _event(self, event: Json, time: float | None) -> Iterator[Event]:
        kind = event.get("type")
        if kind == "item_completed" and event["item"].get("type") == "McpToolCall":
            yield from self._mcp_call(event, time)
        elif kind == "mcp_tool_call_end" and event["call_id"] in self._direct_failed:
            result = event["result"]
            self._direct_failed[event["call_id"]] = "Ok" not in result or bool(result["Ok"].get("isError"))
        elif kind == "token_count" and not self._has_usage_records and event.get("info"):
            # Older versions have only this event, and repeat it.
            if event["info"]["total_token_usage"] != self._last_total:
                self._last_total = event["info"]["total_token_usage"]
                yield self._request(event["info"]["last_token_usage"], time)
        elif kind == "task_started" and not self._agent:
            yield Metadata(window=event.get("model_context_window"))
        elif kind == "task_complete" and not self._agent and not event.get("error"):
            yield Finished(time)

    def _response_item(self, item: Json, time: float | None) -> Iterator[Event]:
        kind = item.get("type")
        if kind in ("function_call", "custom_tool_call"):
            yield from self._call(item, time)
        elif kind in ("function_call_output", "custom_tool_call_output"):
            if item["call_id"] in self._awaits_script:
                yield from self._script_output(item, time)
            else:
                yield self._direct_output(item, time)
        elif kind == "tool_search_call":
            yield self._use(
                time, item.get("call_id") or item["id"], "search", "", "tool_search", item["arguments"]
            )
        elif kind == "tool_search_output":
            yield ToolResult(
                time, item.get("call_id") or item["id"], ModelContent(compact(item["tools"])), False
            )
            if not self._agent:
                self._menu.note_search(item["tools"])
                yield self._menu.shown(time)
        elif kind == "message" and item.get("role") == "assistant":
            yield AgentText(time, self._turn, self._agent, joined(output_parts(item["content"])).text)
        elif kind == "additional_tools":
            self._menu.note_own_tools(item["tools"])

    def _use(
        self, time: float | None, id: str, kind: ToolKind, server: str, tool: str, arguments: Any
    ) -> ToolUse:
        return ToolUse(time, id, self._turn, self._agent, kind, server, tool, arguments)

    def _call(self, item: Json, time: float | None) -> Iterator[Event]:
        id, name, namespace = item["call_id"], item["name"], item.get("namespace") or ""
        if name == "exec" and "input" in item:
            self._script = Script(id, item["input"], self._turn, time)
            self._awaits_script.add(id)
            return
        arguments = item["input"] if "input" in item else _parsed(item["arguments"])
        if name == "wait" and self._script and "cell_id" in arguments:
            self._awaits_script.add(id)
            return
        if namespace.startswith(MCP_PREFIX):
            name = f"{namespace.removesuffix('__')}__{name}"
        self._direct_failed[id] = False
        use = self._use(time, id, *_identify(name, arguments), arguments)
        if use.kind == "tool" and not self._agent and self._menu.note_called(use.server, use.tool):
            yield self._menu.shown(time)
        yield use

    def _direct_output(self, item: Json, time: float | None) -> ToolResult:
        shown = direct_output(item["output"])
        failed = self._direct_failed.pop(item["call_id"], False) or FAILED.match(shown.said) is not None
        return ToolResult(time, item["call_id"], shown, failed, CANCELLED.match(shown.said) is not None)

    def _mcp_call(self, event: Json, time: float | None) -> Iterator[Event]:
        item = event["item"]
        id, tool, arguments = item["id"], identifier(item["tool"]), item.get("arguments")
        failed = item.get("status") != "completed"
        if id in self._direct_failed:
            self._direct_failed[id] = failed
        elif self._script and tool not in LISTING_TOOLS:
            name = tool if tool == RESOURCE_TOOL else full_name(identifier(item["server"]), tool)
            start = event["started_at_ms"] / 1000 if event.get("started_at_ms") else time
            yield ToolUse(start, id, self._script.turn, self._agent, *_identify(name, arguments), arguments)
            sent = item.get("result") or {"content": [{"type": "text", "text": item["error"]["message"]}]}
            shown = show_result(sent)
            result = ToolResult(time, id, shown, failed, failed and CANCELLED.match(shown.text) is not None)
            self._nested.append(NestedCall(result, sent))
            yield result

    def _script_output(self, item: Json, time: float | None) -> Iterator[Event]:
        id, script = item["call_id"], self._script
        self._awaits_script.remove(id)
        header, state, printed = split_output(item["output"])
        if script is None or (state == "running" and not printed):
            return
        calls, self._nested = self._nested, []
        own = share_out(printed, calls, keep_rest=script.does_other_work)
        if calls and not own:
            calls[0].parts.insert(0, header)
        yield from (call.settled() for call in calls)
        if calls and not own:
            return
        shown = joined([header, *own])
        shown.bare = joined(own).text
        use = ToolUse(script.time, id, script.turn, self._agent, "builtin", "", "exec", script.source)
        if refused := script.refused_call(shown.bare):
            use.kind, (use.server, use.tool, use.arguments) = "tool", refused
        elif script.looks_up_tools:
            use.kind = "search"
        yield use
        yield ToolResult(time, id, shown, state == "failed", CANCELLED.match(shown.bare) is not None)
        if use.kind == "search" and not self._agent:
            self._menu.note_printout(shown.bare)
            yield self._menu.shown(time)


def _parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments or "{}")
    except ValueError:
        return arguments


def _identify(name: str, arguments: Any) -> tuple[ToolKind, str, str]:
    if key := split_name(name):
        return "tool", identifier(key[0]), identifier(key[1])
    if name == RESOURCE_TOOL and isinstance(arguments, dict):
        return "resource", identifier(str(arguments.get("server", ""))), str(arguments.get("uri", name))
    return "builtin", "", name
