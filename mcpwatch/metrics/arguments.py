"""A call's arguments as text to count, text to keep, and a digest to compare."""

import json
import zlib
from hashlib import blake2b
from itertools import islice
from typing import Any

from mcpwatch.jsontext import compact

KEPT_LENGTH = 1024
_KEPT_NAMES = 16
_NAME_LENGTH = 32
_SHORTEST_VALUE = 16

_canonical = json.JSONEncoder(separators=(",", ":"), check_circular=False, sort_keys=True).encode


def describe(arguments: Any) -> tuple[str, str, int]:
    """The whole compact JSON, the same in about 1 KB at most, and a digest that ignores key order."""
    try:
        whole = _printable(compact(arguments))
        kept = whole if len(whole) <= KEPT_LENGTH else _shortened(arguments)
    except RecursionError:
        return describe("(nested too deeply to read)")
    return whole, kept, argument_digest(arguments)


def arguments_text(arguments: Any) -> str:
    """The first of what `describe` gives."""
    try:
        return _printable(compact(arguments))
    except RecursionError:
        return describe(arguments)[0]


def argument_digest(arguments: Any) -> int:
    try:
        return int.from_bytes(blake2b(_canonical(arguments).encode(), digest_size=8).digest(), signed=True)
    except RecursionError:
        return 0


def _printable(text: str) -> str:
    """Lone surrogates become JSON escapes, so that the text can be encoded."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _shortened(arguments: Any) -> str:
    if not isinstance(arguments, dict):
        return _printable(compact(_fit(arguments, KEPT_LENGTH // 2)))
    values = {_fit(name, _NAME_LENGTH): value for name, value in islice(arguments.items(), _KEPT_NAMES)}
    if len(arguments) > _KEPT_NAMES:
        values["…"] = dict(islice(arguments.items(), _KEPT_NAMES, None))
    # Room comes in steps, so an unchanged value is cut the same way when its neighbours change a little.
    room = KEPT_LENGTH * 3 // 4
    while True:
        text = _printable(compact({name: _fit(value, room) for name, value in values.items()}))
        if len(text) <= KEPT_LENGTH or room <= _SHORTEST_VALUE:
            return text
        room //= 2


def _fit(value: Any, room: int) -> Any:
    """The value itself, or its two ends around a checksum that keeps unequal values unequal."""
    text = value if isinstance(value, str) else _canonical(value)
    if len(text) <= max(room, _SHORTEST_VALUE):
        return value
    if isinstance(value, dict) and len(value) <= _KEPT_NAMES and room > 4 * _NAME_LENGTH:
        return {name: _fit(field, room * 2 // 3) for name, field in value.items()}
    checksum = zlib.crc32(text.encode(errors="surrogatepass"))
    spare = room - 10
    short = f"{text[: spare * 2 // 3]}…{checksum:08x}…{text[len(text) - spare // 3 :]}"
    return [short] if isinstance(value, list) else short
