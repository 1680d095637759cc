"""Read a recording: hand each message to its connection, and keep track of HTTP exchanges."""

import re
from collections import OrderedDict
from typing import Any

from msgspec import Struct

from mcpwatch.errors import BadRecord
from mcpwatch.jsontext import parse_json, validate
from mcpwatch.metrics.measure import Measurer, optional_name, plain_name
from mcpwatch.model import Exit, Location
from mcpwatch.protocol.connection import Connection, Exchange
from mcpwatch.protocol.continuations import AFTER_HANDSHAKE
from mcpwatch.protocol.file_parser import FileParser
from mcpwatch.protocol.messages import parse_message
from mcpwatch.recording import format, liveness
from mcpwatch.recording.reader import CHUNK, Recording, Tail, parse_record

LARGEST_MESSAGE = 256 << 20  # bytes; a larger one is relayed and recorded, but not read
EVENT_IDS_KEPT = 10_000
_MEANT_AS_MESSAGE = re.compile(rb'\s*\[?\s*\{.{0,200}?"(jsonrpc|result|method|id)"', re.DOTALL)


class _Note(Struct):
    """The body of a record that the tee wrote itself. `recording/format.py` says which kind has which fields."""

    client: str | int | None = None
    session: str | None = None
    headers: dict[str, str] | None = None
    status: int | None = None
    id: Any = None
    reason: str = "done"
    resumable: bool = True
    by: str | None = None
    signal: int | str | None = None
    error: str | None = None
    labels: dict[str, Any] | None = None


class RecordingParser(FileParser):
    """Reads one recording. A stdio tee's has one connection, and a listening proxy's has one per client."""

    def __init__(self, source: int, measurer: Measurer, file: Recording) -> None:
        super().__init__(source, measurer, file.header.started)
        self.path, self.header = file
        self.labels = dict(file.header.labels)
        self.connections: dict[str | None, Connection] = {}
        self.has_end = False
        self._left_call_open = False
        self.is_deleted = False  # while it was being read
        self.exit: Exit | None = None
        self._tail = Tail(file.path)
        self._last_stderr: Location | None = None
        self._streams: dict[bytes, tuple[Connection, Exchange]] = {}
        self._event_ids: OrderedDict[tuple[object, str], None] = OrderedDict()
        self._replayed: set[bytes] = set()  # streams whose next record was delivered before
        self._reconnected: dict[str | None, Connection] = {}  # clients that took over an expired session
        self._expired: dict[object, tuple[Connection, float]] = {}  # by user agent
        if file.header.transport != "http":
            self._streams[format.STDIO_STREAM] = (self._connection(None), Exchange(None))

    @property
    def progress(self) -> tuple[int, int]:
        return self._tail.offset, self._tail.size

    @property
    def is_torn(self) -> bool:
        return self.is_closed and bool(self._tail.torn.strip())

    @property
    def is_complete(self) -> bool:
        """Some clients end a server by killing it. Its tee then writes no end, but has missed nothing."""
        if self.has_end:
            return True
        is_cut = self.is_torn or self._tail.size < self._tail.offset or self._left_call_open
        # A tap is part of its agent, so one with no end means that the agent crashed.
        return self.header.transport != "tap" and not is_cut

    @property
    def tools_listed(self) -> int:
        return sum(len(connection.menu.known) for connection in self.connections.values())

    def is_abandoned(self) -> bool:
        """Whether its tee has gone. A deleted file that is open here cannot be asked, so it is read on."""
        self.is_deleted = not self.path.exists()
        return not (liveness.is_live(self.path) or (self.is_deleted and self._tail.is_open))

    def grew_after_closing(self) -> bool:
        """As a file does that is being copied, since no tee holds its lock."""
        return self.is_closed and not self.has_end and self._tail.has_more()

    def has_more(self) -> bool:
        return not self.is_closed and self._tail.has_more()

    def read(self) -> bool:
        offset, lines = self._tail.read(CHUNK)
        for line in lines:
            try:
                if offset:  # the first line is the header
                    self._record(line, offset)
            except BadRecord:
                self.unreadable_lines += 1
            offset += len(line)
        return bool(lines) and self._tail.offset + len(self._tail.torn) < self._tail.size

    def close(self) -> None:
        self._left_call_open |= any(call.server_result is None for call in self.calls)
        super().close()

    def release(self) -> None:
        self._tail.close()

    def _record(self, line: bytes, offset: int) -> None:
        time, kind, stream, body = parse_record(line)
        if time > self.time:
            self.time = time
        if kind in (format.CLIENT, format.SERVER):
            self._traffic(kind == format.CLIENT, stream, body, offset)
        elif kind != format.STDERR:
            self._note(kind, stream, validate(parse_json(body), _Note))
        elif body.strip():
            self._last_stderr = Location(self.source, offset)

    def _stream(self, stream: bytes) -> tuple[Connection, Exchange]:
        if stream not in self._streams:
            raise BadRecord("its stream was never opened")
        return self._streams[stream]

    def _connection(self, client: str | None, agent: object = None) -> Connection:
        if known := self.connections.get(client) or self._reconnected.get(client):
            return known
        # A client whose session has expired shakes hands again, which a proxy takes for a new client.
        earlier, expiry = self._expired.pop(agent, (None, 0.0))
        if earlier and self.time - expiry < AFTER_HANDSHAKE:
            self._reconnected[client] = earlier
            return earlier
        self.connections[client] = Connection(self, plain_name(self.header.name or ""), client)
        return self.connections[client]

    def _traffic(self, from_client: bool, stream: bytes, body: bytes, offset: int) -> None:
        connection, exchange = self._stream(stream)
        if self._replayed and stream in self._replayed:
            self._replayed.remove(stream)
            return
        connection.offset, connection.item, connection.size = offset, 0, len(body)
        is_stdout = not from_client and not exchange.is_http
        try:
            if len(body) > LARGEST_MESSAGE:
                raise BadRecord("too large")
            parsed = parse_json(body)
        except BadRecord:
            if _MEANT_AS_MESSAGE.match(body):
                connection.note_fault("unreadable")
                raise
            if is_stdout and body.strip():
                connection.note_fault("stray-output")
            return
        for connection.item, value in enumerate(parsed if type(parsed) is list else (parsed,)):
            try:
                if message := parse_message(value):
                    (connection.from_client if from_client else connection.from_server)(message, exchange)
                elif isinstance(value, dict) and "jsonrpc" in value:
                    connection.note_fault("invalid-message")
                elif is_stdout:
                    connection.note_fault("stray-output")
            except (BadRecord, RecursionError):  # JSON can be just shallow enough to parse, but not to write
                self.unreadable_lines += 1
                connection.note_fault("invalid-message")

    def _note(self, kind: bytes, stream: bytes, note: _Note) -> None:
        if kind == format.OPEN:
            client = None
            if self.header.transport == "http":  # the proxies of one group know a client by the same name
                client = plain_name(f"{self.header.labels.get('group') or self.source} {note.client}")
            agent = (note.headers or {}).get("user-agent")
            exchange = Exchange(note.session or stream, note.session, is_http=True, agent=agent)
            self._streams[stream] = (self._connection(client, agent), exchange)
        elif kind == format.STATUS:
            connection, exchange = self._stream(stream)
            exchange.status = note.status
            if exchange.status == 404 and exchange.session:
                self._expired[exchange.agent] = (connection, self.time)
            exchange.session = exchange.session or note.session
        elif kind == format.EVENT:
            self._event(stream, str(note.id))
        elif kind == format.CLOSE:
            connection, exchange = self._stream(stream)
            del self._streams[stream]
            self._replayed.discard(stream)
            connection.exchange_closed(exchange, note.reason, note.resumable)
        elif kind == format.END:
            self._end(note)

    def _event(self, stream: bytes, event_id: str) -> None:
        session = self._stream(stream)[1].session
        if session and (session, event_id) in self._event_ids:
            self._replayed.add(stream)
        elif session:
            self._replayed.discard(stream)
            self._event_ids[session, event_id] = None
            if len(self._event_ids) > EVENT_IDS_KEPT:
                self._event_ids.popitem(last=False)

    def _end(self, note: _Note) -> None:
        self.has_end = True
        self.labels |= {key: str(value) for key, value in (note.labels or {}).items()}
        cause = None
        if note.error:
            cause = f"the server could not start: {note.error}"
        elif note.by == "server" and note.signal:
            cause = f"the server was ended by signal {note.signal}"
        elif note.by == "server":
            cause = f"the server exited with status {note.status}"
        cause = optional_name(cause)
        if cause and (note.error or note.signal or note.status):
            self.exit = Exit(self.time, cause, self._last_stderr)
        for connection in self.connections.values():
            connection.server_ended(cause)
        self.close()
