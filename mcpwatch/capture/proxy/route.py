"""The two ends of the proxy: who may come in, where requests go, and how addresses are translated."""

import base64
import ipaddress
from functools import lru_cache
from urllib.parse import quote, unquote_to_bytes, urlsplit

import anyio
import httpx2
from anyio.abc import ByteStream

from mcpwatch.capture.network import tls_context
from mcpwatch.capture.proxy.messages import Request
from mcpwatch.capture.remote import CONNECT_SECONDS, DEFAULT_PORTS, authority_of, origin_of, parse_url

ALREADY_ENCODED = "%/?&=:@+,;$!*'()[]"


@lru_cache(maxsize=64)
def _host_in(url: bytes) -> str:
    origin = origin_of(url.decode("latin-1"))
    return origin[1] if origin else ""


@lru_cache(maxsize=64)
def _address_in(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = _address_in(host)
    return address.is_loopback if address else host == "localhost"


class Route:
    """The upstream server's address, and the proxy's own."""

    def __init__(self, url: str, listen_host: str) -> None:
        self._url = parse_url(url)
        self._origin = origin_of(url)
        self._listen_host = listen_host.lower()
        self.authority = authority_of(self._url)
        self.path = quote(self._url.path or "/", ALREADY_ENCODED).encode()
        self._query = quote(self._url.query, ALREADY_ENCODED).encode()
        self._host_header = httpx2.URL(url).netloc
        credentials = unquote_to_bytes(f"{self._url.username}:{self._url.password or ''}")
        self._basic = b"Basic " + base64.b64encode(credentials) if self._url.username else None

    def refusal(self, request: Request) -> str | None:
        """The upstream sees its own name in Host, so its guard against web pages has to stand here."""
        host = _host_in(b"http://" + request.by_name.get(b"host", b""))
        is_public_address = _address_in(host) and not is_loopback(self._listen_host)
        if not (self._is_ours(host) or is_public_address):
            return "the Host header does not name this proxy"
        if (origin := request.by_name.get(b"origin")) is not None and not self._is_ours(_host_in(origin)):
            return "requests from other web origins are refused"
        if not request.target.startswith(b"/"):
            return "only paths on the one upstream server are relayed"
        return None

    def _is_ours(self, host: str) -> bool:
        return host == self._listen_host or is_loopback(host)

    def head_for_upstream(self, request: Request) -> bytes:
        headers, target = request.by_name, request.target
        changes: dict[bytes, bytes | None] = {b"host": self._host_header, b"expect": None}
        if request.body or b"transfer-encoding" in headers:
            changes[b"content-length"] = b"%d" % len(request.body)
        if headers.get(b"origin") == b"http://" + headers[b"host"]:
            changes[b"origin"] = b"%b://%b" % (self._url.scheme.encode(), self._host_header)
        if self._basic and b"authorization" not in headers:
            changes[b"authorization"] = self._basic
        if self._query and target == self.path:
            target += b"?" + self._query
        return request.forwarded(b"%b %b HTTP/1.1" % (request.method, target), changes)

    def address_for_client(self, url: bytes, request: Request) -> bytes:
        """Clients refuse to follow a redirect or an endpoint to another origin."""
        text = url.decode("latin-1")
        if origin_of(text) != self._origin:
            return url
        parts = urlsplit(text)._replace(scheme="http", netloc=request.by_name[b"host"].decode("latin-1"))
        return parts.geturl().encode("latin-1")

    async def connect(self) -> ByteStream:
        host, port = self._url.hostname or "", self._url.port or DEFAULT_PORTS[self._url.scheme]
        with anyio.fail_after(CONNECT_SECONDS):
            if self._url.scheme == "http":
                return await anyio.connect_tcp(host, port)
            return await anyio.connect_tcp(
                host, port, ssl_context=tls_context(), tls_standard_compatible=False
            )
