"""Replace a config that its client, or another mcpwatch, may be writing at the same moment."""

import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mcpwatch.errors import UserError
from mcpwatch.files import replace_file, write_atomically


def is_read_only(path: Path) -> bool:
    # The mode counts too, since root may write to anything.
    return not (path.stat().st_mode & stat.S_IWUSR and os.access(path, os.W_OK))


def why_not_replaceable(path: Path) -> str | None:
    """Why putting a new file in this one's place would fail, or would change more than its text."""
    status = path.stat()
    if is_read_only(path):
        return "the file is read-only"
    if status.st_nlink > 1:
        return "the file has hard links, which replacing it would break; use symbolic links to wrap it"
    if sys.platform != "win32" and os.geteuid() not in (0, status.st_uid):
        return "the file belongs to another user"
    if not os.access(path.resolve().parent, os.W_OK):
        return "the file's folder is read-only"
    return None


if sys.platform == "win32":
    import msvcrt
    import tempfile

    @contextmanager
    def locked(path: Path) -> Iterator[None]:
        """Keep other mcpwatch processes from editing a config meanwhile."""
        with open(Path(tempfile.gettempdir(), "mcpwatch-wrap.lock"), "ab") as file:
            msvcrt.locking(file.fileno(), msvcrt.LK_LOCK, 1)
            yield

else:
    import fcntl

    @contextmanager
    def locked(path: Path) -> Iterator[None]:
        """Keep other mcpwatch processes from editing a config meanwhile."""
        # The folder is locked, since the file is replaced and a lock file would be left behind.
        folder = os.open(path.resolve().parent, os.O_RDONLY)
        try:
            with suppress(OSError):  # NFS cannot lock a folder
                fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)


def replace_if_unchanged(path: Path, old: bytes, new: bytes) -> bool:
    """Write `new`, unless the file no longer holds `old`. Clients take no lock, so the check comes last."""
    target = path.resolve()
    if is_read_only(target):
        raise UserError(f"{path} is read-only. Make it writable and run the command again.")
    try:
        if why_not_replaceable(target):
            # `wrap` leaves such a file alone, but `unwrap` must work on one that has become so since.
            return _overwrite_if_unchanged(target, old, new)
        return _rename_over_if_unchanged(target, old, new)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error


def _rename_over_if_unchanged(target: Path, old: bytes, new: bytes) -> bool:
    staged = target.with_name(f".mcpwatch-{os.urandom(6).hex()}")
    try:
        write_atomically(staged, new, 0o600)
        if sys.platform != "win32":
            status = target.stat()
            with suppress(PermissionError):  # its group may be one that the user is not in
                os.chown(staged, status.st_uid, status.st_gid)
        shutil.copystat(target, staged)
        os.utime(staged)
        return replace_file(staged, target, lambda: target.read_bytes() == old)
    finally:
        staged.unlink(missing_ok=True)


def _overwrite_if_unchanged(target: Path, old: bytes, new: bytes) -> bool:
    with open(target, "r+b") as file:
        if file.read() != old:
            return False
        file.seek(0)
        file.write(new)
        file.truncate()
        os.fsync(file.fileno())
    return True
