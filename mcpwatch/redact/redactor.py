"""Take secrets out of exports. JSON is walked, so a pattern never breaks it and an escape hides nothing."""

import json
import os
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from mcpwatch.redact.assignments import NAME_FIELDS, is_secret_name
from mcpwatch.redact.forms import mask_labelled_values
from mcpwatch.redact.private_keys import mask_private_keys
from mcpwatch.redact.shapes import mask_short_options
from mcpwatch.redact.text import MASK, mask, may_hold_secret

KeyPath = tuple[str, ...]

# Without these a recording could not be read back, whatever keys and patterns are given.
ENVELOPE = {
    *(("jsonrpc",), ("id",), ("method",), ("params", "name"), ("params", "requestId"), ("error", "code")),
    *(("result", "resultType"), ("result", "content", "type"), ("result", "tools", "name")),
}
NAMED_SCHEMAS = ("properties", "$defs", "definitions")
OPTION = re.compile(r"--[\w-]+")
CODE_ESCAPES = re.compile(r"\\\\*+(?:u([0-9a-fA-F]{4})|/)|\\\\++")
SPACE_ESCAPES = re.compile(r"\\[bfnrt]")

_compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[1], 16)) if escape[1] else escape[0][-1]


class Redactor:
    """Masks text and JSON values, with the user's further keys and patterns, and shortens the home folder."""

    def __init__(self, keys: Sequence[str] = (), patterns: Sequence[re.Pattern[str]] = ()) -> None:
        self._keys, self._patterns = tuple(keys), patterns
        home = Path.home()
        # It holds the user's name. A home at the root would match every path.
        self._home = re.compile(re.escape(str(home)) + r"(?![\w.-])") if home.name else None
        self._home_end = os.sep + home.name
        self.name = lru_cache(4096)(self._plain)

    def is_clean(self, text: str) -> bool:
        """Quick, and true only if nothing is to be hidden in this text, or in JSON at any depth inside it."""
        if self._patterns:
            return False
        if "\\" in text:
            text = CODE_ESCAPES.sub(_unescaped, text) if "\\u" in text or "\\/" in text else text
            spaced, escapes = SPACE_ESCAPES.subn(" ", text)
            text = f"{text} {spaced}" if escapes else text  # as in C:\token, it may be no escape
        return not (may_hold_secret(text, self._keys) or (self._home and self._home_end in text))

    def text(self, text: str) -> str:
        """Text that holds JSON keeps its layout, unless only walking it finds a secret."""
        if self.is_clean(text):
            return text
        masked = self._plain(text)
        if text.lstrip().startswith(("{", "[")) and (parsed := _parsed(text)) is not None:
            walked = self.value(parsed)
            return masked if _parsed(masked) == walked else _compact(walked)
        return masked

    def value(self, value: Any, is_message: bool = False) -> Any:
        """A masked copy. A JSON-RPC message keeps the fields that it needs to be read back."""
        try:
            if self.is_clean(text := _compact(value)):
                return value
            # These secrets are known only by the strings beside them, which the walk sees one at a time.
            for mask_across_strings in (mask_private_keys, mask_labelled_values, mask_short_options):
                text = mask_across_strings(text, MASK)
            value = json.loads(text)
            return self._walk(value, () if is_message else ("",), hidden=False)
        except (RecursionError, ValueError):  # what cannot be masked safely is hidden whole
            return MASK

    def _plain(self, text: str) -> str:
        text = mask(text, self._keys, self._patterns, objects=True)
        return self._home.sub("~", text) if self._home else text

    def _is_secret(self, name: object) -> bool:
        return isinstance(name, str) and is_secret_name(name, self._keys)

    def _walk(self, value: Any, path: KeyPath, hidden: bool) -> Any:
        if isinstance(value, list):
            return [
                self._walk(item, path, hidden or self._is_secret_option(before))
                for before, item in pairwise([None, *value])
            ]
        if isinstance(value, dict):
            # A schema's properties describe fields; they do not hold values.
            describes = path[:2] == ("result", "tools") and path[-1] in NAMED_SCHEMAS
            return {
                self.name(key): self._walk(
                    item,
                    (*path[:3], key),
                    hidden
                    or (not describes and self._is_secret(key))
                    or (key.lower() == "value" and any(map(self._is_secret, map(value.get, NAME_FIELDS)))),
                )
                for key, item in value.items()
            }
        if value is None or isinstance(value, bool) or path in ENVELOPE:
            return value
        if hidden:
            return MASK
        if isinstance(value, str):
            return self.text(value)
        return MASK if any(pattern.search(str(value)) for pattern in self._patterns) else value

    def _is_secret_option(self, item: object) -> bool:
        return isinstance(item, str) and OPTION.fullmatch(item) is not None and self._is_secret(item)
