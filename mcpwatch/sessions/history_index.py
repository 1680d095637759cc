"""The history index: one SQLite file in the data folder. docs/formats.md describes its tables.

It outlives the files that it was made from, so it is the user's data and is never simply thrown away.
"""

import contextlib
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from mcpwatch.errors import UserError
from mcpwatch.folders import make_private_folder

Result = TypeVar("Result")

FILE_NAME = "history.db"
SLOT = 900  # seconds. Every time zone's midnight is at a multiple of this.
NANO = 10**9  # costs are whole nanodollars, so that sums are exact in any order
WAIT_SECONDS = 30.0  # for another process's write

# Step n takes a file from format n to format n + 1.
MIGRATIONS = (
    """
    CREATE TABLE files (
        path BLOB NOT NULL, part TEXT NOT NULL, client TEXT, is_subagent INTEGER NOT NULL,
        stamp TEXT NOT NULL, rules TEXT NOT NULL, version TEXT NOT NULL, PRIMARY KEY (path, part)
    ) WITHOUT ROWID;
    CREATE TABLE sessions (
        key INTEGER PRIMARY KEY, identity INTEGER NOT NULL, id TEXT NOT NULL, client TEXT NOT NULL,
        project TEXT NOT NULL, title TEXT, started REAL NOT NULL, ended REAL NOT NULL,
        is_live INTEGER NOT NULL, cost_source TEXT, has_bill INTEGER NOT NULL, tokenizer TEXT NOT NULL,
        has_unknown_menu INTEGER NOT NULL, rules TEXT NOT NULL, is_kept INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX sessions_by_identity ON sessions (identity);
    CREATE TABLE sources (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE, path BLOB NOT NULL, part TEXT NOT NULL,
        PRIMARY KEY (session, path, part)
    ) WITHOUT ROWID;
    CREATE INDEX sources_by_file ON sources (path, part);
    CREATE TABLE usage (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE, slot INTEGER NOT NULL,
        model TEXT NOT NULL, server TEXT NOT NULL, tool TEXT NOT NULL, requests INTEGER NOT NULL,
        tokens INTEGER, cost INTEGER, menu_tokens INTEGER, menu_cost INTEGER,
        call_tokens INTEGER, call_cost INTEGER, waste_tokens INTEGER, waste_cost INTEGER,
        calls INTEGER NOT NULL, failed INTEGER NOT NULL, first_attempts INTEGER NOT NULL,
        first_attempts_ok INTEGER NOT NULL, size INTEGER NOT NULL,
        PRIMARY KEY (session, slot, model, server, tool)
    ) WITHOUT ROWID;
    CREATE TABLE digests (
        session INTEGER PRIMARY KEY REFERENCES sessions ON DELETE CASCADE, digests BLOB NOT NULL
    );
    CREATE TABLE kept_digests (digest INTEGER PRIMARY KEY);
    CREATE TABLE menus (digest INTEGER PRIMARY KEY, menu BLOB NOT NULL);
    CREATE TABLE servers (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE, server TEXT NOT NULL,
        time REAL NOT NULL, menu INTEGER NOT NULL, PRIMARY KEY (session, server)
    ) WITHOUT ROWID;
    CREATE TABLE listed_servers (name TEXT PRIMARY KEY);
    CREATE TABLE settings (name TEXT PRIMARY KEY, value NOT NULL)
    """,
)
FORMAT_VERSION = len(MIGRATIONS)

_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_UNWRITABLE = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_BUSY,
)


class _NewerFormatError(Exception):
    """The file was made, or has just been upgraded, by a later mcpwatch."""


class Index:
    """A connection for one thread at a time. Where the file cannot be written, it works on a copy in memory."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / FILE_NAME
        self.problems: list[str] = []  # for the user; whoever shows them clears the list
        self.is_in_memory = False
        self._db: sqlite3.Connection | None = None
        self._inode: int | None = None

    def run(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        """Do some work. After trouble with the file it is done again, so it must be safe to repeat."""
        for _ in range(2):
            try:
                return work(self._connection())
            except _NewerFormatError:
                self.problems.append(
                    f"{self.path} is in a newer format, and was left alone. Upgrade mcpwatch to read it. "
                    "These figures come only from the recordings and transcripts that still exist."
                )
                self._work_in_memory(with_stored=False)
            except sqlite3.DatabaseError as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if self.is_in_memory or code not in (*_DAMAGED, *_UNWRITABLE):
                    raise
                if code in _DAMAGED:
                    self._set_aside(error)
                else:
                    self.problems.append(f"Cannot write {self.path}: {error}. New figures are not saved.")
                    self._work_in_memory(with_stored=True)
        return work(self._connection())

    def flush(self) -> None:
        """Make sure that what was written would survive a power cut."""
        self.run(lambda db: db.execute("PRAGMA wal_checkpoint(FULL)").fetchall())

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def _connection(self) -> sqlite3.Connection:
        if self._db and not self.is_in_memory and self._inode != _inode(self.path):
            self.close()  # another process set the file aside, or the user deleted it
        if self._db is None:
            with contextlib.suppress(OSError):  # SQLite will then say that it cannot open the file
                make_private_folder(self.folder)
                if not self.path.exists():  # closing any descriptor would drop this process's locks on it
                    os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            self._inode = _inode(self.path)
            self._db = _connect(self.path)
            _prepare(self._db)
        return self._db

    def _work_in_memory(self, with_stored: bool) -> None:
        self.close()
        self._db, self.is_in_memory = _connect(":memory:"), True
        if with_stored and self.path.exists():
            try:
                with contextlib.closing(_connect(self.path)) as stored:
                    # This way it needs no shared-memory file, for which there may be no room.
                    if not os.path.exists(f"{self.path}-shm") or not os.path.getsize(f"{self.path}-shm"):
                        stored.execute("PRAGMA locking_mode = EXCLUSIVE")
                    _format_of(stored)
                    stored.backup(self._db)
            except sqlite3.Error as error:
                raise UserError(f"Cannot read {self.path}: {error}.") from error
        _prepare(self._db)

    def _set_aside(self, error: sqlite3.Error) -> None:
        aside = f"{self.path}.damaged-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
        if self._inode == _inode(self.path):
            with contextlib.suppress(OSError), open(f"{self.path}-wal", "rb") as journal:
                Path(f"{aside}-wal").touch(0o600)
                Path(f"{aside}-wal").write_bytes(journal.read())  # closing may delete it
            self.close()
            with contextlib.suppress(FileNotFoundError):
                os.replace(self.path, aside)
            for suffix in ("-wal", "-shm"):
                Path(f"{self.path}{suffix}").unlink(missing_ok=True)
            self.problems.append(
                f"The history index was damaged ({error}), so it was set aside as {aside} and is rebuilt "
                "from the recordings and transcripts that still exist."
            )
        self.close()


@contextlib.contextmanager
def writing(db: sqlite3.Connection) -> Iterator[None]:
    """One transaction: all of it is stored, or none."""
    db.execute("BEGIN IMMEDIATE")
    with db:
        _format_of(db)
        yield


@contextlib.contextmanager
def reading(db: sqlite3.Connection) -> Iterator[None]:
    """The queries inside all see the same state, whatever other processes write meanwhile."""
    db.execute("SAVEPOINT reading")
    try:
        _format_of(db)
        yield
    finally:
        if db.in_transaction:
            db.execute("RELEASE reading")


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:
        return None


def _connect(path: Path | str) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=WAIT_SECONDS, isolation_level=None, check_same_thread=False)


def _format_of(db: sqlite3.Connection) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise _NewerFormatError
    return version


def _prepare(db: sqlite3.Connection) -> None:
    if _format_of(db) < FORMAT_VERSION:
        _use_journal(db)
        with writing(db):
            for step in MIGRATIONS[_format_of(db) :]:
                for statement in step.split(";"):
                    db.execute(statement)
            db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    for setting in ("synchronous = NORMAL", "foreign_keys = ON", "secure_delete = ON"):
        db.execute(f"PRAGMA {setting}")


def _use_journal(db: sqlite3.Connection) -> None:
    """SQLite does not wait for the lock that this needs, when two processes create the file at once."""
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
