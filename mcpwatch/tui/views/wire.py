"""Every recorded line: messages, stderr, and output that is not MCP."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from typing import ClassVar

from textual.binding import Binding, BindingType

from mcpwatch.metrics.session import Metrics
from mcpwatch.model import Location
from mcpwatch.recording import format
from mcpwatch.recording.reader import Record
from mcpwatch.redact.text import MASK
from mcpwatch.sessions.payloads import NotRetained
from mcpwatch.sessions.wire_index import WireIndex, is_side_line
from mcpwatch.text import clock
from mcpwatch.tui.base import Background, app_of
from mcpwatch.tui.detail import laid_out, payload
from mcpwatch.tui.document import Document
from mcpwatch.tui.drawing import Cell, Span
from mcpwatch.tui.views.view import View
from mcpwatch.tui.widgets.rows import Column

GLIMPSE = 4096  # bytes of a line that its row is drawn from
MARGIN = 300  # characters masked beyond the edge, so that a secret across it is still recognised
_VERSION = re.compile(r'"jsonrpc": ?"2\.0",? ?')
_LAST_COMMA = re.compile(r", ?}$")  # left where the last key was taken out
_METHOD = re.compile(r'"method": ?"([^"]*)",? ?')


def _direction(record: Record) -> Span:
    if record.kind == format.STDERR:
        return "stderr", "warning"
    if len(record.body) < GLIMPSE // 2 and is_side_line(record.kind, record.body):
        return "not MCP", "error"
    arrows = {format.CLIENT: ("→ server", "primary"), format.SERVER: ("← server", "success")}
    return arrows.get(record.kind, (record.kind.decode(errors="replace"), "muted"))


class WireView(View):
    """Every recorded line, in the order of time."""

    TITLE = "Wire"
    COLUMNS = (Column("time", 12), Column("server", 10), Column(" ", 8), Column("message"))
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(
            "e", "side_lines", "Stderr", tooltip="Show only stderr and lines that are not MCP, or everything"
        )
    ]

    def __init__(self, metrics: Metrics) -> None:
        super().__init__(metrics)
        self._index = WireIndex()
        self._indexer = Background(self, rest=1.0)
        self._indexed: object = None
        self._side_only = False
        self._app = app_of(self)  # also asked from the thread that describes a line

    def fill(self) -> None:
        session = self.metrics.session
        self.rows.empty = (
            "Nothing yet."
            if session.has_recording
            else "This session's MCP traffic was not recorded. `mcpwatch wrap` sets that up."
        )
        if session is not self._indexed:
            self._indexed = session
            self._indexer.run(lambda: self._index.extend(session), lambda _: self.show(self.metrics))
        count = bisect_right(self._index.times, self.metrics.timestamp)
        if self._side_only:
            count = bisect_right(self._index.side_lines, count - 1)
        follows = self.rows.cursor >= self.rows.count - 1
        self.rows.show(count, count - 1 if follows else None)
        self.set_subtitle(f"{count:,} {'lines of stderr or not MCP' if self._side_only else 'lines'}")

    def _place(self, row: int) -> Location:
        return self._index.place(self._index.side_lines[row] if self._side_only else row)

    def _text(self, place: Location, record: Record) -> str:
        is_hidden = place in self._index.key_lines and not self._app.reveals_secrets
        return MASK if is_hidden else record.body.decode(errors="replace").removesuffix("\n")

    def cells(self, row: int) -> Sequence[Cell]:
        place = self._place(row)
        try:
            record = self.payloads.record(place, GLIMPSE)
        except NotRetained:
            return "", "", "", ("the file is gone", "muted")
        text = app_of(self).masked(self._text(place, record)[: self.size.width + MARGIN].rstrip())
        message: Cell = text
        if record.kind != format.STDERR and _VERSION.search(text):
            method = _METHOD.search(text[:200])
            rest = _VERSION.sub("", text.replace(method[0], "", 1) if method else text, 1)
            message = [(f"{method[1]} " if method else "", "bold"), (_LAST_COMMA.sub("}", rest), "muted")]
        return (
            (f"{clock(record.time)}.{int(record.time % 1 * 1000):03}", "muted"),
            self.metrics.session.files[place.source].server,
            _direction(record),
            message,
        )

    def document(self, row: int) -> Document:
        place, mask = self._place(row), app_of(self).masked

        def text() -> str:
            return self._text(place, self.payloads.record(place))

        title = f"{self.metrics.session.files[place.source].server} at byte {place.offset:,}"
        return Document(title, lambda limit: payload(laid_out(text()), mask, limit), place, text)

    def action_side_lines(self) -> None:
        self._side_only = not self._side_only
        self.rows.count = 0
        self.show(self.metrics)
