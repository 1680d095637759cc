"""What Claude Code shows the model, and where it keeps its transcripts."""

import contextlib
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any

from mcpwatch.clients.base import HEAD_ROWS, Client, WireKeys
from mcpwatch.clients.claude_code.copies import own_start, relatives
from mcpwatch.clients.claude_code.menu import menu_shown
from mcpwatch.clients.claude_code.transcript import ClaudeCodeReader
from mcpwatch.clients.content import Described, cut_middle, describe_block, show_content
from mcpwatch.clients.events import Event, MenuShown, ModelContent
from mcpwatch.clients.fields import as_text, client_folder, definition, full_name, listed_name
from mcpwatch.clients.folder_index import FolderIndex
from mcpwatch.clients.rows import LONGEST_ROW, RowReader, file_stamp, last_match, lines_of, open_file
from mcpwatch.clients.settings import SettingsScope, strings
from mcpwatch.clients.transcript import Transcript
from mcpwatch.jsontext import Json, as_object

# All in characters.
RESULT_LIMIT = 50_000
PREVIEW_SIZE = 2_000
ERROR_LIMIT = 10_000
UP_FRONT_DESCRIPTION_LIMIT = 4_096

SIDE_REQUESTS_FILE = "model-calls/calls.jsonl.record"  # holds the requests that compact a conversation
UNSAFE_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")
ROW_TYPES = ("user", "assistant", "system", "attachment", "result", "queue-operation", "api-request-route")
SESSION_ID = re.compile(rb'"sessionId": ?"([\w-]+)"')
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class ClaudeCode(Client):
    """Defers its menu, and withholds large results."""

    name = "claude-code"
    wire_name = "claude-code"
    instruction_framing = 22

    def wire_keys(self, meta: Json) -> WireKeys:
        return WireKeys(as_text(meta.get("claudecode/toolUseId")) or None)

    def tool_name(self, listed_name: str) -> str:
        return UNSAFE_IN_NAME.sub("_", listed_name)

    def _show_result(self, result: Json, tool: Json | None) -> ModelContent:
        if result.get("isError"):
            return cut_middle(show_content(result, _describe), ERROR_LIMIT // 2, ERROR_LIMIT // 2)
        shown = show_content(result, _describe, prefer_structured=True)
        if len(shown.text) > RESULT_LIMIT:
            raised_limit = _meta(tool, "anthropic/maxResultSizeChars")
            if not isinstance(raised_limit, int) or len(shown.text) > raised_limit:
                shown.text = f"<persisted-output>\n{shown.text[:PREVIEW_SIZE]}\n...\n</persisted-output>"
                shown.withheld = True
        return shown

    def show_menu(self, menus: dict[str, list[Json]], used: set[tuple[str, str]]) -> MenuShown:
        loaded: dict[tuple[str, str], Json | None] = {}
        announced = {}
        for server, tools in menus.items():
            for tool in tools:
                key = (server, self.tool_name(listed_name(tool)))
                if _meta(tool, "anthropic/alwaysLoad"):
                    loaded[key] = self.show_definition(server, tool)
                    continue
                announced[key] = self._full_name(server, tool)
                if (server, listed_name(tool)) in used:  # a search loads the description whole
                    loaded[key] = definition(announced[key], tool.get("description"), tool.get("inputSchema"))
        return menu_shown(None, loaded, announced, deferral=True)

    def show_definition(self, server: str, tool: Json) -> Json:
        description = as_text(tool.get("description"))
        if len(description) > UP_FRONT_DESCRIPTION_LIMIT:
            description = description[:UP_FRONT_DESCRIPTION_LIMIT] + "… [truncated]"
        return definition(self._full_name(server, tool), description, tool.get("inputSchema"))

    def tool_filter(self, server: str, scope: SettingsScope) -> Callable[[str], bool]:
        user = scope.user_folder(_home(), "settings.json") / "settings.json"
        settings = scope.read([user], ".claude/settings.json", ".claude/settings.local.json")
        denied = [rule for each in settings for rule in strings(as_object(each, "permissions").get("deny"))]
        prefix = full_name(self.tool_name(server), "")
        return lambda tool: (
            not any(
                f"{rule}__" == prefix or fnmatchcase(prefix + self.tool_name(tool), rule) for rule in denied
            )
        )

    def _saved_files(self) -> Iterator[Path]:
        return (path for path in _home().glob("projects/*/*.jsonl") if not path.name.startswith("agent-"))

    def describe(self, path: Path, first_rows: list[bytes]) -> Transcript:
        found = super().describe(path, first_rows)
        if found.is_subagent:
            return found
        # An older resumed conversation starts with rows that keep the original's id.
        if found.conversation != path.stem and any(map(SESSION_ID.search, first_rows[:3])):
            own = path.stem if UUID.fullmatch(path.stem) else last_match(path, SESSION_ID)
            found = found._replace(conversation=own or found.conversation)
        return found._replace(started=own_start(found)) if self.relatives(found) else found

    def subagents(self, transcript: Transcript) -> list[Transcript]:
        path = transcript.key.path
        folder = path.parent / path.stem / "subagents"
        nested = [*folder.rglob("agent-*.jsonl"), *folder.glob(SIDE_REQUESTS_FILE)]
        files = sorted([*nested, *_SUBAGENTS_BESIDE.find(path.parent, transcript.conversation)])
        found = (self.describe(file, list(lines_of(file, HEAD_ROWS))) for file in files)
        return [each._replace(conversation=transcript.conversation, is_subagent=True) for each in found]

    def relatives(self, transcript: Transcript) -> list[Path]:
        return _cached_relatives(transcript, file_stamp(transcript.key.path.parent))

    def is_transcript(self, first_rows: list[Json]) -> bool:
        # Gemini CLI's stream also has `result` rows, but without a session id.
        return any(
            row.get("type") in ROW_TYPES and ("sessionId" in row or "session_id" in row) for row in first_rows
        )

    def events_at(self, path: Path, position: int) -> list[Event]:
        with contextlib.suppress(OSError), open_file(path) as file:
            file.seek(position)
            return self.reader(None).read(file.readline(LONGEST_ROW))
        return []

    def reader(self, transcript: Transcript | None) -> RowReader:
        return ClaudeCodeReader(transcript)

    def _full_name(self, server: str, tool: Json) -> str:
        return full_name(self.tool_name(server), self.tool_name(listed_name(tool)))


def _home() -> Path:
    return client_folder("CLAUDE_CONFIG_DIR", "~/.claude")


@lru_cache(maxsize=1 << 14)
def _cached_relatives(transcript: Transcript, _folder_stamp: object) -> list[Path]:
    if transcript.is_subagent:
        return []
    sources, alike = relatives(transcript)
    return [*sources, *alike - {transcript.key.path.absolute()}]


def _conversations(path: Path) -> list[str]:
    return [name.decode() for line in lines_of(path, 1) for name in SESSION_ID.findall(line)[:1]]


# Older versions keep the subagents of all conversations beside the main transcripts.
_SUBAGENTS_BESIDE = FolderIndex("agent-*.jsonl", _conversations)


def _meta(tool: Json | None, key: str) -> Any:
    return as_object(tool, "_meta").get(key)


def _describe(block: Json) -> Described:
    kind = block.get("type")
    if kind == "resource_link":
        note = f" ({block['description']})" if block.get("description") else ""
        return f"[Resource link: {block.get('name')}] {block.get('uri')}{note}", None
    text, image = describe_block(block)
    if kind == "resource" and isinstance(resource := block.get("resource"), dict):
        return f"[Resource at {resource.get('uri')}] {text or ''}", image
    return text, image
