"""Notice sessions as they start."""

import contextlib
import time
from collections.abc import Sequence

from mcpwatch.errors import UserError
from mcpwatch.recording.liveness import QUIET_SECONDS, is_live
from mcpwatch.sessions import history_index
from mcpwatch.sessions.discovery import SessionRef
from mcpwatch.sessions.store import SessionStore

MIN_PAUSE = 0.5  # seconds between searches of the clients' folders
MAX_PAUSE = 10.0
FIRST_ROWS_SECONDS = 5  # how long a new transcript may take to say where it runs
IDLE_SHARE = 0.004  # of a core, at most, however many sessions are stored
EAGER_SHARE = 0.05  # while a session is active, and its transcript may be about to appear


def is_quiet(store: SessionStore) -> bool:
    """Whether there is a past to look at, and no agent that is running or has only just finished a turn."""
    refs, recent = store.refs(), time.time() - QUIET_SECONDS
    for ref in refs:
        if any(is_live(file.path) for file in ref.recordings):
            return False
        scan = ref.transcript and ref.active > recent and store.catalog.conversation(ref.transcript)
        # With tees, their locks say whether it is running.
        if scan and scan.end() > recent and not ((files := store.catalog.files_of(ref)) and files.recordings):
            return False
    return bool(refs) or (store.folder / history_index.FILE_NAME).exists()


class SessionWatcher:
    """Polls the data folder and the clients' folders, or only the given paths."""

    def __init__(self, store: SessionStore, paths: Sequence[str] = (), recordings_only: bool = False) -> None:
        self.store = store
        self.paths = paths
        self._recordings_only = recordings_only
        self._polled_at = self._cost = 0.0
        self.refs = self._list()
        self._announced = {ref.key for ref in self.refs}

    def poll(self, is_eager: bool) -> list[SessionRef] | None:
        """The refs that are new, newest first; None if it was not yet time to look."""
        catalog, now = self.store.catalog, time.monotonic()
        has_new_recordings = catalog.has_new_recordings
        pause = min(MAX_PAUSE, max(MIN_PAUSE, self._cost / (EAGER_SHARE if is_eager else IDLE_SHARE)))
        if not has_new_recordings and now < self._polled_at + pause:
            return None
        started, saved = time.thread_time(), catalog.saved
        catalog.refresh(has_new_recordings)
        if has_new_recordings or self.paths or catalog.saved.keys() != saved.keys():
            self.list_again()
        new = []
        if (
            len(self._announced) < len(self.refs)
            or has_new_recordings
            or catalog.saved.keys() != saved.keys()
        ):
            new = [ref for ref in self.refs if ref.key not in self._announced and self._is_ready(ref)]
            self._announced = {ref.key for ref in self.refs if ref.key in self._announced or ref in new}
        self._polled_at = now
        if not (has_new_recordings or new):  # what it costs to find nothing
            self._cost = time.thread_time() - started
        return new

    def list_again(self) -> list[SessionRef]:
        """The refs in the order of their activity now."""
        with contextlib.suppress(UserError):  # the named files are gone, and what was read stays on screen
            self.refs = self._list()
        return self.refs

    def _is_ready(self, ref: SessionRef) -> bool:
        if ref.transcript is None or time.time() - ref.active > FIRST_ROWS_SECONDS:
            return True
        scan = self.store.catalog.conversation(ref.transcript)
        return bool(scan and scan.facts.main.cwd)

    def _list(self) -> list[SessionRef]:
        self.store.catalog.stored  # noqa: B018  (so that `has_new_recordings` has something to compare with)
        if self.paths:
            return sorted(self.store.find(self.paths), key=lambda ref: -ref.active)
        return [ref for ref in self.store.refs() if ref.recordings or not self._recordings_only]
