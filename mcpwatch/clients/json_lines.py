"""The source of events for a transcript with one JSON record per line."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from mcpwatch.clients.events import Event, Unreadable
from mcpwatch.clients.fields import seconds
from mcpwatch.errors import BadRecord
from mcpwatch.jsontext import Json, parse_json
from mcpwatch.recording.reader import CHUNK, Tail

BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class RowReader(Protocol):
    def read(self, row: Json) -> Iterable[Event]:
        """The events in the next row of one file. Unknown rows have none."""


class JsonLinesSource:
    """A record's position is its byte offset."""

    def __init__(self, path: Path, reader: RowReader) -> None:
        self._tail = Tail(path)
        self._reader = reader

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
            try:
                if not line.isspace():
                    for event in self._reader.read(parse_json(line.removeprefix(BYTE_ORDER_MARK))):
                        events.append((offset, event))
            except (BadRecord, AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError):
                events.append((offset, Unreadable()))
            offset += len(line)
        return events

    def close(self) -> None:
        self._tail.close()


def _is_json(text: bytes) -> bool:
    try:
        parse_json(text)
    except BadRecord:
        return False
    return True


def last_time(path: Path) -> float:
    """The last time that a file's rows name, with a minute of slack. 0 if the file is gone."""
    try:
        status = path.stat()
        with path.open("rb") as file:
            file.seek(max(0, status.st_size - (1 << 17)))
            times = re.findall(rb'"timestamp": ?"(\d{4}-[^"]+)"', file.read())
    except OSError:
        return 0.0
    return min(status.st_mtime, (seconds(times[-1].decode()) or 0) + 60) if times else status.st_mtime
