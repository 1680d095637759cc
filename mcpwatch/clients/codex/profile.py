"""What Codex shows the model, and where it keeps its transcripts."""

from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from mcpwatch.clients.base import HEAD_ROWS, Client, WireKeys
from mcpwatch.clients.codex import threads
from mcpwatch.clients.codex.menu import namespace_line
from mcpwatch.clients.codex.results import identifier, show_result
from mcpwatch.clients.codex.transcript import CodexReader
from mcpwatch.clients.events import MenuShown, ModelContent
from mcpwatch.clients.fields import MCP_PREFIX, as_text, client_folder, definition, listed_name
from mcpwatch.clients.rows import RowReader, file_stamp, last_time, lines_of
from mcpwatch.clients.settings import SettingsScope, merged, strings
from mcpwatch.clients.transcript import Transcript
from mcpwatch.jsontext import Json

KEPT_KEYWORDS = ("type", "description", "enum", "required", "$ref", "minItems")
HOLDS_SCHEMAS = ("items", "anyOf", "oneOf", "allOf", "additionalProperties")
HOLDS_NAMED_SCHEMAS = ("properties", "$defs", "definitions")
SCRIPT_CALL_PREFIX = "exec-"


class Codex(Client):
    """Defers its menu by server, and mostly calls tools from scripts."""

    name = "codex"
    wire_name = "codex-mcp-client"
    usual_model = "gpt-5.5"

    def wire_keys(self, meta: Json) -> WireKeys:
        call, item, session, thread = (
            as_text(meta.get(key)) or None for key in ("callId", "itemId", "sessionId", "threadId")
        )
        # Outside a script every call is an item of its own, even beside its siblings.
        in_script = call is not None and call.startswith(SCRIPT_CALL_PREFIX)
        # A subagent has a thread of its own within its parent's session.
        return WireKeys(call, item if in_script else None, session or thread)

    def tool_name(self, listed_name: str) -> str:
        return identifier(listed_name)

    def _show_result(self, result: Json, tool: Json | None) -> ModelContent:
        return show_result(result)

    def show_menu(self, menus: dict[str, list[Json]], used: set[tuple[str, str]]) -> MenuShown:
        menu = MenuShown(None, deferral=True)
        for server, tools in menus.items():
            namespace = MCP_PREFIX + identifier(server)
            menu.texts[server] = namespace_line(namespace, f"Tools in the {namespace} namespace.")
            for tool in tools:
                key = (server, identifier(listed_name(tool)))
                if (server, listed_name(tool)) in used:
                    menu.definitions[key] = self.show_definition(server, tool)
                else:
                    menu.deferred.append(key)
        return menu

    def show_definition(self, server: str, tool: Json) -> Json:
        return definition(
            identifier(listed_name(tool)), tool.get("description"), _trim(tool.get("inputSchema"))
        )

    def tool_filter(self, server: str, scope: SettingsScope) -> Callable[[str], bool]:
        user = scope.user_folder(_home(), "config.toml") / "config.toml"
        entry = merged(scope.read([user], ".codex/config.toml"), "mcp_servers", server)
        enabled, disabled = entry.get("enabled_tools"), strings(entry.get("disabled_tools"))
        return lambda tool: tool not in disabled and (enabled is None or tool in strings(enabled))

    def _saved_files(self) -> Iterator[Path]:
        folders = ("sessions/*/*/*", threads.ARCHIVE)
        return chain.from_iterable(_home().glob(f"{folder}/{threads.ROLLOUTS}") for folder in folders)

    def _is_main(self, path: Path) -> bool:
        return threads.is_current(path) and not threads.is_subagent(path)

    def family(self, transcript: Transcript) -> str:
        return threads.first_ancestor(transcript.key.path)

    def describe(self, path: Path, first_rows: list[bytes]) -> Transcript:
        found = super().describe(path, first_rows)
        root = (
            threads.root_thread(path) if found.is_subagent and b'"session_id"' not in first_rows[0] else None
        )
        return found._replace(conversation=root or found.conversation)

    def subagents(self, transcript: Transcript) -> list[Transcript]:
        path = transcript.key.path
        stamp = file_stamp(path)
        ended = max(stamp[1] / 1e9 if stamp else 0, last_time(path, stamp) or 0)
        files = threads.subagent_files(path, transcript.started or ended, ended)
        found = (self.describe(file, list(lines_of(file, HEAD_ROWS))) for file in files)
        return [each._replace(conversation=transcript.conversation) for each in found]

    def relatives(self, transcript: Transcript) -> list[Path]:
        return [] if transcript.is_subagent else threads.sources_of(transcript.key.path)

    def is_transcript(self, first_rows: list[Json]) -> bool:
        return any(
            row.get("type") in ("session_meta", "response_item") and "payload" in row for row in first_rows
        )

    def reader(self, transcript: Transcript | None) -> RowReader:
        return CodexReader(transcript)


def _home() -> Path:
    return client_folder("CODEX_HOME", "~/.codex")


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
