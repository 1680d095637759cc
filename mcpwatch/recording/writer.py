"""Append records to a new recording. A failure costs one warning and never reaches the caller.

The stdio tee imports this. Importing `json` would add 5 ms to its start and `threading` 2 ms,
over half again, so it uses their C modules directly.
"""

import os
import sys
import time
from _json import encode_basestring_ascii
from _thread import allocate_lock

from mcpwatch.folders import data_folder, make_private_folder
from mcpwatch.recording import format, liveness

TYPE_CHECKING = False  # `typing` is slow to import, too
if TYPE_CHECKING:
    from typing import IO

PREFIX = b"%.6f\t%b\t%b\t"
COPY_SIZE = 1 << 20
CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND


def _create(path: str) -> int:
    if sys.platform == "win32":
        from mcpwatch.windows import open_shared

        return open_shared(path, CREATE)
    return os.open(path, CREATE, 0o600)


def to_json(value: object) -> str:
    if isinstance(value, str):
        return encode_basestring_ascii(value)
    if isinstance(value, dict):
        return "{" + ",".join(f"{to_json(key)}:{to_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(to_json, value)) + "]"
    return "null" if value is None else repr(value).lower()


def warn(message: str) -> None:
    try:
        os.write(2, f"mcpwatch: {message}\n".encode(errors="replace"))
    except OSError:
        return


class Destination:
    """Where a recording goes, and what it is called there."""

    def __init__(self, folder: str | None = None, name: str | None = None, **labels: str | None) -> None:
        self.folder = os.path.join(data_folder(folder), format.SUBFOLDER)
        self.name = name
        self.labels = {label: value for label, value in labels.items() if value}


class Writer:
    """One recording. Safe to share between threads."""

    def __init__(
        self,
        destination: Destination,
        transport: str,
        target: dict[str, object],
        parent: tuple[int | None, str | None],
    ) -> None:
        started = time.time()
        stem = time.strftime("%Y%m%d-%H%M%S-", time.gmtime(started)) + os.urandom(3).hex()
        self.path = os.path.join(destination.folder, stem + format.SUFFIX)
        self._lock = allocate_lock()
        self._reserved: list[tuple[float, bytes, bytes]] = []
        self._descriptor: int | None = None
        header = {
            "mcpwatch": "recording",
            "format": format.FORMAT_VERSION,
            "started": started,
            "transport": transport,
            "name": destination.name,
            **target,
            "cwd": _working_folder(),
            "pid": os.getpid(),
            "parent_pid": parent[0],
            "parent_started": parent[1],
            "labels": destination.labels,
        }
        try:
            make_private_folder(destination.folder)
            self._descriptor = _create(self.path)
            liveness.hold(self._descriptor)
        except OSError as error:
            # A file system without locks can still hold the recording.
            if self._descriptor is None:
                self._give_up(error)
        self._append(to_json(header).encode() + b"\n")

    @property
    def is_open(self) -> bool:
        return self._descriptor is not None

    def lines(self, kind: bytes, lines: bytes, stream: bytes = format.STDIO_STREAM) -> None:
        """One record for each line. The last line comes without its newline."""
        with self._lock:
            self._append_reserved()
            self._append_lines(time.time(), kind, lines, stream)

    def reserve(self, kind: bytes, lines: bytes) -> None:
        """Put lines ahead of all later records, but leave writing them to the next record or `flush`."""
        self._reserved.append((time.time(), kind, lines))  # by the flush, the server may have answered

    def flush(self) -> None:
        with self._lock:
            self._append_reserved()

    def long_line(self, kind: bytes, start: "IO[bytes] | None", rest: memoryview) -> None:
        """One record, never whole in memory: all of the file `start`, then `rest` with its newline."""
        with self._lock:
            self._append_reserved()
            self._append(PREFIX % (time.time(), kind, format.STDIO_STREAM))
            if start:
                try:
                    start.seek(0)
                    while self.is_open and (piece := start.read(COPY_SIZE)):
                        self._append(piece)
                except OSError as error:
                    self._give_up(error)
            self._append(rest)

    def message(self, kind: bytes, body: bytes, stream: bytes = format.STDIO_STREAM) -> None:
        """One record, whatever the body holds."""
        if b"\n" in body:
            kind += format.QUOTED
            body = to_json(body.decode(errors="surrogateescape")).encode()
        self.lines(kind, body, stream)

    def note(self, kind: bytes, stream: bytes = format.STDIO_STREAM, **fields: object) -> None:
        """A record whose body is a JSON object; fields that are None are left out."""
        self.lines(kind, _known(fields), stream)

    def end(self, **fields: object) -> None:
        with self._lock:
            self._append_reserved()
            self._append_lines(time.time(), format.END, _known(fields))
            self._close()

    def fail(self, error: OSError) -> None:
        """Stop with a warning, because a line could not be kept."""
        with self._lock:
            if self.is_open:
                self._give_up(error)

    def abandon(self) -> None:
        """Stop without an end record, which marks the recording incomplete."""
        with self._lock:
            self._close()

    def _append_reserved(self) -> None:
        while self._reserved:
            self._append_lines(*self._reserved.pop(0))

    def _append_lines(
        self, when: float, kind: bytes, lines: bytes, stream: bytes = format.STDIO_STREAM
    ) -> None:
        prefix = PREFIX % (when, kind, stream)
        if b"\n" in lines:
            lines = lines.replace(b"\n", b"\n" + prefix)
        self._append(b"".join((prefix, lines, b"\n")))

    def _append(self, records: bytes | memoryview) -> None:
        if self._descriptor is None:
            return
        try:
            written = os.write(self._descriptor, records)
            while written < len(records):
                written += os.write(self._descriptor, memoryview(records)[written:])
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        warn(f"cannot record to {self.path}: {error.strerror}. Traffic goes on, unrecorded.")
        try:
            self._tear_last_line()
        except OSError:
            return
        finally:
            self._close()

    def _tear_last_line(self) -> None:
        """A recording that stops after a whole line would pass for one whose client killed the tee."""
        if self._descriptor is None or not (size := os.fstat(self._descriptor).st_size):
            return
        try:
            os.write(self._descriptor, b"!")
        except OSError:  # no room for even that
            with open(self.path, "rb") as file:
                file.seek(size - 1)
                if file.read(1) == b"\n":
                    os.ftruncate(self._descriptor, size - 1)

    def _close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        try:
            if descriptor is not None:
                os.close(descriptor)
        except OSError:  # a network file system reports the failed write once more
            return


def _known(fields: dict[str, object]) -> bytes:
    return to_json({key: value for key, value in fields.items() if value is not None}).encode()


def _working_folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:
        return None
