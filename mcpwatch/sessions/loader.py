"""Keep one session current for a screen.

A transcript may belong to a recorded process, and the proof can come at any time. So each way to read it
is followed, and the best that holds it now gives the session.
"""

import os
from dataclasses import replace

from mcpwatch.metrics.call_stats import END
from mcpwatch.metrics.session import Metrics, MetricsCache
from mcpwatch.model import Session, State
from mcpwatch.sessions.reading import Reading
from mcpwatch.sessions.store import SessionRef, SessionStore


class SessionLoader:
    def __init__(self, store: SessionStore, entry: SessionRef | None, session: Session | None = None) -> None:
        """With no entry, the session is fixed."""
        self.store = store
        self.entry = entry
        self.session = session
        self._ledger: MetricsCache | None = None
        self._readings: list[Reading] = []  # best first
        self._current: Reading | None = None
        self._has_looked = entry is None

    @classmethod
    def of(cls, store: SessionStore, session: Session) -> "SessionLoader":
        if session.state is not State.LIVE or session.is_counterfactual or not is_retained(session):
            return cls(store, None, session)
        return cls(store, _entry_of(store, session), session)

    @property
    def is_busy(self) -> bool:
        return not self._has_looked or bool(self._current and self._current.is_busy)

    @property
    def is_exhausted(self) -> bool:
        """Whether the entry turned out to hold no session."""
        return self.session is None and not self.is_busy

    @property
    def progress(self) -> float | None:
        return self._current.progress if self._current else None

    def metrics(self, timestamp: float = END) -> Metrics | None:
        if self.session and (self._ledger is None or self._ledger.session is not self.session):
            self._ledger = MetricsCache(self.session)
        return self._ledger.at(timestamp) if self._ledger else None

    def advance(self, seconds: float | None) -> bool:
        """Work for about this long. Returns whether anything changed."""
        if not self._has_looked:
            self.look_for_files()
        changed = False
        for reading in self._readings:
            self._current = reading
            changed |= reading.advance(seconds)
            wanted = [session for session in reading.sessions if self.entry and self.entry.selects(session)]
            newest = max(wanted, key=lambda session: session.started, default=None)
            # A session that is on screen already stays until a new reading has caught up with it.
            if newest and (reading.has_caught_up or self.session is None or self.session is newest):
                changed |= newest is not self.session
                self.session = newest
                reading.label(newest)
            if newest or not reading.has_caught_up:
                break
        return changed

    def catch_up(self) -> None:
        """Wait until all that is in the files now is read and counted."""
        self.advance(None)

    def look_for_files(self) -> None:
        """Take in new recordings and transcripts. The catalog must have looked again first."""
        entry, self._has_looked = self.entry, True
        if entry is None:
            return
        if entry.process and self._readings:
            name = entry.key
            known = (process for process in reversed(self.store.catalog.processes) if process.id == name)
            entry.process = next(known, entry.process)
        earlier = {reading.bundle.files[0].path: reading for reading in self._readings}
        self._readings = []
        for bundle in self.store.bundles(entry):
            known_reading = earlier.get(bundle.files[0].path)
            self._readings.append(known_reading or Reading(self.store, bundle))
            self._readings[-1].include(bundle)
        # Its files were deleted, or look otherwise now; what was read from them stays.
        if self._current and not self._readings:
            self._readings = [self._current]
        for reading in earlier.values():
            if reading not in self._readings:
                reading.close()

    def recounted(self, store: SessionStore) -> "SessionLoader":
        """The same session, read again for another library's tokenizer."""
        if self.entry or self.session is None:
            return SessionLoader(store, self.entry)
        return SessionLoader(store, _entry_of(store, self.session))

    def may_own(self, entry: SessionRef) -> bool:
        """Whether that transcript could be a conversation of the process being followed."""
        if not (self.entry and self.entry.process and self._readings):
            return False
        return any(file.path == entry.transcripts[0] for file in self._readings[0].bundle.transcripts)

    def close(self) -> None:
        for reading in self._readings:
            reading.close()


def is_retained(session: Session) -> bool:
    return all(map(os.path.exists, session.sources))


def _entry_of(store: SessionStore, session: Session) -> SessionRef:
    recordings = [file.path for file in session.files if not file.client and os.path.exists(file.path)]
    return replace(store.find([*recordings, *session.sources])[0], session_id=session.id)
