"""Take secrets out of exports. JSON is walked, so a pattern never breaks it and an escape hides nothing."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from mcpwatch.analysis.measures import MALFORMED, compact
from mcpwatch.recording.secrets import MASK, mask

Trail = tuple[str, ...]

# Without these a recording could not be read back, whatever keys and patterns are given.
ENVELOPE = {
    *(("jsonrpc",), ("id",), ("method",), ("params", "name"), ("params", "requestId"), ("error", "code")),
    *(("result", "resultType"), ("result", "content", "type"), ("result", "tools", "name")),
}
NAMING_FIELDS = ("name", "key", "Name", "Key")  # as in {"name": "API_KEY", "value": "…"}


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except MALFORMED:
        return None


class Redactor:
    def __init__(self, keys: Sequence[str] = (), patterns: Sequence[re.Pattern[str]] = ()) -> None:
        self._keys, self._patterns = keys, patterns
        home = Path.home()
        # It holds the user's name. A home at the root would match every path.
        self._home = re.compile(re.escape(str(home)) + r"(?![\w.-])") if home.name else None
        self._is_secret = lru_cache(4096)(self._names_secret)
        self.name = lru_cache(4096)(self._plain)

    def text(self, text: str) -> str:
        """Text that holds JSON keeps its layout, unless only walking it finds a secret."""
        masked = self._plain(text)
        if text.lstrip().startswith(("{", "[")) and (parsed := _parsed(text)) is not None:
            walked = self.value(parsed)
            return masked if _parsed(masked) == walked else compact(walked)
        return masked

    def value(self, value: Any, is_message: bool = False) -> Any:
        try:
            return self._walk(value, () if is_message else ("",), hidden=False)
        except RecursionError:
            return MASK

    def _plain(self, text: str) -> str:
        text = mask(text, self._keys, self._patterns)
        return self._home.sub("~", text) if self._home else text

    def _names_secret(self, name: str) -> bool:
        probe = re.sub(r"[^\w.-]", "_", name) + "=x"
        return mask(probe, self._keys).endswith(MASK)

    def _walk(self, value: Any, trail: Trail, hidden: bool) -> Any:
        if isinstance(value, list):
            return [self._walk(item, trail, hidden) for item in value]
        if isinstance(value, dict):
            # A schema's properties describe fields; they do not hold values.
            describes = trail[:2] == ("result", "tools") and trail[-1] == "properties"
            names = (value.get(field) for field in NAMING_FIELDS)
            is_pair = any(isinstance(name, str) and self._is_secret(name) for name in names)
            return {
                self.name(key): self._walk(
                    item,
                    (*trail[:3], key),
                    hidden
                    or (not describes and self._is_secret(key))
                    or (is_pair and key.lower() == "value"),
                )
                for key, item in value.items()
            }
        if value is None or isinstance(value, bool) or trail in ENVELOPE:
            return value
        if hidden:
            return MASK
        if isinstance(value, str):
            return self.text(value)
        return MASK if any(pattern.search(str(value)) for pattern in self._patterns) else value
