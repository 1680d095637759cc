"""A copy of a recording that is fit to share: no secrets, no other conversations, nothing about this machine."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from pathlib import Path, PurePath

from msgspec.structs import asdict

from mcpwatch.errors import UserError
from mcpwatch.export.other_conversations import Bystanders
from mcpwatch.jsontext import compact, parse_json
from mcpwatch.metrics.measure import MALFORMED
from mcpwatch.model import Session
from mcpwatch.recording import format
from mcpwatch.recording.reader import parse_record
from mcpwatch.redact.private_keys import PrivateKeyLines
from mcpwatch.redact.redactor import Redactor
from mcpwatch.redact.text import MASK
from mcpwatch.sessions.store import SessionStore
from mcpwatch.sessions.transcript_parser import BYTE_ORDER_MARK

FREE_TEXT_NOTES = ("path", "headers", "detail", "error", "client")


@dataclass
class SharedRecording:
    path: Path
    sessions: list[Session] = field(default_factory=list)
    bystanders: Bystanders = field(default_factory=Bystanders)


def shared_recordings(library: SessionStore, sessions: list[Session]) -> list[SharedRecording]:
    recordings: dict[str, SharedRecording] = {}
    for session in sessions:
        for file in (session.files[index] for index in session.used):
            if not file.client:
                recordings.setdefault(file.path, SharedRecording(Path(file.path))).sessions.append(session)
    if not recordings:
        raise UserError(
            "There is no recording to share, only an agent's transcript. Export it as csv or jsonl."
        )
    chosen = {session.id for session in sessions}
    sources = {source for session in sessions for source in session.sources}
    for other in library.sessions(sorted(sources)):
        for call in (*other.calls, *other.others):
            if call.on_wire and (recording := recordings.get(other.files[call.source].path)):
                offsets = recording.bystanders.ours if other.id in chosen else recording.bystanders.theirs
                offsets.update(
                    (call.offset, call.server_result.offset if call.server_result else call.offset)
                )
    return list(recordings.values())


def recording_lines(recording: SharedRecording, redactor: Redactor | None) -> Iterator[bytes]:
    with recording.path.open("rb") as file:
        header = file.readline()
        yield _header(header, recording.sessions, redactor)
        offset = len(header)
        keys = PrivateKeyLines()
        for line in file:
            with contextlib.suppress(ValueError):  # a torn or damaged line cannot be redacted safely
                record = parse_record(line)
                if line.endswith(b"\n") and not recording.bystanders.own(offset, record):
                    yield _redacted(line, record.kind, record.body, redactor, keys) if redactor else line
            offset += len(line)


def _encoded(value: object) -> bytes:
    return compact(value).encode(errors="backslashreplace")


def _header(line: bytes, sessions: list[Session], redactor: Redactor | None) -> bytes:
    header = parse_json(line.removeprefix(BYTE_ORDER_MARK))
    labels = header.get("labels") or {}
    if len(sessions) == 1:  # labels that were added afterwards lie in a file of their own
        labels = {key: value for key, value in asdict(sessions[0].labels).items() if value}
    # The group takes the place of the parent process, and keeps the copy apart from the original.
    labels["group"] = blake2b(sessions[0].sources[0].encode(errors="replace"), digest_size=8).hexdigest()
    header |= {"pid": None, "parent_pid": None, "parent_started": None, "labels": labels}
    header["cwd"] = header.get("cwd") and PurePath(header["cwd"]).name
    if redactor:
        header |= {
            key: redactor.value(header[key]) for key in ("name", "command", "url", "cwd") if key in header
        }
        labels |= {key: redactor.text(labels[key]) for key in ("arm", "task") if key in labels}
    return _encoded(header) + b"\n"


def _redacted(line: bytes, kind: bytes, body: bytes, redactor: Redactor, keys: PrivateKeyLines) -> bytes:
    if kind not in keys.open_streams and redactor.is_clean(body.decode(errors="replace")):
        return line
    time, written_kind, stream, _ = line.split(b"\t", 3)
    try:
        parsed = parse_json(body)
    except MALFORMED:
        parsed = None
    if kind not in (format.CLIENT, format.SERVER, format.STDERR) and isinstance(parsed, dict):
        body = _encoded(
            parsed | {key: redactor.value(parsed[key]) for key in FREE_TEXT_NOTES if key in parsed}
        )
    elif isinstance(parsed, dict | list):
        is_message = kind != format.STDERR and b'"jsonrpc"' in body
        written_kind, body = written_kind.rstrip(format.QUOTED), _encoded(redactor.value(parsed, is_message))
    else:
        text = body.decode(errors="replace").removesuffix("\n")
        text = MASK if keys.is_body(kind, body) else redactor.text(text)
        body = _encoded(text) if written_kind.endswith(format.QUOTED) else text.encode(errors="replace")
    return b"\t".join((time, written_kind, stream, body)) + b"\n"
