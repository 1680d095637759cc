"""Copy one byte stream to another on a thread, recording its lines on the way."""

import os
import time
from _thread import allocate_lock, start_new_thread  # `threading` takes 2 ms to import

from mcpwatch.capture.line_buffer import LineBuffer
from mcpwatch.recording import format
from mcpwatch.recording.writer import Writer

# A pipe holds no more, and larger reads make malloc fetch fresh pages for every message.
READ_SIZE = 1 << 16
TICK_SECONDS = 0.02
QUIET_SECONDS = 0.14


def read_some(source: int) -> bytes:
    """Wait for bytes; none means that the stream is over."""
    while True:
        try:
            return os.read(source, READ_SIZE)
        except BlockingIOError:
            _wait_until_ready([source], [])
        except OSError:
            return b""


def write_all(sink: int, data: bytes | memoryview) -> bool:
    """False when nobody is reading any more."""
    while True:
        try:
            written = os.write(sink, data)
        except BlockingIOError:
            _wait_until_ready([], [sink])
            continue
        except OSError:
            return False
        if written == len(data):
            return True
        data = memoryview(data)[written:]


def _wait_until_ready(sources: list[int], sinks: list[int]) -> None:
    # A client may hand over non-blocking descriptors, and their mode is not ours to change.
    import select

    select.select(sources, sinks, [])


class Pump:
    """Relays one stream. A line is recorded before its last byte is passed on, so it precedes its reply."""

    def __init__(self, source: int, sink: int, kind: bytes, writer: Writer) -> None:
        self.reached_end = False
        self.has_relayed = False
        self.is_done = False
        self._source, self._sink, self._kind, self._writer = source, sink, kind, writer
        self._unfinished = LineBuffer(writer)
        self._is_idle = False
        self._running = allocate_lock()
        self._running.acquire()
        start_new_thread(self._run, ())

    def _run(self) -> None:
        try:
            self._relay()
            self.record_unfinished()
        finally:  # whatever went wrong, neither side may be left waiting
            self.is_done = True
            self._running.release()
            self._hang_up()

    def _relay(self) -> None:
        source, sink, kind = self._source, self._sink, self._kind
        writer, unfinished = self._writer, self._unfinished
        # A request is written down while the server works on it. A reply is on disk before the client has it.
        is_client = kind == format.CLIENT
        record = writer.reserve if is_client else writer.lines
        while True:
            self._is_idle = True
            chunk = read_some(source)
            self._is_idle = False
            if not chunk:
                self.reached_end = True
                return
            self.has_relayed = True
            lines, newline, rest = chunk.rpartition(b"\n")
            if newline:
                if unfinished.size:
                    ending, newline, lines = lines.partition(b"\n")
                    unfinished.record(kind, ending)
                if newline:
                    record(kind, lines)
            if rest:
                unfinished.add(rest)
            was_taken = write_all(sink, chunk)
            if is_client:
                writer.flush()
            # A client that does not want stderr must not kill the server for writing to it.
            if not was_taken and kind != format.STDERR:
                return

    def _hang_up(self) -> None:
        """Let each side see the other's end of file or broken pipe."""
        if self._kind == format.SERVER:
            # Usually the server is exiting. Finish the recording before the client hears of it.
            time.sleep(5 * TICK_SECONDS)
        nothing = os.open(os.devnull, os.O_RDWR)
        os.dup2(nothing, self._source)
        if self._kind != format.STDERR:
            os.dup2(nothing, self._sink)

    def record_unfinished(self) -> None:
        self._unfinished.record(self._kind + format.UNTERMINATED)

    def join(self, seconds: float) -> bool:
        """Wait up to that long for the stream to end, and say whether it has."""
        return self.is_done or self._running.acquire(timeout=seconds)

    def drain(self, patience_seconds: float) -> bool:
        """Wait for the stream to end or go quiet, as it does if the server left a process holding it.

        False if patience ran out first, because the reader is slow.
        """
        quiet_seconds = 0.0
        while quiet_seconds < QUIET_SECONDS and not self.join(TICK_SECONDS):
            if self._is_idle:
                quiet_seconds += TICK_SECONDS
            elif (patience_seconds := patience_seconds - TICK_SECONDS) <= 0:
                return False
        self.record_unfinished()
        return True
