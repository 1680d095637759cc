"""Requests to the remote server, with its credentials, which never leave its origin."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import httpx2

from mcpwatch import __version__
from mcpwatch.capture import sse
from mcpwatch.capture.bridge.errors import INTERNAL_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, HttpError
from mcpwatch.capture.network import http_client
from mcpwatch.capture.oauth import Login, SignInNeeded, missing_scopes
from mcpwatch.capture.remote import authority_of, explain, origin_of, parse_url

MAX_REDIRECTS = 5
GET_HEADERS = {"accept": sse.CONTENT_TYPE}
SESSION_HEADER = "mcp-session-id"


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
            if response.status_code == httpx2.codes.UNAUTHORIZED and self._login and token:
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
                reason = f"{self.authority} points to another origin; use that address as the URL"
                raise HttpError(reason, INVALID_REQUEST)
            response = await self._client.send(request, stream=True)
            if response.next_request is None or response.next_request.method != method:
                return response
            await response.aclose()
            request = response.next_request
        raise HttpError(f"{self.authority} redirects in a loop", INVALID_REQUEST)

    async def error_for(self, response: httpx2.Response) -> HttpError:
        """Read a response whose status or content type says that it holds no ordinary reply."""
        status = response.status_code
        had_session = SESSION_HEADER in response.request.headers
        if status == httpx2.codes.NOT_FOUND:
            code = INVALID_REQUEST if had_session else METHOD_NOT_FOUND
        else:
            code = INTERNAL_ERROR if response.is_error else INVALID_REQUEST
        reason = f"{self.authority} answered HTTP {status} {httpx2.codes.get_reason_phrase(status)}".strip()
        if advice := self._advice(response):
            reason += f" ({advice})"
        return HttpError(reason, code, status, await response.aread(), had_session)

    def _advice(self, response: httpx2.Response) -> str | None:
        if response.is_success:
            return "with no MCP reply"
        if response.status_code == httpx2.codes.UNAUTHORIZED:
            return "check its key, or sign in with `mcpwatch login URL`"
        if scopes := missing_scopes(response):
            if self._login and self._login.exists():
                self._login.note_missing_scopes(scopes)
                return f"the sign-in lacks the scope {' '.join(scopes)}; run `mcpwatch login URL` to add it"
            return f"its key lacks the scope {' '.join(scopes)}"
        return None


def content_type_of(response: httpx2.Response) -> str:
    return response.headers.get("content-type", "").partition(";")[0].strip().lower()


def is_event_stream(response: httpx2.Response) -> bool:
    return response.is_success and content_type_of(response) == sse.CONTENT_TYPE


async def events_in(response: httpx2.Response, parser: sse.EventParser) -> AsyncIterator[sse.Event]:
    async for chunk in response.aiter_bytes():
        for event in parser.feed(chunk):
            yield event
