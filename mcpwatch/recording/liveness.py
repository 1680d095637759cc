"""Whether a tee is still writing a recording: it holds a lock on the file for as long as it does.

The tee locks before it writes the header, and a reader never probes an empty file, so the two cannot race.
"""

import os
import sys
import time

QUIET_SECONDS = 600  # a transcript has no lock, so an unfinished one this stale is taken as abandoned
CREATION_SECONDS = 5

if sys.platform == "win32":
    import msvcrt

    from mcpwatch.windows import open_shared as _open

    # Windows locks keep readers out, so the locked byte lies far beyond the data.
    LOCKED_BYTE = 1 << 40

    def hold(descriptor: int) -> None:
        os.lseek(descriptor, LOCKED_BYTE, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def _is_held(descriptor: int) -> bool:
        # There are no shared locks here, so one refusal may only be another reader's probe.
        for _attempt in range(3):
            try:
                hold(descriptor)
            except PermissionError:
                time.sleep(0.001)
            else:
                msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)
                return False
        return True

else:
    import fcntl
    from os import open as _open

    def hold(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _is_held(descriptor: int) -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        return False


def is_live(path: str | os.PathLike[str]) -> bool:
    try:
        with open(path, "rb", buffering=0, opener=_open) as file:
            status = os.fstat(file.fileno())
            if status.st_size == 0:
                return time.time() - status.st_mtime < CREATION_SECONDS
            return _is_held(file.fileno())
    except OSError:
        return False
