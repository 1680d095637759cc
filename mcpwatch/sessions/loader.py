"""Read a session's files, all at once or a little at a time as they grow."""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from mcpwatch.metrics.measure import Measurer
from mcpwatch.metrics.prices import PriceList
from mcpwatch.model import Session
from mcpwatch.protocol.file_parser import FileParser
from mcpwatch.sessions.cache import CacheEntry
from mcpwatch.sessions.known_menus import KnownMenus
from mcpwatch.sessions.labels import with_labels
from mcpwatch.sessions.matching import SessionFiles
from mcpwatch.sessions.merger import SessionMerger

LIVENESS_SECONDS = 0.5  # between checks of whether the writers are still there
LARGE = 2 << 20  # bytes left to read before a progress bar is worth it
SNAPSHOT_SECONDS = 0.2  # between snapshots while much is left to read


class LoadSettings(Protocol):
    """What a loader needs of a `SessionStore`."""

    folder: Path
    prices: PriceList
    known_menus: KnownMenus

    def measurer(self, files: SessionFiles) -> Measurer: ...

    def cache_entry(self, files: SessionFiles) -> CacheEntry | None: ...


class SessionLoader:
    """Reads the files that `find_files` names, from the cache if they have not changed, and then follows them.

    `sessions` are snapshots: the loader replaces them and never changes one, so any thread may keep one.
    """

    def __init__(
        self,
        settings: LoadSettings,
        find_files: Callable[[], SessionFiles | None],
        is_wanted: Callable[[Session], bool] = lambda _: True,
        sessions: list[Session] | None = None,
        merger: SessionMerger | None = None,
    ) -> None:
        """`sessions` stand in until the files have been read. A `merger` goes on from where it was left."""
        self.sessions = self._unlabelled = sessions or []
        self.files: SessionFiles | None = None
        self.generation = 0  # goes up when reading starts over, which numbers the sources afresh
        self._settings, self._find_files, self._is_wanted = settings, find_files, is_wanted
        self._has_looked = False
        self._merger = merger  # None while the cache serves
        self._shown: SessionMerger | None = None  # the one that made `sessions`
        self._cache: CacheEntry | None = None
        self._behind: list[FileParser] = []
        self._is_stale = False
        self._snapshot_at = self._liveness_at = 0.0

    @property
    def session(self) -> Session | None:
        """The newest, since a process goes on through /clear."""
        return max(self.sessions, key=lambda session: session.started, default=None)

    @property
    def is_busy(self) -> bool:
        is_counting = self._merger is not None and self._merger.measurer.is_busy
        return not self._has_looked or bool(self._behind) or self._is_stale or is_counting

    @property
    def progress(self) -> float | None:
        """The share read so far, while there is much to go."""
        parts = [parser.progress for parser in self._merger.parsers] if self._behind and self._merger else []
        read, size = sum(part[0] for part in parts), sum(part[1] for part in parts)
        return read / size if size - read > LARGE else None

    @property
    def deleted(self) -> list[Path]:
        """The recordings that were deleted while their tees were still writing."""
        return (
            [parser.path for parser in self._merger.recordings if parser.is_deleted] if self._merger else []
        )

    def load(self) -> list[Session]:
        """Read all that the files hold now, and stop."""
        self._finish()
        if self._merger:
            self._publish(self._merger, copy_calls=False, background=False)
            self.close()
            self._merger = None
        return self.sessions

    def catch_up(self) -> None:
        """Read all that the files hold now, and be ready to follow them further."""
        self._finish()
        if self._merger:
            self._publish(self._merger)

    def advance(self, seconds: float) -> bool:
        """Work for about this long, never waiting. Returns whether there is a new snapshot."""
        before, now = self.sessions, time.monotonic()
        if not self._has_looked:
            self.look_for_files()
        if merger := self._merger:
            self._poll(merger, check_liveness=now > self._liveness_at)
            self._is_stale |= merger.measurer.collect()
            while self._behind and not merger.measurer.counter.is_full:
                self._read_chunk()
                if not self._behind:
                    self._poll(merger)
                if time.monotonic() > now + seconds:
                    break
            # What is on screen stays until a fresh reading has caught up with it.
            is_catching_up = self._behind and self.sessions and merger is not self._shown
            is_due = self.progress is None or now > self._snapshot_at + SNAPSHOT_SECONDS
            if self._is_stale and is_due and not is_catching_up and self._has_prices(merger):
                self._publish(merger)
        return self.sessions is not before

    def look_for_files(self) -> None:
        """Ask again which files make the session. If they are all gone, what was read from them stays."""
        self._has_looked = True
        if (files := self._find_files()) is None:
            return
        is_first, self.files = self.files is None, files
        if self._merger and self._merger.can_take(files):
            self._is_stale |= self._merger.take(files)
            return
        cache = self._settings.cache_entry(files)
        if not (is_first or self._merger) and (not cache or cache == self._cache or not cache.has_all_files):
            return
        self.close()
        self._cache, self._merger, self._behind = cache, None, []
        if (sessions := cache and cache.load()) is None:
            settings, self._is_stale = self._settings, True
            self._merger = SessionMerger(files, settings.measurer(files), settings.known_menus)
        else:
            self.generation += 1
            self._show(sessions)

    def reload_labels(self) -> None:
        self.sessions = [
            each if each.is_counterfactual else with_labels(each, self._settings.folder)
            for each in self._unlabelled
        ]

    def close(self) -> None:
        for parser in self._merger.parsers if self._merger else ():
            parser.release()

    def _has_prices(self, merger: SessionMerger) -> bool:
        """A snapshot waits for them, since without them it would say that its model has no price."""
        models = {request.model for each in merger.transcripts for request in each.requests.values()}
        return self._settings.prices.is_ready(filter(None, models))

    def _finish(self) -> None:
        if not self._has_looked:
            self.look_for_files()
        if merger := self._merger:
            self._poll(merger)
            while self._behind:
                if merger.measurer.counter.is_full:
                    merger.measurer.counter.collect(wait=True)
                self._read_chunk()
            self._poll(merger)
            merger.update()
            merger.measurer.finish()

    def _poll(self, merger: SessionMerger, check_liveness: bool = True) -> None:
        if check_liveness:
            self._liveness_at = time.monotonic() + LIVENESS_SECONDS
        self._behind, deleted = [], self.deleted
        for parser in merger.parsers:
            # Asked before the size, so that a last write is never missed.
            is_over = check_liveness and not parser.is_closed and merger.is_over(parser)
            if parser.has_more():
                self._behind.append(parser)
            elif is_over:
                parser.close()
                self._is_stale = True
        self._is_stale |= self.deleted != deleted

    def _read_chunk(self) -> None:
        # The file that is furthest behind goes first, so that calls arrive nearly in order.
        parser = min(self._behind, key=lambda each: each.time)
        if not parser.read():
            self._behind.remove(parser)
        self._is_stale = True

    def _publish(self, merger: SessionMerger, copy_calls: bool = True, background: bool = True) -> None:
        merger.update()
        merger.measurer.collect()
        self._is_stale, self._snapshot_at = False, time.monotonic()
        sessions = merger.snapshots(copy_calls)
        if merger is not self._shown:
            self._shown, self.generation = merger, self.generation + 1
        self._show(sessions)
        if self._cache and self.files and not self.is_busy:
            cache, self._cache = self._cache, None
            if cache == self._settings.cache_entry(self.files):
                saving = threading.Thread(target=cache.store, args=(sessions,), daemon=True)
                saving.start() if background else saving.run()

    def _show(self, sessions: list[Session]) -> None:
        """Labels and prices can change without the files changing, so they are added after the cache."""
        self._unlabelled = [
            replace(each, prices=self._settings.prices.of({one.model for one in each.requests if one.model}))
            for each in filter(self._is_wanted, sessions)
        ]
        self.sessions = [with_labels(each, self._settings.folder) for each in self._unlabelled]
