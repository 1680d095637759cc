"""Fold a recording's lines: hand each message to its connection, and keep track of HTTP exchanges."""

import re
from collections import OrderedDict
from typing import Any

from mcpwatch.clients.fields import table
from mcpwatch.jsontext import Json, parse_json
from mcpwatch.metrics.measure import MALFORMED, Measurer, optional_name, plain_name
from mcpwatch.model import Exit, Location
from mcpwatch.protocol.connection import Connection, Exchange
from mcpwatch.protocol.continuations import AFTER_HANDSHAKE
from mcpwatch.protocol.file_parser import FileParser
from mcpwatch.recording import format
from mcpwatch.recording.reader import Header, parse_record

LARGEST_MESSAGE = 256 << 20  # bytes; a larger one is relayed and recorded, but not read
EVENT_IDS_KEPT = 10_000
_MEANT_AS_MESSAGE = re.compile(rb'\s*\[?\s*\{.{0,200}?"(jsonrpc|result|method|id)"', re.DOTALL)


class RecordingParser(FileParser):
    def __init__(self, source: int, measurer: Measurer, header: Header, process: int) -> None:
        super().__init__(source, measurer, header.started)
        self.header = header
        self.process = process  # equal for the recordings of one agent process
        self.labels = dict(header.labels)
        self.connections: dict[str | None, Connection] = {}
        self.has_end = False
        self.exit: Exit | None = None
        self._last_stderr: Location | None = None
        self._streams: dict[bytes, tuple[Connection, Exchange]] = {}
        self._event_ids: OrderedDict[tuple[object, str], None] = OrderedDict()
        self._replayed: set[bytes] = set()  # streams whose next record was delivered before
        self._heirs: dict[str | None, Connection] = {}  # clients that took over an expired session
        self._expired: dict[object, tuple[Connection, float]] = {}  # by user agent
        if header.transport != "http":
            self._streams[format.STDIO_STREAM] = (self._connection(None), Exchange(None))

    def feed(self, offset: int, lines: list[bytes]) -> None:
        for line in lines:
            if offset:  # the first line is the header
                try:
                    time, kind, stream, body = parse_record(line)
                    if time > self.time:
                        self.time = time
                    if kind in (format.CLIENT, format.SERVER):
                        self._traffic(kind == format.CLIENT, stream, body, offset)
                    elif kind == format.STDERR:
                        if body.strip():
                            self._last_stderr = Location(self.source, offset)
                    else:
                        self._note(kind, stream, body)
                except MALFORMED:
                    self.unreadable_lines += 1
            offset += len(line)

    def _connection(self, client: str | None, agent: object = None) -> Connection:
        if known := self.connections.get(client) or self._heirs.get(client):
            return known
        # A client whose session has expired shakes hands again, which a proxy takes for a new client.
        earlier, expiry = self._expired.pop(agent, (None, 0.0))
        if earlier and self.time - expiry < AFTER_HANDSHAKE:
            self._heirs[client] = earlier
            return earlier
        self.connections[client] = Connection(self, plain_name(self.header.name or ""), client)
        return self.connections[client]

    def _traffic(self, from_client: bool, stream: bytes, body: bytes, offset: int) -> None:
        connection, exchange = self._streams[stream]
        if self._replayed and stream in self._replayed:
            self._replayed.remove(stream)
            return
        connection.offset, connection.item, connection.size = offset, 0, len(body)
        try:
            if len(body) > LARGEST_MESSAGE:
                raise OverflowError
            parsed = parse_json(body)
        except MALFORMED:
            if _MEANT_AS_MESSAGE.match(body):
                self.unreadable_lines += 1
                connection.note_fault("unreadable")
            elif body.strip() and not from_client and not exchange.is_http:
                connection.note_fault("stray-output")
            return
        if type(parsed) is not list:
            self._message(parsed, from_client, connection, exchange)
            return
        for connection.item, message in enumerate(parsed):
            self._message(message, from_client, connection, exchange)

    def _message(self, message: Any, from_client: bool, connection: Connection, exchange: Exchange) -> None:
        is_object = type(message) is dict
        if is_object and ("method" in message or "result" in message or "error" in message):
            try:
                if from_client:
                    connection.from_client(message, exchange)
                else:
                    connection.from_server(message, exchange)
            except MALFORMED:
                self.unreadable_lines += 1
                connection.note_fault("invalid-message")
        elif is_object and "jsonrpc" in message:
            connection.note_fault("invalid-message")
        elif not from_client and not exchange.is_http:
            connection.note_fault("stray-output")  # such as a JSON log line

    def _note(self, kind: bytes, stream: bytes, body: bytes) -> None:
        note = parse_json(body)
        if kind == format.OPEN:
            session = note.get("session")
            client = (
                plain_name(f"{self.process} {note['client']}") if self.header.transport == "http" else None
            )
            agent = table(note.get("headers")).get("user-agent")
            self._streams[stream] = (
                self._connection(client, agent),
                Exchange(session or stream, session, is_http=True, agent=agent),
            )
        elif kind == format.STATUS:
            connection, exchange = self._streams[stream]
            exchange.status = int(note["status"])
            if exchange.status == 404 and exchange.session:
                self._expired[exchange.agent] = (connection, self.time)
            exchange.session = exchange.session or note.get("session")
        elif kind == format.EVENT:
            self._event(stream, str(note["id"]))
        elif kind == format.CLOSE:
            connection, exchange = self._streams.pop(stream)
            self._replayed.discard(stream)
            connection.exchange_closed(exchange, note["reason"], note.get("resumable") is not False)
        elif kind == format.END:
            self._end(note)

    def _event(self, stream: bytes, event_id: str) -> None:
        session = self._streams[stream][1].session
        if session and (session, event_id) in self._event_ids:
            self._replayed.add(stream)
        elif session:
            self._replayed.discard(stream)
            self._event_ids[session, event_id] = None
            if len(self._event_ids) > EVENT_IDS_KEPT:
                self._event_ids.popitem(last=False)

    def _end(self, note: Json) -> None:
        self.has_end = True
        self.labels |= {key: str(value) for key, value in (note.get("labels") or {}).items()}
        error, signal, status = note.get("error"), note.get("signal"), note.get("status")
        cause = None
        if error:
            cause = f"the server could not start: {error}"
        elif note.get("by") == "server":
            cause = (
                f"the server was ended by signal {signal}"
                if signal
                else f"the server exited with status {status}"
            )
        cause = optional_name(cause)
        if cause and (error or signal or status):
            self.exit = Exit(self.time, cause, self._last_stderr)
        for connection in self.connections.values():
            connection.server_ended(cause)
        self.close()
