"""Count with tiktoken, on the vocabularies that ship with the package."""

import binascii
import os
import re
import secrets
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tiktoken import Encoding

# How each encoding splits text before merging; part of its published definition.
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_LEAD, _UPPER, _LOWER = (
    r"[^\r\n\p{L}\p{N}]?",
    r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]",
    r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]",
)
_PLAIN_BRANCHES = {
    "o200k_base": (
        rf"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}"
        r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+"
    ),
    "cl100k_base": (
        rf"'(?i:[sdmt]|ll|ve|re)|{_LEAD}\p{{L}}+"
        r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s+$|\s*[\r\n]"
    ),
}
# Grouped apart from the look-ahead, those branches run as one automaton, which counts a third faster.
PATTERNS = {name: rf"(?:{branches})|\s+(?!\S)|\s+" for name, branches in _PLAIN_BRANCHES.items()}

# Many texts are counted in one call, parted by a special token. A call per text would wait for the GIL each time.
_SEPARATOR = f"\0{secrets.token_hex(8)}\0"
_SEPARATOR_ID = 1 << 20
LONG_TEXT = (
    8_000  # characters. From here a call of its own is worth the wait, since it counts a quarter faster.
)

PIECE_LENGTH = 200_000  # tiktoken's splitter overflows on a run of a million spaces
_TOKEN_BORDER = re.compile(r'(?<=[^\W_])[ ",\n。，]')

_threads = ThreadPoolExecutor(min(8, os.cpu_count() or 1), thread_name_prefix="tokens")


def pieces(text: str) -> Iterator[str]:
    """A long text in parts, cut where no token can span the cut if there is such a place."""
    start = 0
    while len(text) - start > 2 * PIECE_LENGTH:
        border = _TOKEN_BORDER.search(text, start + PIECE_LENGTH, start + 2 * PIECE_LENGTH)
        end = border.start() if border else start + 2 * PIECE_LENGTH
        yield text[start:end]
        start = end
    yield text[start:]


class Bpe:
    """A tokenizer for one of OpenAI's byte-pair vocabularies."""

    menu_overhead = 0
    family = None

    def __init__(self, name: str) -> None:
        self.name = name
        self._loading = threading.Lock()
        self._encoding: Encoding | None = None

    def submit(self, texts: list[str]) -> Future[list[int]]:
        return _threads.submit(self._count, texts)

    def _count(self, texts: list[str]) -> list[int]:
        with self._loading:
            self._encoding = self._encoding or self._load()
        short = [text for text in texts if len(text) < LONG_TEXT]
        joined = _SEPARATOR.join(short) + _SEPARATOR
        tokens = self._encoding.encode(joined, allowed_special="all", disallowed_special=())
        counts, start = [], 0
        for text in texts:
            if len(text) >= LONG_TEXT:
                counts.append(len(self._encoding.encode_ordinary(text)))
                continue
            end = tokens.index(_SEPARATOR_ID, start)
            counts.append(end - start)
            start = end + 1
        return counts

    def _load(self) -> "Encoding":
        from tiktoken import Encoding

        with Path(__file__).with_name("vocabulary").joinpath(f"{self.name}.tiktoken").open("rb") as lines:
            # A token's rank is its line number.
            ranks = {binascii.a2b_base64(line[: line.index(b" ")]): rank for rank, line in enumerate(lines)}
        encoding = Encoding(
            self.name,
            pat_str=PATTERNS[self.name],
            mergeable_ranks=ranks,
            special_tokens={_SEPARATOR: _SEPARATOR_ID},
        )
        ranks.clear()  # tiktoken has its own copy, and keeps this one only for pickling
        return encoding


@cache
def bpe(name: str) -> Bpe:
    return Bpe(name)
