"""Notice sessions as they start."""

import contextlib
import time
from collections.abc import Sequence

from mcpwatch.errors import UserError
from mcpwatch.sessions.files import modified
from mcpwatch.sessions.store import SessionRef, SessionStore

SOONEST_SEARCH = 0.5  # seconds between searches of the clients' folders
LATEST_SEARCH = 10.0
PLACING_SECONDS = 5
IDLE_SHARE = 0.004  # of a core, at most, however many sessions are stored
EAGER_SHARE = 0.05  # while a session is active, and its transcript may be about to appear


class SessionWatcher:
    def __init__(self, store: SessionStore, paths: Sequence[str] = (), recordings_only: bool = False) -> None:
        """With paths, it looks only at those."""
        self.store = store
        self.paths = paths
        self._recordings_only = recordings_only
        self._stamp = store.catalog.folder_stamp
        self._searched_at = self._cost = 0.0
        self.entries = self._list()
        self._known = {entry.key for entry in self.entries}
        self._newcomers: list[SessionRef] = []

    def look(self, is_eager: bool) -> list[SessionRef] | None:
        """The entries that are new, newest first; None if it was not yet time to look."""
        catalog, now = self.store.catalog, time.monotonic()
        stamp = catalog.folder_stamp
        rest = self._cost / (EAGER_SHARE if is_eager else IDLE_SHARE)
        if stamp == self._stamp and now < self._searched_at + min(LATEST_SEARCH, max(SOONEST_SEARCH, rest)):
            return None
        started = time.thread_time()
        transcripts, has_new_recordings = catalog.saved_transcripts, stamp != self._stamp
        self._stamp = stamp
        catalog.forget_transcripts()
        if has_new_recordings:
            catalog.forget_recordings()
        if has_new_recordings or self.paths or catalog.saved_transcripts.keys() != transcripts.keys():
            self._list_again()
            self._newcomers += [entry for entry in self.entries if entry.key not in self._known]
            self._known.update(entry.key for entry in self._newcomers)
        new = sorted(filter(self._is_placed, self._newcomers), key=lambda entry: -entry.active)
        self._newcomers = [entry for entry in self._newcomers if entry not in new]
        self._searched_at = now
        if not (has_new_recordings or new):  # what it costs to find nothing
            self._cost = time.thread_time() - started
        return new

    def fresh_entries(self) -> list[SessionRef]:
        """The entries in the order of their activity now."""
        self.store.catalog.forget_recordings()
        self._list_again()
        return self.entries

    def _is_placed(self, entry: SessionRef) -> bool:
        """A transcript's first rows may not yet say where it runs, and so whose it is."""
        file = None if entry.process else self.store.catalog.transcript(entry.transcripts[0])
        return bool(entry.process or (file and file.cwd)) or time.time() - entry.active > PLACING_SECONDS

    def _list_again(self) -> None:
        with contextlib.suppress(UserError):  # the named files are gone, and what was read stays on screen
            self.entries = self._list()

    def _list(self) -> list[SessionRef]:
        if not self.paths:
            return [entry for entry in self.store.entries() if entry.process or not self._recordings_only]
        entries = self.store.find(self.paths)
        for entry in entries:
            entry.active = entry.active or max(map(modified, entry.transcripts))
        return sorted(entries, key=lambda entry: -entry.active)
