"""Tell which records are about other conversations, where one server process served several."""

import contextlib
from dataclasses import dataclass, field

from mcpwatch.jsontext import Json, compact, parse_json
from mcpwatch.metrics.measure import MALFORMED
from mcpwatch.recording import format
from mcpwatch.recording.reader import Record

# There is no telling which conversation these are about, nor a line of stderr.
UNATTRIBUTED = ("notifications/message", "sampling/createMessage", "elicitation/create")
HANDLES = ("progressToken", "taskId")


@dataclass
class Bystanders:
    """Records must be offered in order, since a call's polls, progress and continuations follow from it."""

    theirs: set[int] = field(default_factory=set)  # the offsets of their calls and final results
    ours: set[int] = field(default_factory=set)
    _handles: set[tuple[str, str]] = field(default_factory=set)
    _asked: set[tuple[bytes, str]] = field(default_factory=set)  # by which side, and with which id

    def own(self, offset: int, record: Record) -> bool:
        if not self.theirs or record.kind not in (format.CLIENT, format.SERVER, format.STDERR):
            return False
        if record.kind != format.STDERR:
            with contextlib.suppress(*MALFORMED):
                parsed = parse_json(record.body)
                messages = parsed if isinstance(parsed, list) else [parsed]
                return sum(self._own(offset, record.kind, message) for message in messages) > 0
        return True

    def _own(self, offset: int, side: bytes, message: Json) -> bool:
        method, handles, request_id = message.get("method"), _handles(message), compact(message.get("id"))
        asker = side if method else format.CLIENT if side == format.SERVER else format.SERVER
        was_asked = not method and (asker, request_id) in self._asked
        self._asked.discard((asker, request_id))
        follows = was_asked or method in UNATTRIBUTED or not handles.isdisjoint(self._handles)
        if offset in self.theirs or (follows and offset not in self.ours):
            self._handles |= handles
            if method:
                self._asked.add((asker, request_id))
            return True
        self._handles -= handles
        return False


def _handles(message: Json) -> set[tuple[str, str]]:
    """What a later message about the same call would repeat."""
    body = message.get("params") or message.get("result") or {}
    parts = (body, body.get("_meta") or {}, body.get("task") or {})
    handles = {(name, compact(part[name])) for part in parts for name in HANDLES if name in part}
    if message.get("method") == "tools/call":
        handles.add(("call", compact([body.get("name"), body.get("arguments")])))
    return handles
