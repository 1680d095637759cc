"""Read tasks from a CSV or a JSON Lines file, each as the table that the experiment file would hold."""

import difflib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from mcpwatch.compare.runs_csv import read_table
from mcpwatch.errors import UserError
from mcpwatch.files import read_json_lines

Table = dict[str, Any]

LISTS = ("must_call", "must_not_call")
NUMBERS = ("max_calls", "timeout")
GROUPED_OR_DECIMAL = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
KEYS = ("name", "prompt", "answer", "answer_pattern", "fixture", "commit", "scorer", *LISTS, *NUMBERS)
OTHER_NAMES = {"id": "name", "question": "prompt", "expected": "answer", "expected_answer": "answer"}


def read_tasks(path: Path) -> list[tuple[int, Table]]:
    """Each task with its line. Empty values and other columns, such as notes, are left out."""
    rows = _csv_rows(path) if path.suffix.lower() in (".csv", ".tsv") else read_json_lines(path)
    tasks = [(line, _task(row, f"{path}, line {line}")) for line, row in rows]
    if not tasks:
        raise UserError(f"{path} lists no tasks.")
    return tasks


def _csv_rows(path: Path) -> Iterator[tuple[int, Table]]:
    header, rows = read_table(path, [("prompt", "question")], KEYS)
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise UserError(
                f"{path}, line {line}: there are more cells than columns. Quote the cell that was split."
            )
        if [cell.lower() for cell in cells] != header:
            yield line, dict(zip(header, cells, strict=False))


def _task(row: Table, where: str) -> Table:
    task: Table = {}
    row = {re.sub(r"[\s-]+", "_", written.strip().lower()): value for written, value in row.items()}
    for key, value in row.items():
        if key in OTHER_NAMES and OTHER_NAMES[key] not in row:
            key = OTHER_NAMES[key]
        if key not in KEYS:
            if close := difflib.get_close_matches(key, [each for each in KEYS if each not in row], 1, 0.82):
                raise UserError(f"{where}: {key} is not a key of a task. Did you mean {close[0]}?")
        elif value is not None and value != "":
            if key in NUMBERS and isinstance(value, str) and GROUPED_OR_DECIMAL.fullmatch(value):
                raise UserError(
                    f"{where}: the {key} {value} could be a decimal, or have a thousands separator. "
                    f"Write {re.sub('[.,]', '', value)}, or use fewer decimals."
                )
            task[key] = _typed(key, value)
    return task


def _typed(key: str, value: Any) -> Any:
    """A spreadsheet has only text. What does not convert is left for the check of the task to name."""
    if key == "name" and isinstance(value, int):
        return str(value)
    if key in LISTS and isinstance(value, str):
        return re.findall(r"[^\s,;]+", value)
    if key in NUMBERS and isinstance(value, str):
        with suppress(ValueError):
            value = json.loads(value)
    return int(value) if key in NUMBERS and isinstance(value, float) and value.is_integer() else value
