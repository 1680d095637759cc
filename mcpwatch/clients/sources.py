"""The sources of events for transcripts that are files."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from hashlib import blake2b
from pathlib import Path

from mcpwatch.clients.events import Event
from mcpwatch.clients.rows import BYTE_ORDER_MARK, RowReader, file_stamp, open_file
from mcpwatch.errors import BadRecord
from mcpwatch.jsontext import parse_json
from mcpwatch.recording.reader import CHUNK, Tail


class JsonLinesSource:
    """A file that grows by one JSON row a line. A record's position is its byte offset."""

    def __init__(self, path: Path, reader: RowReader) -> None:
        self._tail = Tail(path)
        self._reader = reader

    def __getstate__(self) -> object:
        self.close()
        return self.__dict__

    @property
    def progress(self) -> tuple[int, int]:
        return self._tail.offset, self._tail.size

    @property
    def is_torn(self) -> bool:
        return bool(self._tail.torn.strip())

    def has_more(self) -> bool:
        return self._tail.has_more()

    def read(self) -> list[tuple[int, Event]]:
        offset, lines = self._tail.read(CHUNK)
        if self._tail.torn and _is_json(self._tail.torn):  # a whole row that only lacks its newline
            lines.append(self._tail.torn)
            self._tail.take_torn()
        events: list[tuple[int, Event]] = []
        for line in lines:
            row = line.removeprefix(BYTE_ORDER_MARK)
            if not row.isspace():
                for event in self._reader.read(row):
                    events.append((offset, event))
            offset += len(line)
        return events

    def close(self) -> None:
        self._tail.close()


class WholeFileSource:
    """A file that is written whole: a compressed one, or one JSON document.

    `split` gives its rows. When the file changes, those that have not been seen before are read.
    A record's position is its number.
    """

    def __init__(self, path: Path, reader: RowReader, split: Callable[[Path], Iterable[bytes]]) -> None:
        self._path, self._reader, self._split = path, reader, split
        self._stamp: tuple[int, int] | None = None
        self._seen: set[bytes] = set()
        self._unread: deque[tuple[int, bytes]] = deque()
        self._rows = 0
        self.is_torn = False

    @property
    def progress(self) -> tuple[int, int]:
        size = (self._stamp or file_stamp(self._path) or (0, 0))[0]
        if self._stamp is None:
            return 0, size
        return size - size * len(self._unread) // max(1, self._rows), size

    def has_more(self) -> bool:
        return bool(self._unread) or file_stamp(self._path) not in (self._stamp, None)

    def read(self) -> list[tuple[int, Event]]:
        if not self._unread and self.has_more():
            self._load()
        events: list[tuple[int, Event]] = []
        size = 0
        while self._unread and size < CHUNK:
            position, row = self._unread.popleft()
            size += len(row)
            events += [(position, event) for event in self._reader.read(row)]
        return events

    def close(self) -> None:
        pass

    def _load(self) -> None:
        self._stamp, self._rows, self.is_torn = file_stamp(self._path), 0, False
        try:
            for row in self._split(self._path):
                digest = blake2b(row, digest_size=8).digest()
                if digest not in self._seen and not row.isspace():
                    self._seen.add(digest)
                    self._unread.append((self._rows, row))
                self._rows += 1
        except (BadRecord, OSError):
            self.is_torn = True


def compressed_lines(path: Path) -> Iterator[bytes]:
    with open_file(path) as file:
        yield from file


def _is_json(text: bytes) -> bool:
    try:
        parse_json(text.removeprefix(BYTE_ORDER_MARK))
    except BadRecord:
        return False
    return True
