"""Bring the index up to date, newest session first, with the loader that every other command uses."""

import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from mcpwatch.clients.registry import client_of
from mcpwatch.clients.transcript import Transcript, TranscriptKey
from mcpwatch.errors import UserError
from mcpwatch.history.rollup import Rollup
from mcpwatch.history.stale import File, FileKey, Stale, Stamper, stored_key
from mcpwatch.history.writer import freeze_sessions, reread_for_new_servers, store_sessions
from mcpwatch.model import Session
from mcpwatch.sessions.checkpoint import Checkpoint
from mcpwatch.sessions.discovery import SessionRef
from mcpwatch.sessions.facts import comparable_name
from mcpwatch.sessions.loader import LARGE, SessionLoader
from mcpwatch.sessions.matching import SessionFiles
from mcpwatch.sessions.store import RollupStore

PROBE_CLIENT = "mcpwatch-probe"
ACTIVE_SECONDS = 1800


class Update:
    """Reads each stale file with the others of its session. Every session is stored as soon as it is read."""

    def __init__(self, db: sqlite3.Connection, store: RollupStore, rules: str, stale: Stale) -> None:
        self._db, self._store, self._rules, self._stale = db, store, rules, stale
        self._stamper = Stamper(store.folder)
        self._queue = deque(file for file in stale.changed if not file.is_subagent)
        self._forced: set[FileKey] = set()  # read again although their stamps have not changed
        self._done: set[FileKey] = set()
        self.failed: set[Path] = set()

    def run(self, on_progress: Callable[[float], object]) -> None:
        if self._stale.gone:
            freeze_sessions(self._db, self._stale.gone)
        sizes = {file.key: file.size + 1 for file in self._queue}
        whole = left = sum(sizes.values())
        before = {file.key: self._stored(file.key) for file in self._queue}
        while self._queue:
            file = self._queue.popleft()
            # Another process may be working through the same list.
            is_taken = self._stored(file.key) == (file.stamp, self._rules) != before.get(file.key)
            if file.key not in self._done and (file.key in self._forced or not is_taken):
                try:
                    self._read(file)
                except (UserError, OSError) as error:
                    self._store.catalog.problems[Path(file.key[0])] = str(error)
                    self.failed.add(Path(file.key[0]))
                    self._done.add(file.key)
            left -= sizes.pop(file.key, 0)
            on_progress(1 - left / whole)
        # What is left are the subagents of conversations that are gone.
        for file in self._stale.changed:
            if file.is_subagent and file.key not in self._done and not self._is_in_use(file.key):
                store_sessions(self._db, [file], [], self._rules)

    def _stored(self, key: FileKey) -> tuple[str, str] | None:
        query = "SELECT stamp, rules FROM files WHERE path = ? AND part = ?"
        found: tuple[str, str] | None = self._db.execute(query, stored_key(key)).fetchone()
        return found

    def _is_in_use(self, key: FileKey) -> bool:
        query = (
            "SELECT 1 FROM sources JOIN sessions ON key = session WHERE path = ? AND part = ? AND NOT is_kept"
        )
        return bool(self._db.execute(query, stored_key(key)).fetchone())

    def _read(self, file: File) -> None:
        catalog, path = self._store.catalog, Path(file.key[0])
        ref = SessionRef(file.written, transcript=TranscriptKey(path, file.key[1]) if file.client else None)
        if not file.client and (recording := catalog.recording(path)):
            ref.recordings.append(recording.facts.file)
        found = catalog.files_of(ref)
        if found is None:
            # One that cannot be read keeps its figures, and is tried again. One that is empty is not.
            if path not in catalog.problems and not self._is_in_use(file.key):
                store_sessions(self._db, [file], [], self._rules)
            elif path in catalog.problems:
                self.failed.add(path)
            self._done.add(file.key)
            return
        files = [*self._stamped(found)]  # before reading, so that a later write shows as a change
        sessions = self._load(file, ref, found)
        if len([*self._stamped(found)]) < len(found.recordings) + len(found.transcripts):
            return  # deleted meanwhile; the next update keeps what is stored
        rollups = [_rollup(session, found) for session in sessions if _is_agents_work(session)]
        orphans, starts_anew = store_sessions(self._db, files, rollups, self._rules)
        self._done.update(each.key for each in files)
        if starts_anew:
            mains = (each for each in found.transcripts if not each.is_subagent)
            relatives = {(str(path), "") for each in mains for path in client_of(each.client).relatives(each)}
            orphans |= relatives - self._done
        listed = {
            comparable_name(server.name) for each in sessions for server in each.servers if server.listings
        }
        if listed:
            orphans |= reread_for_new_servers(self._db, listed, self._done)
        self._read_again(orphans)

    def _load(self, file: File, ref: SessionRef, found: SessionFiles) -> list[Session]:
        """A large file that may grow again is read on from where it was left, unless its start is in doubt."""
        if file.size < LARGE or file.written < time.time() - ACTIVE_SECONDS:
            return SessionLoader(self._store, lambda: found).load()
        checkpoint = Checkpoint(self._store, ref.key)
        merger = checkpoint.merger_for(found, None if file.key in self._forced else checkpoint.load())
        sessions = SessionLoader(self._store, lambda: found, merger=merger).load()
        checkpoint.save(found, merger)
        return sessions

    def _stamped(self, found: SessionFiles) -> Iterator[File]:
        files = [self._stamper.file((str(each.path), ""), None) for each in found.recordings]
        files += [
            self._stamper.file((str(each.key.path), each.key.part), each.client, each.is_subagent)
            for each in found.transcripts
        ]
        return filter(None, files)

    def _read_again(self, keys: set[FileKey]) -> None:
        query = "SELECT client FROM files WHERE path = ? AND part = ? AND NOT is_subagent"
        for key in keys - self._forced:
            for (client,) in self._db.execute(query, stored_key(key)).fetchall():
                if file := self._stamper.file(key, client):
                    self._done.discard(key)
                    self._forced.add(key)
                    self._queue.appendleft(file)


def _is_agents_work(session: Session) -> bool:
    return not session.is_counterfactual and session.client != PROBE_CLIENT


def _rollup(session: Session, found: SessionFiles) -> tuple[str, Rollup]:
    used = {(file.path, file.part) for file in session.own_files}
    own: list[Transcript] = [
        each for each in found.transcripts if (str(each.key.path), each.key.part) in used
    ]
    if not own:
        return session.id, Rollup(session, None)
    main = own[0]
    return f"{main.client}:{main.conversation}", Rollup(session, client_of(main.client).family(main))
