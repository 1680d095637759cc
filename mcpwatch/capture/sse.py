"""Parse server-sent events from bytes that arrive in any pieces."""

from typing import NamedTuple

CONTENT_TYPE = "text/event-stream"
MESSAGE, ENDPOINT = b"message", b"endpoint"


class Event(NamedTuple):
    """One server-sent event."""

    name: bytes
    data: bytes
    id: bytes | None


class EventParser:
    """Parses one stream, and keeps what is needed to resume it."""

    def __init__(self) -> None:
        self.last_id: bytes | None = None
        self.retry_seconds: float | None = None
        self.restart()

    def restart(self) -> None:
        """Forget the event that a broken stream left unfinished."""
        self.name = MESSAGE  # of the event being read
        self._id: bytes | None = None
        self._data: list[bytes] = []
        self._unfinished: list[bytes] = []
        self._after_return = False

    def feed(self, chunk: bytes) -> list[Event]:
        """The events that this chunk completes, leaving out those with no data."""
        if not chunk:
            return []
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        events = []
        start = 0
        while (end := chunk.find(b"\n", start)) >= 0:
            line = b"".join([*self._unfinished, chunk[start:end]])
            self._unfinished.clear()
            start = end + 1
            if line:
                self._read_field(line.removeprefix(b"\xef\xbb\xbf"))
            elif (event := self._finish_event()).data:
                events.append(event)
        self._unfinished.append(chunk[start:])
        return events

    def _read_field(self, line: bytes) -> None:
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            self._data.append(value)
        elif field == b"event":
            self.name = value or MESSAGE
        elif field == b"id":
            self._id = value
        elif field == b"retry" and value.isdigit():
            self.retry_seconds = float(value) / 1000

    def _finish_event(self) -> Event:
        event = Event(self.name, b"\n".join(self._data), self._id)
        self.last_id = self._id or self.last_id
        self.name, self._data, self._id = MESSAGE, [], None
        return event
