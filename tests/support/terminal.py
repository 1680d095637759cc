"""Run a program on a pseudo-terminal, type at it, and watch what it writes. POSIX only."""

import os
import re
import select
import subprocess
import time

ESCAPES = re.compile(rb"\x1b(\[[0-9;?<>=$ ]*[A-Za-z]|\][^\x07]*\x07)")


class Terminal:
    def __init__(self, *command, size=(160, 45), **environment):
        import fcntl
        import struct
        import termios

        self.master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", size[1], size[0], 0, 0))
        environment = os.environ | {"TERM": "xterm-256color", "COLORTERM": "truecolor"} | environment
        environment.pop("COLUMNS", None)
        self.raw = b""
        self.since = time.perf_counter()
        self.process = subprocess.Popen(
            [*map(str, command)],
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env=environment,
            start_new_session=True,
        )
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.master)

    @property
    def text(self):
        """What was written since the last mark, without escape sequences."""
        return ESCAPES.sub(b"", self.raw).decode(errors="replace")

    def read(self, timeout):
        try:
            data = os.read(self.master, 1 << 20) if select.select([self.master], [], [], timeout)[0] else b""
        except OSError:
            data = b""
        self.raw = self.raw[-100_000:] + data
        return bool(data)

    def idle(self, seconds):
        deadline = time.perf_counter() + seconds
        while (left := deadline - time.perf_counter()) > 0:
            self.read(left)

    def mark(self):
        while self.read(0):
            pass
        self.raw, self.since = b"", time.perf_counter()

    def press(self, keys):
        self.mark()
        os.write(self.master, keys.encode())
        return self

    def wait_for(self, pattern, timeout=60):
        """The seconds from the last mark until this was written."""
        while not re.search(pattern, self.text):
            alive = self.read(0.05) or self.process.poll() is None
            assert alive and time.perf_counter() - self.since < timeout, (
                f"no {pattern!r} in {self.text[-3000:]}"
            )
        return time.perf_counter() - self.since

    def quit(self):
        self.press("q")
        deadline = time.perf_counter() + 30
        while self.process.poll() is None and time.perf_counter() < deadline:
            self.read(0.05)
        return self.process.poll()
