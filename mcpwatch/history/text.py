"""History as text for a terminal. Columns are padded here, since rich takes longer than the query does."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from rich.cells import cell_len, set_cell_size

from mcpwatch.history.columns import cautions, columns_of, headline, period_of
from mcpwatch.history.query import Selection, Table, day_of
from mcpwatch.text import UNKNOWN, counted, date_and_time, number, one_line, percent

if TYPE_CHECKING:
    from mcpwatch.history.around import Around, Pair, Side
    from mcpwatch.history.changes import Change

MIN_NAME_WIDTH = 12
MAX_TOOLS_LISTED = 12  # for one change


def table_lines(table: Table, selection: Selection, width: int) -> Iterator[str]:
    filters = [f"{name} {' or '.join(own)}" for name, own in selection.patterns.items() if own]
    yield one_line(" · ".join([period_of(selection), *filters, counted(table.total.sessions, "session")]))
    yield " · ".join(headline(table))
    yield ""
    columns = [column for column in columns_of(table) if column.min_width <= width]
    rows = [[row.key, *(column.text(row) for column in columns)] for row in (*table.rows, table.total)]
    heading, rule, *lines, total = aligned([table.by, *(column.title for column in columns)], rows, width)
    yield from (heading, rule, *lines, rule, total)
    yield from cautions(table)
    if table.kept:
        yield f"Includes {counted(table.kept, 'session')} whose files are gone, as last counted."


def change_lines(changes: Sequence["Change"], most: int | None = None) -> Iterator[str]:
    for change in changes:
        yield one_line(f"▲ {date_and_time(change.time)}  {change.title}")
        for tool in change.tools[:most]:
            sizes = [number(size) for size in (tool.tokens_before, tool.tokens_after) if size is not None]
            yield one_line(
                f"    {tool.tool}: {tool.description}" + (f" ({' → '.join(sizes)} tokens)" if sizes else "")
            )
        if most and len(change.tools) > most:
            yield f"    and {len(change.tools) - most:,} more; `mcpwatch history --changes` lists them all"


AROUND_COLUMNS: Sequence[tuple[str, Callable[["Side"], str]]] = (
    ("calls", lambda side: number(side.row.calls)),
    ("tokens\nper call", lambda side: number(side.size_per_call)),
    ("1st attempt", lambda side: percent(side.row.first_attempt_success)),
    ("menu tokens\nper request", lambda side: number(side.menu_per_request)),
)


def around_heading(around: "Around") -> str:
    before, after = (counted(count, "session") for count in around.sessions)
    moment = date_and_time(around.moment).removesuffix(" 00:00")
    first, last = day_of(around.selection.since), day_of(min(time.time(), around.selection.until - 1))
    return f"Before {moment}: {before} since {first}.\nAfter it: {after} until {last}."


def around_table(around: "Around", width: int) -> list[str]:
    """A tool that was called in neither period shows only in its server's menu."""
    pairs = [pair for pair in around.pairs if pair.tool is None or _was_called(pair)]
    rows = [[f"  {pair.tool}" if pair.tool else pair.server] for pair in pairs]
    for _, text in AROUND_COLUMNS:
        cells = [[text(side) if side else UNKNOWN for side in (pair.before, pair.after)] for pair in pairs]
        widest = max((len(after) for _, after in cells), default=0)
        for row, (before, after) in zip(rows, cells, strict=True):
            row.append(f"{before} → {after:>{widest}}")
    titles = [
        title.rpartition("\n") for title in ("server and tool", *(title for title, _ in AROUND_COLUMNS))
    ]
    upper, rule, lower, *lines = aligned(
        [each[0] for each in titles], [[each[2] for each in titles], *rows], width
    )
    return [upper, lower, rule, *lines]


def _was_called(pair: "Pair") -> bool:
    return any(side and side.row.calls for side in (pair.before, pair.after))


def aligned(heading: list[str], rows: list[list[str]], width: int) -> list[str]:
    """The heading, a rule and the rows. Only the first column, which holds names, is ever cut."""
    lines = [[one_line(cell) for cell in row] for row in (heading, *rows)]
    names, *widths = (max(map(cell_len, column)) for column in zip(*lines, strict=True))
    gap = 2 if names + sum(widths) + 2 * len(widths) <= width else 1
    names = min(names, max(MIN_NAME_WIDTH, width - sum(widths) - gap * len(widths)))
    padded = []
    for name, *figures in lines:
        first = (
            set_cell_size(name, names) if cell_len(name) <= names else f"{set_cell_size(name, names - 1)}…"
        )
        padded.append((first + "".join(map(str.rjust, figures, (each + gap for each in widths)))).rstrip())
    return [padded[0], "─" * max(map(cell_len, padded)), *padded[1:]]
