"""Fold a transcript's events into calls, model requests and what the model was shown of the menu."""

from collections.abc import Iterator
from dataclasses import fields

from msgspec import convert, to_builtins

from mcpwatch.clients import events
from mcpwatch.clients.base import Client, TranscriptReader
from mcpwatch.jsontext import parse_json
from mcpwatch.metrics.measure import MALFORMED, Measurer, plain_name
from mcpwatch.model import Call, Outcome, Request, Totals
from mcpwatch.protocol.file_parser import FileParser
from mcpwatch.recording.reader import LATEST_TIME

TIMED_TICK = 1e-5  # keeps rows without a time in order
UNTIMED_TICK = 0.25  # a pace to replay at, where no row has a time
BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def read_events(reader: TranscriptReader, line: bytes) -> Iterator[events.Event]:
    """Raises one of MALFORMED if the row is not JSON, or holds a fact of the wrong type or size."""
    for event in reader.read(parse_json(line.removeprefix(BYTE_ORDER_MARK))):
        if not 0 <= (event.time or 0) < LATEST_TIME:
            raise ValueError("not a time")
        if isinstance(event, events.Metadata | events.ModelRequest | events.Finished):
            convert(to_builtins(event), type(event))
        yield event


class TranscriptParser(FileParser):
    def __init__(self, source: int, measurer: Measurer, client: Client, started: float, timed: bool) -> None:
        super().__init__(source, measurer, started)
        self.client = client
        self.timed = timed
        self.about = events.Metadata()
        self.requests: dict[str, Request] = {}
        self.menus: list[events.MenuShown] = []
        self.totals: Totals | None = None  # set while the last thing that the agent did was to finish
        self._reader = client.reader()
        self._uses: dict[str, Call] = {}

    def feed(self, offset: int, lines: list[bytes]) -> None:
        self.is_torn = False
        for line in lines:
            try:
                if not line.isspace():
                    for event in read_events(self._reader, line):
                        self._apply(event, offset)
            except MALFORMED:
                self.unreadable_lines += 1
            offset += len(line)

    def _apply(self, event: events.Event, offset: int) -> None:
        self.is_closed = False  # a conversation can be resumed
        if event.time is None:
            self.time += TIMED_TICK if self.timed else UNTIMED_TICK
        else:
            self.time = max(self.time, event.time)
        match event:
            case events.ToolUse() if event.id not in self._uses:
                self.totals = None
                self._use(event, offset)
            case events.ToolResult() if event.id in self._uses:
                self._result(self._uses[event.id], event, offset)
            case events.ModelRequest() if event.id in self.requests:
                self.requests[event.id].usage = event.usage
            case events.ModelRequest():
                self.totals = None
                self.requests[event.id] = Request(self.time, plain_name(event.id), event.agent, event.usage)
            case events.MenuShown():
                event.time = self.time
                self.menus.append(event)
            case events.Finished():
                self.totals = Totals(self.time, event.usage, event.cost, event.seconds)
            case events.Metadata():
                for fact in fields(event):
                    if (value := getattr(event, fact.name)) is not None:
                        setattr(self.about, fact.name, value)

    def _use(self, use: events.ToolUse, offset: int) -> None:
        call = self.measurer.call(use.kind, plain_name(use.server), use.tool, use.arguments, self.time)
        call.source, call.offset = self.source, offset
        call.use_id, call.turn, call.agent = plain_name(use.id), plain_name(use.turn), plain_name(use.agent)
        self._uses[use.id] = call
        self.calls.append(call)
        self.touch(call)

    def _result(self, call: Call, event: events.ToolResult, offset: int) -> None:
        result = call.model_result = self.measurer.result(call, event.shown, self.time, event.is_error)
        result.source, result.offset = self.source, offset
        if event.cancelled:
            result.outcome = Outcome.CANCELLED
        self.touch(call)
