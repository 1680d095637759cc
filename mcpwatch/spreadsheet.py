"""Write CSV in which recorded text stays text."""

from collections.abc import Iterable

from mcpwatch.text import printable

MAX_CELL_LENGTH = 32_000  # a spreadsheet spills a longer cell into the rows below
FORMULA_SIGNS = tuple("=+-@＝＋－＠")


def csv_line(values: Iterable[object]) -> bytes:
    """Not by the csv module, which goes letter by letter and is slow on payloads."""
    cells = [
        _text_cell(value) if isinstance(value, str) else "" if value is None else str(value).lower()
        for value in values
    ]
    return (",".join(cells) + "\r\n").encode()


def _text_cell(value: str) -> str:
    """All text is quoted, so that a spreadsheet which splits at semicolons cannot find a formula inside it."""
    text = value if value.isprintable() else printable(value)
    if len(text) > MAX_CELL_LENGTH:
        text = f"{text[:MAX_CELL_LENGTH]}… [{len(text) - MAX_CELL_LENGTH:,} more characters]"
    guard = "'" if text.lstrip().startswith(FORMULA_SIGNS) else ""
    return '"' + guard + text.replace('"', '""') + '"'
