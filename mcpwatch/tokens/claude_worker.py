"""The worker behind the claude tokenizer: a JSON array of texts per line in, an array of counts out."""

import contextlib
import hashlib
import json
import struct
import sys
import zlib
from importlib.metadata import version
from pathlib import Path

from mcpwatch.folders import make_private_folder

ENTRY = struct.Struct("<12sII")  # a text's hash, its count, and a checksum of both


def checksum(key: bytes, count: int) -> int:
    return zlib.crc32(key, count)


def count_content(text: str, family: str) -> int:
    from ctok import token_count

    frame = token_count("a", family) - 1
    return max(0, int(token_count(text, family) - frame))


def serve(family: str, cache_folder: Path) -> None:
    store = cache_folder / f"claude-{family}-ctok-{version('ctok')}.counts"
    known: dict[bytes, int] = {}
    with contextlib.suppress(OSError):
        stored = store.read_bytes()
        entries = ENTRY.iter_unpack(stored[: len(stored) - len(stored) % ENTRY.size])
        known = {key: count for key, count, check in entries if check == checksum(key, count)}
    for line in sys.stdin.buffer:
        counts, new = [], []
        for text in json.loads(line):
            data = text.encode(errors="replace")
            key = hashlib.blake2b(data, digest_size=12).digest()
            if key not in known:
                known[key] = count_content(data.decode(), family)
                new.append(ENTRY.pack(key, known[key], checksum(key, known[key])))
            counts.append(known[key])
        with contextlib.suppress(OSError):  # the cache is only a speed-up
            make_private_folder(cache_folder)
            with store.open("ab") as file:
                file.write(b"".join(new))
        print(json.dumps(counts), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], Path(sys.argv[2]))
