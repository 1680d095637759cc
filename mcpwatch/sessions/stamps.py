"""Cheap values that change when stored figures must be worked out again: with files, settings or the code."""

import os
import zlib
from functools import cache
from hashlib import blake2b
from pathlib import Path

import mcpwatch
from mcpwatch.config import Config
from mcpwatch.recording.format import LABELS_SUFFIX

RULE_PACKAGES = ("clients", "metrics", "protocol", "recording", "retries", "sessions", "tokens")
LABELS_FOLDER = "labels"


@cache
def code_stamp(*more_files: str) -> int:
    """Changes with any change to the code that makes figures, which a version number does not promise.

    It goes by the contents, so a reinstall keeps it.
    """
    root = os.path.dirname(mcpwatch.__file__)
    files = [os.path.join(root, name) for name in ("model.py", *more_files)]
    for package in RULE_PACKAGES:
        for folder, subfolders, names in os.walk(os.path.join(root, package)):
            subfolders[:] = [name for name in subfolders if name != "__pycache__"]
            files += [os.path.join(folder, name) for name in names if name.endswith((".py", ".toml"))]
    checksum = 0
    for path in sorted(files):
        with open(path, "rb", buffering=0) as file:
            checksum = zlib.crc32(file.read(), checksum)
    return checksum


def file_stamp(path: str | Path) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def hash_of(value: object) -> bytes:
    return blake2b(repr(value).encode(errors="replace"), digest_size=16).digest()


def tool_rules(config: Config) -> object:
    """The user's rules for tools, in a form whose `repr` holds all of them."""
    return [
        (name, rule._replace(failure=None), rule.failure and rule.failure.pattern)
        for name, rule in config.tools.items()
    ]


def labels_path(path: str, part: str, is_beside: bool, folder: Path) -> Path:
    """A client's folders are only ever read, so its transcripts' labels go in the data folder."""
    if is_beside:
        return Path(path).with_suffix(LABELS_SUFFIX)
    name = blake2b((path + part).encode(errors="replace"), digest_size=12).hexdigest()
    return folder / LABELS_FOLDER / f"{name}{LABELS_SUFFIX}"
