"""Hold a line that has not ended yet. A record is one line of the file, so it cannot be written in parts."""

import io
import os
from _thread import allocate_lock  # `threading` takes 2 ms to import

from mcpwatch.recording.writer import Writer

TYPE_CHECKING = False  # importing `typing` would slow the tee's start
if TYPE_CHECKING:
    from typing import IO

KEPT_BUFFER_SIZE = 1 << 21
MAX_IN_MEMORY = 1 << 24


class LineBuffer:
    """The start of a line: in memory while it is short, and then in a temporary file."""

    def __init__(self, writer: Writer) -> None:
        self.size = 0
        self._writer = writer
        self._memory = io.BytesIO()  # filled up to its position; reused, since fresh pages are slow
        self._file: IO[bytes] | None = None
        self._lock = allocate_lock()

    def add(self, piece: bytes) -> None:
        with self._lock:
            self.size += len(piece)
            self._memory.write(piece)
            if self._memory.tell() > MAX_IN_MEMORY:
                self._move_to_file()

    def record(self, kind: bytes, ending: bytes = b"") -> None:
        """Write the line, if there is one, as a record, and start a new line."""
        with self._lock:
            if not self.size:
                return
            self._memory.write(ending + b"\n")
            self._writer.long_line(kind, self._file, self._take_memory())
            if self.size > KEPT_BUFFER_SIZE:
                self._memory = io.BytesIO()
            self._close_file()
            self.size = 0

    def _take_memory(self) -> memoryview:
        size = self._memory.tell()
        self._memory.seek(0)
        # Unless it is written to meanwhile, this shares the buffer and copies nothing.
        return memoryview(self._memory.getvalue())[:size]

    def _move_to_file(self) -> None:
        import tempfile

        piece = self._take_memory()
        if not self._writer.is_open:
            return
        try:
            # Beside the recording, since the system's temporary folder may itself be in memory.
            self._file = self._file or tempfile.TemporaryFile(dir=os.path.dirname(self._writer.path))  # noqa: SIM115
            self._file.write(piece)
            self._file.flush()
        except OSError as error:
            self._writer.fail(error)
            self._close_file()

    def _close_file(self) -> None:
        file, self._file = self._file, None
        try:
            if file:
                file.close()
        except OSError:  # a full disk is reported once more
            return
