"""What splicing needs to know about a file format."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Pointer = tuple[str | int, ...]


class Span(NamedTuple):
    """A member of a table or an item of an array. An item starts where its value does."""

    start: int
    value_start: int
    end: int
    # False for a TOML statement, which ends with its line and not with a comma.
    in_brackets: bool = True


@dataclass
class Layout:
    """Where each value, key and table header is in a text."""

    spans: dict[Pointer, Span] = field(default_factory=dict)
    # Everywhere that a key is written: TOML repeats a table's name in dotted keys and headers.
    keys: dict[Pointer, list[tuple[int, int]]] = field(default_factory=dict)
    headers: dict[Pointer, Span] = field(default_factory=dict)

    def children(self, parent: Pointer) -> list[Pointer]:
        return [pointer for pointer in self.spans if pointer and pointer[:-1] == parent]


class Region(NamedTuple):
    """A stretch of a file that can be laid out alone, and where one entry is inside it."""

    start: int
    end: int
    pointer: Pointer


class Syntax(ABC):
    """A config file format: how to parse it, locate values in it and write new ones."""

    # Any run of white space and comments.
    gap: re.Pattern[str]
    assign: str

    @abstractmethod
    def parse(self, text: str) -> Any:
        """The data. Raises ValueError, with the line and the cause."""

    @abstractmethod
    def read_string(self, spelling: str) -> str: ...

    @abstractmethod
    def lay_out(self, text: str) -> Layout:
        """Where everything is, in text that parses."""

    @abstractmethod
    def regions(self, text: str, pointers: Iterable[Pointer]) -> dict[Pointer, Region]:
        """Regions that are either disjoint or the whole text."""

    def key(self, name: str) -> str:
        return self.string(name)

    def string(self, value: str) -> str:
        # DEL is the one character that JSON allows raw and TOML does not.
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")

    def value(self, value: Any, spellings: Mapping[str, str]) -> str:
        """The value on one line. A string that has a spelling keeps it."""
        if isinstance(value, str):
            return spellings.get(value) or self.string(value)
        if isinstance(value, list):
            return "[" + ", ".join(self.value(item, spellings) for item in value) + "]"
        if isinstance(value, dict):
            return "{" + ", ".join(self.member(*pair, spellings) for pair in value.items()) + "}"
        return json.dumps(value, default=str)

    def member(self, name: str, value: Any, spellings: Mapping[str, str]) -> str:
        return self.key(name) + self.assign + self.value(value, spellings)

    def skip(self, text: str, position: int) -> int:
        match = self.gap.match(text, position)
        return match.end() if match else position

    def next_child(self, text: str, position: int) -> int | None:
        """Where the next child starts, from an opening bracket or the end of the one before."""
        position = self.skip(text, position)
        if text[position] in "[{,":
            position = self.skip(text, position + 1)
        return None if text[position] in "]}" else position
