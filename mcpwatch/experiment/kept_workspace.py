"""Keep what a cell changed in its workspace, so that it can be scored again."""

import io
import os
import shutil
import stat
import tarfile
from collections.abc import Callable
from pathlib import Path

from mcpwatch.errors import UserError

ARCHIVE = "workspace.tar.gz"
DELETED = "mcpwatch.deleted"  # in a member's header: it stands for a file that is gone
MAX_SIZE = 100 << 20

Stamps = dict[str, tuple[int, ...]]


def stamps_of(workspace: Path) -> Stamps:
    """By relative path, parents first: the mode, the size and the times of everything in it."""
    stamps: Stamps = {}
    for folder, folders, files in os.walk(workspace):
        for path in (Path(folder, name) for name in folders + files):
            status = path.lstat()
            written = (
                (0,)
                if stat.S_ISDIR(status.st_mode)
                else (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            )
            stamps[path.relative_to(workspace).as_posix()] = (status.st_mode, *written)
    return stamps


def keep_changes(workspace: Path, before: Stamps, folder: Path, redact: Callable[[str], str]) -> bool:
    """Returns whether `restore_changes` can bring the workspace back."""
    try:
        after = stamps_of(workspace)
        changed = [name for name, stamp in after.items() if before.get(name) != stamp]
        deleted = [name for name in before if name not in after]
        if sum(after[name][1] for name in changed) > MAX_SIZE:
            return False
        if changed or deleted:
            with tarfile.open(folder / ARCHIVE, "w:gz", compresslevel=1) as archive:
                for name in deleted:
                    gone = tarfile.TarInfo(name)
                    gone.pax_headers = {DELETED: "1"}
                    archive.addfile(gone)
                for name in changed:
                    _add(archive, workspace / name, name, redact)
    except OSError:
        (folder / ARCHIVE).unlink(missing_ok=True)
        return False
    return True


def _add(archive: tarfile.TarFile, path: Path, name: str, redact: Callable[[str], str]) -> None:
    if path.is_symlink() or path.is_dir():
        archive.add(path, name, recursive=False)
    elif path.is_file():
        content = redact(path.read_bytes().decode(errors="surrogateescape")).encode(errors="surrogateescape")
        member, status = tarfile.TarInfo(name), path.stat()
        member.size, member.mode, member.mtime = len(content), stat.S_IMODE(status.st_mode), status.st_mtime
        archive.addfile(member, io.BytesIO(content))


def restore_changes(workspace: Path, folder: Path) -> None:
    """`workspace` is a fresh copy of the task's fixture."""
    if not (folder / ARCHIVE).exists():
        return
    try:
        with tarfile.open(folder / ARCHIVE) as archive:
            for member in archive:
                path = workspace / member.name
                if ".." in path.parts or not path.parent.resolve().is_relative_to(workspace.resolve()):
                    raise tarfile.TarError(f"{member.name} lies outside the workspace")
                is_deleted = DELETED in member.pax_headers
                if path.is_symlink() or path.is_file():
                    path.unlink()
                elif path.is_dir() and (is_deleted or not member.isdir()):
                    shutil.rmtree(path)
                if not is_deleted:
                    archive.extract(member, workspace, filter="tar")
    except (tarfile.TarError, EOFError) as error:
        raise UserError(f"{folder / ARCHIVE} cannot be unpacked: {error}.") from error
