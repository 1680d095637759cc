"""Record one HTTP exchange."""

import zlib
from urllib.parse import urljoin, urlsplit

from mcpwatch.capture import sse
from mcpwatch.capture.proxy.clients import ClientTracker, Peer
from mcpwatch.capture.proxy.messages import Head, Request
from mcpwatch.recording import format
from mcpwatch.recording.writer import Writer
from mcpwatch.redact.commands import redact_path

SAFE_HEADERS = {
    name.encode(): name
    for name in (
        *("content-type", "content-encoding", "user-agent", "retry-after"),
        *("mcp-protocol-version", "mcp-method"),
    )
}
MAX_INFLATED_PIECE = 128 << 20
GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class Inflater:
    """Decodes a copy of a body. After a `problem`, it gives nothing more."""

    def __init__(self, head: Head) -> None:
        self.problem: str | None = None
        self._stream = None
        encoding = head.by_name.get(b"content-encoding", b"").lower().decode("latin-1")
        if encoding in ("gzip", "x-gzip", "deflate"):
            self._stream = zlib.decompressobj(GZIP_OR_ZLIB)
        elif encoding not in ("", "identity"):
            self.problem = f"the body is encoded as {encoding}"

    def feed(self, piece: bytes) -> bytes:
        if self._stream and not self.problem:
            try:
                piece = self._stream.decompress(piece, MAX_INFLATED_PIECE)
            except zlib.error:
                self.problem = "the compressed body is damaged"
            if self._stream.unconsumed_tail:
                self.problem = self.problem or "the compressed body is too large"
        return b"" if self.problem else piece


class ExchangeRecorder:
    """Writes the records of one request and its response."""

    def __init__(
        self, number: int, request: Request, peer: Peer, clients: ClientTracker, writer: Writer
    ) -> None:
        self.endpoint: bytes | None = None  # where an HTTP+SSE stream says to post
        self.events: sse.EventParser | None = None
        self._stream = b"%d" % number
        self._request, self._clients, self._writer = request, clients, writer
        self._session = clients.session_of(request)
        self._client = clients.client_of(request, self._session, peer)
        self._body: list[bytes] = []
        self._last_event = b""
        self._inflater = Inflater(request)
        writer.note(
            format.OPEN,
            self._stream,
            method=request.method.decode("latin-1"),
            path=redact_path(request.target.decode("latin-1")),
            headers=_safe_headers(request),
            client=self._client,
            session=self._session,
        )
        self._record_body(format.CLIENT, self._inflater.feed(request.body))
        self._request_problem = self._inflater.problem

    def begin_response(self, status: int, head: Head) -> None:
        self._inflater = Inflater(head)
        if head.by_name.get(b"content-type", b"").lower().startswith(sse.CONTENT_TYPE.encode()):
            self.events = sse.EventParser()
        if identifier := head.by_name.get(b"mcp-session-id"):
            self._session = self._clients.hash_id(identifier)
        elif self.events and self._request.method == b"GET" and not self._session:
            self._session = self._clients.hash_id(b"stream " + self._stream)
        if self._session:
            self._clients.add_session(self._session, self._client)
        headers = _safe_headers(head)
        self._writer.note(format.STATUS, self._stream, status=status, headers=headers, session=self._session)

    def continue_response(self, piece: bytes) -> None:
        piece = self._inflater.feed(piece)
        if not self.events:
            self._body.append(piece)
            return
        for event in self.events.feed(piece):
            if event.name == sse.ENDPOINT:
                self._learn_endpoint(event.data)
            elif event.name == sse.MESSAGE:
                if event.id:  # it may embed the session id
                    self._writer.note(format.EVENT, self._stream, id=self._clients.hash_id(event.id))
                self._last_event = event.data
                self._writer.message(format.SERVER, event.data, self._stream)

    def close(self, reason: str, detail: str | None = None) -> None:
        was_unreadable = bool(self._last_event) and b'"jsonrpc"' not in self._last_event
        if reason == "client" and was_unreadable and self._request.method == b"POST":
            # The client hung up because the call had failed, so this is no cancellation.
            reason, detail = "upstream", "the server sent an event that is not JSON-RPC"
        if reason == "done":
            if problem := self._request_problem or self._inflater.problem:
                reason, detail = "unreadable", problem
            if not self._inflater.problem:
                self._record_body(format.SERVER, b"".join(self._body))
        is_resumable = bool(self.events and self.events.last_id)
        resumable = is_resumable if reason == "done" and self._session else None
        self._writer.note(format.CLOSE, self._stream, reason=reason, detail=detail, resumable=resumable)

    def _learn_endpoint(self, endpoint: bytes) -> None:
        self.endpoint = endpoint
        try:
            url = urlsplit(urljoin(self._request.target, endpoint))
        except ValueError:
            return
        if self._session:
            self._clients.add_endpoint(url.path + (url.query and b"?" + url.query), self._session)

    def _record_body(self, kind: bytes, body: bytes) -> None:
        # Other bodies are sign-in traffic and error pages, which hold or echo credentials.
        if b'"jsonrpc"' in body:
            self._writer.message(kind, body.removesuffix(b"\n"), self._stream)


def _safe_headers(head: Head) -> dict[str, str]:
    headers = head.by_name
    return {name: headers[key].decode("latin-1") for key, name in SAFE_HEADERS.items() if key in headers}
