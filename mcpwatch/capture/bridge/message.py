"""The little that the bridge needs to know of a JSON-RPC message, which it passes on unchanged."""

import json
import re
from contextlib import suppress
from typing import Any

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
MAX_PARSED_DEPTH = 100
MAX_PARSED_DIGITS = 100
STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{}]')


def object_at(value: object, *keys: str) -> dict[str, Any]:
    """The JSON object that the keys lead to, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def id_key(request_id: object) -> str:
    """Hashable whatever the id is, and different for 1 and "1"."""
    return json.dumps(request_id)


def loose_id_key(request_id: object) -> str:
    """The key of the integer that "1" or 1.0 stands for. The SDKs take such a reply for request 1."""
    if isinstance(request_id, str | float):
        with suppress(ValueError):
            if float(request_id).is_integer():
                return id_key(int(request_id))
    return id_key(request_id)


def encode(message: object) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode()


class Message:
    """One message, or a batch. What is not JSON has no parts."""

    def __init__(self, body: bytes) -> None:
        self.body = body
        value = _parse(body.decode(errors="replace"))
        parts = [part for part in (value if isinstance(value, list) else [value]) if isinstance(part, dict)]
        self.requests = {id_key(part["id"]): part for part in parts if "method" in part and "id" in part}
        self.replies = [part for part in parts if _is_reply(part)]
        self.is_json_rpc = bool(self.replies) or any("method" in part for part in parts)
        self.method = str(object_at(value).get("method", ""))
        self.params = object_at(value, "params")
        # Only the stateless revisions name their version in every request.
        self.modern_version = str(object_at(self.params, "_meta").get(VERSION_KEY) or "")

    @classmethod
    def from_http(cls, body: bytes) -> "Message":
        """Decoded as `fetch` decodes it. A stdio client accepts neither a BOM nor invalid UTF-8."""
        return cls(body.decode("utf-8-sig", errors="replace").encode())

    @property
    def error(self) -> dict[str, Any]:
        """The error of a lone reply, or an empty object."""
        return object_at(self.replies[0], "error") if len(self.replies) == 1 else {}


def _is_reply(part: dict[str, Any]) -> bool:
    """A stdio client drops a malformed reply and goes on waiting, so one must not count as an answer."""
    if "method" in part or part.get("jsonrpc") != "2.0":
        return False
    error = object_at(part, "error")
    is_error = isinstance(error.get("code"), int) and isinstance(error.get("message"), str)
    return is_error or isinstance(part.get("result"), dict)


def _parse(text: str) -> object:
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        return None
    except (RecursionError, ValueError):  # valid so far, but past Python's limit on depth or on digits
        with suppress(json.JSONDecodeError):
            return json.loads(
                _cut_deep_values(text), parse_int=lambda digits: int(digits[:MAX_PARSED_DIGITS])
            )
        return None


def _cut_deep_values(text: str) -> str:
    """Replace each array or object below MAX_PARSED_DEPTH with null."""
    kept, start, depth = [], 0, 0
    for token in STRING_OR_BRACKET.finditer(text):
        if token[0] in ("[", "{"):
            depth += 1
            if depth == MAX_PARSED_DEPTH:
                kept += [text[start : token.start()], "null"]
        elif token[0] in ("]", "}"):
            if depth == MAX_PARSED_DEPTH:
                start = token.end()
            depth -= 1
    return "".join([*kept, text[start:]]) if depth == 0 else ""
