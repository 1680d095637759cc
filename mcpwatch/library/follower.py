"""Keep one session current for a screen: from the cache if it can, and from its files as they grow."""

import threading
from dataclasses import replace

from mcpwatch.analysis.figures import Figures, Ledger
from mcpwatch.analysis.session import Session, State
from mcpwatch.analysis.tally import END
from mcpwatch.library.cache import CacheEntry, files_stamp
from mcpwatch.library.catalog import Bundle
from mcpwatch.library.feed import Feed
from mcpwatch.library.labels import apply_labels
from mcpwatch.library.library import Entry, Library

LARGE = 2 << 20  # bytes left to read before it is worth a progress bar


class Follower:
    def __init__(self, library: Library, entry: Entry | None, session: Session | None = None) -> None:
        """With no entry, the session is fixed."""
        self.library = library
        self.entry = entry
        self.session = session
        self.is_exhausted = False  # the entry turned out to hold no session
        self._ledger: Ledger | None = None
        self._rejected: set[str] = set()  # bundles that turned out not to hold the entry's transcript
        self._bundle: Bundle | None = None
        self._feed: Feed | None = None
        self._cached: list[Session] = []
        self._cached_stamp = b""
        self._unstored: CacheEntry | None = None
        self._labelled_as: object = None

    @classmethod
    def of(cls, library: Library, session: Session) -> "Follower":
        if session.state is not State.LIVE or session.is_counterfactual:
            return cls(library, None, session)
        return cls(library, _entry_of(library, session), session)

    @property
    def is_busy(self) -> bool:
        return (
            self._feed.is_busy if self._feed else bool(self.entry and not (self._bundle or self.is_exhausted))
        )

    @property
    def progress(self) -> float | None:
        """The share read so far, while there is much to go."""
        read, size = self._feed.progress if self._feed and self._feed.is_busy else (0, 0)
        return read / size if size - read > LARGE else None

    def figures(self, moment: float = END) -> Figures | None:
        if self.session and (self._ledger is None or self._ledger.session is not self.session):
            self._ledger = Ledger(self.session)
        return self._ledger.at(moment) if self._ledger else None

    def advance(self, seconds: float) -> bool:
        """Work for about this long. Returns whether anything changed."""
        if self.entry is None or self.is_exhausted:
            return False
        if self._bundle is None:
            self._open()
            changed = True
        else:
            changed = bool(self._feed and self._feed.advance(seconds))
        if changed:
            self._select(self.entry)
        return changed

    def catch_up(self) -> None:
        """Wait until all that is in the files now is read and counted."""
        if self._feed and self.entry:
            self._feed.finish()
            self._select(self.entry)

    def look_for_files(self) -> None:
        """Take in new recordings and transcripts. The catalog must have looked again first."""
        if self.entry is None or self._bundle is None:
            return
        if self.entry.process:
            name = self.entry.key
            known = (process for process in reversed(self.library.catalog.processes) if process.id == name)
            self.entry.process = next(known, self.entry.process)
        bundle = self._best_bundle()
        if bundle is None or bundle.id != self._bundle.id:
            return
        self._bundle = bundle
        if self._feed:
            self._feed.include(bundle)
        elif files_stamp(bundle) != self._cached_stamp and all(file.path.exists() for file in bundle.files):
            self._feed = self.library.feed(bundle)

    def recounted(self, library: Library) -> "Follower":
        """The same session, read again for another library's tokenizer."""
        if self.entry or self.session is None:
            return Follower(library, self.entry)
        return Follower(library, _entry_of(library, self.session))

    def may_own(self, entry: Entry) -> bool:
        """Whether that transcript could be a conversation of the process being followed."""
        files = self._bundle.transcripts if self._bundle and self._bundle.recordings else []
        return any(file.path == entry.transcripts[0] for file in files)

    def close(self) -> None:
        if self._feed:
            self._feed.close()

    def _best_bundle(self) -> Bundle | None:
        bundles = self.library.bundles(self.entry) if self.entry else ()
        return next((bundle for bundle in bundles if bundle.id not in self._rejected), None)

    def _open(self) -> None:
        self._bundle = self._best_bundle()
        self.is_exhausted = self._bundle is None
        if self._bundle:
            self._cached_stamp = files_stamp(self._bundle)
            cache = self.library.cache_entry(self._bundle)
            self._cached = cache.load() or []
            if not self._cached:
                self._feed, self._unstored = self.library.feed(self._bundle), cache
                self._feed.advance(0)

    def _select(self, entry: Entry) -> None:
        sessions = self._feed.sessions if self._feed else self._cached
        wanted = [session for session in sessions if entry.selects(session)]
        # A session that is on screen already stays until the new reading has caught up with it.
        if wanted and not (
            self._feed
            and self._feed.is_busy
            and self.session
            and not any(each is self.session for each in sessions)
        ):
            self.session = max(wanted, key=lambda session: session.started)
            self._label(self.session)
        if self._bundle is None or (self._feed and self._feed.is_busy):
            return
        if self._unstored and files_stamp(self._bundle) == self._cached_stamp:
            threading.Thread(target=self._unstored.store, args=(sessions,), daemon=True).start()
        self._unstored = None
        if not wanted:
            self._rejected.add(self._bundle.id)
            self.close()
            self._bundle = self._feed = None

    def _label(self, session: Session) -> None:
        """The fold replaces the labels when the recorded ones change, and a first call can bring marks into reach."""
        key = (id(session.labels), len(session.used), bool(session.calls))
        if key != self._labelled_as:
            self._labelled_as = key
            apply_labels(session, self.library.folder)


def _entry_of(library: Library, session: Session) -> Entry:
    return replace(library.find(session.sources)[0], session_id=session.id)
