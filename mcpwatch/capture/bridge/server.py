"""The bridge's stdio side, which is the side that it records."""

import os
from collections.abc import AsyncIterator
from contextlib import suppress

import anyio
from anyio.abc import TaskGroup

from mcpwatch.capture.bridge.errors import HttpError
from mcpwatch.capture.bridge.http import HttpClient
from mcpwatch.capture.bridge.message import Message, id_key
from mcpwatch.capture.bridge.transport import INITIALIZED, HttpTransport, PendingRequest
from mcpwatch.capture.oauth import Login
from mcpwatch.capture.parent import identify_parent
from mcpwatch.capture.pump import read_some, write_all
from mcpwatch.capture.remote import wait_for_signal
from mcpwatch.capture.stdio import prepare_standard_streams
from mcpwatch.recording import format
from mcpwatch.recording.writer import Destination, Writer, warn

DRAIN_SECONDS = 30
CLOSE_SECONDS = 0.3  # Claude Code kills a server half a second after asking it to stop


def run(
    url: str,
    shown_url: str,
    headers: dict[str, str],
    login: Login | None,
    uses_old_sse: bool,
    destination: Destination,
) -> None:
    prepare_standard_streams()
    http = HttpClient(url, headers, login)
    writer = Writer(destination, format.BRIDGE, {"url": shown_url}, identify_parent())

    async def serve() -> None:
        async with anyio.create_task_group() as tasks:
            await Bridge(http, uses_old_sse, writer, tasks).serve()

    with suppress(KeyboardInterrupt):
        anyio.run(serve)
    writer.end(status=0, by="client")
    os._exit(0)


class Bridge:
    """Reads the client's messages from stdin, and writes the server's to stdout."""

    def __init__(self, http: HttpClient, uses_old_sse: bool, writer: Writer, tasks: TaskGroup) -> None:
        self._writer, self._tasks = writer, tasks
        self._transport = HttpTransport(http, uses_old_sse, self._deliver, tasks)
        self._writing = anyio.Lock()
        self._is_modern = False
        self._cancellable: dict[str, anyio.CancelScope] = {}
        self._unfinished: set[anyio.Event] = set()
        self._handshake_step: anyio.Event | None = None

    async def serve(self) -> None:
        self._tasks.start_soon(self._stop_on_signal)
        async for line in _lines_of_stdin():
            self._writer.lines(format.CLIENT, line)
            if line.strip():
                self._dispatch(Message(line))
        with anyio.move_on_after(DRAIN_SECONDS):
            for finished in list(self._unfinished):
                await finished.wait()
        await self._stop()

    def _dispatch(self, message: Message) -> None:
        if message.requests:
            self._is_modern = bool(message.modern_version)
        if message.method == "notifications/cancelled":
            if scope := self._cancellable.get(id_key(message.params.get("requestId"))):
                scope.cancel()
            if self._is_modern:  # stateless HTTP cancels by closing the connection instead
                return
        scope, finished = anyio.CancelScope(), anyio.Event()
        if len(message.requests) == 1:
            self._cancellable.update(dict.fromkeys(message.requests, scope))
        if message.method != "subscriptions/listen":
            self._unfinished.add(finished)
        # Requests overlap, but none may overtake the handshake. Replies may: it could be waiting for one.
        after = None if not message.method and not message.requests else self._handshake_step
        if message.method in ("initialize", INITIALIZED.method):
            self._handshake_step = finished
        self._tasks.start_soon(self._send, PendingRequest(message), after, scope, finished)

    async def _send(
        self,
        pending: PendingRequest,
        after: anyio.Event | None,
        scope: anyio.CancelScope,
        finished: anyio.Event,
    ) -> None:
        try:
            with scope:
                if after:
                    await after.wait()
                await self._transport.send(pending)
        except HttpError as error:
            # The server's own error passes unchanged, so advice on signing in has to go to stderr.
            if not pending.unanswered or (error.server_error and error.status in (401, 403)):
                warn(str(error))
                self._writer.message(format.STDERR, f"mcpwatch: {error}".encode(errors="replace"))
            for request in pending.unanswered.values():
                await self._write(error.for_client(request["id"]), error.for_recording(request["id"]))
        for key in pending.message.requests:
            if self._cancellable.get(key) is scope:
                del self._cancellable[key]
        self._unfinished.discard(finished)
        finished.set()

    async def _deliver(self, body: bytes) -> None:
        # In JSON a line break can only be white space, and stdio allows none.
        line = body.strip().replace(b"\r", b" ").replace(b"\n", b" ")
        await self._write(line, line)

    async def _write(self, line: bytes, recorded: bytes) -> None:
        with anyio.CancelScope(shield=True):
            async with self._writing:
                self._writer.lines(format.SERVER, recorded)
                await anyio.to_thread.run_sync(write_all, 1, line + b"\n")

    async def _stop_on_signal(self) -> None:
        await wait_for_signal()
        await self._stop()

    async def _stop(self) -> None:
        self._writer.end(status=0, by="client")
        with anyio.move_on_after(CLOSE_SECONDS):
            await self._transport.close()
        os._exit(0)  # a thread may be waiting on stdin or stdout for good


async def _lines_of_stdin() -> AsyncIterator[bytes]:
    unfinished: list[bytes] = []
    while chunk := await anyio.to_thread.run_sync(read_some, 0, abandon_on_cancel=True):
        *lines, rest = chunk.split(b"\n")
        for line in lines:
            yield b"".join([*unfinished, line])
            unfinished.clear()
        unfinished.append(rest)
    if last := b"".join(unfinished):
        yield last
