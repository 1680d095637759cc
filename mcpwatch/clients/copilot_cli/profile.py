"""What Copilot CLI shows the model, and where it keeps its transcripts."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from mcpwatch.clients.base import Client
from mcpwatch.clients.content import byte_size, describe_unless_link, show_content
from mcpwatch.clients.copilot_cli.transcript import WITHHELD_NOTICE, CopilotCliReader, starting_alike
from mcpwatch.clients.events import MenuShown, ModelContent
from mcpwatch.clients.fields import client_folder, definition, listed_name
from mcpwatch.clients.rows import RowReader
from mcpwatch.clients.settings import SettingsScope, merged, strings
from mcpwatch.clients.transcript import Transcript
from mcpwatch.jsontext import Json, as_object, compact

RESULT_LIMIT = 20_480  # bytes
PREVIEW_SIZE = 500  # characters
UNSAFE_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")


class CopilotCli(Client):
    """Sends its whole menu, and withholds large results."""

    name = "copilot-cli"
    wire_name = "copilot-cli"
    definition_framing = 5  # {"type":"function","function":…}

    def _show_result(self, result: Json, tool: Json | None) -> ModelContent:
        shown = show_content(result, describe_unless_link, separator="")
        structured = result.get("structuredContent")
        if structured is not None and compact(structured) != shown.text:  # then the model gets both
            shown.text, shown.other_form_size = f"{shown.text}\n\n{compact(structured)}", 0
        if byte_size(shown.text) > RESULT_LIMIT:
            shown.text, shown.withheld = f"{WITHHELD_NOTICE}.\n{shown.text[:PREVIEW_SIZE]}", True
        return shown

    def show_menu(self, menus: dict[str, list[Json]], used: set[tuple[str, str]]) -> MenuShown:
        return self._whole_menu(menus)

    def show_definition(self, server: str, tool: Json) -> Json:
        name = UNSAFE_IN_NAME.sub("-", f"{server}-{listed_name(tool)}")
        return definition(name, tool.get("description"), tool.get("inputSchema"))

    def tool_filter(self, server: str, scope: SettingsScope) -> Callable[[str], bool]:
        user = scope.user_folder(_home(), "mcp-config.json") / "mcp-config.json"
        servers = merged(scope.read([user], ".github/mcp.json", ".mcp.json"), "mcpServers")
        allowed = as_object(servers, server).get("tools")
        return lambda tool: not isinstance(allowed, list) or bool({"*", tool} & set(strings(allowed)))

    def _saved_files(self) -> Iterator[Path]:
        return _home().glob("session-state/*/events.jsonl")

    def relatives(self, transcript: Transcript) -> list[Path]:
        return starting_alike(transcript.key.path.absolute())

    def is_transcript(self, first_rows: list[Json]) -> bool:
        return any(
            row.get("type") == "session.start" and "sessionId" in as_object(row, "data") for row in first_rows
        )

    def reader(self, transcript: Transcript | None) -> RowReader:
        return CopilotCliReader(transcript)


def _home() -> Path:
    return client_folder("COPILOT_HOME", "~/.copilot")
