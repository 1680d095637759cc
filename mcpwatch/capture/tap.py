"""Record a program's own MCP client, by wrapping its mcp SDK transport."""

import contextvars
import os
import threading
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, Self

from mcpwatch.recording import format
from mcpwatch.recording.writer import Destination, Writer

if TYPE_CHECKING:
    from mcp.client import Transport
    from mcp.client._transport import TransportStreams

VerdictValue = Literal["pass", "fail"] | bool

# How the SDK's HTTP transport words the errors that it makes up when no answer came.
SDK_TRANSPORT_ERRORS = (
    "Server returned an error response",
    "Session terminated",
    "HTTP request failed",
    "SSE stream ",
)


def record(
    transport: "Transport",
    *,
    name: str | None = None,
    folder: str | os.PathLike[str] | None = None,
    group: str | None = None,
    arm: str | None = None,
    task: str | None = None,
    run: str | int | None = None,
    verdict: VerdictValue | None = None,
    counterfactual: str | None = None,
) -> "RecordedTransport":
    """Wrap an mcp SDK client transport so that its messages are recorded; pass the result to `mcp.Client`.

    Transports that are open at the same time with the same labels form one session, as do those of one
    `group`. Set `.verdict` on the result at any time before it closes.
    """
    if not hasattr(transport, "__aenter__"):
        raise TypeError(
            "record() takes a transport, such as stdio_client(...) or streamable_http_client(...)"
        )
    destination = Destination(
        None if folder is None else os.fspath(folder),
        name,
        group=group,
        arm=arm,
        task=task,
        run=None if run is None else str(run),
        verdict=verdict_label(verdict),
        counterfactual=counterfactual,
    )
    return RecordedTransport(transport, destination)


def verdict_label(verdict: VerdictValue | None) -> str | None:
    if isinstance(verdict, bool):
        return "pass" if verdict else "fail"
    if verdict not in (None, "pass", "fail"):
        raise ValueError(f'A verdict is "pass", "fail", True or False, not {verdict!r}')
    return verdict


class RecordedTransport:
    """What `record` returns. `path` is the recording, once the transport has been opened."""

    def __init__(self, transport: "Transport", destination: Destination) -> None:
        self.path: Path | None = None
        self._transport, self._destination = transport, destination
        self._verdict = destination.labels.get("verdict")
        self._run = tuple(destination.labels.get(label) for label in ("group", "arm", "task", "run"))
        self._has_ended = False

    @property
    def verdict(self) -> str | None:
        return self._verdict

    @verdict.setter
    def verdict(self, verdict: VerdictValue | None) -> None:
        if self._has_ended:
            raise RuntimeError("The recording has ended. Set the verdict before the client closes.")
        self._verdict = verdict_label(verdict)

    async def __aenter__(self) -> "TransportStreams":
        incoming, outgoing = await self._transport.__aenter__()
        self._writer = Writer(self._destination, "tap", {}, (os.getpid(), _open_runs.join(self._run)))
        self.path = Path(self._writer.path)
        self._incoming = _Incoming(incoming, lambda item: self._record(format.SERVER, item))
        return self._incoming, _Outgoing(outgoing, lambda item: self._record(format.CLIENT, item))

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool | None:
        by = "server" if self._incoming.reached_end else "client"
        try:
            return await self._transport.__aexit__(kind, error, trace)
        finally:
            self._has_ended = True
            _open_runs.leave(self._run)
            if self._verdict:
                self._writer.end(by=by, labels={"verdict": self._verdict})
            elif kind:  # a run that crashed before it was judged is not complete
                self._writer.message(format.STDERR, f"the program raised {kind.__name__}".encode())
                self._writer.abandon()
            else:
                self._writer.end(by=by)

    def _record(self, kind: bytes, item: Any) -> None:
        if isinstance(item, Exception):  # its text could quote a URL or a header
            self._writer.message(format.STDERR, f"the transport reported {type(item).__name__}".encode())
            return
        message = item.message
        error = getattr(message, "error", None)
        if (
            kind == format.SERVER
            and error
            and error.data is None
            and error.message.startswith(SDK_TRANSPORT_ERRORS)
        ):
            marked = error.model_copy(update={"data": format.TRANSPORT_FAILURE})
            message = message.model_copy(update={"error": marked})
        try:
            body = message.model_dump_json(by_alias=True, exclude_unset=True).encode()
        except ValueError:
            kind, body = format.STDERR, b"a message could not be written as JSON"
        self._writer.message(kind, body)


class _OpenRuns:
    """Stands in for a parent process: one mark for the transports of a run, for as long as any is open."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._marks: dict[object, list[str]] = {}

    def join(self, run: object) -> str:
        with self._lock:
            marks = self._marks.setdefault(run, [])
            marks.append(marks[0] if marks else os.urandom(8).hex())
            return marks[0]

    def leave(self, run: object) -> None:
        with self._lock:
            self._marks[run].pop()


_open_runs = _OpenRuns()


class _Stream:
    """An SDK message stream whose items are shown to `observe`."""

    def __init__(self, stream: Any, observe: Callable[[Any], None]) -> None:
        self._stream, self._observe = stream, observe

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def __aenter__(self) -> Self:
        await self._stream.__aenter__()
        return self

    async def __aexit__(self, *details: object) -> None:
        await self._stream.__aexit__(*details)


class _Outgoing(_Stream):
    """The client's messages."""

    async def send(self, item: Any) -> None:
        self._observe(item)
        await self._stream.send(item)


class _Incoming(_Stream):
    """The server's messages."""

    reached_end = False

    @property
    def last_context(self) -> contextvars.Context | None:
        return getattr(self._stream, "last_context", None)

    async def receive(self) -> Any:
        item = await self._stream.receive()
        self._observe(item)
        return item

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            item = await anext(self._stream)
        except StopAsyncIteration:
            self.reached_end = True
            raise
        self._observe(item)
        return item
