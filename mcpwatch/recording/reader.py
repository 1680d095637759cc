"""Read a recording, whole or as it grows."""

import io
import json
import os
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from msgspec import Struct, ValidationError, convert

from mcpwatch.errors import UserError
from mcpwatch.recording.format import FORMAT_VERSION, QUOTED, UNTERMINATED

CHUNK = 1 << 17  # bytes to read at a time: a few milliseconds of work
LATEST_TIME = 1e11  # seconds since the epoch; a later time cannot be shown as a date


class Header(Struct, frozen=True):
    format: int
    started: float
    transport: str = "stdio"
    name: str | None = None
    command: list[str] | None = None
    url: str | None = None
    cwd: str | None = None
    parent_pid: int | None = None
    parent_started: Any = None
    labels: dict[str, str] = {}


class Record(NamedTuple):
    time: float
    kind: bytes
    stream: bytes
    body: bytes


def parse_header(line: bytes, path: Path) -> Header:
    try:
        fields = json.loads(line)
        if fields["format"] > FORMAT_VERSION:
            raise UserError(
                f"{path} is a format {fields['format']} recording, and this mcpwatch reads up to "
                f"format {FORMAT_VERSION}. Upgrade mcpwatch to open it."
            )
        return convert(fields, Header)
    except (ValueError, KeyError, TypeError, ValidationError) as error:
        raise UserError(f"{path} has a damaged first line: {error}.") from error


def parse_record(line: bytes) -> Record:
    """The record in a line, its kind without a suffix. Raises ValueError if the line is not one."""
    time, kind, stream, body = line.split(b"\t", 3)
    if len(kind) == 2:
        if kind.endswith(QUOTED) and body.endswith(b"\n"):
            body = str(json.loads(body)).encode(errors="surrogateescape")
        kind = kind.rstrip(QUOTED + UNTERMINATED)
    seconds = float(time)
    if not 0 <= seconds < LATEST_TIME:
        raise ValueError("not a time")
    return Record(seconds, kind, stream, body)


class Tail:
    """The whole lines of a file that may still be growing. It stays open, so deleting the file is harmless."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.offset = 0
        self.size = 0
        self.torn = b""  # the last line, while it has no end
        self._file: BinaryIO | None = None

    @property
    def is_open(self) -> bool:
        return self._file is not None

    def has_more(self) -> bool:
        try:
            self.size = os.stat(self._file.fileno() if self._file else self.path).st_size
        except FileNotFoundError:
            self.size = self.offset + len(self.torn)
        return self.size > self.offset + len(self.torn)

    def read(self, about: int) -> tuple[int, list[bytes]]:
        """The offset of the next lines, and about that many bytes of them."""
        start = self.offset
        try:
            self._file = self._file or self.path.open("rb", buffering=1 << 16)
        except FileNotFoundError:
            return start, []
        self._file.seek(start)
        # Read whole and then split: `readlines` on the file would cut a line that grows meanwhile in two.
        lines = io.BytesIO(self._file.read(about) + self._file.readline()).readlines()
        self.torn = lines.pop() if lines and not lines[-1].endswith(b"\n") else b""
        self.offset += sum(map(len, lines))
        return start, lines

    def take_torn(self) -> None:
        self.offset += len(self.torn)
        self.torn = b""

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None
