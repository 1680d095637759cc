"""Count tokens in batches, in the background, and write each count where it was asked for."""

from collections import deque
from concurrent.futures import Future
from hashlib import blake2b
from pathlib import Path
from typing import Any, Protocol

from mcpwatch.model import Count
from mcpwatch.tokens.bpe import PIECE_LENGTH, bpe, pieces
from mcpwatch.tokens.claude import claude, family_of

BATCH_LENGTH = 400_000
MAX_BATCHES = 12  # bounds the text held in memory


class Tokenizer(Protocol):
    """Counts batches of texts in the background."""

    name: str
    menu_overhead: int

    @property
    def family(self) -> str | None: ...

    def submit(self, texts: list[str]) -> Future[list[int]]: ...


def tokenizer_named(name: str, model: str | None, cache_folder: Path) -> Tokenizer:
    return claude(family_of(model), cache_folder) if name == "claude" else bpe(name)


class _Sum:
    """Collects the counts of one long text's pieces."""

    def __init__(self, target: Any, field: str, total: int, parts: int) -> None:
        self._target, self._field, self._total, self._parts = target, field, total, parts

    def _add(self, tokens: int) -> None:
        self._total += tokens
        self._parts -= 1
        if not self._parts:
            setattr(self._target, self._field, self._total)

    part = property(fset=_add)


_Order = tuple[Any, str, int]


class Counter:
    """Counts are written only inside `collect`, so the caller's thread is the only one to touch its objects."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self._texts: list[str] = []
        self._orders: list[_Order] = []
        self._length = 0
        self._batches: deque[tuple[Future[list[int]], list[_Order]]] = deque()
        self.shared: dict[bytes, Count] = {}  # by a digest of the text
        self.is_paused = False  # texts are then left uncounted for good

    @property
    def is_busy(self) -> bool:
        return bool(self._batches or self._texts)

    @property
    def is_full(self) -> bool:
        return len(self._batches) >= MAX_BATCHES

    def count_into(self, target: Any, field: str, text: str, extra: int = 0) -> None:
        if self.is_paused:
            return
        if len(text) > 2 * PIECE_LENGTH:
            parts = list(pieces(text))
            total = _Sum(target, field, extra, len(parts))
            for part in parts:
                self.count_into(total, "part", part)
            return
        self._texts.append(text)
        self._orders.append((target, field, extra))
        self._length += len(text) + 20
        if self._length >= BATCH_LENGTH:
            self._submit()

    def count(self, text: str) -> Count:
        """For text that recurs, such as tool definitions: equal texts are counted once."""
        key = blake2b(text.encode(errors="surrogatepass"), digest_size=12).digest()
        if key not in self.shared:
            self.shared[key] = Count()
            self.count_into(self.shared[key], "tokens", text)
        return self.shared[key]

    def count_now(self, texts: list[str]) -> list[int]:
        counts = [self.count(text) for text in texts]
        self.finish()
        return [count.tokens or 0 for count in counts]

    def collect(self, wait: bool = False) -> bool:
        """Write the counts that are ready, or wait for the next batch. Returns whether any were written."""
        if not self._batches:
            self._submit()
        written = False
        while self._batches and ((wait and not written) or self._batches[0][0].done()):
            future, orders = self._batches.popleft()
            for (target, field, extra), tokens in zip(orders, future.result(), strict=True):
                setattr(target, field, tokens + extra)
            written = True
        return written

    def finish(self) -> None:
        self._submit()
        while self.collect(wait=True):
            pass

    def _submit(self) -> None:
        if self._texts:
            self._batches.append((self.tokenizer.submit(self._texts), self._orders))
            self._texts, self._orders, self._length = [], [], 0
