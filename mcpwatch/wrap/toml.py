"""TOML: tomllib reads the data, and this finds where each key and value is written."""

import re
import tomllib
from collections.abc import Iterable
from typing import Any

from mcpwatch.wrap.syntax import Layout, Pointer, Region, Span, Syntax

BARE_KEY = r"[A-Za-z0-9_-]+"
ONE_LINE_STRING = r""""(?:[^"\\]|\\.)*+"|'[^']*+'"""
LONG_STRING = r'"""(?:[^"\\]|\\[\s\S]|"(?!""))*+"{3,5}' + r"|'''[\s\S]*?'{3,5}"
KEY_PART = re.compile(rf"[ \t]*(?P<key>{BARE_KEY}|{ONE_LINE_STRING})[ \t]*(?P<dot>\.)?")
SCALAR = re.compile(rf"{LONG_STRING}|{ONE_LINE_STRING}|[^,\]}}#\r\n]*[^,\]}}#\s]")


class Toml(Syntax):
    """Parses TOML, and finds where each key and value is written."""

    gap = re.compile(r"(?:[ \t\r\n]|#[^\r\n]*+)*+")
    assign = " = "

    def parse(self, text: str) -> Any:
        return tomllib.loads(text)

    def read_string(self, spelling: str) -> str:
        return str(tomllib.loads(f"string = {spelling}")["string"])

    def key(self, name: str) -> str:
        return name if re.fullmatch(BARE_KEY, name) else self.string(name)

    def regions(self, text: str, pointers: Iterable[Pointer]) -> dict[Pointer, Region]:
        # The parts of one table may be anywhere in the file.
        return {pointer: Region(0, len(text), pointer) for pointer in pointers}

    def lay_out(self, text: str) -> Layout:
        layout = Layout()
        table: Pointer = ()
        end = 0
        while (start := self.skip(text, end)) < len(text):
            if text[start] == "[":
                brackets = 2 if text.startswith("[[", start) else 1
                table, end = self._read_key(text, start + brackets, (), layout)
                end += brackets
                layout.headers[table] = Span(start, start, end, in_brackets=False)
            else:
                end = self._read_pair(text, start, table, layout, in_brackets=False)
        return layout

    def _read_key(self, text: str, position: int, pointer: Pointer, layout: Layout) -> tuple[Pointer, int]:
        while part := KEY_PART.match(text, position):
            pointer = (*pointer, *tomllib.loads(part["key"] + "=0"))
            layout.keys.setdefault(pointer, []).append(part.span("key"))
            position = part.end()
            if not part["dot"]:
                break
        return pointer, position

    def _read_pair(self, text: str, start: int, table: Pointer, layout: Layout, in_brackets: bool) -> int:
        pointer, equals = self._read_key(text, start, table, layout)
        value_start = self.skip(text, equals + 1)
        end = self._read_value(text, value_start, pointer, layout)
        layout.spans[pointer] = Span(start, value_start, end, in_brackets)
        return end

    def _read_value(self, text: str, opening: int, pointer: Pointer, layout: Layout) -> int:
        if text[opening] not in "[{":
            scalar = SCALAR.match(text, opening)
            assert scalar
            return scalar.end()
        index, end = 0, opening
        while (start := self.next_child(text, end)) is not None:
            if text[opening] == "{":
                end = self._read_pair(text, start, pointer, layout, in_brackets=True)
            else:
                end = self._read_value(text, start, (*pointer, index), layout)
                layout.spans[*pointer, index] = Span(start, start, end)
            index += 1
        # Only a gap, or a trailing comma between two gaps, is left before the closing bracket.
        end = self.skip(text, end + (end == opening))
        return (self.skip(text, end + 1) if text[end] == "," else end) + 1


TOML = Toml()
