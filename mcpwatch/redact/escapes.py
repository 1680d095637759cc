"""Escape the characters in JSON that a terminal would act on. The JSON's value stays the same."""

import re

# DEL and C1 controls, the marks that reorder text, and the separators at which some readers split lines.
_UNSAFE = re.compile("[\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def escape_json(document: bytes) -> bytes:
    """`document` is valid JSON in UTF-8, or a piece of it, so C0 controls such as ESC are escaped already."""
    if document.isascii() and b"\x7f" not in document:
        return document
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", document.decode(errors="replace")).encode()
