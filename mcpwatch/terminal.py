"""The look that the commands' tables share."""

from rich import box
from rich.console import Console
from rich.table import Table


def console(stderr: bool = False) -> Console:
    """Strings are printed as they are, so recorded text never becomes markup."""
    return Console(markup=False, emoji=False, highlight=False, stderr=stderr)


def table(*columns: str, left: int = 1) -> Table:
    """The first `left` columns hold names, and the rest numbers, which are never cut short."""
    made = Table(
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )
    for index, column in enumerate(columns):
        if index < left:
            made.add_column(column, overflow="fold")
        else:
            made.add_column(column, justify="right", no_wrap=True)
    return made
