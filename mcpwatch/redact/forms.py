"""Mask a value whose label is beside it: what is typed into a password box, or a name and value pair."""

import re
from collections.abc import Iterator

from mcpwatch.redact.names import is_secret_field
from mcpwatch.redact.strings import JSON_STRING_END, LINE_CHARACTER, replace_spans, string_end

LABEL_FIELDS = ("element", "selector", "locator", "target", "label", "placeholder", "field", "type", "id")
NAME_FIELDS = ("name", "key")
VALUE_FIELDS = ("text", "value", "keys", "input")

_LABEL = r"(?i:pass(?:word|wd|phrase|code)|secret|api[ _-]?key)"
LABEL = re.compile(_LABEL)
STRING_FIELD = re.compile(r'(?<!\\)(?P<quote>\\*+")(?P<name>\w++)(?P=quote)\s*+:\s*+(?P=quote)')
_FILL = r"\.(?:fill|type|pressSequentially|send_keys)\("
_OPENING = r"""(?P<quote>'|\\*+")"""
# Browser tools repeat the value: in the code that they ran, and in their snapshots of the page.
QUOTED_ECHOES = [
    re.compile(rf"{_LABEL}[^\n()]{{0,80}}+\)[.\w()]{{0,20}}?{_FILL}{_OPENING}"),
    re.compile(rf"{_FILL}[^\n(),]{{0,80}}?{_LABEL}[^\n(),]{{0,80}}+, {_OPENING}"),
    re.compile(rf"{_LABEL}[^\n<>]{{0,120}}? value={_OPENING}"),
]
SNAPSHOT_ECHO = re.compile(
    rf"""{_LABEL}[^\n"]{{0,40}}+"(?: \[[^\]\n"]{{0,40}}+\]){{1,9}}+: ((?:{LINE_CHARACTER})++)"""
)


def mask_labelled_values(text: str, replacement: str) -> str:
    return replace_spans(text, [*_labelled_fields(text)], replacement)


def mask_echoes(text: str, replacement: str) -> str:
    return replace_spans(text, sorted(_echoes(text)), replacement)


def _labelled_fields(text: str) -> Iterator[tuple[int, int]]:
    """The value fields of each JSON object that has a secret's label, before or after them."""
    values: list[tuple[int, int]] = []
    is_secret, position = False, 0
    while field := STRING_FIELD.search(text, position):
        between = text[position : field.start()]
        if "{" in between or "}" in between:
            yield from values if is_secret else ()
            values, is_secret = [], False
        position = string_end(text, field.end(), field["quote"])
        name, value = field["name"].lower(), text[field.end() : position]
        if name in VALUE_FIELDS:
            values.append((field.end(), position))
        elif name in NAME_FIELDS or name in LABEL_FIELDS:
            is_label = LABEL.search(value) and (name in LABEL_FIELDS or " " in value)
            is_secret = is_secret or (len(value) < 100 and bool(is_label or is_secret_field(value)))
        if value.startswith(("{", "[")) and name not in LABEL_FIELDS and not is_secret:
            position = field.end()  # JSON inside the string is searched too
    yield from values if is_secret else ()


def _echoes(text: str) -> Iterator[tuple[int, int]]:
    yield from (echo.span(1) for echo in SNAPSHOT_ECHO.finditer(text))
    for pattern in QUOTED_ECHOES:
        position = 0
        while echo := pattern.search(text, position):
            position, quote = echo.end(), echo["quote"]
            if not text.startswith(quote, position) and not JSON_STRING_END.match(text, echo.start("quote")):
                position = string_end(text, position, quote)
                yield echo.end(), position
