"""Read the files that people edit, and replace files without ever leaving half of one."""

import json
import os
import re
import sys
import time
import tomllib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from mcpwatch.errors import UserError

SECONDS_TO_CLOSE = 2.0

BETWEEN_JSON_ROWS = re.compile(r"(?:[\s,\[\]]|(?:#|//).*)*+")


def open_to_follow(path: str | Path, buffering: int = -1) -> BinaryIO:
    """Open a file for as long as it takes, without keeping its owner from deleting or moving it."""
    if sys.platform == "win32":
        from mcpwatch.windows import open_shared

        return open(path, "rb", buffering, opener=open_shared)
    return open(path, "rb", buffering)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def syntax_fault(text: str, error: ValueError) -> str:
    """A parser's message, with the cause that it cannot name and the user cannot see."""
    place = re.search(r"at line (\d+)", str(error))
    if place and "\xa0" in text.split("\n")[int(place[1]) - 1]:
        return f"{error}. That line holds a no-break space; type an ordinary one"
    return str(error)


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise UserError(f"{path} is not valid TOML: {syntax_fault(text, error)}.") from error
    except RecursionError as error:
        raise UserError(f"{path} is nested too deeply to read.") from error


def read_json_lines(path: Path, may_be_torn: bool = False) -> list[tuple[int, dict[str, Any]]]:
    """The objects in a file, each with its line. They may span lines, stand in one array, or have comments between.

    With `may_be_torn`, half an object at the end is left out.
    """
    text, rows, end, line = read_text(path), [], 0, 1
    while (gap := BETWEEN_JSON_ROWS.match(text, end)) and (start := gap.end()) < len(text):
        line += gap[0].count("\n")
        try:
            row, end = json.JSONDecoder().raw_decode(text, start)
        except json.JSONDecodeError as error:
            if may_be_torn and "\n" not in text[start:]:
                break
            raise UserError(
                f"{path}, line {error.lineno}: this is not JSON ({error.msg.lower()})."
            ) from error
        except (ValueError, RecursionError) as error:
            raise UserError(
                f"{path}, line {line}: this is too large or too deeply nested to read."
            ) from error
        if not isinstance(row, dict):
            raise UserError(f"{path}, line {line}: each line must be one JSON object, in {{braces}}.")
        rows.append((line, row))
        line += text.count("\n", start, end)
    return rows


def write_atomically(path: Path, content: bytes, new_mode: int = 0o666) -> None:
    """Replace the file that `path` leads to, keeping owner and mode. A new one gets `new_mode`, less the umask."""
    target = Path(os.path.realpath(path))
    temporary = target.parent / f".mcpwatch-{os.urandom(6).hex()}"
    try:
        old = target.stat() if target.exists() else None
        mode = 0o600 if old else new_mode
        try:
            with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())  # or a power cut could leave an empty file under the name
            if old:
                if sys.platform != "win32":
                    with suppress(OSError):  # only root may give a file away
                        os.chown(temporary, old.st_uid, old.st_gid)
                os.chmod(temporary, old.st_mode)
            replace_file(temporary, target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error


def replace_file(source: Path, target: Path, is_wanted: Callable[[], bool] = lambda: True) -> bool:
    """Replace `target` if `is_wanted`. Windows refuses while any program has it open, so that is waited out."""
    deadline = time.monotonic() + SECONDS_TO_CLOSE
    while is_wanted():
        try:
            os.replace(source, target)
            return True
        except PermissionError:
            if sys.platform != "win32" or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
    return False


def modified(path: Path) -> float:
    """When the file was last written; 0 if it is gone."""
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0.0


def short_path(path: Path) -> str:
    """With ~ for the home folder."""
    return f"~/{path.relative_to(Path.home()).as_posix()}" if path.is_relative_to(Path.home()) else str(path)
