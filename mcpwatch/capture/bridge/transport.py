"""Carry messages to a remote server over Streamable HTTP, in either era, or the older HTTP+SSE."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from enum import Enum, auto
from typing import Any
from urllib.parse import urljoin

import anyio
import httpx2
from anyio.abc import TaskGroup, TaskStatus

from mcpwatch.capture import sse
from mcpwatch.capture.bridge.errors import PARSE_ERROR, HttpError
from mcpwatch.capture.bridge.http import (
    GET_HEADERS,
    SESSION_HEADER,
    HttpClient,
    content_type_of,
    events_in,
    is_event_stream,
)
from mcpwatch.capture.bridge.message import Message, encode, id_key, loose_id_key, object_at
from mcpwatch.capture.bridge.routing import RoutingHeaders
from mcpwatch.capture.remote import CONNECT_SECONDS, POST_HEADERS

HEADER_MISMATCH = -32020
NOT_STREAMABLE = (400, 404, 405)
RECONNECT_SECONDS = 1.0
MAX_RECONNECTS = 3
LINGER_SECONDS = 0.05
INITIALIZED = Message(b'{"jsonrpc":"2.0","method":"notifications/initialized"}')


def _is_header_mismatch(error: HttpError) -> bool:
    return error.status == 400 and error.server_error.get("code") == HEADER_MISMATCH


def _blames_session(error: HttpError) -> bool:
    """The protocol says 404 for an expired session. Servers modelled on the TypeScript example say 400."""
    return error.status == 404 or (error.status == 400 and b"session" in error.body.lower())


class SessionState(Enum):
    """What is known of the server's side of the session."""

    OPEN = auto()
    IN_DOUBT = auto()  # a 400 spoke of the session, which may have been about a tool's argument
    LOST_UNREPORTED = auto()  # it ended between requests, and no request has failed for that yet
    LOST = auto()


class PendingRequest:
    """A message on its way, and the requests in it that have no reply yet."""

    def __init__(self, message: Message, is_ours: bool = False) -> None:
        self.message = message
        self.is_ours = is_ours  # the client did not send it, and must not see its reply
        self.unanswered = dict(message.requests)
        self.reply: dict[str, Any] = {}
        self.malformed = b""  # the last thing in its response that was not JSON-RPC
        self.finished = anyio.Event()
        if not self.unanswered:
            self.finished.set()


class HttpTransport:
    """The HTTP client's side of one MCP connection: its session, its streams and its open requests."""

    def __init__(
        self,
        http: HttpClient,
        uses_old_sse: bool,
        deliver: Callable[[bytes], Awaitable[None]],
        tasks: TaskGroup,
    ) -> None:
        self._http, self._uses_old_sse, self._deliver, self._tasks = http, uses_old_sse, deliver, tasks
        self._pending: dict[str, PendingRequest] = {}
        self._routing = RoutingHeaders()
        self._handshake: Message | None = None  # the client's `initialize`, once it has succeeded
        self._session_headers: dict[str, str] = {}
        self._session = SessionState.OPEN
        self._endpoint: str | None = None
        self._standing_stream = anyio.CancelScope()
        self._connecting = anyio.Lock()

    async def send(self, pending: PendingRequest) -> None:
        """Return once every reply has been delivered, or raise HttpError.

        A request is sent again only after a refusal that, by the protocol, comes before it is run.
        """
        message = pending.message
        await self._connect(message)
        session = self._session_headers.get(SESSION_HEADER)
        try:
            await self._exchange(pending)
        except HttpError as error:
            if message.method == "initialize" and error.status in NOT_STREAMABLE and not self._uses_old_sse:
                await self._fall_back_to_old_sse(error)
            elif message.method == "tools/call" and message.modern_version and _is_header_mismatch(error):
                await self._list_tools(message)
            else:
                if message.requests and session and session == self._session_headers.get(SESSION_HEADER):
                    self._note_refusal(error)
                raise
            await self._exchange(pending)

    async def close(self) -> None:
        if SESSION_HEADER in self._session_headers:
            with suppress(HttpError):
                async with self._http.request("DELETE", self._session_headers):
                    pass

    def _note_refusal(self, error: HttpError) -> None:
        if error.status == 404:
            self._session = SessionState.LOST
        elif _blames_session(error) and self._session is SessionState.OPEN:
            self._session = SessionState.IN_DOUBT

    async def _connect(self, message: Message) -> None:
        """Open a new session in place of a lost one, since a stdio client never shakes hands twice.

        The session's state is gone with it, so one request always fails first and tells the client.
        """
        async with self._connecting:
            if message.method == "initialize":
                self._session = SessionState.OPEN
            elif self._session is SessionState.LOST_UNREPORTED:
                if message.requests:
                    self._session = SessionState.LOST
                raise HttpError(f"{self._http.authority} ended the session; the next request opens a new one")
            elif self._session is SessionState.IN_DOUBT:
                self._session = SessionState.LOST if await self._is_ping_refused() else SessionState.OPEN
            if self._uses_old_sse and not self._endpoint:
                await self._open_old_sse()
            if self._session is SessionState.LOST and self._handshake:
                await self._exchange(self._own_request("initialize", self._handshake.params))
                await self._exchange(PendingRequest(INITIALIZED))
            self._session = SessionState.OPEN

    async def _is_ping_refused(self) -> bool:
        try:
            await self._exchange(self._own_request("ping", {}))
        except HttpError as error:
            return _blames_session(error)
        return False

    async def _list_tools(self, call: Message) -> None:
        """A client with a cached menu never lists, and then the headers that its tool needs are unknown."""
        params: dict[str, Any] = {"_meta": call.params.get("_meta")}
        seen = []
        while params not in seen:
            seen.append(params)
            pending = self._own_request("tools/list", params)
            await self._exchange(pending)
            if (cursor := object_at(pending.reply, "result").get("nextCursor")) is not None:
                params = {**params, "cursor": cursor}

    def _own_request(self, method: str, params: dict[str, Any]) -> PendingRequest:
        request_id = f"mcpwatch-{anyio.get_current_task().id}"
        body = encode({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
        return PendingRequest(Message(body), is_ours=True)

    async def _exchange(self, pending: PendingRequest) -> None:
        message = pending.message
        self._pending.update(dict.fromkeys(pending.unanswered, pending))
        try:
            await self._post(pending)
            if self._uses_old_sse:
                await pending.finished.wait()
            if pending.unanswered and pending.malformed:
                reason = f"{self._http.authority} sent a reply that is not valid JSON-RPC"
                raise HttpError(reason, PARSE_ERROR, body=pending.malformed)
            if pending.unanswered:
                raise HttpError(f"{self._http.authority} ended its response without an answer")
        finally:
            for key in pending.unanswered:
                self._pending.pop(key, None)
        if message.method == INITIALIZED.method and not self._uses_old_sse:
            self._standing_stream.cancel()
            self._standing_stream = anyio.CancelScope()
            self._tasks.start_soon(self._listen, self._standing_stream)

    async def _post(self, pending: PendingRequest) -> None:
        message = pending.message
        if message.method == "initialize":
            self._session_headers = {}
        extra = self._routing.of(message) if message.modern_version else self._session_headers
        parser = sse.EventParser()
        try:
            async with self._http.request(
                "POST", POST_HEADERS | extra, message.body, self._endpoint
            ) as response:
                if message.method == "initialize" and response.is_success:
                    self._keep_session_header(SESSION_HEADER, response.headers.get(SESSION_HEADER))
                if is_event_stream(response):
                    await self._read_events(response, parser, pending)
                else:
                    await self._read_body(response, pending)
        except HttpError as error:
            if error.status or not message.requests or (pending.unanswered and not parser.last_id):
                raise
        if parser.last_id and not message.modern_version:
            await self._follow(parser, pending)

    async def _read_body(self, response: httpx2.Response, pending: PendingRequest) -> None:
        if not response.is_success:
            raise await self._http.error_for(response)
        if not pending.unanswered or self._uses_old_sse:
            await response.aread()  # so that the connection can be used again
        elif response.status_code == 202 or content_type_of(response) not in ("application/json", ""):
            raise await self._http.error_for(response)
        else:
            await self._receive(await response.aread(), pending)

    async def _read_events(
        self, response: httpx2.Response, parser: sse.EventParser, pending: PendingRequest | None
    ) -> None:
        # A server should end the stream after its last reply. Reading to the end keeps the connection.
        with anyio.move_on_after(None) as lingering:
            async for event in events_in(response, parser):
                if event.name == sse.MESSAGE:
                    await self._receive(event.data, pending)
                if pending and not pending.unanswered:
                    lingering.deadline = min(lingering.deadline, anyio.current_time() + LINGER_SECONDS)

    async def _receive(self, body: bytes, source: PendingRequest | None) -> None:
        """Deliver what the server sent. `source` is the request in whose response it came."""
        message = Message.from_http(body)
        if not message.is_json_rpc:
            if source:
                source.malformed = body or b" "
            return
        if source and source.unanswered and message.error and message.replies[0].get("id") is None:
            # A stdio client could not tell which request this error is about.
            raise HttpError(f"{self._http.authority} refused the request", status=200, body=body)
        answered = []
        for reply in message.replies:
            key = id_key(reply.get("id"))
            if key not in self._pending:
                key = loose_id_key(reply.get("id"))
            if pending := self._pending.pop(key, None):
                self._learn(pending, reply)
                pending.reply = reply
                pending.unanswered.pop(key)
                answered.append(pending)
        if not any(pending.is_ours for pending in answered):
            await self._deliver(message.body)
        for pending in answered:
            if not pending.unanswered:
                pending.finished.set()

    def _learn(self, pending: PendingRequest, reply: dict[str, Any]) -> None:
        if pending.message.method == "tools/list":
            self._routing.learn(reply)
        elif pending.message.method == "initialize" and "result" in reply:
            self._handshake = pending.message
            self._keep_session_header(
                "mcp-protocol-version", object_at(reply, "result").get("protocolVersion")
            )

    def _keep_session_header(self, name: str, value: object) -> None:
        if isinstance(value, str):
            self._session_headers[name] = value

    async def _listen(self, scope: anyio.CancelScope) -> None:
        with scope:
            await self._follow(sse.EventParser(), None)

    async def _follow(self, parser: sse.EventParser, pending: PendingRequest | None) -> None:
        """Resume a request's stream until it is answered, or with none, keep the standing stream open."""
        failures = 0
        while failures < MAX_RECONNECTS and (pending is None or pending.unanswered):
            headers = GET_HEADERS | self._session_headers
            if parser.last_id:
                headers["last-event-id"] = parser.last_id.decode("latin-1")
            if pending:
                await anyio.sleep(parser.retry_seconds or RECONNECT_SECONDS)
            parser.restart()
            failures += 1
            with suppress(HttpError):
                async with self._http.request("GET", headers) as response:
                    if response.is_client_error:
                        return
                    if is_event_stream(response):
                        failures = 0
                        await self._read_events(response, parser, pending)
            if not pending:
                await anyio.sleep(parser.retry_seconds or RECONNECT_SECONDS)

    async def _fall_back_to_old_sse(self, refusal: HttpError) -> None:
        try:
            await self._open_old_sse()
        except HttpError:
            raise refusal from None
        self._uses_old_sse = True

    async def _open_old_sse(self) -> None:
        with anyio.move_on_after(CONNECT_SECONDS):
            if failure := await self._tasks.start(self._read_old_sse):
                raise failure
            return
        raise HttpError(f"{self._http.authority} named no endpoint on its event stream")

    async def _read_old_sse(self, *, task_status: TaskStatus[HttpError | None]) -> None:
        """Report None once the endpoint is known, or else why not; then deliver all that comes."""
        failure = HttpError(f"{self._http.authority} named no endpoint on its event stream")
        try:
            async with self._http.request("GET", GET_HEADERS) as response:
                if not is_event_stream(response):
                    raise await self._http.error_for(response)
                async for event in events_in(response, sse.EventParser()):
                    if event.name == sse.ENDPOINT and not self._endpoint:
                        self._endpoint = urljoin(str(response.url), event.data.decode(errors="replace"))
                        task_status.started(None)
                    elif event.name == sse.MESSAGE:
                        await self._receive(event.data, None)
        except HttpError as error:
            failure = error
        except ValueError:
            failure = HttpError(f"{self._http.authority} named an endpoint that is not a URL")
        if not self._endpoint:
            task_status.started(failure)
            return
        self._endpoint = None
        if self._pending:
            self._session = SessionState.LOST
        elif self._handshake:
            self._session = SessionState.LOST_UNREPORTED
        for pending in self._pending.values():
            pending.finished.set()
