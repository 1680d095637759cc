"""Find the rows that a fork, a resumed conversation or a subagent copied from another transcript.

A copy keeps its message ids and times. Some versions also name the original, and some do not.
"""

import contextlib
import math
from collections.abc import Hashable
from functools import lru_cache
from pathlib import Path

from mcpwatch.clients.claude_code.rows import Assistant, Row, System, User, decode_row
from mcpwatch.clients.copies import Outline, copied_keys
from mcpwatch.clients.fields import seconds
from mcpwatch.clients.folder_index import FolderIndex
from mcpwatch.clients.rows import file_stamp, last_time, lines_of, readable
from mcpwatch.clients.transcript import Transcript
from mcpwatch.errors import BadRecord
from mcpwatch.recording.reader import CHUNK

MAX_ROWS_BEFORE_REPLY = 500
MAIN, NOT_MAIN = "main", "subagent or stream"  # keys in the index, beside those of a first reply


def row_keys(row: Row) -> list[Hashable]:
    """Either key identifies a row. A message's id alone would not: a local model's may repeat."""
    message = row.message.id if isinstance(row, Assistant) else type(row).__name__
    stamps = (row.uuid, row.timestamp) if isinstance(row, Assistant) or not row.uuid else (row.uuid,)
    return [(message, stamp) for stamp in stamps if stamp]


def named_origins(row: Row, conversation: str | None) -> set[str]:
    """The other conversations that a row says it came from."""
    names = (row.sessionId, row.requestSessionId, row.forkedFrom and row.forkedFrom.sessionId)
    return {name for name in names if name and name != conversation}


def copied_row_keys(transcript: Transcript) -> set[Hashable]:
    """The keys of the rows that count under another transcript, which still exists."""
    return copied_keys(transcript.key.path.absolute(), _outline, *relatives(transcript))


def own_start(transcript: Transcript) -> float | None:
    """The time of the first message that is no copy."""
    if copied := copied_row_keys(transcript):
        for row in readable(lines_of(transcript.key.path), decode_row):
            if isinstance(row, Assistant | User) and copied.isdisjoint(row_keys(row)):
                return _time(row) or transcript.started
    return transcript.started


def _time(row: Row) -> float:
    try:
        return seconds(row.timestamp) or 0.0
    except BadRecord:
        return 0.0


def relatives(transcript: Transcript) -> tuple[list[Path], set[Path]]:
    """The files that a transcript copied from, and those that start like it."""
    path = transcript.key.path.absolute()
    reply, follows_compaction = _first_reply(path)
    if reply is None or not reply.sessionId:
        return [], set()
    if transcript.is_subagent:
        return _subagent_sources(path, transcript.conversation, reply), set()
    names = named_origins(reply, transcript.conversation)
    sources = [origin for name in names for origin in _files_named(name, path.parent)]
    alike = _starting_alike(path)
    if follows_compaction:  # such a copy starts in the middle of its original
        for other in set(_INDEX.find(path.parent, MAIN)) - alike:
            ended = last_time(other, file_stamp(other)) or math.inf
            if ended >= _time(reply) and _mentions(other, reply):
                sources.append(other)
    return sources, alike


def _subagent_sources(path: Path, conversation: str, reply: Assistant) -> list[Path]:
    """Its parent, if it starts with the parent's history, and its own file under a parent that was forked."""
    nested = next((folder.parent for folder in path.parents if folder.name == "subagents"), None)
    parent = nested.parent / f"{nested.name}.jsonl" if nested else path.parent / f"{conversation}.jsonl"
    sources = [parent] if _mentions(parent, reply) else []
    for other in _starting_alike(parent) - {parent}:
        twin = other.with_suffix("") / path.relative_to(nested) if nested else path
        if twin != path and twin.is_file() and copied_keys(parent, _outline, (), [other]):
            sources.append(twin)
    return sources


def _starting_alike(path: Path) -> set[Path]:
    keys = set(_INDEX.keys(path)) - {MAIN, NOT_MAIN}
    return {other for key in keys for other in _INDEX.find(path.parent, key)}


def _files_named(conversation: str, folder: Path) -> list[Path]:
    """A conversation may have been resumed from another project."""
    if not conversation.replace("-", "").replace("_", "").isalnum():
        return []
    name = f"{conversation}.jsonl"
    in_projects = folder.parent.glob(f"*/{name}") if folder.parent.name == "projects" else ()
    return list(folder.glob(name)) or list(in_projects)


def _mentions(path: Path, reply: Assistant) -> bool:
    wanted = f'"{reply.message.id}"'.encode(errors="replace")
    with contextlib.suppress(OSError), path.open("rb", buffering=0) as file:
        tail = b""
        while chunk := file.read(CHUNK):  # several times quicker than searching a memory map
            if wanted in chunk or wanted in tail + chunk[: len(wanted)]:
                return True
            tail = chunk[-len(wanted) :]
    return False


def _first_reply(path: Path) -> tuple[Assistant | None, bool]:
    """The first reply, and whether a compaction comes before it."""
    return _cached_first_reply(path, file_stamp(path))


@lru_cache(maxsize=256)
def _cached_first_reply(path: Path, _stamp: object) -> tuple[Assistant | None, bool]:
    follows_compaction = False
    lines = lines_of(path, MAX_ROWS_BEFORE_REPLY)
    for row in readable((line for line in lines if b'"assistant"' in line or b"ompact" in line), decode_row):
        if isinstance(row, Assistant):
            return row, follows_compaction
        follows_compaction |= isinstance(row, User) and bool(row.isCompactSummary)
        follows_compaction |= isinstance(row, System) and row.subtype == "compact_boundary"
    return None, False


def _index_keys(path: Path) -> list[Hashable]:
    reply, _ = _first_reply(path)
    if reply is None:
        return []
    if reply.isSidechain or not reply.sessionId:
        return [NOT_MAIN]
    return [MAIN, *row_keys(reply)]


def _outline(path: Path) -> Outline:
    rows = list(readable(lines_of(path), decode_row))
    conversation = next((row.sessionId for row in reversed(rows) if row.sessionId), "")
    messages = [row for row in rows if isinstance(row, Assistant | User | System)]
    named_copies = sum(bool(named_origins(row, conversation)) for row in messages)
    keys = {key for row in messages for key in row_keys(row)}
    return Outline(keys, conversation, (named_copies, [row.timestamp for row in rows if row.timestamp]))


_INDEX = FolderIndex("*.jsonl", _index_keys)
