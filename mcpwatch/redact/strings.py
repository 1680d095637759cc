"""Find where quoted text ends, in free text that may be JSON, or JSON inside a JSON string."""

import re

QUOTE = r"""'|(?:\\(?:\\\\)*+)?\""""
# What follows the quote that closes a JSON string, at any depth of escaping.
AFTER_JSON_STRING = r"(?:\s|\\++[nrt])*+(?:[,:}\]]|\Z)"
JSON_STRING_END = re.compile(rf'\\*+"{AFTER_JSON_STRING}')
# Any character but the end of a line, escaped or not, and the end of a JSON string.
LINE_CHARACTER = rf'[^\r\n"\\]|\\*+"(?!{AFTER_JSON_STRING})|\\++[^nr"\\]'
_QUOTE_OR_NEWLINE = re.compile(r"""(?<!\\)\\*+(?:''|["'])|\n""")


def string_end(text: str, start: int, quote: str) -> int:
    """Where the string that `quote` opened ends. `start` is its first character."""
    depth = len(quote) - 1
    for mark in _QUOTE_OR_NEWLINE.finditer(text, start):
        if mark[0] == "\n":
            return mark.start()
        if mark[0].endswith("''"):  # how SQL and YAML escape a quote
            continue
        slashes = len(mark[0]) - 1
        if mark[0][-1] == quote[-1] and slashes % (2 * depth + 2) == depth:
            return mark.end() - len(quote)
        if mark[0][-1] == '"' and slashes % 2 == 0 and JSON_STRING_END.match(text, mark.start()):
            return mark.end() - 1  # the enclosing JSON string ends first
    return len(text)


def replace_spans(text: str, spans: list[tuple[int, int]], replacement: str) -> str:
    """The spans are in order. One that is empty, or starts inside another, adds no replacement."""
    pieces, position = [], 0
    for start, end in spans:
        if position <= start < end:
            pieces += [text[position:start], replacement]
        if start < end:
            position = max(position, end)
    return "".join(pieces) + text[position:]
