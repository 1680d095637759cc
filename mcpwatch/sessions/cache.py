"""Keep the sessions of finished files, so that they are read and counted once. It holds no payloads."""

import contextlib
import os
import zlib
from functools import cache
from hashlib import blake2b
from pathlib import Path

import msgspec
from msgspec.structs import replace

import mcpwatch
from mcpwatch.errors import UserError
from mcpwatch.files import write_atomically
from mcpwatch.folders import make_private_folder
from mcpwatch.model import Call, Session, State
from mcpwatch.sessions.discovery import SessionFiles

RULE_PACKAGES = ("clients", "metrics", "protocol", "recording", "retries", "sessions", "tokens")


@cache
def _code_stamp() -> bytes:
    """Changes with any change to the code that makes figures, which a version number does not promise."""
    root = os.path.dirname(mcpwatch.__file__)
    files = (
        os.path.join(folder, name)
        for package in RULE_PACKAGES
        for folder, _, names in os.walk(os.path.join(root, package))
        for name in names
        if name.endswith(".py")
    )
    return _hash(sorted(map(_file_stamp, files)))


def _file_stamp(path: str | Path) -> tuple[str, int, int, int]:
    try:
        status = os.stat(path)
    except OSError:
        return str(path), 0, 0, 0
    return str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _hash(value: object) -> bytes:
    return blake2b(repr(value).encode(errors="replace"), digest_size=16).digest()


def files_stamp(bundle: SessionFiles) -> bytes:
    return _hash(([_file_stamp(file.path) for file in bundle.files], sorted(bundle.presumed)))


class CacheEntry:
    """The place for one bundle, as its files are now. Any trouble with it is a miss."""

    def __init__(self, folder: Path, bundle: SessionFiles, variant: object, rules: object) -> None:
        first = bundle.files[0].path
        self._path = folder / f"{_hash((str(first), variant)).hex()}.sessions"
        self._stamp = _hash((files_stamp(bundle), rules, _code_stamp()))

    def load(self) -> list[Session] | None:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            stored = memoryview(self._path.read_bytes())
            stamp, check, body = stored[:16], stored[16:20], stored[20:]
            if stamp == self._stamp and check == _checksum(body):
                return msgspec.msgpack.decode(body, type=list[Session])
        return None

    def store(self, sessions: list[Session]) -> None:
        if any(session.state is State.LIVE for session in sessions):
            return
        bare = [
            replace(
                session,
                labels=session.recorded_labels,
                calls=[*map(_bare_call, session.calls)],
                others=[*map(_bare_call, session.others)],
            )
            for session in sessions
        ]
        with contextlib.suppress(OSError, UserError, UnicodeError, OverflowError):
            body = msgspec.msgpack.encode(bare)
            make_private_folder(self._path.parent)
            write_atomically(self._path, self._stamp + _checksum(body) + body, new_mode=0o600)


def _checksum(body: bytes | memoryview) -> bytes:
    return zlib.crc32(body).to_bytes(4)


def _bare_call(call: Call) -> Call:
    return replace(call, arguments="")
