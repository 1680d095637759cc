"""Every line of a session's recordings, in the order of time."""

import contextlib
import heapq
from array import array
from collections.abc import Iterator

from mcpwatch.files import open_to_follow
from mcpwatch.model import Location, Session
from mcpwatch.recording import format
from mcpwatch.redact.private_keys import PrivateKeyLines


def is_side_line(kind: bytes, body: bytes) -> bool:
    """Stderr, or something on a server's stdout that is not a message."""
    plain = kind.rstrip(format.QUOTED + format.UNTERMINATED)
    return plain == format.STDERR or (plain == format.SERVER and b'"jsonrpc"' not in body)


class WireIndex:
    """The time and location of each line, so that any of them can be drawn without reading the rest."""

    def __init__(self) -> None:
        self.times = array("d")
        self.side_lines = array("q")  # positions
        self.key_lines: set[Location] = set()  # the insides of private keys
        self._keys = PrivateKeyLines()
        self._sources = array("i")
        self._offsets = array("q")
        self._read: dict[int, int] = {}

    def place(self, position: int) -> Location:
        return Location(self._sources[position], self._offsets[position])

    def extend(self, session: Session) -> None:
        """Index what is new. Another thread may read the first `len(times)` positions meanwhile."""
        files = session.files
        recordings = [
            self._new_lines(source, files[source].path)
            for source in session.used_files
            if not files[source].client
        ]
        for time, source, offset, is_side in heapq.merge(*recordings):
            self._sources.append(source)
            self._offsets.append(offset)
            self.times.append(time)
            if is_side:
                self.side_lines.append(len(self.times) - 1)

    def _new_lines(self, source: int, path: str) -> Iterator[tuple[float, int, int, bool]]:
        with contextlib.suppress(OSError), open_to_follow(path, 1 << 18) as file:
            offset = file.seek(self._read.get(source, 0))
            for line in file:
                if not line.endswith(b"\n"):
                    return
                try:
                    time, kind, rest = line.split(b"\t", 2)
                    is_side = is_side_line(kind, rest)
                    if is_side and self._keys.is_body((source, kind[:1]), rest):
                        self.key_lines.add(Location(source, offset))
                    yield float(time), source, offset, is_side
                except ValueError:
                    pass  # the header, or a damaged line, which the session counts
                offset = self._read[source] = offset + len(line)
