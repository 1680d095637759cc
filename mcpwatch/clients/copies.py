"""Decide which of several transcripts that start alike made the rows that they share."""

from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from mcpwatch.clients.rows import file_stamp


class Outline(NamedTuple):
    """Enough of a transcript to recognise a copy of its rows."""

    row_keys: set[Hashable]
    conversation: str = ""
    # The lower is the original. Failing other evidence, that is the one with the earlier row where they part.
    order: tuple[int, list[str]] = (0, [])


def copied_keys(
    path: Path, outline: Callable[[Path], Outline], sources: Iterable[Path], alike: Iterable[Path] = ()
) -> set[Hashable]:
    """The keys of the rows that other transcripts count.

    `path` is known to have copied from `sources`. With those that start `alike` it may be either way round.
    """
    keys: set[Hashable] = set()
    for source in set(sources) - {path}:
        keys |= _cached(outline, source, file_stamp(source)).row_keys
    for sibling in set(alike) - {path}:
        own, other = (_cached(outline, each, file_stamp(each)) for each in (path, sibling))
        # A second file of the same conversation is a backup, which is whole when read by itself.
        if other.conversation != own.conversation and (other.order, sibling) < (own.order, path):
            keys |= other.row_keys
    return keys


@lru_cache(maxsize=64)
def _cached(outline: Callable[[Path], Outline], path: Path, _stamp: object) -> Outline:
    return outline(path)
