"""What Gemini CLI shows the model, and where it keeps its transcripts."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from mcpwatch.clients.base import HEAD_ROWS, Client
from mcpwatch.clients.content import Described, cut_middle, describe_block, show_content
from mcpwatch.clients.events import MenuShown, ModelContent
from mcpwatch.clients.fields import client_folder, definition, listed_name
from mcpwatch.clients.gemini_cli.transcript import CLOSE_TAG, OPEN_TAG, GeminiCliReader, unwrap
from mcpwatch.clients.rows import BYTE_ORDER_MARK, RowReader, lines_of
from mcpwatch.clients.settings import SettingsScope, merged, strings
from mcpwatch.clients.sources import WholeFileSource
from mcpwatch.clients.transcript import EventSource, Transcript
from mcpwatch.errors import BadRecord
from mcpwatch.jsontext import Json, as_object, compact, parse_json

SETTINGS = ".gemini/settings.json"

# All in characters.
KEPT_HEAD = 8_000
KEPT_TAIL = 32_000
NAME_LIMIT = 63

# Gemini CLI adds this parameter to every tool. The description stands in for one of the same size.
ORDERING_ARGUMENT = "wait_for_previous"
ORDERING_PARAMETER = {
    "type": "boolean",
    "description": (
        "When true this tool starts only after every tool requested before it in the same turn has "
        "completed. When false (or absent) it runs beside them. Choose true if it requires what an "
        "earlier tool has to say."
    ),
}


class GeminiCli(Client):
    """Sends its whole menu, and cuts the middle out of large results."""

    name = "gemini-cli"
    wire_name = "gemini-cli-mcp-client"
    instruction_framing = 24
    usual_model = "gemini-3"

    def _show_result(self, result: Json, tool: Json | None) -> ModelContent:
        if result.get("isError"):  # an error is quoted whole, as JSON
            plain = show_content(result, describe_block)
            return ModelContent(compact(result | {"content": plain.text}), unwrapped=plain.text)
        shown = show_content(result, _describe, fall_back=False)
        shown.unwrapped = unwrap(shown.text)
        return cut_middle(shown, KEPT_HEAD, KEPT_TAIL)

    def show_menu(self, menus: dict[str, list[Json]], used: set[tuple[str, str]]) -> MenuShown:
        return self._whole_menu(menus)

    def show_definition(self, server: str, tool: Json) -> Json:
        name = f"mcp_{server}_{listed_name(tool)}"
        if len(name) > NAME_LIMIT:
            name = f"{name[:30]}...{name[-30:]}"
        schema = tool.get("inputSchema")
        if isinstance(schema, dict) and isinstance(properties := schema.get("properties", {}), dict):
            schema = schema | {"properties": properties | {ORDERING_ARGUMENT: ORDERING_PARAMETER}}
        return definition(name, tool.get("description"), schema)

    def tool_filter(self, server: str, scope: SettingsScope) -> Callable[[str], bool]:
        settings = scope.read([scope.user_folder(_home(), "settings.json") / "settings.json"], SETTINGS)
        entry = as_object(merged(settings, "mcpServers"), server)
        included, excluded = entry.get("includeTools"), strings(entry.get("excludeTools"))
        names = {name.partition("(")[0] for name in strings(included)}
        hidden = {name for each in settings for name in strings(as_object(each, "tools").get("exclude"))}
        return lambda tool: (
            tool not in excluded
            and (included is None or tool in names)
            and hidden.isdisjoint((f"mcp_{server}_{tool}", f"mcp_{server}_*"))
        )

    def _saved_files(self) -> Iterator[Path]:
        return filter(_is_current, _home().glob("tmp/*/chats/session-*.json*"))

    def first_rows(self, path: Path) -> list[bytes]:
        try:
            if path.suffix == ".json":
                return list(islice(_document_rows(path), HEAD_ROWS))
        except (OSError, BadRecord):
            return []
        return list(lines_of(path, HEAD_ROWS))

    def describe(self, path: Path, first_rows: list[bytes]) -> Transcript:
        if path.suffix == ".json" and not _is_current(path):
            path = path.with_suffix(".jsonl")
            first_rows = self.first_rows(path)
        found = super().describe(path, first_rows)
        if found.is_subagent:  # it names its parent only by the folder that it is in
            return found._replace(conversation=path.absolute().parent.name)
        return found

    def subagents(self, transcript: Transcript) -> list[Transcript]:
        if not re.fullmatch(r"[\w-]{1,100}", transcript.conversation, re.ASCII):
            return []
        files = filter(_is_current, (transcript.key.path.parent / transcript.conversation).rglob("*.json*"))
        found = (self.describe(file, self.first_rows(file)) for file in sorted(files))
        return [each._replace(conversation=transcript.conversation) for each in found if each.is_subagent]

    def open(self, transcript: Transcript) -> EventSource:
        if transcript.key.path.suffix == ".json":
            return WholeFileSource(transcript.key.path, self.reader(transcript), _document_rows)
        return super().open(transcript)

    def is_transcript(self, first_rows: list[Json]) -> bool:
        return any("sessionId" in row and "projectHash" in row for row in first_rows)

    def reader(self, transcript: Transcript | None) -> RowReader:
        return GeminiCliReader()


def _home() -> Path:
    return client_folder("GEMINI_CLI_HOME", "~") / ".gemini"


def _is_current(path: Path) -> bool:
    """Resuming an older chat converts it to lines, and leaves the document behind."""
    return path.suffix == ".jsonl" or (path.suffix == ".json" and not path.with_suffix(".jsonl").exists())


def _document_rows(path: Path) -> Iterator[bytes]:
    """An older chat, which is one JSON document, as the rows that a newer one would have."""
    chat = as_object(parse_json(path.read_bytes().removeprefix(BYTE_ORDER_MARK)))
    messages = chat.pop("messages", None)
    chat.pop("lastUpdated", None)
    for row in [chat, *messages] if isinstance(messages, list) else [chat]:
        yield compact(row).encode(errors="replace")


def _describe(block: Json) -> Described:
    if block.get("type") == "resource_link":
        return f"Resource Link: {block.get('title') or block.get('name')} at {block.get('uri')}", None
    text, image = describe_block(block)
    return text and f"{OPEN_TAG}{text}{CLOSE_TAG}", image
