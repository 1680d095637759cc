"""What the built-in agent shows the model, and how to know one of mcpwatch's own transcripts."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

from mcpwatch.clients.base import Client, WireKeys
from mcpwatch.clients.content import describe_block, show_content
from mcpwatch.clients.events import MenuShown, ModelContent
from mcpwatch.clients.fields import as_text
from mcpwatch.clients.own_agent import rows
from mcpwatch.clients.own_agent.transcript import OwnAgentReader
from mcpwatch.clients.rows import RowReader, file_stamp
from mcpwatch.clients.transcript import Transcript, TranscriptKey
from mcpwatch.errors import UserError
from mcpwatch.jsontext import Json, compact, parse_json

ResultForm = Literal["text", "structured", "both"]  # which form of a result an agent gives its model
RESULT_FORMS: tuple[ResultForm, ...] = ("text", "structured", "both")


def show_form(result: Json, form: ResultForm) -> ModelContent:
    """Where a result has only one form, that one is read."""
    shown = show_content(result, describe_block, prefer_structured=form == "structured")
    structured = result.get("structuredContent")
    if form == "both" and structured is not None and shown.other_form_size:
        shown.text, shown.other_form_size = f"{shown.text}\n{compact(structured)}", 0
    return shown


class OwnAgent(Client):
    """Sends its whole menu, and cuts nothing."""

    name = wire_name = rows.WIRE_NAME
    instruction_framing = 0
    is_shared_format = True

    def wire_keys(self, meta: Json) -> WireKeys:
        return WireKeys(as_text(meta.get(rows.CALL_ID)) or None)

    def show_menu(self, menus: dict[str, list[Json]], used: set[tuple[str, str]]) -> MenuShown:
        return replace(self._whole_menu(menus), instructions={})  # frameworks leave them out by default

    def is_transcript(self, first_rows: list[Json]) -> bool:
        return bool(first_rows) and first_rows[0].get("mcpwatch") == "transcript"

    def describe(self, path: Path, first_rows: list[bytes]) -> Transcript:
        header = next(row for row in first_rows if b'"mcpwatch"' in row)
        if isinstance(version := parse_json(header).get("format"), int) and version > rows.FORMAT_VERSION:
            raise UserError(f"{path} is a transcript in format {version}. Upgrade mcpwatch to read it.")
        return super().describe(path, first_rows)

    def reader(self, transcript: Transcript | None) -> RowReader:
        return OwnAgentReader()


def stored_transcripts(data_folder: Path) -> Iterator[tuple[TranscriptKey, float]]:
    """Those that the Python API wrote, each with its modification time."""
    for path in data_folder.glob(f"{rows.SUBFOLDER}/*{rows.SUFFIX}"):
        if stamp := file_stamp(path):
            yield TranscriptKey(path), stamp[1] / 1e9
