"""Labels given after the fact. A late transcript can split a session, so they are keyed on a call, not an id."""

from hashlib import blake2b
from pathlib import Path

import msgspec
from msgspec import Struct

from mcpwatch.errors import UserError
from mcpwatch.files import read_text, write_atomically
from mcpwatch.folders import make_private_folder
from mcpwatch.metrics.measure import plain_name
from mcpwatch.model import Session
from mcpwatch.recording.format import LABELS_SUFFIX

FORMAT_VERSION = 1


class Mark(Struct):
    offset: int | None  # of a call in the recording; None stands for the whole file
    labels: dict[str, str]


class _Version(Struct):
    format: int


class LabelFile(_Version):
    marks: list[Mark]


def _path_for(session: Session, source: int, folder: Path) -> Path:
    file = session.files[source]
    if file.client is None:
        return Path(file.path).with_suffix(LABELS_SUFFIX)
    return transcript_labels(file.path, folder)


def transcript_labels(path: str, folder: Path) -> Path:
    """A client's folders are only ever read, so its transcripts' labels go in the data folder."""
    name = blake2b(path.encode(errors="replace"), digest_size=12).hexdigest()
    return folder / "labels" / f"{name}{LABELS_SUFFIX}"


def _read(path: Path) -> list[Mark]:
    if not path.exists():
        return []
    text = read_text(path)
    try:
        if (version := msgspec.json.decode(text, type=_Version).format) > FORMAT_VERSION:
            raise UserError(f"{path} has labels in format {version}. Upgrade mcpwatch to read them.")
        return msgspec.json.decode(text, type=LabelFile).marks
    except msgspec.DecodeError as error:
        raise UserError(
            f"{path} is damaged: {error}. Repair it, or delete it to drop those labels."
        ) from error


def _offsets(session: Session, source: int) -> list[int]:
    return [call.offset for call in (*session.calls, *session.others) if call.source == source]


def apply_labels(session: Session, folder: Path) -> None:
    # The file that `save_labels` prefers goes last, so that the newest labels win.
    for source in reversed(_preferred_sources(session)):
        marks = _read(_path_for(session, source, folder))
        offsets = set(_offsets(session, source)) if marks else set()
        for mark in marks:
            if mark.offset is None or mark.offset in offsets:
                for key in mark.labels.keys() & set(session.labels.__struct_fields__):
                    setattr(session.labels, key, mark.labels[key] or None)


def save_labels(session: Session, folder: Path, labels: dict[str, str]) -> None:
    """Set these labels and keep the others. An empty value removes a label."""
    source = _preferred_sources(session)[0]
    offsets = [] if session.files[source].client else _offsets(session, source)
    path = _path_for(session, source, folder)
    marks = [
        *_read(path),
        Mark(min(offsets, default=None), {key: plain_name(text) for key, text in labels.items()}),
    ]
    make_private_folder(path.parent)
    write_atomically(path, msgspec.json.encode(LabelFile(FORMAT_VERSION, marks)) + b"\n", new_mode=0o600)
    apply_labels(session, folder)


def _preferred_sources(session: Session) -> list[int]:
    """The first call's recording leads, then transcripts, which no other session shares."""
    first = next((call.source for call in session.calls if call.on_wire), None)
    return sorted(session.used, key=lambda source: (source != first, not session.files[source].client))
