"""A server's last known listing, for sessions whose own files do not hold its definitions."""

from bisect import bisect_right
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from mcpwatch.metrics.measure import Measurer
from mcpwatch.protocol.recording_parser import RecordingParser
from mcpwatch.recording.reader import Recording
from mcpwatch.sessions.discovery import Catalog, FileSet
from mcpwatch.sessions.facts import comparable_name
from mcpwatch.sessions.servers import ServerLog, gather_servers, launches_of

MAX_TRIED = 4  # recordings, since a restarted server may not have been asked for its tools
MAX_READ = 8 << 20  # bytes; a listing comes at the start


class KnownMenus:
    """Finds listings in the stored recordings and probes, by the server's name."""

    def __init__(self, catalog: Catalog, new_measurer: Callable[[], Measurer]) -> None:
        self._catalog, self._new_measurer = catalog, new_measurer
        self._indexed: FileSet | None = None
        self._by_name: dict[str, list[Recording]] = {}  # oldest first
        self._read: dict[Path, ServerLog | None] = {}

    def candidates(self, time: float) -> dict[str, list[Recording]]:
        """By server, the latest recordings from before that time, or failing those the first ones after it."""
        if self._indexed is not (stored := self._catalog.stored):
            self._indexed, self._by_name = stored, {}
            for _, scan in sorted(stored.recordings.items()):
                if name := scan.facts.file.header.name:
                    self._by_name.setdefault(comparable_name(name), []).append(scan.facts.file)
        found = {}
        for name, files in self._by_name.items():
            at = bisect_right(files, time, key=lambda file: file.header.started)
            found[name] = files[max(0, at - MAX_TRIED) : at][::-1] or files[:MAX_TRIED]
        return found

    def find(self, server: str, time: float) -> ServerLog | None:
        candidates = self.candidates(time).get(comparable_name(server), ())
        log = next(filter(None, map(self._first_listing, candidates)), None)
        return ServerLog(replace(log.server, name=server), server, log.listed) if log else None

    def _first_listing(self, file: Recording) -> ServerLog | None:
        if file.path not in self._read:
            parser = RecordingParser(0, self._new_measurer(), file)
            while not parser.tools_listed and parser.progress[0] < MAX_READ and parser.has_more():
                parser.read()
            parser.release()
            logs = [log for log in gather_servers(launches_of([parser]), {0: ""}, {}) if log.listed]
            parser.measurer.finish()
            for log in logs:
                del log.listed[1:], log.server.listings[1:]
                log.server.listings[0].time = 0.0  # it stands for the whole of another session
            self._read[file.path] = logs[0] if logs else None
        return self._read[file.path]


class MenuFinder:
    """The known menus for one session, each looked up once. A checkpoint keeps what it has found."""

    def __init__(self, menus: KnownMenus, time: float) -> None:
        self._menus, self._time = menus, time
        self.found: dict[str, ServerLog | None] = {}

    def __call__(self, server: str) -> ServerLog | None:
        if server not in self.found:
            self.found[server] = self._menus.find(server, self._time)
        return self.found[server]
