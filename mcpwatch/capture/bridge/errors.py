"""Turn an HTTP exchange that gave no ordinary reply into a JSON-RPC error for the client."""

from typing import Any

from mcpwatch.capture.bridge.message import Message, encode, object_at
from mcpwatch.capture.remote import CONNECTION_CLOSED, transport_error
from mcpwatch.recording.format import TRANSPORT_FAILURE, is_transport_status

# The bridge gives each failure the code that the Python SDK's HTTP client gives it.
PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INTERNAL_ERROR = -32603
MAX_QUOTED_CHARACTERS = 10_000


class HttpError(Exception):
    """No reply came, or the server refused the request. `status` and `body` are those of its response."""

    def __init__(
        self,
        reason: str,
        code: int = CONNECTION_CLOSED,
        status: int | None = None,
        body: bytes = b"",
        had_session: bool = False,
    ) -> None:
        super().__init__(reason)
        self.code, self.status, self.body, self.had_session = code, status, body, had_session
        self.server_error = Message.from_http(body).error if status else {}

    def for_client(self, request_id: object) -> bytes:
        """The server's own error if it sent one, or else one that names the cause and quotes the body."""
        if self.server_error:
            return _error_reply(request_id, self.server_error)
        text = self.body.decode(errors="replace").strip()[:MAX_QUOTED_CHARACTERS]
        return encode(transport_error(request_id, f"{self}: {text}" if text else str(self), self.code))

    def for_recording(self, request_id: object) -> bytes:
        """The same, marked if the transport is at fault, and with no error page: those echo credentials."""
        if not self.server_error:
            return encode(transport_error(request_id, str(self), self.code))
        if not is_transport_status(self.status, self.had_session):
            return self.for_client(request_id)
        data = self.server_error.get("data")
        fields = object_at(data) if data is None or isinstance(data, dict) else {"data": data}
        return _error_reply(request_id, {**self.server_error, "data": fields | TRANSPORT_FAILURE})


def _error_reply(request_id: object, error: dict[str, Any]) -> bytes:
    return encode({"jsonrpc": "2.0", "id": request_id, "error": error})
