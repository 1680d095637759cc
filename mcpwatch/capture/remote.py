"""What the listening proxy and the bridge share: the remote address, its failures, and stopping."""

import errno
import signal
import ssl
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, urlsplit

import anyio
import httpx2

from mcpwatch.errors import UserError
from mcpwatch.recording.format import OWN_ERROR_PREFIX, TRANSPORT_FAILURE

CONNECT_SECONDS = 15
DEFAULT_PORTS = {"http": 80, "https": 443}
CONNECTION_CLOSED = -32000
# By class, since Windows gives these errors numbers of its own.
CONNECTION_FAILURES: dict[type, str] = {
    ConnectionRefusedError: "connection refused",
    ConnectionResetError: "connection reset by peer",
    ConnectionAbortedError: "connection aborted",
    BrokenPipeError: "broken pipe",
}
POST_HEADERS = {"accept": "application/json, text/event-stream", "content-type": "application/json"}


def origin_of(url: str) -> tuple[str, str, int] | None:
    """Scheme, host and port; None unless the URL is an absolute HTTP one."""
    try:
        parts = urlsplit(url)
        if parts.scheme not in DEFAULT_PORTS or not parts.hostname:
            return None
        return parts.scheme, parts.hostname.encode("idna").decode(), parts.port or DEFAULT_PORTS[parts.scheme]
    except ValueError:
        return None


def parse_url(url: str) -> SplitResult:
    with suppress(httpx2.InvalidURL, UnicodeError):
        if origin_of(url) and httpx2.URL(url).host:
            return urlsplit(url)
    # The URL is not quoted, since it may hold a secret.
    raise UserError("The server's URL must look like https://HOST/PATH or http://HOST:PORT/PATH.")


def authority_of(url: SplitResult) -> str:
    return url.netloc.rpartition("@")[2]


def explain(error: BaseException) -> str:
    """Why a connection failed, in words that cannot quote a URL or a header."""
    if isinstance(error, httpx2.ProxyError):
        return f"the proxy failed: {error}"
    return " ".join([_root_cause(error), *getattr(error, "__notes__", ())])


def _root_cause(error: BaseException) -> str:
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"its TLS certificate is not trusted ({getattr(cause, 'verify_message', cause)})"
        if isinstance(cause, TimeoutError):
            return "it did not answer in time"
        if words := CONNECTION_FAILURES.get(type(cause)):
            return words
        if isinstance(cause, OSError) and cause.errno == errno.EADDRINUSE:
            return "address already in use"
        if isinstance(cause, OSError) and cause.strerror:
            return cause.strerror.lower()
        group = cause.exceptions if isinstance(cause, BaseExceptionGroup) else (None,)
        cause = group[0] or cause.__cause__ or cause.__context__
    return "the connection was cut"


def transport_error(request_id: object, reason: str, code: int = CONNECTION_CLOSED) -> dict[str, Any]:
    """The reply to a request that HTTP failed to answer."""
    error = {"code": code, "message": f"{OWN_ERROR_PREFIX}{reason}", "data": TRANSPORT_FAILURE}
    return {"jsonrpc": "2.0", "id": request_id, "error": error}


async def wait_for_signal(on_ready: Callable[[], object] = lambda: None) -> None:
    """Return when asked to stop. On Windows that comes as KeyboardInterrupt instead."""
    if sys.platform == "win32":
        on_ready()
        await anyio.sleep_forever()
    else:
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
            on_ready()
            await anext(signals)
        # Clients send a second signal without waiting for the first to take effect.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
