"""Keep a reading of growing files between processes, so that the next one goes on from where it was left."""

import contextlib
import io
import os
import pickle
import time
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from mcpwatch.clients.base import Client
from mcpwatch.clients.registry import client_of
from mcpwatch.clients.transcript import TranscriptKey
from mcpwatch.errors import UserError
from mcpwatch.files import modified, write_atomically
from mcpwatch.folders import make_private_folder
from mcpwatch.metrics.measure import Measurer
from mcpwatch.model import DAY, Count
from mcpwatch.recording.format import SUBFOLDER
from mcpwatch.sessions.discovery import keys_of
from mcpwatch.sessions.known_menus import KnownMenus
from mcpwatch.sessions.matching import SessionFiles
from mcpwatch.sessions.merger import SessionMerger
from mcpwatch.sessions.stamps import code_stamp, hash_of, tool_rules
from mcpwatch.sessions.store import RollupStore

SUFFIX = ".checkpoint"
_SAMPLE = 4096  # bytes before the place where reading stopped, by which a rewritten file is noticed


class Reading(NamedTuple):
    """How far a session's files have been read."""

    files: SessionFiles
    merger: SessionMerger
    sizes: dict[Path, tuple[int, int]]  # of each file: its size, and a checksum of the bytes before that
    recordings_changed: float  # when a recording was last added to the data folder or deleted from it


class _Pickler(pickle.Pickler):
    """Leaves out what belongs to the process."""

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Client):
            return client_of, (value.name,)
        if isinstance(value, Measurer | KnownMenus):
            return _own, (type(value),)
        return NotImplemented


def _own(kind: type) -> None:
    """Stands for the object of that kind in the process that loads a checkpoint."""


class _Unpickler(pickle.Unpickler):
    """Puts this process's objects in."""

    def __init__(self, body: bytes, *own: object) -> None:
        super().__init__(io.BytesIO(body))
        self._own = {type(each): each for each in own}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _own.__name__):
            return self._own.get
        return super().find_class(module, name)


class Checkpoint:
    """The cache file for the session of one transcript or recording. Any trouble with it is a miss."""

    def __init__(self, store: RollupStore, key: TranscriptKey) -> None:
        self._store = store
        self.recordings_changed = modified(store.folder / SUBFOLDER)  # before the files are matched
        self._path = store.cache_folder / f"{hash_of((str(key.path), key.part)).hex()}{SUFFIX}"

    def merger_for(self, files: SessionFiles, reading: Reading | None) -> SessionMerger:
        """The one that was loaded, if it can go on with these files, or else a new one."""
        if reading and reading.merger.can_take(files):
            return reading.merger
        return SessionMerger(files, self._measurer(files), self._store.known_menus)

    def _measurer(self, files: SessionFiles) -> Measurer:
        measurer = self._store.measurer(files)
        measurer.counter.shared = {}  # they are saved with it, so they must be this session's alone
        return measurer

    def load(self) -> Reading | None:
        try:
            with self._path.open("rb") as file:
                stamp, check, body = file.read(16), file.read(4), file.read()
            if stamp != self._stamp() or check != zlib.crc32(body).to_bytes(4):
                return None
        except OSError:
            return None
        files, rest = pickle.loads(body)
        measurer = self._measurer(files)
        counts: dict[bytes, Count]
        reading, counts = _Unpickler(rest, measurer, self._store.known_menus).load()
        measurer.counter.shared |= counts
        if reading.recordings_changed != self.recordings_changed:
            reading.merger.known_menu.found.clear()
        is_intact = all(_sample(path, size) == (size, check) for path, (size, check) in reading.sizes.items())
        return reading if is_intact else None

    def save(self, files: SessionFiles, merger: SessionMerger) -> None:
        """The merger's files must be closed, and all its texts counted."""
        sizes = {key.path: _sample(key.path) for key in keys_of(files) if not key.part}
        rest = io.BytesIO()
        with contextlib.suppress(OSError, UserError, RecursionError):
            reading = Reading(files, merger, sizes, self.recordings_changed)
            _Pickler(rest, pickle.HIGHEST_PROTOCOL).dump((reading, merger.measurer.counter.shared))
            body = pickle.dumps((files, rest.getvalue()))
            make_private_folder(self._path.parent)
            write_atomically(self._path, self._stamp() + zlib.crc32(body).to_bytes(4) + body, new_mode=0o600)
            for other in self._path.parent.glob(f"*{SUFFIX}"):
                if modified(other) < time.time() - DAY:
                    other.unlink(missing_ok=True)

    def _stamp(self) -> bytes:
        """A pickle can run code, so one that came in a copied data folder must never match."""
        folder, store = os.stat(self._path.parent), self._store
        place = (str(self._path), folder.st_dev, folder.st_ino, os.stat(__file__).st_ctime_ns)
        return hash_of((place, code_stamp(), store.tokenizer, tool_rules(store.config)))


def _sample(path: Path, size: int | None = None) -> tuple[int, int]:
    try:
        with path.open("rb") as file:
            end = file.seek(0, os.SEEK_END)
            end = end if size is None else min(end, size)
            start = file.seek(max(0, end - _SAMPLE))
            return end, zlib.crc32(file.read(end - start))
    except OSError:
        return -1, 0
