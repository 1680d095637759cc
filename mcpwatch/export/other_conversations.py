"""Tell which records are about other conversations, where one server process served several."""

from dataclasses import dataclass, field

from mcpwatch.errors import BadRecord
from mcpwatch.jsontext import Json, compact, parse_json
from mcpwatch.recording import format
from mcpwatch.recording.reader import Record

# These do not say which conversation they are about, and nor does stderr, so they are left out.
UNATTRIBUTED = ("notifications/message", "sampling/createMessage", "elicitation/create")
HANDLES = ("progressToken", "taskId")


@dataclass
class OtherConversations:
    """Follows the calls that an export leaves out, to find their polls, progress and continuations too."""

    dropped: set[int] = field(default_factory=set)  # the offsets of their calls and final results
    kept: set[int] = field(default_factory=set)  # the same for the exported conversations
    _handles: set[tuple[str, str]] = field(default_factory=set)
    _requests: set[tuple[bytes, str]] = field(default_factory=set)  # unanswered: the sender and the id

    def owns(self, offset: int, record: Record) -> bool:
        """To be called for each record, in order. One that cannot be read counts as theirs."""
        if not self.dropped or record.kind not in (format.CLIENT, format.SERVER, format.STDERR):
            return False
        if record.kind == format.STDERR:
            return True
        try:
            parsed = parse_json(record.body)
            owned = [
                not isinstance(message, dict) or self._owns_message(offset, record.kind, message)
                for message in (parsed if isinstance(parsed, list) else [parsed])
            ]
        except (BadRecord, RecursionError):
            return True
        return any(owned)

    def _owns_message(self, offset: int, side: bytes, message: Json) -> bool:
        method, handles, request_id = message.get("method"), _handles(message), compact(message.get("id"))
        other_side = format.CLIENT if side == format.SERVER else format.SERVER
        request = (side if method else other_side, request_id)
        is_reply = not method and request in self._requests
        self._requests.discard(request)
        follows = is_reply or method in UNATTRIBUTED or not handles.isdisjoint(self._handles)
        if offset in self.dropped or (follows and offset not in self.kept):
            self._handles |= handles
            if method:
                self._requests.add(request)
            return True
        self._handles -= handles
        return False


def _handles(message: Json) -> set[tuple[str, str]]:
    """What a later message about the same call would repeat."""
    body = message.get("params") or message.get("result")
    if not isinstance(body, dict):
        return set()
    parts = [part for part in (body, body.get("_meta"), body.get("task")) if isinstance(part, dict)]
    handles = {(name, compact(part[name])) for part in parts for name in HANDLES if name in part}
    if message.get("method") == "tools/call":
        handles.add(("call", compact([body.get("name"), body.get("arguments")])))
    return handles
