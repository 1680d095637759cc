"""What Claude Code shows the model, and where it keeps its transcripts."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mcpwatch.clients.base import Client, TranscriptReader, WireKeys
from mcpwatch.clients.claude_code.menu import menu_shown
from mcpwatch.clients.claude_code.transcript import ClaudeCodeReader
from mcpwatch.clients.content import Described, cut_middle, describe_block, show_content
from mcpwatch.clients.events import MenuShown, ModelContent
from mcpwatch.clients.fields import Openings, client_folder, definition, full_name, string, table
from mcpwatch.clients.offspring import Offspring
from mcpwatch.jsontext import Json

# All in characters.
RESULT_LIMIT = 50_000
PREVIEW_SIZE = 2_000
ERROR_LIMIT = 10_000
UP_FRONT_DESCRIPTION_LIMIT = 4_096

UNSAFE_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")
ROW_TYPES = ("user", "assistant", "system", "attachment", "result", "queue-operation", "api-request-route")


class ClaudeCode(Client):
    name = "claude-code"
    wire_name = "claude-code"

    def __init__(self) -> None:
        conversations = Openings(lambda row: string(row.get("sessionId")))
        self._subagents = Offspring("agent-*.jsonl", conversations.__getitem__)

    def wire_keys(self, meta: Json) -> WireKeys:
        return WireKeys(string(meta.get("claudecode/toolUseId")))

    def tool_name(self, listed_name: str) -> str:
        return UNSAFE_IN_NAME.sub("_", listed_name)

    def show_result(self, result: Json, tool: Json | None = None) -> ModelContent:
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
                key = (server, self.tool_name(tool["name"]))
                if _meta(tool, "anthropic/alwaysLoad"):
                    loaded[key] = self.show_definition(server, tool)
                    continue
                announced[key] = self._full_name(server, tool)
                if (server, tool["name"]) in used:  # a search loads the description whole
                    loaded[key] = definition(announced[key], tool.get("description"), tool.get("inputSchema"))
        return menu_shown(None, loaded, announced, deferral=True)

    def show_definition(self, server: str, tool: Json) -> Json:
        description = string(tool.get("description")) or ""
        if len(description) > UP_FRONT_DESCRIPTION_LIMIT:
            description = description[:UP_FRONT_DESCRIPTION_LIMIT] + "… [truncated]"
        return definition(self._full_name(server, tool), description, tool.get("inputSchema"))

    def transcripts(self) -> Iterator[Path]:
        saved = client_folder("CLAUDE_CONFIG_DIR", "~/.claude").glob("projects/*/*.jsonl")
        return (path for path in saved if not path.name.startswith("agent-"))

    def companions(self, transcript: Path) -> list[Path]:
        conversation = transcript.stem
        nested = (transcript.parent / conversation / "subagents").rglob("agent-*.jsonl")
        # Older versions keep the subagents of all conversations beside the main transcripts.
        return sorted([*nested, *self._subagents.of(conversation, transcript.parent)])

    def is_transcript(self, first_rows: list[Json]) -> bool:
        # Gemini CLI's stream also has `result` rows, but without a session id.
        return any(
            row.get("type") in ROW_TYPES and ("sessionId" in row or "session_id" in row) for row in first_rows
        )

    def reader(self) -> TranscriptReader:
        return ClaudeCodeReader()

    def _full_name(self, server: str, tool: Json) -> str:
        return full_name(self.tool_name(server), self.tool_name(tool["name"]))


def _meta(tool: Json | None, key: str) -> Any:
    return table(table(tool).get("_meta")).get(key)


def _describe(block: Json) -> Described:
    kind = block.get("type")
    if kind == "resource_link":
        note = f" ({block['description']})" if block.get("description") else ""
        return f"[Resource link: {block.get('name')}] {block.get('uri')}{note}", None
    text, image = describe_block(block)
    if kind == "resource" and isinstance(resource := block.get("resource"), dict):
        return f"[Resource at {resource.get('uri')}] {text or ''}", image
    return text, image
