"""The clients that mcpwatch knows, and how to tell which one it is looking at."""

import contextlib
import json
import re
from pathlib import Path

from mcpwatch.clients.base import HEAD_ROWS, Client
from mcpwatch.clients.claude_code.profile import ClaudeCode
from mcpwatch.clients.codex.profile import Codex
from mcpwatch.clients.copilot_cli.profile import CopilotCli
from mcpwatch.clients.gemini_cli.profile import GeminiCli
from mcpwatch.clients.opencode.profile import Opencode
from mcpwatch.clients.own_agent.profile import OwnAgent
from mcpwatch.clients.rows import is_compressed, lines_of
from mcpwatch.clients.transcript import Transcript
from mcpwatch.errors import BadRecord, UserError
from mcpwatch.jsontext import Json, as_object, parse_json

_GEMINI_CLI, _OPENCODE = GeminiCli(), Opencode()
CLIENTS: tuple[Client, ...] = (ClaudeCode(), Codex(), _GEMINI_CLI, CopilotCli(), _OPENCODE, OwnAgent())
UNKNOWN = Client()
TRANSCRIPT_SUFFIXES = (".jsonl", ".jsonl.zst", ".json", ".db")  # worth trying in a folder walk

PEEK_SIZE = 1 << 14
# Near the start of every transcript or recording, and of few other files.
SIGNATURE = re.compile(r'"(sessionId|session_id|session_meta|parentUuid|leafUuid)"|^\W*mcpwatch"')


def client_named(client_info_name: str) -> Client:
    """The client that gives this name on the wire."""
    return next((client for client in CLIENTS if client.wire_name == client_info_name), UNKNOWN)


def client_of(name: str | None) -> Client:
    """The client behind a session's or a source's `client`."""
    return next((client for client in CLIENTS if client.name == name), UNKNOWN)


def identify(path: Path, part: str | None = None) -> list[Transcript]:
    """The transcripts in a file: none if it is something else, and in a database every main one, or `part`.

    Raises UserError for a transcript that mcpwatch cannot read, and OSError as `open` does.
    """
    with path.open("rb") as file:
        start = file.read(PEEK_SIZE)
    if start.startswith(b"SQLite format 3\0"):
        return _OPENCODE.transcripts_in(path, part)
    encoding = json.detect_encoding(start)
    has_signature = SIGNATURE.search(start.decode(encoding, errors="replace")) is not None
    if has_signature and not encoding.startswith("utf-8"):
        raise UserError(
            f"{path} is saved as {encoding[:6].upper()}, as PowerShell's `>` does. Save it as UTF-8."
        )
    if not has_signature and path.suffix in (".json", ".db"):
        return []
    is_gemini_document = path.suffix == ".json" and b'"projectHash"' in start
    lines = _GEMINI_CLI.first_rows(path) if is_gemini_document else list(lines_of(path, HEAD_ROWS))
    if not lines and is_compressed(path) and path.name.startswith("rollout-"):
        raise UserError(f"{path} cannot be decompressed: it is damaged, or not Zstandard.")
    rows = []
    for line in lines:
        with contextlib.suppress(BadRecord):
            rows.append(as_object(parse_json(line)))
    if is_gemini_document and not lines:
        raise UserError(f"{path} is a Gemini CLI chat that is damaged or cut short: it is not valid JSON.")
    if any(map(_is_qwen_code, rows)):
        raise UserError(f"{path} is a Qwen Code transcript, which mcpwatch does not support.")
    return [client.describe(path, lines) for client in CLIENTS if client.is_transcript(rows)][:1]


def _is_qwen_code(row: Json) -> bool:
    """Its files look like Claude Code's or Gemini CLI's, but count tokens differently."""
    is_saved_row = "sessionId" in row and "parts" in as_object(row, "message")
    return is_saved_row or "qwen_code_version" in row or row.get("type") == "qwen"
