"""HTTP/1.1 messages, read with httptools and written by hand."""

from dataclasses import dataclass, field

import httptools

Headers = list[tuple[bytes, bytes]]

HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer "
    b"transfer-encoding upgrade".split()
)
LAST_CHUNK = b"0\r\n\r\n"


@dataclass(slots=True)
class Head:
    """The headers of a request or a response."""

    headers: Headers = field(default_factory=list)
    by_name: dict[bytes, bytes] = field(default_factory=dict)  # names in lower case

    def add(self, name: bytes, value: bytes) -> None:
        self.headers.append((name, value))
        self.by_name[name.lower()] = value

    def forwarded(self, first_line: bytes, changes: dict[bytes, bytes | None]) -> bytes:
        """The head as the next hop gets it. A change to None removes that header."""
        dropped = {*HOP_BY_HOP, *changes}
        if named := self.by_name.get(b"connection"):
            dropped.update(named.lower().replace(b" ", b"").split(b","))
        lines = [first_line]
        lines += [b"%b: %b" % (name, value) for name, value in changes.items() if value is not None]
        lines += [b"%b: %b" % header for header in self.headers if header[0].lower() not in dropped]
        return b"\r\n".join(lines) + b"\r\n\r\n"


@dataclass(slots=True)
class Request(Head):
    """A whole request from a client."""

    method: bytes = b""
    target: bytes = b""
    body: bytes = b""
    takes_chunks: bool = True
    keeps_alive: bool = True


class RequestReader:
    """Collects whole requests; the `on_` methods are httptools' callbacks."""

    def __init__(self) -> None:
        self.awaits_continue = False
        self._parser = httptools.HttpRequestParser(self)
        self._request = Request()
        self._body: list[bytes] = []
        self._whole: list[Request] = []

    def feed(self, data: bytes) -> list[Request]:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            # Java's client offers HTTP/2 this way. The parser stops at the offer, so read again without it.
            offer = self._whole.pop()
            framing = {b"transfer-encoding": offer.by_name.get(b"transfer-encoding")}
            head = offer.forwarded(b"%b %b HTTP/1.1" % (offer.method, offer.target), framing)
            self._parser = httptools.HttpRequestParser(self)
            self._parser.feed_data(head + data[upgrade.args[0] :])
        whole, self._whole = self._whole, []
        return whole

    def on_url(self, piece: bytes) -> None:
        self._request.target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        self._request.add(name, value)

    def on_headers_complete(self) -> None:
        request, parser = self._request, self._parser
        request.method = parser.get_method()
        request.takes_chunks = parser.get_http_version() != "1.0"
        request.keeps_alive = request.takes_chunks and parser.should_keep_alive()
        self.awaits_continue = b"expect" in request.by_name

    def on_body(self, piece: bytes) -> None:
        self._body.append(piece)

    def on_message_complete(self) -> None:
        self._request.body = b"".join(self._body)
        self._whole.append(self._request)
        self._request, self._body, self.awaits_continue = Request(), [], False


class ResponseReader:
    """Reads one response as it streams in; the `on_` methods are httptools' callbacks."""

    def __init__(self, request: Request) -> None:
        self.head = Head()
        self.status = 0  # until the head is whole
        self.reason = b""
        self.is_complete = False
        self.keeps_alive = False
        self._is_head_only = request.method == b"HEAD"
        self._parser = httptools.HttpResponseParser(self)
        self._body: list[bytes] = []

    def feed(self, data: bytes) -> bytes:
        """The part of the body that `data` holds, without its framing."""
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError:
            if not self.is_complete:
                raise
            self.keeps_alive = False
        body, self._body = b"".join(self._body), []
        return body

    @property
    def has_body(self) -> bool:
        return not self._is_head_only and self.status not in (204, 304)

    @property
    def ends_at_close(self) -> bool:
        return bool(self.status) and not self.head.by_name.keys() & {b"content-length", b"transfer-encoding"}

    def on_status(self, piece: bytes) -> None:
        self.reason += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        self.head.add(name, value)

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) < 200:
            self.head, self.reason = Head(), b""
            return
        self.status = status
        self.keeps_alive = self._parser.should_keep_alive()
        self.is_complete = not self.has_body

    def on_body(self, piece: bytes) -> None:
        self._body.append(piece)

    def on_message_complete(self) -> None:
        self.is_complete = bool(self.status)
