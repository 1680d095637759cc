"""One bundle's sessions, kept current: from the cache if it can, and from the files as they grow."""

import threading

from mcpwatch.model import Labels, Session
from mcpwatch.sessions.cache import CacheEntry, files_stamp
from mcpwatch.sessions.discovery import SessionFiles
from mcpwatch.sessions.feed import Feed
from mcpwatch.sessions.labels import apply_labels
from mcpwatch.sessions.store import SessionStore

LARGE = 2 << 20  # bytes left to read before it is worth a progress bar


class Reading:
    def __init__(self, store: SessionStore, bundle: SessionFiles) -> None:
        self.bundle = bundle
        self.has_caught_up = False  # at least once
        self._store = store
        self._is_open = False
        self._feed: Feed | None = None
        self._cached: list[Session] = []
        self._stamp = b""
        self._unstored: CacheEntry | None = None
        self._labelled: dict[str, tuple[Labels, object]] = {}

    @property
    def sessions(self) -> list[Session]:
        return self._feed.sessions if self._feed else self._cached

    @property
    def is_busy(self) -> bool:
        return self._feed.is_busy if self._feed else not self._is_open

    @property
    def progress(self) -> float | None:
        """The share read so far, while there is much to go."""
        read, size = self._feed.progress if self._feed and self._feed.is_busy else (0, 0)
        return read / size if size - read > LARGE else None

    def advance(self, seconds: float | None) -> bool:
        """Work for about this long, or with None until all is read and counted. Returns whether anything changed."""
        changed = seconds is None or not self._is_open
        if not self._is_open:
            self._is_open, self._stamp = True, files_stamp(self.bundle)
            cache = self._store.cache_entry(self.bundle)
            self._cached = cache.load() or []
            if not self._cached:
                self._feed, self._unstored = self._store.feed(self.bundle), cache
        if self._feed:
            if seconds is None:
                self._feed.finish()
            else:
                changed |= self._feed.advance(seconds)
        if not self.is_busy:
            self.has_caught_up = True
            self._save()
        return changed

    def include(self, bundle: SessionFiles) -> None:
        """The same bundle, as its files are now."""
        self.bundle = bundle
        if self._feed:
            self._feed.include(bundle)
        elif (
            self._is_open
            and files_stamp(bundle) != self._stamp
            and all(f.path.exists() for f in bundle.files)
        ):
            self._feed, self.has_caught_up = self._store.feed(bundle), False

    def label(self, session: Session) -> None:
        """Apply the user's marks: again when the fold replaces the labels, or a first call brings marks into reach."""
        reach = (len(session.used), bool(session.calls))
        labels, known_reach = self._labelled.get(session.id, (None, None))
        if labels is not session.labels or reach != known_reach:
            self._labelled[session.id] = (session.labels, reach)
            apply_labels(session, self._store.folder)

    def close(self) -> None:
        if self._feed:
            self._feed.close()

    def _save(self) -> None:
        cache, self._unstored = self._unstored, None
        if cache and files_stamp(self.bundle) == self._stamp:
            threading.Thread(target=cache.store, args=(self.sessions,), daemon=True).start()
