"""Keep the sessions of finished files, so that they are read and counted once. It holds no payloads."""

import contextlib
import zlib
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from mcpwatch.clients.registry import client_of
from mcpwatch.errors import UserError
from mcpwatch.files import write_atomically
from mcpwatch.folders import make_private_folder
from mcpwatch.model import Session, State
from mcpwatch.sessions.discovery import keys_of
from mcpwatch.sessions.matching import SessionFiles
from mcpwatch.sessions.stamps import code_stamp, file_stamp, hash_of

Value = TypeVar("Value")


class CacheEntry(NamedTuple):
    """The cache file for some files, as they are now. Any trouble with it is a miss."""

    path: Path
    stamp: bytes
    has_all_files: bool

    @classmethod
    def of(cls, folder: Path, files: SessionFiles, variant: object, rules: object) -> "CacheEntry":
        """Each `variant` has a file of its own, while other `rules` replace what is there."""
        keys = [(str(key.path), key.part) for key in keys_of(files)]
        stamps: list[object] = [file_stamp(file.path) for file in files.recordings]
        stamps += [client_of(each.client).stamp(each) for each in files.transcripts]
        served = {name: sorted(map(str, paths)) for name, paths in files.served_by.items()}
        return cls(
            folder / f"{hash_of((keys[0], variant)).hex()}.sessions",
            hash_of((keys, stamps, served, rules, code_stamp())),
            None not in stamps,
        )

    def derived(self, name: str, basis: object) -> "CacheEntry":
        """The entry for something that is worked out from these sessions and from `basis`."""
        return self._replace(
            path=self.path.with_stem(f"{self.path.stem}-{name}"), stamp=hash_of((self.stamp, basis))
        )

    def load(self) -> list[Session] | None:
        return self.read(list[Session])

    def store(self, sessions: list[Session]) -> None:
        if not any(session.state is State.LIVE for session in sessions):
            self.write([*map(without_payloads, sessions)])

    def read(self, shape: type[Value]) -> Value | None:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            stored = memoryview(self.path.read_bytes())
            stamp, check, body = stored[:16], stored[16:20], stored[20:]
            if stamp == self.stamp and check == _checksum(body):
                return msgspec.msgpack.decode(body, type=shape)
        return None

    def write(self, value: object) -> None:
        with contextlib.suppress(OSError, UserError, UnicodeError, OverflowError):
            body = msgspec.msgpack.encode(value)
            make_private_folder(self.path.parent)
            write_atomically(self.path, self.stamp + _checksum(body) + body, new_mode=0o600)


def without_payloads(session: Session) -> Session:
    calls, others = ([replace(call, arguments="") for call in own] for own in (session.calls, session.others))
    return replace(session, calls=calls, others=others)


def _checksum(body: bytes | memoryview) -> bytes:
    return zlib.crc32(body).to_bytes(4)
