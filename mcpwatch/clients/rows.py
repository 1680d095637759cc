"""Decode the rows of a transcript, and look into a file without following it."""

import contextlib
import functools
import operator
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any, TypeVar, cast

import msgspec

from mcpwatch.clients.events import Event, Metadata, ToolResult, Unreadable
from mcpwatch.clients.fields import seconds
from mcpwatch.errors import BadRecord
from mcpwatch.files import open_to_follow
from mcpwatch.jsontext import decode, parse_json, validate

BYTE_ORDER_MARK = b"\xef\xbb\xbf"
LONGEST_ROW = 64 << 20
TAIL_SIZES = (1 << 12, 1 << 17)  # bytes; the second is for a long last row
TIMESTAMP = re.compile(rb'"timestamp": ?"(\d{4}-[^"]+)"')

Row = TypeVar("Row")


class RowReader:
    """Turns the rows of one transcript into events, in order. It keeps only state that can be pickled."""

    is_subagent = False
    model: str | None = None  # of the latest request

    def read(self, row: bytes) -> list[Event]:
        """An unknown row has no events. A damaged one has those before the damage, then `Unreadable`."""
        events: list[Event] = []
        try:
            for event in self._events(row):
                if type(event) is ToolResult:
                    event.shown.model = self.model
                events.append(event)
        except (BadRecord, RecursionError):
            events.append(Unreadable())
        return events

    def _events(self, line: bytes) -> Iterator[Event]:
        raise NotImplementedError

    def _use_model(self, model: str | None, agent: str) -> Iterator[Metadata]:
        if model and model != self.model and (self.is_subagent or not agent):
            self.model = model
            if not agent:
                yield Metadata(model=model)


class RewrittenRowReader(RowReader):
    """A reader for a client that saves a message again whenever it changes."""

    def __init__(self) -> None:
        self._seen: set[tuple[object, ...]] = set()

    def _is_new(self, *key: object) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new


def wrapped_decoders(field: str, shapes: dict[str, Any]) -> dict[str, "msgspec.json.Decoder[Any]"]:
    """For each kind of row, a decoder of the one field whose shape depends on the kind."""
    return {
        kind: msgspec.json.Decoder(msgspec.defstruct("Row", [(field, shape)]))
        for kind, shape in shapes.items()
    }


class TaggedDecoder:
    """Decodes a row as the struct whose tag is its `type`, in one pass. Any other row becomes `other`."""

    def __init__(self, other: type, *shapes: Any) -> None:
        self._tags = {shape.__struct_config__.tag for shape in shapes}
        self._union = functools.reduce(operator.or_, shapes)
        self._known = msgspec.json.Decoder(self._union)
        self._other: msgspec.json.Decoder[Any] = msgspec.json.Decoder(other)

    def __call__(self, line: bytes) -> Any:
        try:
            return self._known.decode(line)
        except (ValueError, RecursionError):
            row: Any = decode(line, self._other)
        return validate(parse_json(line), self._union) if row.type in self._tags else row


def is_compressed(path: Path) -> bool:
    return path.name.endswith(".zst")


@contextlib.contextmanager
def open_file(path: Path) -> Iterator[IO[bytes]]:
    """Damage to a compressed file raises OSError, as any other trouble does."""
    if not is_compressed(path):
        with open_to_follow(path, 1 << 16) as file:
            yield file
        return
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    try:
        with zstd.open(path) as decompressed:
            yield cast(IO[bytes], decompressed)
    except (EOFError, zstd.ZstdError) as error:
        raise OSError(str(error)) from error


def lines_of(path: Path, limit: int | None = None) -> Iterator[bytes]:
    """As many of a file's lines as can be read."""
    with contextlib.suppress(OSError), open_file(path) as file:
        for line in islice(iter(lambda: file.readline(LONGEST_ROW), b""), limit):
            yield line.removeprefix(BYTE_ORDER_MARK)


def readable(lines: Iterable[bytes], decode_row: Callable[[bytes], Row]) -> Iterator[Row]:
    for line in lines:
        with contextlib.suppress(BadRecord):
            yield decode_row(line)


def last_match(path: Path, pattern: re.Pattern[bytes]) -> str | None:
    """The pattern's group, where it last occurs near the end of a file."""
    with contextlib.suppress(OSError), open_file(path) as file:
        end = file.seek(0, 2)
        for size in TAIL_SIZES:
            file.seek(max(0, end - size))
            if found := pattern.findall(file.read(size)):
                return str(found[-1], errors="replace")
    return None


def file_stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


@functools.lru_cache(maxsize=1 << 16)
def last_time(path: Path, _stamp: object) -> float | None:
    try:
        return seconds(last_match(path, TIMESTAMP))
    except BadRecord:
        return None
