"""JSON with comments and trailing commas."""

import functools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from mcpwatch.jsontext import GAP, as_plain_json
from mcpwatch.wrap.syntax import Layout, Pointer, Region, Span, Syntax

DECODER = json.JSONDecoder()


class Jsonc(Syntax):
    """Parses JSONC, and finds where each key and value is written."""

    gap = re.compile(GAP)
    assign = ": "

    def parse(self, text: str) -> Any:
        plain = as_plain_json(text)
        try:
            return json.loads(plain) if plain.strip() else {}
        except json.JSONDecodeError as error:
            cause = error.msg.removesuffix(" at").removesuffix(" starting")
            raise ValueError(f"{cause} (at line {error.lineno}, column {error.colno})") from error

    def read_string(self, spelling: str) -> str:
        return str(json.loads(spelling))

    def lay_out(self, text: str) -> Layout:
        plain = as_plain_json(text)
        layout = Layout()

        def visit(parent: Pointer, start: int) -> None:
            for name, key_end, span in self._children(plain, start):
                layout.spans[*parent, name] = span
                layout.keys[*parent, name] = [(span.start, key_end)]
                visit((*parent, name), span.value_start)

        visit((), self.skip(plain, 0))
        return layout

    def regions(self, text: str, pointers: Iterable[Pointer]) -> dict[Pointer, Region]:
        # ~/.claude.json runs to megabytes, so only the tables on the way to an entry are laid out.
        plain = as_plain_json(text)

        @functools.cache
        def children(parent: Pointer) -> dict[str | int, Span]:
            start = children(parent[:-1])[parent[-1]].value_start if parent else self.skip(plain, 0)
            return {name: span for name, _, span in self._children(plain, start)}

        spans = {pointer: children(pointer[:-1])[pointer[-1]] for pointer in pointers}
        return {pointer: Region(span.value_start, span.end, ()) for pointer, span in spans.items()}

    def _children(self, plain: str, opening: int) -> Iterator[tuple[str | int, int, Span]]:
        """Each child's key or index, where its key ends, and its span."""
        if plain[opening] not in "[{":
            return
        index, end = 0, opening
        while (start := self.next_child(plain, end)) is not None:
            name, key_end, value_start = index, start, start
            if plain[opening] == "{":
                name, key_end = DECODER.raw_decode(plain, start)
                value_start = self.skip(plain, plain.index(":", key_end) + 1)
            _, end = DECODER.raw_decode(plain, value_start)
            yield name, key_end, Span(start, value_start, end)
            index += 1


JSONC = Jsonc()
