"""What Codex shows the model, and where it keeps its transcripts."""

from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from mcpwatch.clients.base import Client, TranscriptReader, WireKeys
from mcpwatch.clients.codex.menu import namespace_line
from mcpwatch.clients.codex.results import identifier, show_result
from mcpwatch.clients.codex.transcript import CodexReader, parent_thread
from mcpwatch.clients.events import MenuShown, ModelContent
from mcpwatch.clients.fields import MCP_PREFIX, Openings, client_folder, definition, string
from mcpwatch.clients.offspring import Offspring
from mcpwatch.jsontext import Json

KEPT_KEYWORDS = ("type", "description", "enum", "required", "$ref", "minItems")
HOLDS_SCHEMAS = ("items", "anyOf", "oneOf", "allOf", "additionalProperties")
HOLDS_NAMED_SCHEMAS = ("properties", "$defs", "definitions")
SCRIPT_CALL_PREFIX = "exec-"


class Codex(Client):
    name = "codex"
    wire_name = "codex-mcp-client"

    def __init__(self) -> None:
        self._threads = Openings(_thread_and_parent)
        self._subagents = Offspring("rollout-*.jsonl", lambda path: self._threads[path][1])

    def wire_keys(self, meta: Json) -> WireKeys:
        call = string(meta.get("callId"))
        # Outside a script every call is an item of its own, even beside its siblings.
        in_script = call is not None and call.startswith(SCRIPT_CALL_PREFIX)
        turn = string(meta.get("itemId")) if in_script else None
        # A subagent has a thread of its own within its parent's session.
        return WireKeys(call, turn, string(meta.get("sessionId")) or string(meta.get("threadId")))

    def tool_name(self, listed_name: str) -> str:
        return identifier(listed_name)

    def show_result(self, result: Json, tool: Json | None = None) -> ModelContent:
        return show_result(result)

    def show_menu(self, menus: dict[str, list[Json]], used: set[tuple[str, str]]) -> MenuShown:
        menu = MenuShown(None, deferral=True)
        for server, tools in menus.items():
            namespace = MCP_PREFIX + identifier(server)
            menu.texts[server] = namespace_line(namespace, f"Tools in the {namespace} namespace.")
            for tool in tools:
                key = (server, identifier(tool["name"]))
                if (server, tool["name"]) in used:
                    menu.definitions[key] = self.show_definition(server, tool)
                else:
                    menu.deferred.append(key)
        return menu

    def show_definition(self, server: str, tool: Json) -> Json:
        return definition(identifier(tool["name"]), tool.get("description"), _trim(tool.get("inputSchema")))

    def transcripts(self) -> Iterator[Path]:
        saved = client_folder("CODEX_HOME", "~/.codex").glob("sessions/*/*/*/rollout-*.jsonl")
        return (path for path in saved if self._threads[path][1] is None)

    def companions(self, transcript: Path) -> list[Path]:
        days, family = _days_active(transcript), [transcript]
        for member in family:
            if thread := self._threads[member][0]:
                family += [
                    path for day in days for path in self._subagents.of(thread, day) if path not in family
                ]
        return sorted(family[1:])

    def is_transcript(self, first_rows: list[Json]) -> bool:
        return any(
            row.get("type") in ("session_meta", "response_item") and "payload" in row for row in first_rows
        )

    def reader(self) -> TranscriptReader:
        return CodexReader()


def _thread_and_parent(row: Json) -> tuple[str, str | None]:
    meta = row.get("payload")
    return (str(meta.get("id")), parent_thread(meta)) if isinstance(meta, dict) else ("", None)


def _days_active(transcript: Path) -> list[Path]:
    """The folders for the days from a thread's start to just after its last change."""
    folder = transcript.absolute().parent
    try:
        first = date.fromisoformat("-".join(folder.parts[-3:]))
        days = (date.fromtimestamp(transcript.stat().st_mtime) - first).days + 1
    except (OSError, ValueError):
        return [folder]
    return [folder, *(folder.parents[2] / f"{first + timedelta(day + 1):%Y/%m/%d}" for day in range(days))]


def _trim(schema: Any) -> Any:
    """Codex keeps a schema's shape and drops its limits, defaults, formats and examples."""
    if isinstance(schema, list):
        return [_trim(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    kept: Json = {"type": "string", "enum": [schema["const"]]} if "const" in schema else {}
    for keyword, value in schema.items():
        if keyword in KEPT_KEYWORDS:
            kept[keyword] = value
        elif keyword in HOLDS_SCHEMAS:
            kept[keyword] = _trim(value)
        elif keyword in HOLDS_NAMED_SCHEMAS and isinstance(value, dict):
            kept[keyword] = {name: _trim(each) for name, each in value.items()}
    return {"properties": {}} | kept if kept.get("type") == "object" else kept
