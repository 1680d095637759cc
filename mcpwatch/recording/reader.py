"""Read a recording, whole or as it grows."""

import contextlib
import io
import os
from codecs import BOM_UTF8
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Annotated, Any, BinaryIO, NamedTuple

from msgspec import Meta, Struct

from mcpwatch.errors import BadRecord, UserError
from mcpwatch.files import open_to_follow
from mcpwatch.jsontext import parse_json, validate
from mcpwatch.recording.format import FORMAT_VERSION, MAGIC, QUOTED, UNTERMINATED

CHUNK = 1 << 17  # bytes to read at a time: a few milliseconds of work
LATEST_TIME = 1e11  # seconds since the epoch; a later time cannot be shown as a date


class Header(Struct, frozen=True):
    """A recording's first line; docs/formats.md describes it."""

    format: int
    started: Annotated[float, Meta(ge=0, lt=LATEST_TIME)]
    transport: str = "stdio"
    name: str | None = None
    command: list[str] | None = None
    url: str | None = None
    cwd: str | None = None
    parent_pid: int | None = None
    parent_started: Any = None
    labels: dict[str, str] = {}


class _Version(Struct):
    """Just enough of a header to tell its format's version."""

    format: int


class Recording(NamedTuple):
    """A recording's path and header."""

    path: Path
    header: Header


class Record(NamedTuple):
    """One line of a recording after its header."""

    time: float
    kind: bytes
    stream: bytes
    body: bytes


def read_header(path: Path) -> Header | None:
    """None if the file is no recording, or its header is not all written yet."""
    with open_to_follow(path) as file:
        line = file.readline(len(BOM_UTF8 + MAGIC)).removeprefix(BOM_UTF8)
        if not line.startswith(MAGIC) or not (line := line + file.readline()).endswith(b"\n"):
            return None
    try:
        fields = parse_json(line)
        if (version := validate(fields, _Version).format) > FORMAT_VERSION:
            raise UserError(
                f"{path} is a format {version} recording, and this mcpwatch reads up to "
                f"format {FORMAT_VERSION}. Upgrade mcpwatch to open it."
            )
        return validate(fields, Header)
    except BadRecord as error:
        raise UserError(f"{path} has a damaged first line: {error}.") from error


def parse_record(line: bytes) -> Record:
    """The record in a line, its kind without a suffix."""
    try:
        time, kind, stream, body = line.split(b"\t", 3)
        if len(kind) == 2:
            if kind.endswith(QUOTED) and body.endswith(b"\n"):
                body = str(parse_json(body)).encode(errors="surrogateescape")
            kind = kind.rstrip(QUOTED + UNTERMINATED)
        seconds = float(time)
    except ValueError as error:
        raise BadRecord(f"not a record: {error}") from error
    if not 0 <= seconds < LATEST_TIME:
        raise BadRecord("not a time")
    return Record(seconds, kind, stream, body)


def last_record_time(path: Path) -> float | None:
    """A copy or a checkout gives every file the same time, so the records tell when a recording ended."""
    with (
        contextlib.suppress(OSError, ValueError),
        open_to_follow(path) as file,
        mmap(file.fileno(), 0, access=ACCESS_READ) as text,
    ):
        end = len(text) - 1
        while (end := text.rfind(b"\n", 0, end)) >= 0:
            with contextlib.suppress(BadRecord):
                return parse_record(text[end + 1 : end + 64].partition(b"\n")[0]).time
    return None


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
            self._file = self._file or open_to_follow(self.path, 1 << 16)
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
