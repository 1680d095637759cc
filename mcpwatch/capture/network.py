"""Reach remote servers as the user's client does: trusting its private CAs, and through its proxies."""

import ipaddress
import os
import ssl
from contextlib import suppress
from functools import cache
from urllib.request import getproxies

import httpx2
import truststore

from mcpwatch.capture.ca_variables import CA_VARIABLES
from mcpwatch.capture.remote import CONNECT_SECONDS, DEFAULT_PORTS
from mcpwatch.recording.writer import warn

PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")
LIMITS = httpx2.Limits(max_connections=None, keepalive_expiry=2)  # Node servers hang up after 5 s


@cache
def tls_context() -> ssl.SSLContext:
    """Trusts the system's certificates and those that the environment names."""
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for variable in CA_VARIABLES:
        value = os.environ.get(variable)
        if not value:
            continue
        try:
            if variable == "SSL_CERT_DIR":
                for folder in value.split(os.pathsep):
                    context.load_verify_locations(capath=folder)
            else:
                context.load_verify_locations(cafile=value)
        except OSError as error:  # Node warns and goes on too
            problem = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
            warn(f"ignoring {variable}={value}: {problem}")
    return context


def proxy_for(url: httpx2.URL) -> str | None:
    """The address of the proxy that the environment, or else the system, sets for this URL."""
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    exceptions = proxies.get("no", "").lower().replace(",", " ").split()
    if not proxy or any(_matches(exception, url) for exception in exceptions):
        return None
    scheme, _, address = proxy.strip().rpartition("://")
    scheme = scheme.lower() or "http"
    return f"{'socks5' if scheme == 'socks' else scheme}://{address}"  # GNOME writes socks://


def _matches(exception: str, url: httpx2.URL) -> bool:
    """Whether an entry of `no_proxy` covers the URL: `*`, an address or range, or a domain, with any port."""
    with suppress(ValueError):
        return ipaddress.ip_address(url.host) in ipaddress.ip_network(exception, strict=False)
    port = url.port or DEFAULT_PORTS[url.scheme]
    name = exception.rpartition("://")[2].partition("/")[0].removesuffix(f":{port}")
    name = name.strip("[]").lstrip("*").strip(".")
    return exception == "*" or f".{url.host.rstrip('.')}".endswith(f".{name}")


class _Transport(httpx2.AsyncBaseTransport):
    """Chooses a proxy for each origin. httpx2 fails on a proxy that it cannot use, even one it would skip."""

    def __init__(self) -> None:
        self._by_origin: dict[tuple[str, bytes], httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        origin = request.url.scheme, request.url.netloc
        if origin not in self._by_origin:
            self._by_origin[origin] = _transport_for(request.url)
        try:
            return await self._by_origin[origin].handle_async_request(request)
        except httpx2.ConnectError as error:
            if proxy_for(request.url):
                error.add_note("through the proxy")
            raise
        except Exception as error:
            if type(error).__module__.startswith("socksio"):  # httpx2 lets these through unwrapped
                raise httpx2.ProxyError("it does not speak SOCKS5") from None
            raise

    async def aclose(self) -> None:
        for transport in self._by_origin.values():
            await transport.aclose()


def _transport_for(url: httpx2.URL) -> httpx2.AsyncHTTPTransport:
    if url.scheme not in DEFAULT_PORTS:
        raise httpx2.UnsupportedProtocol("not an HTTP address")
    address = proxy_for(url)
    if address is None:
        return httpx2.AsyncHTTPTransport(verify=tls_context(), limits=LIMITS)
    try:
        proxy = httpx2.Proxy(address, ssl_context=tls_context() if address.startswith("https:") else None)
    except (ValueError, httpx2.InvalidURL):  # their text quotes the address, which may hold a password
        raise httpx2.ProxyError(f"its address must be a URL with one of {', '.join(PROXY_SCHEMES)}") from None
    return httpx2.AsyncHTTPTransport(verify=tls_context(), limits=LIMITS, proxy=proxy)


def http_client(read_seconds: float | None = CONNECT_SECONDS) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(
        transport=_Transport(), timeout=httpx2.Timeout(read_seconds, connect=CONNECT_SECONDS), trust_env=False
    )
