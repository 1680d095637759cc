"""The little that the bridge needs to know of a JSON-RPC message, which it passes on unchanged."""

import json
from typing import Any

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"


def object_at(value: object, *keys: str) -> dict[str, Any]:
    """The JSON object that the keys lead to, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def id_key(request_id: object) -> str:
    """Hashable whatever the id is, and different for 1 and "1"."""
    return json.dumps(request_id)


def encode(message: object) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode()


class Message:
    """One message, or a batch. What cannot be parsed has no parts."""

    def __init__(self, body: bytes) -> None:
        self.body = body
        try:
            value = json.loads(body.decode(errors="replace"))
        except (ValueError, RecursionError):
            value = None
        parts = [part for part in (value if isinstance(value, list) else [value]) if isinstance(part, dict)]
        self.requests = {id_key(part["id"]): part for part in parts if "method" in part and "id" in part}
        self.replies = {id_key(part.get("id")): part for part in parts if "method" not in part}
        self.method = str(object_at(value).get("method", ""))
        self.params = object_at(value, "params")
        # Only the stateless revisions name their version in every request.
        self.modern_version = str(object_at(self.params, "_meta").get(VERSION_KEY) or "")
