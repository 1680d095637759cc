"""Relay one client connection over an upstream connection of its own, so that a disconnect passes through."""

import json
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

import anyio
import httptools
from anyio.abc import ByteStream, SocketAttribute, SocketStream

from mcpwatch.capture import sse
from mcpwatch.capture.proxy.clients import Peer
from mcpwatch.capture.proxy.exchange import ExchangeRecorder
from mcpwatch.capture.proxy.messages import LAST_CHUNK, Head, Request, RequestReader, ResponseReader
from mcpwatch.capture.proxy.route import Route
from mcpwatch.capture.remote import explain, transport_error

READ_SIZE = 1 << 18
GONE = (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)
NOT_HTTP = (httptools.HttpParserError, httptools.HttpParserUpgrade)


class ResponseRelay:
    """Turns the upstream's bytes into the client's, and records them first."""

    def __init__(self, request: Request, exchange: ExchangeRecorder, route: Route) -> None:
        self.request, self.exchange = request, exchange
        self.response = ResponseReader(request)
        self.has_begun = False
        self._route = route
        self._is_chunked = False
        self._held = b""

    def translate(self, data: bytes) -> bytes:
        body = self.response.feed(data)
        if not self.response.status:
            return b""
        head = b"" if self.has_begun else self._begin()
        self.exchange.continue_response(body)
        body = self._with_endpoint_translated(body)
        if self._is_chunked and body:
            body = b"%x\r\n%b\r\n" % (len(body), body)
        return head + body + (self.finish() if self.response.is_complete else b"")

    def finish(self) -> bytes:
        self.exchange.close("done")
        return LAST_CHUNK if self._is_chunked else b""

    def _begin(self) -> bytes:
        self.has_begun = True
        request, response = self.request, self.response
        headers = response.head.by_name
        self.exchange.begin_response(response.status, response.head)
        changes: dict[bytes, bytes | None] = {}
        if response.has_body and (self.exchange.events or b"content-length" not in headers):
            self._is_chunked = request.takes_chunks
            changes = {
                b"content-length": None,
                b"transfer-encoding": b"chunked" if self._is_chunked else None,
            }
        if location := headers.get(b"location"):
            changes[b"location"] = self._route.address_for_client(location, request)
        if not request.keeps_alive:
            changes[b"connection"] = b"close"
        return response.head.forwarded(b"HTTP/1.1 %d %b" % (response.status, response.reason), changes)

    def _with_endpoint_translated(self, body: bytes) -> bytes:
        exchange = self.exchange
        body, self._held = self._held + body, b""
        if endpoint := exchange.endpoint:
            exchange.endpoint = None
            return body.replace(endpoint, self._route.address_for_client(endpoint, self.request), 1)
        if exchange.events and exchange.events.name == sse.ENDPOINT:
            body, self._held = b"", body
        return body


class ProxyConnection:
    """One client connection, whose requests are relayed one at a time."""

    def __init__(
        self, client: SocketStream, route: Route, record: Callable[[Request, Peer], ExchangeRecorder]
    ) -> None:
        self._client, self._route, self._record = client, route, record
        self._upstream: ByteStream | None = None
        self._reply: ResponseRelay | None = None
        self._sending = False  # a reply is finished, but its last bytes are still going out
        self._became_free: anyio.Event | None = None
        self._tasks = anyio.create_task_group()

    async def serve(self) -> None:
        async with self._client, self._tasks:
            with suppress(*GONE):
                await self._relay_requests()
            if reply := self._take_reply():
                reply.exchange.close("client")
            self._tasks.cancel_scope.cancel()

    async def _relay_requests(self) -> None:
        peer = Peer(str(self._client.extra(SocketAttribute.remote_address, ("",))[0]))
        reader = RequestReader()
        while True:
            try:
                requests = reader.feed(await self._client.receive(READ_SIZE))
            except NOT_HTTP:
                await self._answer(HTTPStatus.BAD_REQUEST, "the request is not valid HTTP/1.1")
                return
            for request in requests:
                while self._reply or self._sending:
                    self._became_free = anyio.Event()
                    await self._became_free.wait()
                if refusal := self._route.refusal(request):
                    await self._answer(HTTPStatus.FORBIDDEN, refusal)
                    return
                await self._forward(request, peer)
            if reader.awaits_continue and not self._reply:
                reader.awaits_continue = False
                await self._client.send(b"HTTP/1.1 100 Continue\r\n\r\n")

    async def _forward(self, request: Request, peer: Peer) -> None:
        self._reply = ResponseRelay(request, self._record(request, peer), self._route)
        if self._upstream is None:
            try:
                self._upstream = await self._route.connect()
            except GONE as error:
                await self._fail(f"cannot reach {self._route.authority}: {explain(error)}")
                return
            self._tasks.start_soon(self._relay_responses, self._upstream)
        # If this fails, the other task reads the upstream's response or reports the failure.
        with suppress(*GONE):
            await self._upstream.send(self._route.head_for_upstream(request) + request.body)

    async def _relay_responses(self, upstream: ByteStream) -> None:
        try:
            while self._upstream is upstream:
                await self._relay_some(upstream)
        except GONE:
            if reply := self._take_reply():
                reply.exchange.close("client")
            self._tasks.cancel_scope.cancel()
        finally:
            await anyio.aclose_forcefully(upstream)

    async def _relay_some(self, upstream: ByteStream) -> None:
        try:
            data = await upstream.receive(READ_SIZE)
            if not (reply := self._reply):
                self._upstream = None  # it sent bytes with no request open
                return
            outgoing = reply.translate(data)
        except (*GONE, *NOT_HTTP) as error:
            self._upstream = None
            if self._reply and self._reply.response.ends_at_close and isinstance(error, anyio.EndOfStream):
                await self._send_last(self._reply, self._reply.finish())
            elif self._reply:
                cause = "its answer is not HTTP" if isinstance(error, NOT_HTTP) else explain(error)
                await self._fail(f"no whole answer from {self._route.authority}: {cause}")
            return
        if reply.response.is_complete:
            if not reply.response.keeps_alive:
                self._upstream = None
            await self._send_last(reply, outgoing)
        elif outgoing:
            await self._client.send(outgoing)

    async def _send_last(self, reply: ResponseRelay, outgoing: bytes) -> None:
        self._reply, self._sending = None, True
        if outgoing:
            await self._client.send(outgoing)
        self._sending = False
        if not reply.request.keeps_alive:
            self._tasks.cancel_scope.cancel()
        elif self._became_free:
            self._became_free.set()

    def _take_reply(self) -> ResponseRelay | None:
        reply, self._reply = self._reply, None
        return reply

    async def _fail(self, problem: str) -> None:
        """Answer 502, or, once the response has begun, cut it off as the upstream did."""
        if reply := self._take_reply():
            self._sending = True
            if not reply.has_begun:
                reply.exchange.begin_response(HTTPStatus.BAD_GATEWAY.value, Head())
            reply.exchange.close("upstream", problem)
            if not reply.has_begun:
                await self._answer(HTTPStatus.BAD_GATEWAY, problem)
        self._tasks.cancel_scope.cancel()

    async def _answer(self, status: HTTPStatus, problem: str) -> None:
        body = json.dumps(transport_error(None, problem))
        head = (
            f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: application/json\r\nconnection: close"
        )
        await self._client.send(f"{head}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
