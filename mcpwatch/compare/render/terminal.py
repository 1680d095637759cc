"""A comparison as text and tables for a terminal."""

from collections.abc import Iterator
from itertools import groupby

from rich.cells import cell_len
from rich.console import RenderableType
from rich.text import Text

from mcpwatch.compare.render.view import Table, View
from mcpwatch.terminal import table

TOOLS_SHOWN = 10
DEFINITIONS_SHOWN = 30
WIDEST_NAME = 36
WIDEST_TITLE = 16  # an arm's name is folded past this
GAP = 2
ANSWER_STYLES = {"better": "green", "worse": "red"}


def comparison_tables(view: View, width: int) -> Iterator[RenderableType]:
    yield Text(view.sentence, "bold")
    for result in view.results:
        if result is not view.results[0]:
            yield from ("", "", Text(result.sentence, "bold"))
        yield from map(Text, result.cautions)
        for each in (result.answers, result.why, _first_rows(result.definitions, DEFINITIONS_SHOWN)):
            if each.rows:
                yield from ("", _whole(each))
        yield from _rest(result.definitions, DEFINITIONS_SHOWN)
    if view.warnings:
        yield ""
        yield from (Text(f"! {warning}", "yellow") for warning in view.warnings)
    yield from _by_arm(view.arms._replace(title=""), width)
    if len(view.tasks.rows) > 1:
        yield from _by_arm(view.tasks, width)
    if view.tools.rows:
        yield from _by_arm(_first_rows(view.tools, TOOLS_SHOWN), width)
        yield from _rest(view.tools, TOOLS_SHOWN)
    yield ""
    yield from (Text(line, "dim") for line in (*view.setup, view.basis))


def _first_rows(source: Table, count: int) -> Table:
    return source._replace(rows=source.rows[:count])


def _rest(source: Table, shown: int) -> Iterator[Text]:
    if len(source.rows) > shown:
        yield Text(f"and {len(source.rows) - shown:,} more; --json has them all", "dim")


def _whole(source: Table) -> RenderableType:
    made = table(*source.columns, left=source.left)
    for row in source.rows:
        name, *cells = row.cells
        styled = (Text(cell, ANSWER_STYLES.get(cell, "")) for cell in cells)
        made.add_row(Text(name), *styled, style="bold" if row.headline else None)
    return made


def _by_arm(source: Table, width: int) -> Iterator[RenderableType]:
    """Arms that do not fit go in another table below, so no figure is ever cut short."""
    titles = list(source.columns)
    arms = [
        [*group]
        for _, group in groupby(range(1, len(titles)), lambda index: titles[index].partition("\n")[0])
    ]
    for index in (index for arm in arms for index in arm[1:]):
        titles[index] = titles[index].partition("\n")[2]  # an arm is named once, over its first column
    widths = [
        max(
            min(WIDEST_TITLE, max(map(cell_len, title.split("\n")))),
            *(cell_len(row.cells[index]) for row in source.rows),
        )
        for index, title in enumerate(titles)
    ]
    widths[0] = min(widths[0], WIDEST_NAME, width // 2)
    pages: list[list[int]] = []
    for arm in arms:
        if not pages or sum(widths[index] + GAP for index in pages[-1] + arm) - GAP > width:
            pages.append([0])
        pages[-1] += arm
    for page in pages:
        yield ""
        if source.title and page is pages[0]:
            yield Text(source.title, "bold")
        made = table(*(titles[index] for index in page))
        for column, index in zip(made.columns, page, strict=True):
            column.max_width, column.no_wrap, column.overflow = widths[index], False, "fold"
        for row in source.rows:
            made.add_row(*(Text(row.cells[index]) for index in page), style="bold" if row.headline else None)
        yield made
