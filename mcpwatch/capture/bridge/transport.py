"""Carry messages to a remote server over Streamable HTTP, in either era, or the older HTTP+SSE."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

import anyio
import httpx2
from anyio.abc import TaskGroup, TaskStatus

from mcpwatch.capture import sse
from mcpwatch.capture.bridge.http import GET_HEADERS, HttpClient, HttpError, events_in, is_event_stream
from mcpwatch.capture.bridge.message import Message, encode, object_at
from mcpwatch.capture.bridge.routing import RoutingHeaders
from mcpwatch.capture.remote import CONNECT_SECONDS, POST_HEADERS

HEADER_MISMATCH = -32020
NOT_STREAMABLE = (400, 404, 405)
# With these, a JSON-RPC error in the body is the server's own answer. Any other status is the transport's.
ANSWERING_STATUSES = (400, 404)
RECONNECT_SECONDS = 1.0
MAX_RECONNECTS = 3
LINGER_SECONDS = 0.05
INITIALIZED = Message(b'{"jsonrpc":"2.0","method":"notifications/initialized"}')


def _means_lost_session(failure: HttpError) -> bool:
    # The protocol says 404. Servers modelled on the TypeScript SDK's example say 400.
    blames_session = "session" in str(object_at(failure.error).get("message")).lower()
    return failure.status == 404 or (failure.status == 400 and blames_session)


class PendingRequest:
    """A message on its way, and the replies that it is still owed."""

    def __init__(self, message: Message, is_ours: bool = False) -> None:
        self.message = message
        self.is_ours = is_ours  # the client did not send it, and must not see its reply
        self.owed = dict(message.requests)
        self.reply: dict[str, Any] = {}
        self.settled = anyio.Event()
        if not self.owed:
            self.settled.set()


class HttpTransport:
    def __init__(
        self,
        http: HttpClient,
        uses_old_sse: bool,
        deliver: Callable[[bytes], Awaitable[None]],
        tasks: TaskGroup,
    ) -> None:
        self._http, self._uses_old_sse, self._deliver, self._tasks = http, uses_old_sse, deliver, tasks
        self._pendings: dict[str, PendingRequest] = {}
        self._routing = RoutingHeaders()
        self._handshake: Message | None = None  # the client's `initialize`, once it has succeeded
        self._session_headers: dict[str, str] = {}
        self._is_session_lost = False
        self._endpoint: str | None = None
        self._standing_stream = anyio.CancelScope()
        self._connecting = anyio.Lock()

    async def send(self, pending: PendingRequest) -> None:
        """Return once every reply has been delivered, or raise HttpError."""
        message = pending.message
        await self._connect()
        session = self._session_headers.get("mcp-session-id")
        try:
            await self._carry(pending)
        except HttpError as failure:
            if message.method == "initialize" and failure.status in NOT_STREAMABLE and not self._uses_old_sse:
                await self._fall_back_to_old_sse(failure)
            elif session and message.requests and _means_lost_session(failure):
                self._is_session_lost |= session == self._session_headers.get("mcp-session-id", session)
                await self._connect()
            elif message.method == "tools/call" and object_at(failure.error).get("code") == HEADER_MISMATCH:
                await self._list_tools(message)
            else:
                raise
            await self._carry(pending)

    async def close(self) -> None:
        if "mcp-session-id" in self._session_headers:
            with suppress(HttpError):
                async with self._http.request("DELETE", self._session_headers):
                    pass

    async def _connect(self) -> None:
        """A stdio client never expects its session to end, so a lost one is opened again on its behalf."""
        async with self._connecting:
            if self._uses_old_sse and not self._endpoint:
                await self._open_old_sse()
            if self._is_session_lost and self._handshake:
                await self._carry(
                    PendingRequest(self._own_request("initialize", self._handshake.params), is_ours=True)
                )
                await self._carry(PendingRequest(INITIALIZED))
            self._is_session_lost = False

    async def _list_tools(self, call: Message) -> None:
        """A client with a cached menu never lists, and then the headers that its tool needs are unknown."""
        params: dict[str, Any] = {"_meta": call.params.get("_meta")}
        seen = []
        while params not in seen:
            seen.append(params)
            pending = PendingRequest(self._own_request("tools/list", params), is_ours=True)
            await self._carry(pending)
            if (cursor := object_at(pending.reply, "result").get("nextCursor")) is not None:
                params = {**params, "cursor": cursor}

    def _own_request(self, method: str, params: dict[str, Any]) -> Message:
        request_id = f"mcpwatch-{anyio.get_current_task().id}"
        return Message(encode({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}))

    async def _carry(self, pending: PendingRequest) -> None:
        message = pending.message
        self._pendings.update(dict.fromkeys(pending.owed, pending))
        try:
            await self._post(pending)
            if self._uses_old_sse:
                await pending.settled.wait()
            if pending.owed:
                raise HttpError(f"{self._http.authority} ended its stream without an answer")
        finally:
            for key in pending.owed:
                self._pendings.pop(key, None)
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
                    self._keep_session_header("mcp-session-id", response.headers.get("mcp-session-id"))
                if is_event_stream(response):
                    await self._read_events(response, parser, pending)
                else:
                    await self._read_body(response, pending)
        except HttpError:
            if not message.requests or (pending.owed and not parser.last_id):
                raise
        if parser.last_id and not message.modern_version:
            await self._follow(parser, pending)

    async def _read_body(self, response: httpx2.Response, pending: PendingRequest) -> None:
        answer = Message(await response.aread())
        error = object_at(next(iter(answer.replies.values()), None), "error")
        is_answer = response.is_success or (
            response.status_code in ANSWERING_STATUSES
            and bool(pending.message.modern_version)
            and error.get("code") != HEADER_MISMATCH
        )
        if is_answer and answer.replies.keys() & pending.owed.keys():
            await self._receive(answer)
        elif not response.is_success or (pending.owed and not self._uses_old_sse):
            raise self._http.refusal(response, error)

    async def _read_events(
        self, response: httpx2.Response, parser: sse.EventParser, pending: PendingRequest | None
    ) -> None:
        # A server should end the stream after its last reply. Reading to the end keeps the connection.
        with anyio.move_on_after(None) as lingering:
            async for event in events_in(response, parser):
                if event.name == sse.MESSAGE:
                    await self._receive(Message(event.data))
                if pending and not pending.owed:
                    lingering.deadline = min(lingering.deadline, anyio.current_time() + LINGER_SECONDS)

    async def _receive(self, message: Message) -> None:
        answered = []
        for key, reply in message.replies.items():
            if pending := self._pendings.pop(key, None):
                self._learn(pending, reply)
                pending.reply = reply
                pending.owed.pop(key)
                answered.append(pending)
        if not any(pending.is_ours for pending in answered):
            await self._deliver(message.body)
        for pending in answered:
            if not pending.owed:
                pending.settled.set()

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
        """Resume an pending's stream until it is answered, or with none, keep the standing stream open."""
        failures = 0
        while failures < MAX_RECONNECTS and (pending is None or pending.owed):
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
                    raise self._http.refusal(response)
                async for event in events_in(response, sse.EventParser()):
                    if event.name == sse.ENDPOINT and not self._endpoint:
                        self._endpoint = urljoin(str(response.url), event.data.decode(errors="replace"))
                        task_status.started(None)
                    elif event.name == sse.MESSAGE:
                        await self._receive(Message(event.data))
        except HttpError as error:
            failure = error
        except ValueError:
            failure = HttpError(f"{self._http.authority} named an endpoint that is not a URL")
        if not self._endpoint:
            task_status.started(failure)
            return
        self._endpoint, self._is_session_lost = None, True
        for pending in self._pendings.values():
            pending.settled.set()
