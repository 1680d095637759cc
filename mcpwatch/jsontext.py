"""Read recorded JSON and write it compactly. Whatever cannot be read raises `BadRecord`."""

import json
import re
from typing import Any, TypeVar, cast

import msgspec

from mcpwatch.errors import BadRecord

Json = dict[str, Any]
Shape = TypeVar("Shape")

STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
COMMENT = r"//[^\r\n]*+|(?>/\*[\s\S]*?\*/)"
GAP = rf"(?:[ \t\r\n]|{COMMENT})*+"
NOT_JSON = re.compile(rf"{STRING}|(?P<extra>{COMMENT}|,(?={GAP}[\]}}]))")

compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode

_decode = msgspec.json.Decoder().decode


def parse_json(data: bytes) -> Any:
    try:
        return _decode(data)
    except (ValueError, RecursionError):
        pass
    try:  # real servers send lone surrogates, NaN and bytes that are not UTF-8, which msgspec refuses
        return json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError) as error:
        raise BadRecord(f"not JSON: {error}") from error


def as_object(value: Any, *keys: str) -> Json:
    """The value, or what it holds under these nested keys, if that is a JSON object. Else an empty one."""
    for key in keys:
        value = as_object(value).get(key)
    return value if isinstance(value, dict) else {}


def validate(value: Any, shape: type[Shape]) -> Shape:
    """Parsed JSON as a typed value."""
    try:
        return msgspec.convert(value, shape)
    except (ValueError, RecursionError) as error:
        raise BadRecord(str(error)) from error


def decode(data: bytes, decoder: "msgspec.json.Decoder[Shape]") -> Shape:
    """`validate(parse_json(data))` in one pass, which skips the fields that the type does not name."""
    try:
        return decoder.decode(data)
    except (ValueError, RecursionError):
        return validate(parse_json(data), cast(type[Shape], decoder.type))


def as_plain_json(text: str) -> str:
    """Comments and trailing commas become spaces, so that every offset and line number stays true."""
    return NOT_JSON.sub(lambda found: re.sub(r"[^\n]", " ", found[0]) if found["extra"] else found[0], text)
