"""Find the files that the index has not read as they are now. It runs before every query, so it opens none."""

import os
import re
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mcpwatch import __version__
from mcpwatch.clients.registry import CLIENTS, client_of
from mcpwatch.clients.transcript import TranscriptKey
from mcpwatch.config import Config
from mcpwatch.metrics.prices import package_stamp
from mcpwatch.recording.format import SUBFOLDER, SUFFIX
from mcpwatch.recording.liveness import QUIET_SECONDS, is_live
from mcpwatch.sessions.history_index import reading
from mcpwatch.sessions.stamps import LABELS_FOLDER, code_stamp, file_stamp, hash_of, labels_path, tool_rules

FileKey = tuple[str, str]  # a path, and which transcript in a database

_ROLLUP_CODE = ("history/rollup.py", "history/menus.py")


class File(NamedTuple):
    """A recording or a transcript, as it is now."""

    key: FileKey
    client: str | None  # None for a recording
    is_subagent: bool
    stamp: str
    size: int
    written: float


class Stale(NamedTuple):
    """What an update has to do."""

    changed: list[File]  # newest first
    gone: list[FileKey]


def rules_of(config: Config, tokenizer: str) -> str:
    """Stands for all that a figure depends on, apart from its files."""
    rules = (code_stamp(*_ROLLUP_CODE), tokenizer, tool_rules(config), config.prices, package_stamp())
    return hash_of(rules).hex()[:16]


class Stamper:
    """Describes files, each with the user's labels and corrections for it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._has_labels = (folder / LABELS_FOLDER).is_dir()

    def file(self, key: FileKey, client: str | None, is_subagent: bool = False) -> File | None:
        """None if it is gone."""
        path, part = key
        if (found := file_stamp(path)) is None:
            return None
        stamp: object = found[:2]  # a change of owner or mode changes no figure
        if part and (stamp := client_of(client).part_stamp(TranscriptKey(Path(path), part))) is None:
            return None
        if client is None or self._has_labels:
            stamp = stamp, file_stamp(labels_path(path, part, client is None, self._folder))
        else:
            stamp = stamp, None
        return File(key, client, is_subagent, repr(stamp), 0 if part else found[0], found[1] / 1e9)


def find_stale(db: sqlite3.Connection, folder: Path, rules: str) -> Stale:
    stamper, changed, gone = Stamper(folder), {}, []
    with reading(db):
        stored = db.execute(
            "SELECT path, part, client, is_subagent, stamp, rules, version FROM files"
        ).fetchall()
        stopped = {key for keys in _stopped_sessions(db) for key in keys}
    known: dict[FileKey, File | None] = {}
    inside = os.path.join(folder, "")
    for path, part, client, is_subagent, stamp, own_rules, version in stored:
        key = (os.fsdecode(path), part)
        # If the data folder was copied or has another name now, its recordings would be counted under both.
        is_elsewhere = client is None and not key[0].startswith(inside)
        file = known[key] = None if is_elsewhere else stamper.file(key, client, is_subagent)
        if file is None:
            gone.append(key)
        # An older mcpwatch leaves a newer one's rows alone, or the two would take turns rebuilding them.
        elif file.stamp != stamp or key in stopped or (own_rules != rules and not _is_newer(version)):
            changed[key] = file
    if any(file.is_subagent for file in changed.values()):
        for key in list(changed):
            changed |= {each: file for each in _files_with(db, key) if (file := known.get(each))}
    for client in CLIENTS:
        for saved, written in client.saved(known):
            if file := stamper.file((str(saved.path), saved.part), client.name):
                changed[file.key] = file._replace(written=written)
    recordings = folder / SUBFOLDER
    for name in os.listdir(recordings) if recordings.is_dir() else ():
        key = (os.path.join(recordings, name), "")
        if name.endswith(SUFFIX) and key not in known and (file := stamper.file(key, None)):
            changed[key] = file
    return Stale(sorted(changed.values(), key=lambda file: -file.written), gone)


def stored_key(key: FileKey) -> tuple[bytes, str]:
    """Paths are kept as bytes, since a file's name need not be valid text."""
    return os.fsencode(key[0]), key[1]


def _files_with(db: sqlite3.Connection, key: FileKey) -> list[FileKey]:
    """The files of the sessions that draw on this one."""
    query = (
        "SELECT b.path, b.part FROM sources a JOIN sources b USING (session) WHERE a.path = ? AND a.part = ?"
    )
    return [(os.fsdecode(path), part) for path, part in db.execute(query, stored_key(key))]


def is_running(ended: float, keys: Iterable[FileKey]) -> bool:
    """Whether a session that was live when it was read still is."""
    if recordings := [path for path, _ in keys if path.endswith(SUFFIX)]:
        return any(map(is_live, recordings))
    return time.time() - ended < QUIET_SECONDS


def _stopped_sessions(db: sqlite3.Connection) -> list[list[FileKey]]:
    """The files of those that have stopped with no last write, as when the agent is killed."""
    files: dict[tuple[int, float], list[FileKey]] = defaultdict(list)
    query = "SELECT key, ended, path, part FROM sessions CROSS JOIN sources ON session = key WHERE is_live"
    for key, ended, path, part in db.execute(query):
        files[key, ended].append((os.fsdecode(path), part))
    return [keys for (_, ended), keys in files.items() if not is_running(ended, keys)]


def _is_newer(version: str) -> bool:
    own, other = ([*map(int, re.findall(r"\d+", each)[:3])] for each in (__version__, version))
    return other > own
