"""Tell what a file is from its first lines."""

import contextlib
import os
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from mcpwatch.clients.base import Client
from mcpwatch.clients.events import Metadata
from mcpwatch.clients.registry import client_of_transcript
from mcpwatch.errors import UserError
from mcpwatch.jsontext import Json, parse_json
from mcpwatch.metrics.measure import MALFORMED
from mcpwatch.recording.format import MAGIC
from mcpwatch.recording.reader import LATEST_TIME, Header, parse_header
from mcpwatch.sessions.transcript_parser import BYTE_ORDER_MARK, read_events

HEAD_LINES = 30
LONGEST_HEAD_LINE = 16 << 20


@dataclass(frozen=True)
class RecordingFile:
    path: Path
    header: Header

    @property
    def owner(self) -> object:
        """Equal for the recordings of one agent process."""
        header, labels = self.header, self.header.labels
        parent = (header.parent_pid, str(header.parent_started)) if header.parent_started else self.path
        return labels.get("group") or parent, labels.get("arm"), labels.get("task"), labels.get("run")


@dataclass(frozen=True)
class TranscriptFile:
    path: Path
    client: Client
    conversation: str
    cwd: str | None
    model: str | None
    started: float | None


def modified(path: Path) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0.0


def identify(path: Path) -> RecordingFile | TranscriptFile | None:
    with path.open("rb") as file:
        first = file.readline(LONGEST_HEAD_LINE).removeprefix(BYTE_ORDER_MARK)
        if first.startswith(MAGIC):
            return _recording(path, parse_header(first, path)) if first.endswith(b"\n") else None
        lines = [first, *islice(iter(lambda: file.readline(LONGEST_HEAD_LINE), b""), HEAD_LINES - 1)]
    rows: list[Json] = []
    for line in lines:
        with contextlib.suppress(*MALFORMED):
            rows.append(parse_json(line))
    client = client_of_transcript(rows)
    return _transcript(path, client, lines) if client else None


@cache
def _real_folder(cwd: str | None) -> str | None:
    """A client may know its folder by a symbolic link, which its servers do not see."""
    with contextlib.suppress(OSError, ValueError):
        return cwd and os.path.realpath(cwd, strict=True)
    return cwd


def _recording(path: Path, header: Header) -> RecordingFile:
    if not 0 <= header.started < LATEST_TIME:
        raise UserError(f"{path} has a damaged first line: `started` is not a time.")
    return RecordingFile(path, replace(header, cwd=_real_folder(header.cwd)))


def _transcript(path: Path, client: Client, lines: list[bytes]) -> TranscriptFile:
    reader = client.reader()
    facts: list[Metadata] = []
    started = None
    for line in lines:
        with contextlib.suppress(*MALFORMED):
            for event in read_events(reader, line):
                started = started or event.time
                facts += [event] if isinstance(event, Metadata) else []
    return TranscriptFile(
        path,
        client,
        conversation=next(
            (fact.conversation for fact in facts if fact.conversation), client.conversation_by_path(path)
        ),
        cwd=_real_folder(next((fact.cwd for fact in facts if fact.cwd), None)),
        model=next((fact.model for fact in facts if fact.model), None),
        started=started,
    )
