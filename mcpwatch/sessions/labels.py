"""Labels given after the fact. A late transcript can split a session, so they are keyed on a call, not an id."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from mcpwatch.errors import UserError
from mcpwatch.files import read_text, write_atomically
from mcpwatch.folders import make_private_folder
from mcpwatch.metrics.measure import plain_name
from mcpwatch.model import TEXT_LABELS, Call, Session, State
from mcpwatch.sessions.corrections import Correction, corrected, is_about
from mcpwatch.sessions.stamps import labels_path

FORMAT_VERSION = 1


class Mark(Struct, omit_defaults=True):
    """One use of `mark`."""

    offset: int | None  # of a call in the recording; None stands for the whole file
    labels: dict[str, str]
    scores: dict[str, float] | None = None  # None keeps those given before


class _Version(Struct):
    """Just enough of a label file to tell its format's version."""

    format: int


class LabelFile(_Version, omit_defaults=True):
    """All that the user has said of the sessions in one recording or transcript."""

    marks: list[Mark]
    corrections: list[Correction] = []


def _paths_for(session: Session, source: int, folder: Path) -> list[Path]:
    """The label files that a source may have. The last one wins."""
    file = session.files[source]
    places = (True,) if file.client is None else (True, False)  # beside it, and in the data folder
    return [labels_path(file.path, file.part, is_beside, folder) for is_beside in places]


def _read(path: Path) -> LabelFile:
    if not path.exists():
        return LabelFile(FORMAT_VERSION, [])
    text = read_text(path)
    try:
        if (version := msgspec.json.decode(text, type=_Version).format) > FORMAT_VERSION:
            raise UserError(f"{path} has labels in format {version}. Upgrade mcpwatch to read them.")
        return msgspec.json.decode(text, type=LabelFile)
    except msgspec.DecodeError as error:
        raise UserError(
            f"{path} is damaged: {error}. Repair it, or delete it to drop those labels."
        ) from error


def _write(path: Path, file: LabelFile) -> None:
    make_private_folder(path.parent)
    write_atomically(path, msgspec.json.encode(file) + b"\n", new_mode=0o600)


def _offsets(session: Session, source: int) -> Iterator[int]:
    return (call.offset for call in chain(session.calls, session.others) if call.source == source)


def with_labels(session: Session, folder: Path) -> Session:
    """The session with the labels that it was recorded with, then those given since, and its corrections."""
    corrections: list[Correction] = []
    given: dict[str, Any] = {}
    # The file that `save_labels` prefers goes last, so that the newest labels win.
    for source in reversed(_preferred_sources(session)):
        for file in map(_read, _paths_for(session, source, folder)):
            corrections += file.corrections
            for mark in file.marks:
                if mark.offset is None or mark.offset in _offsets(session, source):
                    given |= {key: text or None for key, text in mark.labels.items() if key in TEXT_LABELS}
                    if mark.scores is not None:
                        given["scores"] = mark.scores or None
    if corrections and not session.is_counterfactual:
        session = corrected(session, corrections)
    if given:
        session = replace(session, labels=replace(session.recorded_labels, **given))
    # The files of an agent that crashed stop short, but they hold its whole run.
    return replace(session, state=State.COMPLETE) if session.labels.failure else session


def save_labels(
    session: Session,
    folder: Path,
    labels: dict[str, str],
    scores: dict[str, float] | None = None,
    is_copy: bool = False,
) -> Session:
    """Set these labels and keep the others. An empty value removes a label.

    `is_copy` says that the session's transcripts are not in a client's folders, so labels can travel with them.
    """
    source = _preferred_sources(session)[0]
    offset = None if session.files[source].client else min(_offsets(session, source), default=None)
    paths = _paths_for(session, source, folder)
    path = paths[0] if is_copy and not paths[-1].exists() else paths[-1]
    file = _read(path)
    file.marks.append(Mark(offset, {key: plain_name(text) for key, text in labels.items()}, scores))
    _write(path, file)
    return with_labels(session, folder)


def save_correction(session: Session, folder: Path, call: Call, correction: Correction) -> None:
    """It goes with the file that holds the call, and replaces any earlier correction of that call."""
    for source in session.used_files:
        path = _paths_for(session, source, folder)[-1]
        file = _read(path)
        kept = [each for each in file.corrections if not is_about(each.call, call)]
        if source == call.source and (correction.outcome or correction.retry_of):
            kept.append(correction)
        if kept != file.corrections:
            _write(path, replace(file, corrections=kept))


def _preferred_sources(session: Session) -> list[int]:
    """The first call's recording leads, then transcripts, which no other session shares."""
    first = next((call.source for call in session.calls if call.on_wire), None)
    return sorted(session.used_files, key=lambda source: (source != first, not session.files[source].client))
