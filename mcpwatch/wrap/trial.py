"""Try a remote server the way that the bridge would reach it, but with none of the entry's credentials."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

import anyio
import httpx2

from mcpwatch.capture import network
from mcpwatch.capture.remote import explain, origin_of

METADATA_PATH = "/.well-known/oauth-protected-resource"
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
SECONDS_TO_ANSWER = 4
MAX_REDIRECTS = 5
HEADERS = {"accept": "application/json, text/event-stream"}
PING = {"jsonrpc": "2.0", "id": 0, "method": "ping"}


@dataclass(frozen=True)
class Trial:
    """What trying a server showed."""

    # Why the bridge did not get through.
    failure: str | None = None
    # False when the server may simply be down, or out of reach for the client too.
    is_certain: bool = True
    asks_for_sign_in: bool = False


def try_server(url: str, is_sse: bool, environment: dict[str, str]) -> Trial:
    with _network_settings(environment):
        return anyio.run(_try, url, is_sse)


@contextmanager
def _network_settings(environment: dict[str, str]) -> Iterator[None]:
    """The bridge's network code takes its proxies and certificates from the process's environment."""

    def switch_to(variables: dict[str, str]) -> None:
        os.environ.clear()
        os.environ.update(variables)
        network.tls_context.cache_clear()

    saved = dict(os.environ)
    try:
        switch_to(environment)
        yield
    finally:
        switch_to(saved)


async def _try(url: str, is_sse: bool) -> Trial:
    has_proxy = bool(network.proxy_for(httpx2.URL(url)))
    try:
        with anyio.fail_after(SECONDS_TO_ANSWER):
            async with network.http_client() as client:
                return await _ask(client, url, is_sse, has_proxy)
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError, TimeoutError, ssl.SSLError) as error:
        causes = list(_causes(error))
        is_refused = any(isinstance(cause, ConnectionRefusedError) for cause in causes)
        if is_refused and not has_proxy and urlsplit(url).hostname in LOOPBACK_HOSTS:
            return Trial()  # a local server that has not been started yet
        return Trial(explain(error), has_proxy or any(isinstance(cause, ssl.SSLError) for cause in causes))


async def _ask(client: httpx2.AsyncClient, url: str, is_sse: bool, has_proxy: bool) -> Trial:
    request = client.build_request(
        "GET" if is_sse else "POST", url, headers=HEADERS, json=None if is_sse else PING
    )
    for _ in range(MAX_REDIRECTS):
        reply = await client.send(request, stream=True)
        await reply.aclose()
        if not reply.next_request or reply.next_request.method != request.method:
            break
        request = reply.next_request
        if origin_of(str(request.url)) != origin_of(url):
            return Trial("it redirects to another origin")
    status = reply.status_code
    # Without TLS there is no tunnel, so a proxy's refusal looks like the server's answer.
    if has_proxy and request.url.scheme == "http" and (status in (403, 407) or status >= 500):
        return Trial(f"the proxy answered HTTP {status}")
    if status >= 500:
        return Trial(f"it answered HTTP {status}", is_certain=False)
    return Trial(asks_for_sign_in=status in (401, 403) or await _publishes_oauth_metadata(client, url))


async def _publishes_oauth_metadata(client: httpx2.AsyncClient, url: str) -> bool:
    """Some servers let anyone connect, and ask for a sign-in only when a tool is called."""
    parts = urlsplit(url)
    for path in dict.fromkeys((METADATA_PATH + parts.path.rstrip("/"), METADATA_PATH)):
        address = parts._replace(path=path, query="").geturl()
        async with client.stream("GET", address, follow_redirects=True) as reply:
            is_json = reply.is_success and "json" in reply.headers.get("content-type", "")
            if is_json and b"authorization_servers" in await reply.aread():
                return True
    return False


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None
        error = inner or error.__cause__ or error.__context__
