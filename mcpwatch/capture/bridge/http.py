"""Requests to the remote server, with its credentials, which never leave its origin."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
import httpx2

from mcpwatch import __version__
from mcpwatch.capture import sse
from mcpwatch.capture.network import http_client
from mcpwatch.capture.oauth import Login, SignInNeeded
from mcpwatch.capture.remote import authority_of, explain, origin_of, parse_url

MAX_REDIRECTS = 5
GET_HEADERS = {"accept": sse.CONTENT_TYPE}


class HttpError(Exception):
    """HTTP did not carry a message. `error` is the JSON-RPC error in the server's answer, if it had one."""

    def __init__(self, reason: str, status: int | None = None, error: dict[str, Any] | None = None) -> None:
        super().__init__(reason)
        self.status, self.error = status, error


class HttpClient:
    """Sends requests to one server, adding its headers and sign-in token."""

    def __init__(self, url: str, headers: dict[str, str], login: Login | None) -> None:
        self.url = url
        self.authority = authority_of(parse_url(url))
        self._login = login
        self._client = http_client(read_seconds=None)
        self._client.headers["user-agent"] = f"mcpwatch/{__version__}"
        self._client.headers.update([(name.encode(), value.encode()) for name, value in headers.items()])

    @asynccontextmanager
    async def request(
        self, method: str, headers: dict[str, str], body: bytes | None = None, url: str | None = None
    ) -> AsyncIterator[httpx2.Response]:
        try:
            token = await self._login.token() if self._login else None
            response = await self._send(method, url or self.url, headers, body, token)
            if response.status_code == httpx2.codes.UNAUTHORIZED and self._login:
                await response.aclose()
                token = await self._login.token(rejected=token)
                response = await self._send(method, url or self.url, headers, body, token)
            try:
                yield response
            finally:
                with anyio.CancelScope(shield=True):
                    await response.aclose()
        except SignInNeeded as error:
            raise HttpError(str(error)) from error
        except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
            raise HttpError(f"no answer from {self.authority}: {explain(error)}") from error

    async def _send(
        self, method: str, url: str, headers: dict[str, str], body: bytes | None, token: str | None
    ) -> httpx2.Response:
        if token:
            headers = {**headers, "authorization": f"Bearer {token}"}
        request = self._client.build_request(method, url, headers=headers, content=body)
        for _ in range(MAX_REDIRECTS):
            if origin_of(str(request.url)) != origin_of(self.url):
                raise HttpError(f"{self.authority} points to another origin; use that address as the URL")
            response = await self._client.send(request, stream=True)
            if response.next_request is None or response.next_request.method != method:
                return response
            await response.aclose()
            request = response.next_request
        raise HttpError(f"{self.authority} redirects in a loop")

    def refusal(self, response: httpx2.Response, error: dict[str, Any] | None = None) -> HttpError:
        status = response.status_code
        reason = f"{self.authority} answered HTTP {status} {httpx2.codes.get_reason_phrase(status)}"
        if status == httpx2.codes.UNAUTHORIZED:
            reason += " (check its key, or sign in with `mcpwatch login URL`)"
        return HttpError(reason, status, error)


def is_event_stream(response: httpx2.Response) -> bool:
    return response.is_success and response.headers.get("content-type", "").lower().startswith(
        sse.CONTENT_TYPE
    )


async def events_in(response: httpx2.Response, parser: sse.EventParser) -> AsyncIterator[sse.Event]:
    async for chunk in response.aiter_bytes():
        for event in parser.feed(chunk):
            yield event
