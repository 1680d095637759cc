"""A comparison as tables for a terminal."""

from collections.abc import Iterator
from itertools import cycle, groupby
from string import ascii_uppercase

from rich.cells import cell_len
from rich.console import RenderableType
from rich.text import Text

from mcpwatch.charts import AXIS, scatter
from mcpwatch.compare.render.view import Plot, Sheet, View
from mcpwatch.terminal import table

TOOLS_SHOWN = 10
WIDEST_NAME = 36
WIDEST_TITLE = 16  # an arm's name is folded past this
GAP = 2
PLOT_WIDTH, PLOT_HEIGHT = 60, 8
VERDICT_STYLES = {"saving": "green", "costlier": "red", "regression": "red", "mixed": "yellow"}


def comparison_tables(view: View, width: int) -> Iterator[RenderableType]:
    yield Text(view.title, "bold")
    yield Text(view.basis, "dim")
    yield from _tables(view.arms._replace(title=""), width)
    for ruling in view.rulings:
        yield ""
        yield Text.assemble(
            f"{ruling.arm}: ", (ruling.verdict, VERDICT_STYLES.get(ruling.verdict, "")), style="bold"
        )
        yield Text(ruling.reason)
    if view.warnings:
        yield ""
        yield from (Text(f"! {warning}", "yellow") for warning in view.warnings)
    if len(view.tasks.rows) > 1:
        yield from _tables(view.tasks, width)
    if view.tools.rows:
        yield from _tables(view.tools._replace(rows=view.tools.rows[:TOOLS_SHOWN]), width)
    if len(view.tools.rows) > TOOLS_SHOWN:
        yield Text(f"and {len(view.tools.rows) - TOOLS_SHOWN:,} more; --json has them all", "dim")
    if len(view.plot.points) > 1:
        yield from ("", Text(f"{view.plot.title}: {view.plot.cost_title}", "bold"))
        yield _plot(view.plot, min(PLOT_WIDTH, width - 8))


def _tables(sheet: Sheet, width: int) -> Iterator[RenderableType]:
    """Arms that do not fit go in another table below, so no figure is ever cut short."""
    titles = list(sheet.columns)
    arms = [
        [*group]
        for _, group in groupby(range(1, len(titles)), lambda index: titles[index].partition("\n")[0])
    ]
    for index in (index for arm in arms for index in arm[1:]):
        titles[index] = titles[index].partition("\n")[2]  # an arm is named once, over its first column
    widths = [
        max(
            min(WIDEST_TITLE, max(map(cell_len, title.split("\n")))),
            *(cell_len(row.cells[index]) for row in sheet.rows),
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
        if sheet.title and page is pages[0]:
            yield Text(sheet.title, "bold")
        made = table(*(titles[index] for index in page))
        for column, index in zip(made.columns, page, strict=True):
            column.max_width, column.no_wrap, column.overflow = widths[index], False, "fold"
        for row in sheet.rows:
            made.add_row(*(Text(row.cells[index]) for index in page), style="bold" if row.headline else None)
        yield made


def _plot(plot: Plot, width: int) -> Text:
    """A letter for each arm, and a key."""
    marked = list(zip(cycle(ascii_uppercase), plot.points, strict=False))
    points = [(point.cost, point.completion, (mark, ""), "") for mark, point in marked]
    dearest = plot.write_cost(max(point.cost for point in plot.points))
    chart = (
        "".join(text for text, _ in line).rstrip() for line in scatter(points, dearest, width, PLOT_HEIGHT)
    )
    key = (f"{'':{AXIS}}{mark} {point.arm}: {point.label}" for mark, point in marked)
    return Text("\n".join([*chart, *key]))
