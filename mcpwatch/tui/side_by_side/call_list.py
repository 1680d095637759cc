"""The list of calls, with a column under each arm's card."""

from collections import Counter
from collections.abc import Sequence

from mcpwatch.errors import BadRecord
from mcpwatch.jsontext import compact, parse_json
from mcpwatch.model import Call, Outcome
from mcpwatch.text import counted, money, number, short_number, stopwatch
from mcpwatch.tui.base import app_of
from mcpwatch.tui.drawing import Cell, Line, Span, call_name, fit, spread, status_of, width_of
from mcpwatch.tui.side_by_side.aligned import AlignedCalls
from mcpwatch.tui.side_by_side.timeline import ByCalls, Entry, Timeline
from mcpwatch.tui.widgets.rows import Column, Rows

ONE_LINE = 56  # in a narrower column, a call's arguments take a second line
WIDE = 84  # a column this wide has room for the server's name and for money
DIFFERENCE_WIDTH = 7
MAX_CACHED = 2_000

Arguments = dict[str, str]  # each value as JSON


class CallList(Rows):
    """Draws a timeline's entries, each call as it stood at the playhead."""

    def __init__(self) -> None:
        super().__init__([Column("")], lambda row: self.cells_at(row, 0))
        self._timeline: Timeline = ByCalls(AlignedCalls([]), ())
        self._sides: Sequence[int] = ()
        self._timestamps: Sequence[float] = ()
        self._arguments: dict[tuple[int, int, bool], Arguments] = {}
        self._folds: dict[tuple[Entry, int], tuple[int | None, str]] = {}

    def set_moment(self, timeline: Timeline, sides: Sequence[int], timestamps: Sequence[float]) -> None:
        """`sides` are those on screen. There is a timestamp for every side."""
        if timeline.aligned is not self._timeline.aligned or len(self._arguments) > MAX_CACHED:
            self._arguments, self._folds = {}, {}
        self._timeline, self._sides, self._timestamps = timeline, sides, timestamps

    @property
    def _room(self) -> int:
        """About each column's width. What a column shows goes by this, so that all of them agree."""
        return self.outer_size.width // len(self._sides) - 4

    def centre_on(self, row: int) -> None:
        """Put the cursor there, with the calls around it in view."""
        self.show(self.count, row + self.page_height // 2)
        self.show(self.count, row - (self.page_height - 1) // 2)
        self.show(self.count, row)

    def cells_at(self, row: int, line: int) -> Sequence[Cell]:
        """Each column starts under the left border of its card."""
        entry, count, total = self._timeline.entries[row], len(self._sides), self.outer_size.width
        edges = [0, *(total * place // count - 2 for place in range(1, count)), self.width_of("") + 1]
        drawn: Line = []
        for place, side in enumerate(self._sides):
            width = edges[place + 1] - edges[place] - 1
            if place:
                drawn += [(" ", ""), self._divider(entry, side, line), (" ", "")]
                width -= 2
            drawn += fit(self._cell(entry, side, line, max(1, width)), max(1, width))
        return [drawn]

    def _divider(self, entry: Entry, side: int, line: int) -> Span:
        is_marked = line == 0 and entry.side in (None, side) and self._has_ended(entry, 0)
        if is_marked and self._timeline.aligned.differs_from_baseline(entry.row, side):
            return "≠", "bold accent"
        return "│", "border"

    def _has_ended(self, entry: Entry, side: int) -> bool:
        """By calls, a row is compared at once. By time, the other side's call may be still to come."""
        call = self._timeline.aligned.rows[entry.row][side]
        return entry.side is None or call is None or (call.ended or call.started) <= self._timestamps[side]

    def _cell(self, entry: Entry, side: int, line: int, width: int) -> Line:
        if entry.side not in (None, side):
            return []
        call = self._timeline.aligned.rows[entry.row][side]
        if entry.length > 1:
            title, detail, figures, difference = self._fold(entry, side)
        elif call:
            title, detail, figures, difference = self._call(entry, side, call, width)
        elif side and self._timeline.aligned.rows[entry.row][0]:
            title, detail, figures, difference = (
                [("  no call", "muted")],
                [],
                [],
                self._difference(entry, side),
            )
        else:
            return []
        if self.row_height == 1:
            right = [*figures, *fit(difference, DIFFERENCE_WIDTH, right=True)] if side else figures
            return spread([*title, ("  ", ""), *detail], right, width)
        if call is None:
            return [] if line else spread(title, difference, width)
        if line == 0:
            return spread(title, figures, width)
        return spread([("  ", ""), *detail], difference, width) if difference[0] else [("  ", ""), *detail]

    def _call(self, entry: Entry, side: int, call: Call, width: int) -> tuple[Line, Line, Line, Span]:
        aligned, timestamp = self._timeline.aligned, max(self._timestamps[side], call.started)
        now, room = call.as_of(timestamp), self._room
        is_dim = call.kind in ("builtin", "search")
        is_added = call.offset < 0  # by a what-if, so no file holds it
        status, style = ("~ assumed", "muted") if is_added else status_of(now, timestamp)
        symbol, _, word = status.partition(" ")
        is_plain = symbol == "✓"
        title: Line = [(f"{symbol} ", "muted" if is_dim and is_plain else style)]
        with_server = aligned.has_twin_tools or room >= (WIDE if self.row_height == 1 else ONE_LINE)
        title += [
            (text, "muted italic" if is_dim else own) for text, own in call_name(call, with_server) if text
        ]
        detail: Line = []
        if not is_plain:
            wasted = aligned.wasted_tokens(entry.row, side) if now.is_wasted else 0
            if wasted and (room >= WIDE or (self.row_height > 1 and room >= ONE_LINE - 6)):
                word += f", {short_number(wasted)} wasted"
            fits_beside = width_of(title) + len(word) + 9 <= width
            if fits_beside or self.row_height == 1:
                title.append((f" {word}", style))
            else:
                detail.append((f"{word} ", style))
        if entry.side is not None:
            (title if self.row_height == 1 else detail).insert(
                0, (f"{stopwatch(entry.position)} ", "primary")
            )
        detail += self._argument_spans(entry.row, side, is_dim)
        if now.outcome is Outcome.PENDING and not is_added:
            return title, detail, [], ("", "")
        figures: Line = [(_tokens(aligned.tokens(entry.row, side), room), "muted" if is_dim else "")]
        if room >= WIDE and (cost := aligned.cost(entry.row, side)) is not None:
            figures.append((f"{money(cost):>8}", "muted"))
        return title, detail, figures, self._difference(entry, side)

    def _fold(self, entry: Entry, side: int) -> tuple[Line, Line, Line, Span]:
        tokens, names = self._fold_totals(entry, side)
        title: Line = [
            ("▸ ", "primary"),
            (
                counted(entry.length, "identical call")
                if self._room >= 22
                else f"{entry.length:,} identical",
                "muted",
            ),
        ]
        figures: Line = [(_tokens(tokens, self._room), "muted")]
        if self._room >= WIDE and self._timeline.aligned.cost(entry.row, side) is not None:
            figures.append((" " * 8, ""))
        difference = _difference(self._fold_totals(entry, 0)[0], tokens, "muted") if side else ("", "")
        return title, [(names, "muted")], figures, difference

    def _fold_totals(self, entry: Entry, side: int) -> tuple[int | None, str]:
        """Its tokens, and the tools in it."""
        if (entry, side) not in self._folds:
            aligned = self._timeline.aligned
            tokens = [aligned.tokens(row, side) for row in entry.rows]
            tools = Counter(call.tool for row in entry.rows if (call := aligned.rows[row][side]))
            self._folds[entry, side] = (
                None if None in tokens else sum(filter(None, tokens)),
                ", ".join(
                    f"{tool} ×{count:,}" if count > 1 else tool for tool, count in tools.most_common(8)
                ),
            )
        return self._folds[entry, side]

    def _difference(self, entry: Entry, side: int) -> Span:
        """Not red or green: a call that costs more may be the one that saves three others."""
        aligned = self._timeline.aligned
        if not side or not self._has_ended(entry, 0):
            return "", ""
        style = "accent" if aligned.differs_from_baseline(entry.row, side) else "muted"
        return _difference(aligned.tokens(entry.row, 0), aligned.tokens(entry.row, side), style)

    def _argument_spans(self, row: int, side: int, is_dim: bool) -> Line:
        """Those that differ between the sides come first and stand out, then those that vary from row to row."""
        own = self._arguments_of(row, side)
        rows = self._timeline.aligned.rows
        changed = self._changed(row, side, [(row, each) for each in self._sides])
        varying = self._changed(
            row, side, [(each, side) for each in (row - 1, row + 1) if 0 <= each < len(rows)]
        )
        spans: Line = []
        for name in sorted(own, key=lambda name: (name not in changed, name not in varying)):
            style = "accent" if name in changed and not is_dim else "muted"
            spans += [(f"{name}=" if name else "", "muted"), (f"{own[name]} ", style)]
        return spans

    def _changed(self, row: int, side: int, places: list[tuple[int, int]]) -> set[str]:
        """The arguments that have another value in a call to the same tool at one of these rows and sides."""
        rows, own = self._timeline.aligned.rows, self._arguments_of(row, side)
        call = rows[row][side]
        others = [
            self._arguments_of(*place)
            for place in places
            if call and (other := rows[place[0]][place[1]]) and other.tool == call.tool
        ]
        return {name for name, value in own.items() if any(other.get(name) != value for other in others)}

    def _arguments_of(self, row: int, side: int) -> Arguments:
        app, aligned = app_of(self), self._timeline.aligned
        key, call = (row, side, app.reveals_secrets), aligned.rows[row][side]
        if key not in self._arguments:
            text = aligned.sides[side].payloads.short_arguments(call) if call and call.offset >= 0 else ""
            self._arguments[key] = _split_arguments(app.masked(text))
        return self._arguments[key]


def _split_arguments(text: str) -> Arguments:
    """Masking can leave text that is no longer JSON. That is shown whole, under no name."""
    try:
        arguments = parse_json(text.encode())
    except BadRecord:
        return {"": text}
    return (
        {name: compact(value) for name, value in arguments.items()}
        if isinstance(arguments, dict)
        else {"": text}
    )


def _tokens(tokens: int | None, width: int) -> str:
    return number(tokens) if width >= 34 else short_number(tokens)


def _difference(base: int | None, tokens: int | None, style: str) -> Span:
    if base is None or tokens is None or tokens == base:
        return "", ""
    return f"{'+' if tokens > base else '-'}{short_number(abs(tokens - base))}", style
