"""What Gemini CLI shows the model, and where it keeps its transcripts."""

from collections.abc import Iterator
from pathlib import Path

from mcpwatch.clients.base import Client, TranscriptReader
from mcpwatch.clients.content import Described, cut_middle, describe_block, show_content
from mcpwatch.clients.events import MenuShown, ModelContent
from mcpwatch.clients.fields import client_folder, definition, first_row, string
from mcpwatch.clients.gemini_cli.transcript import (
    CLOSE_TAG,
    OPEN_TAG,
    ORDERING_ARGUMENT,
    GeminiCliReader,
    unwrapped,
)
from mcpwatch.jsontext import Json, compact

# All in characters.
KEPT_HEAD = 8_000
KEPT_TAIL = 32_000
NAME_LIMIT = 63

# Gemini CLI adds this parameter to every tool. The description stands in for one of the same size.
ORDERING_PARAMETER = {
    "type": "boolean",
    "description": (
        "When true this tool starts only after every tool requested before it in the same turn has "
        "completed. When false (or absent) it runs beside them. Choose true if it requires what an "
        "earlier tool has to say."
    ),
}


class GeminiCli(Client):
    name = "gemini-cli"
    wire_name = "gemini-cli-mcp-client"

    def show_result(self, result: Json, tool: Json | None = None) -> ModelContent:
        if result.get("isError"):  # an error is quoted whole, as JSON
            plain = show_content(result, describe_block)
            return ModelContent(compact(result | {"content": plain.text}), bare=plain.text)
        shown = show_content(result, _describe, fall_back=False)
        shown.bare = unwrapped(shown.text)
        return cut_middle(shown, KEPT_HEAD, KEPT_TAIL)

    def show_menu(self, menus: dict[str, list[Json]], used: set[tuple[str, str]]) -> MenuShown:
        return MenuShown(
            None,
            {
                (server, tool["name"]): self.show_definition(server, tool)
                for server, tools in menus.items()
                for tool in tools
            },
        )

    def show_definition(self, server: str, tool: Json) -> Json:
        name = f"mcp_{server}_{tool['name']}"
        if len(name) > NAME_LIMIT:
            name = f"{name[:30]}...{name[-30:]}"
        schema = tool.get("inputSchema")
        if isinstance(schema, dict) and isinstance(properties := schema.get("properties", {}), dict):
            schema = schema | {"properties": properties | {ORDERING_ARGUMENT: ORDERING_PARAMETER}}
        return definition(name, tool.get("description"), schema)

    def transcripts(self) -> Iterator[Path]:
        return client_folder("GEMINI_CLI_HOME", "~").glob(".gemini/tmp/*/chats/session-*.jsonl")

    def companions(self, transcript: Path) -> list[Path]:
        conversation = string(first_row(transcript).get("sessionId"))
        return sorted((transcript.parent / Path(conversation).name).rglob("*.jsonl")) if conversation else []

    def conversation_by_path(self, transcript: Path) -> str:
        return transcript.absolute().parent.name  # only a subagent's rows name none

    def is_transcript(self, first_rows: list[Json]) -> bool:
        return any("sessionId" in row and "projectHash" in row for row in first_rows)

    def reader(self) -> TranscriptReader:
        return GeminiCliReader()


def _describe(block: Json) -> Described:
    if block.get("type") == "resource_link":
        return f"Resource Link: {block.get('title') or block.get('name')} at {block.get('uri')}", None
    text, image = describe_block(block)
    return text and f"{OPEN_TAG}{text}{CLOSE_TAG}", image
