"""What opencode shows the model, and where it keeps its sessions."""

import os
import re
import sqlite3
from collections.abc import Callable, Container, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from mcpwatch.clients.base import Client
from mcpwatch.clients.content import byte_size, describe_unless_link, show_content
from mcpwatch.clients.events import MenuShown, Metadata, ModelContent
from mcpwatch.clients.fields import client_folder, definition, listed_name
from mcpwatch.clients.opencode.database import DatabaseSource, connect, query, session_stamp
from mcpwatch.clients.opencode.transcript import OpencodeReader
from mcpwatch.clients.settings import SettingsScope, merged
from mcpwatch.clients.transcript import EventSource, Transcript, TranscriptKey
from mcpwatch.errors import UserError
from mcpwatch.jsontext import Json, as_object
from mcpwatch.recording.reader import LATEST_TIME

MAX_RESULT_BYTES = 51_200
MAX_RESULT_LINES = 2_000
UNSAFE_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")
SETTINGS = ("opencode.json", "opencode.jsonc")

SESSIONS = """
    SELECT CAST(id AS TEXT), CAST(parent_id AS TEXT), CAST(directory AS TEXT), time_created, (
        SELECT CAST(json_extract(data, '$.modelID') AS TEXT) FROM message
        WHERE session_id = s.id AND CASE WHEN json_valid(data) THEN json_extract(data, '$.role') = 'assistant' END
        ORDER BY time_created LIMIT 1
    ) FROM session s WHERE id IS NOT NULL AND
"""
DESCENDANTS = """id != :id AND id IN (
    WITH RECURSIVE tree(id) AS (SELECT :id UNION SELECT c.id FROM session c JOIN tree ON c.parent_id = tree.id)
    SELECT id FROM tree
)"""


class Opencode(Client):
    """Sends its whole menu, and keeps every session in one database. A key's `part` is a session's id."""

    name = "opencode"
    wire_name = "opencode"
    definition_framing = 5  # {"type":"function","function":…}
    instruction_framing = 36

    def tool_name(self, listed_name: str) -> str:
        return UNSAFE_IN_NAME.sub("_", listed_name)

    def _show_result(self, result: Json, tool: Json | None) -> ModelContent:
        shown = show_content(result, describe_unless_link, separator="\n\n")
        lines, size = shown.text.split("\n"), -1
        for number, line in enumerate(lines):  # only whole lines are kept, which may be none
            size += byte_size(line) + 1
            if size > MAX_RESULT_BYTES or number == MAX_RESULT_LINES:
                shown.text = "\n".join([*lines[:number], f"\n...{len(lines) - number} lines truncated..."])
                shown.withheld, shown.cut = number == 0, number > 0
                break
        return shown

    def show_menu(self, menus: dict[str, list[Json]], used: set[tuple[str, str]]) -> MenuShown:
        return self._whole_menu(menus)

    def show_definition(self, server: str, tool: Json) -> Json:
        schema: Json = {"properties": {}} | as_object(tool, "inputSchema") | {"additionalProperties": False}
        return definition(self.tool_name(f"{server}_{listed_name(tool)}"), tool.get("description"), schema)

    def tool_filter(self, server: str, scope: SettingsScope) -> Callable[[str], bool]:
        settings = _settings(scope)
        rules = [*merged(settings, "tools").items(), *merged(settings, "permission").items()]

        def is_shown(tool: str) -> bool:
            name = self.tool_name(f"{server}_{tool}")
            matching = [rule for pattern, rule in rules if fnmatchcase(name, pattern)]
            return not matching or matching[-1] not in (False, "deny")

        return is_shown

    def saved(self, known: Container[tuple[str, str]] = ()) -> Iterator[tuple[TranscriptKey, float]]:
        folder = client_folder("XDG_DATA_HOME", "~/.local/share") / "opencode"
        chosen = os.environ.get("OPENCODE_DB")
        for path in [folder / chosen] if chosen else sorted(folder.glob("opencode*.db")):
            for id, updated in query(path, "SELECT id, time_updated FROM session WHERE parent_id IS NULL"):
                if (str(path), str(id)) not in known:
                    yield TranscriptKey(path, str(id)), _seconds(updated) or 0.0

    def transcripts_in(self, path: Path, part: str | None) -> list[Transcript]:
        """The main sessions in a database, or the one asked for. None if it is not opencode's."""
        try:
            return self._sessions(path, "id = :id" if part else "parent_id IS NULL", part)
        except sqlite3.Error as error:
            if path.name.startswith("opencode"):
                raise UserError(f"{path} cannot be read as opencode's database: {error}.") from error
            return []

    def subagents(self, transcript: Transcript) -> list[Transcript]:
        try:
            found = self._sessions(transcript.key.path, DESCENDANTS, transcript.key.part)
        except sqlite3.Error:
            return []
        return [each._replace(conversation=transcript.conversation) for each in found]

    def _sessions(self, path: Path, condition: str, id: str | None) -> list[Transcript]:
        with connect(path) as connection:
            rows = connection.execute(f"{SESSIONS} {condition} ORDER BY time_created", {"id": id}).fetchall()
        return [
            Transcript(
                TranscriptKey(path, id), self.name, parent or id, cwd, model, _seconds(time), bool(parent)
            )
            for id, parent, cwd, time, model in rows
        ]

    def open(self, transcript: Transcript) -> EventSource:
        key = transcript.key
        settings = _settings(SettingsScope(transcript.cwd, key.path))
        servers = set(map(self.tool_name, merged(settings, "mcp") | merged(settings, "mcp", "servers")))
        versions = query(key.path, "SELECT CAST(version AS TEXT) FROM session WHERE id = ?", key.part)
        version = versions[0][0] if versions else None
        metadata = Metadata(transcript.started, transcript.conversation, transcript.cwd, version)
        return DatabaseSource(
            key, OpencodeReader(key.part if transcript.is_subagent else "", servers), metadata
        )

    def stamp(self, transcript: Transcript) -> object:
        return session_stamp(transcript.key)

    def part_stamp(self, key: TranscriptKey) -> object:
        return session_stamp(key)

    def last_active(self, transcript: Transcript) -> float:
        latest = """
            SELECT max(time_updated) FROM part WHERE session_id = ?
            UNION ALL SELECT max(time_updated) FROM message WHERE session_id = ?
        """
        rows = query(transcript.key.path, latest, transcript.key.part, transcript.key.part)
        return max([transcript.started or 0.0, *(_seconds(time) or 0.0 for (time,) in rows)])


def _settings(scope: SettingsScope) -> list[Json]:
    folder = client_folder("XDG_CONFIG_HOME", "~/.config") / "opencode"
    above = scope.transcript.absolute().parents if scope.transcript else ()
    if len(above) > 3 and above[2].name == ".local" and (above[3] / ".config/opencode").is_dir():
        folder = above[3] / ".config/opencode"
    user = [folder / name for name in ("config.json", *SETTINGS)]
    return scope.read(user, *SETTINGS, *(f".opencode/{name}" for name in SETTINGS))


def _seconds(milliseconds: object) -> float | None:
    """SQLite lets any column hold anything."""
    if isinstance(milliseconds, int | float) and 0 < milliseconds < LATEST_TIME * 1000:
        return milliseconds / 1000
    return None
