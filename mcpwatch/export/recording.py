"""A copy of a recording that is fit to share: no secrets, no other conversations, nothing about this machine."""

import contextlib
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from pathlib import Path, PurePath

from msgspec.structs import asdict

from mcpwatch.errors import BadRecord, UserError
from mcpwatch.export.other_conversations import OtherConversations
from mcpwatch.jsontext import compact, parse_json
from mcpwatch.model import Session
from mcpwatch.overwrite import FileKind
from mcpwatch.protocol.recording_parser import LARGEST_MESSAGE
from mcpwatch.recording import format
from mcpwatch.recording.reader import parse_record
from mcpwatch.redact.escapes import escape_json
from mcpwatch.redact.private_keys import PrivateKeyLines
from mcpwatch.redact.redactor import Redactor
from mcpwatch.redact.text import MASK
from mcpwatch.sessions.store import SessionStore

FREE_TEXT_NOTES = ("path", "headers", "detail", "error", "client")
TRAFFIC = (format.CLIENT, format.SERVER, format.STDERR)
PRINTABLE_ASCII = bytes(range(0x20, 0x7F)) + b"\t\n"
# Controls that JSON cannot hold as they are, and bytes that are not UTF-8. A line may end in CRLF.
RAW_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\udc80-\udcff]|\r(?!\n)")


@dataclass
class SharedRecording:
    """A recording to copy, with the chosen sessions that it belongs to."""

    path: Path
    sessions: list[Session] = field(default_factory=list)
    others: OtherConversations = field(default_factory=OtherConversations)

    def earlier_copy(self) -> FileKind:
        """All that a copy may replace. Another recording, or a copy of one, may be the only one there is."""
        with self.path.open("rb") as file:
            started = parse_json(file.readline().removeprefix(BOM_UTF8))["started"]
        same_start = re.escape(b'"started":' + _encoded(started))
        return FileKind("a copy of this recording", rb'(?=.*"pid":null).*%b[,}]' % same_start)


def shared_recordings(store: SessionStore, sessions: list[Session]) -> list[SharedRecording]:
    recordings: dict[str, SharedRecording] = {}
    for session in sessions:
        for file in session.own_files:
            if not file.client:
                recordings.setdefault(file.path, SharedRecording(Path(file.path))).sessions.append(session)
    if not recordings:
        raise UserError(
            "There is no recording to share, only an agent's transcript. Export it as csv or jsonl."
        )
    chosen = {session.id for session in sessions}
    sources = {source for session in sessions for source in session.sources}
    for session in store.sessions(sorted(sources)):
        for call in (*session.calls, *session.others):
            if call.on_wire and (shared := recordings.get(session.files[call.source].path)):
                offsets = shared.others.kept if session.id in chosen else shared.others.dropped
                offsets.update(
                    (call.offset, call.server_result.offset if call.server_result else call.offset)
                )
    return list(recordings.values())


def check_line_lengths(path: Path) -> None:
    """Reads in pieces, since the line that is too long may not fit in memory."""
    if path.stat().st_size <= LARGEST_MESSAGE:
        return
    with path.open("rb") as file:
        number, length = 1, 0
        while piece := file.readline(1 << 20):
            length += len(piece)
            if length > LARGEST_MESSAGE:
                raise UserError(
                    f"{path}, line {number}: a message of over {LARGEST_MESSAGE >> 20} MiB is too large to "
                    "export. Nothing was written. Export the session as csv or jsonl, without --payloads."
                )
            if piece.endswith(b"\n"):
                number, length = number + 1, 0


def recording_lines(recording: SharedRecording, redactor: Redactor | None) -> Iterator[bytes]:
    with recording.path.open("rb") as file:
        header = file.readline()
        yield _header(header, recording.sessions, redactor)
        offset = len(header)
        keys = PrivateKeyLines()
        for line in file:
            with contextlib.suppress(ValueError):  # a torn or damaged line cannot be redacted safely
                record = parse_record(line)
                if line.endswith(b"\n") and not recording.others.owns(offset, record):
                    masked = _redacted(line, record.kind, record.body, redactor, keys) if redactor else line
                    yield _escaped(masked)
            offset += len(line)


def _encoded(value: object) -> bytes:
    return escape_json(compact(value).encode(errors="backslashreplace"))


def _parsed(body: bytes) -> object:
    try:
        return parse_json(body)
    except BadRecord:
        return None


def _escaped(line: bytes) -> bytes:
    """The same record, with nothing in it that a terminal would act on."""
    if not line.translate(None, PRINTABLE_ASCII):
        return line
    has_raw_control = RAW_CONTROL.search(line.decode(errors="surrogateescape"))
    if not has_raw_control and escape_json(line) == line:
        return line
    time, kind, stream, body = line.split(b"\t", 3)
    if not (time + kind + stream).decode("ascii").isprintable():
        raise ValueError("a damaged line")
    if not has_raw_control and _parsed(body) is not None:
        return escape_json(line)
    record = parse_record(line)
    if record.kind not in TRAFFIC:
        raise ValueError("a damaged note")
    text = record.body.decode(errors="surrogateescape").removesuffix("\n")
    return b"\t".join((time, record.kind + format.QUOTED, stream, _encoded(text))) + b"\n"


def _header(line: bytes, sessions: list[Session], redactor: Redactor | None) -> bytes:
    header = parse_json(line.removeprefix(BOM_UTF8))
    labels = header.get("labels") or {}
    if len(sessions) == 1:  # labels that were added afterwards lie in a file of their own
        labels = {key: value for key, value in asdict(sessions[0].labels).items() if isinstance(value, str)}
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
    parsed = _parsed(body)
    is_free_text = kind == format.STDERR or not isinstance(parsed, dict | list)
    if is_free_text and keys.is_body(kind, body):
        written_kind, body = kind, MASK.encode()
    elif kind not in TRAFFIC and isinstance(parsed, dict):
        body = _encoded(
            parsed | {key: redactor.value(parsed[key]) for key in FREE_TEXT_NOTES if key in parsed}
        )
    elif isinstance(parsed, dict | list):
        is_message = kind != format.STDERR and b'"jsonrpc"' in body
        written_kind, body = written_kind.rstrip(format.QUOTED), _encoded(redactor.value(parsed, is_message))
    else:
        text = redactor.text(body.decode(errors="replace").removesuffix("\n"))
        body = _encoded(text) if written_kind.endswith(format.QUOTED) else text.encode(errors="replace")
    return b"\t".join((time, written_kind, stream, body)) + b"\n"
