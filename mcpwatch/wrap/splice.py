"""Turn one entry into another by changing as few characters of the file as possible.

Each edit has an inverse that restores the text, so undoing a change leaves no trace.
"""

import re
from collections.abc import Mapping
from typing import Any

from mcpwatch.wrap.syntax import Pointer, Span, Syntax

Table = dict[str, Any]
SPACE = " \t\r\n"


def rewrite(text: str, syntax: Syntax, edits: Mapping[Pointer, tuple[Table, Table]]) -> str:
    """The text with each table at a pointer changed from its first value to its second."""
    length = len(text)
    newline = "\r\n" if "\r\n" in text else "\n"
    regions = syntax.regions(text, edits)
    # From the end backwards, so that the offsets still to be used stay true.
    for pointer, (start, end, inner) in sorted(regions.items(), key=lambda pair: -pair[1].start):
        end = len(text) if end == length else end
        splicer = Splicer(text[start:end], syntax, newline, inner)
        splicer.change_table(inner, *edits[pointer])
        text = text[:start] + splicer.text + text[end:]
    return text


def renamed_keys(before: Table, after: Table) -> dict[str, str]:
    """Pair keys that go with keys that come, so that the value keeps its place and its comments."""
    coming = [key for key in after if key not in before]
    pairs: dict[str, str] = {}
    for alike in (lambda old, new: old == new, lambda old, new: type(old) is type(new)):
        for key in before:
            matches = [new for new in coming if alike(before[key], after[new])]
            if matches and key not in after and key not in pairs:
                pairs[key] = matches[0]
                coming.remove(matches[0])
    return pairs


class Splicer:
    """Edits the text of one entry, keeping its comments, quotes and layout."""

    def __init__(self, text: str, syntax: Syntax, newline: str, entry: Pointer) -> None:
        self.text = text
        self.syntax = syntax
        self.newline = newline
        self.layout = syntax.lay_out(text)
        # A string that moves keeps its quotes and escapes, so that it can move back unchanged.
        written = [
            text[span.value_start : span.end]
            for pointer, span in self.layout.spans.items()
            if pointer[: len(entry)] == entry and text[span.value_start] in "\"'"
        ]
        self.spellings = {syntax.read_string(spelling): spelling for spelling in reversed(written)}

    def change_table(self, table: Pointer, before: Table, after: Table) -> None:
        before = dict(before)
        for old, new in renamed_keys(before, after).items():
            self._splice(
                *((start, end, self.syntax.key(new)) for start, end in self.layout.keys[*table, old])
            )
            before[new] = before.pop(old)
        previous = None
        for key, value in after.items():
            if key not in before:
                self._add_member(table, key, value, previous)
            elif value != before[key]:
                self._change_value((*table, key), before[key], value)
            if (*table, key) in self.layout.spans:
                previous = (*table, key)
        for key in before:
            if key not in after:
                self._remove((*table, key))

    def _change_value(self, pointer: Pointer, before: Any, after: Any) -> None:
        span = self.layout.spans.get(pointer)
        if isinstance(before, dict) and isinstance(after, dict) and (before or span is None):
            self.change_table(pointer, before, after)
        elif isinstance(before, list) and isinstance(after, list):
            self._change_head(pointer, before, after)
        elif span:
            self._splice((span.value_start, span.end, self.syntax.value(after, self.spellings)))

    def _change_head(self, array: Pointer, before: list[Any], after: list[Any]) -> None:
        """The tee's words go in front of the server's, so only the head of an array ever differs."""
        kept = 0
        while kept < min(len(before), len(after)) and before[-1 - kept] == after[-1 - kept]:
            kept += 1
        for _ in range(len(before) - kept):
            self._remove((*array, 0))
        if len(after) == kept:
            return
        head = self.syntax.value(after[: len(after) - kept], self.spellings)[1:-1]
        if kept:
            first = self.layout.spans[*array, 0]
            self._splice((first.start, first.start, f"{head},{self._separator(first)}"))
        else:
            inside = self.layout.spans[array].value_start + 1
            self._splice((inside, inside, head))

    def _add_member(self, table: Pointer, key: str, value: Any, previous: Pointer | None) -> None:
        siblings = self.layout.children(table)
        member = self.syntax.member(key, value, self.spellings)
        if not siblings:
            span = self.layout.headers[table]
        else:
            sibling = previous or siblings[0]
            span = self.layout.spans[sibling]
            dotted_prefix = self.text[span.start : self.layout.keys[sibling][0][0]]
            member = dotted_prefix + member
        if span.in_brackets:
            self._splice((span.end, span.end, f",{self._separator(span)}{member}"))
        else:
            start, end = self._line(span)
            self._splice((end, end, self.newline + self.text[start : span.start] + member))

    def _remove(self, pointer: Pointer) -> None:
        # A TOML table may be a header and any number of statements, rather than one value.
        while parts := [
            (inner, span)
            for inner, span in (*self.layout.spans.items(), *self.layout.headers.items())
            if inner[: len(pointer)] == pointer
        ]:
            # The last part first, since a header gives the statements below it their meaning.
            inner, span = max(parts, key=lambda part: part[1].end)
            if span.in_brackets:
                self._remove_from_brackets(span)
            else:
                self._remove_statement(span)
            if isinstance(inner[-1], int):
                return

    def _remove_from_brackets(self, span: Span) -> None:
        text = self.text
        ends = [other.end for other in self.layout.spans.values() if other.end <= span.start]
        comma_before = self._comma_after(max(ends)) if ends else None
        # The value before may belong to an enclosing table, and its comma with it.
        if comma_before is not None and self.syntax.skip(text, comma_before + 1) != span.start:
            comma_before = None
        comma_after = self._comma_after(span.end)
        if comma_before is not None and not text[comma_before + 1 : span.start].strip(SPACE):
            self._splice((comma_before, span.end, ""))
        elif comma_after is not None:
            following = len(text) - len(text[comma_after + 1 :].lstrip(SPACE))
            self._splice((span.start, span.end, ""), (comma_after, following, ""))
        elif comma_before is not None:
            self._splice((comma_before, comma_before + 1, ""), (span.start, span.end, ""))
        else:
            self._splice((span.start, span.end, ""))

    def _remove_statement(self, span: Span) -> None:
        start, end = self._line(span)
        comment = self.text[span.end : end].lstrip(SPACE)
        if comment:
            self._splice((span.start, end, comment))
        else:
            self._splice((len(self.text[:start].removesuffix("\n").removesuffix("\r")), end, ""))

    def _comma_after(self, position: int) -> int | None:
        position = self.syntax.skip(self.text, position)
        return position if self.text.startswith(",", position) else None

    def _separator(self, span: Span) -> str:
        """What to put after a comma so that the next child lines up with this one."""
        indent = self.text[self._line(span)[0] : span.start]
        return " " if indent.strip(SPACE) else self.newline + indent

    def _line(self, span: Span) -> tuple[int, int]:
        """The start of the span's first line, and the end of its last before the line break."""
        line_break = re.compile(r"\r?\n|\Z").search(self.text, span.end)
        assert line_break
        return self.text.rfind("\n", 0, span.start) + 1, line_break.start()

    def _splice(self, *replacements: tuple[int, int, str]) -> None:
        for start, end, new in sorted(replacements, reverse=True):
            self.text = self.text[:start] + new + self.text[end:]
        self.layout = self.syntax.lay_out(self.text)
