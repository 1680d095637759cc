"""Read a list of runs, as a spreadsheet saves it."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mcpwatch.errors import UserError
from mcpwatch.files import read_text

SUFFIXES = (".csv", ".tsv")
EXPERIMENT_LOCK = ".mcpwatch-experiment"  # in an experiment's results folder, beside its list
EXPERIMENT_LIST = "runs.csv"
COLUMNS = ("path", "arm", "task", "run", "verdict")
PARTIAL = "partial"  # in place of a verdict: the run broke off, so its files are not read
VERDICTS = {
    PARTIAL: PARTIAL,
    **dict.fromkeys(("pass", "passed", "true", "yes", "y", "1"), "pass"),
    **dict.fromkeys(("fail", "failed", "false", "no", "n", "0"), "fail"),
    **dict.fromkeys(("", "-", "—", "n/a", "na", "none", "null"), ""),
}


class Listed(NamedTuple):
    """A row of a runs CSV."""

    line: int
    path: str  # of a file or folder, or else a session id
    labels: dict[str, str]  # only those that the row fills in

    @property
    def is_partial(self) -> bool:
        return self.labels.get("verdict") == PARTIAL


def read_runs_csv(path: Path) -> list[Listed]:
    header, rows = read_table(path)
    spellings: dict[tuple[str, str], str] = {}
    listed = []
    for line, cells in rows:
        row = dict.fromkeys(COLUMNS, "") | dict(zip(header, cells, strict=False))
        if [cell.lower() for cell in cells] == header:
            continue
        if any(cells[len(header) :]):
            raise UserError(
                f"{path}, line {line}: there are more cells than columns. Quote the cell that was split."
            )
        if not (row["path"] and row["arm"]):
            raise UserError(f"{path}, line {line}: the {'arm' if row['path'] else 'path'} is missing.")
        if (verdict := VERDICTS.get(_folded(row["verdict"]))) is None:
            raise UserError(
                f"{path}, line {line}: the verdict is {row['verdict']!r}. Write pass or fail, or nothing."
            )
        labels = {
            # "Base" and "base" are one arm, spelt as it was first.
            **{
                key: spellings.setdefault((key, _folded(row[key])), " ".join(row[key].split()))
                for key in ("arm", "task")
            },
            "run": re.sub(r"(?<=\d)[.,]0+$", "", row["run"]),
            "verdict": verdict,
        }
        filled = {key: value for key, value in labels.items() if value}
        listed.append(Listed(line, _resolve(row["path"], path.parent), filled))
    if not listed:
        raise UserError(f"{path} lists no runs.")
    return listed


def partial_cells(path: Path) -> list[Listed]:
    """The attempts that broke off in an experiment's results folder, or in a part of one.

    They load as no session, so only the experiment's list tells of them.
    """
    path = Path(os.path.abspath(path))
    rows = []
    if folder := next(
        (each for each in (path, *path.parents) if os.path.exists(each / EXPERIMENT_LOCK)), None
    ):
        with suppress(UserError):  # it lists nothing until a cell has ended
            rows = read_runs_csv(folder / EXPERIMENT_LIST)
    return [row for row in rows if row.is_partial and Path(row.path).is_relative_to(path)]


def read_table(
    path: Path, required: Sequence[Sequence[str]] = (("path",), ("arm",)), columns: Sequence[str] = COLUMNS
) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header, and the rows under it that are not blank. The header tells the separator.

    Each of the `required` columns is given by the names that it may have.
    """
    text = read_text(path)
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise UserError(f"{path}, line {reader.line_num}: {error}.") from error
        for index, (_, cells) in enumerate(rows):
            header = [cell.lower() for cell in cells]
            if all(set(names) & set(header) for names in required):
                if twice := [column for column in columns if header.count(column) > 1]:
                    raise UserError(f"{path} has two columns called {twice[0]}.")
                return header, [row for row in rows[index + 1 :] if any(row[1])]
    wanted = f"column{'s' if required[1:] else ''} {' and '.join(names[0] for names in required)}"
    raise UserError(f"{path} has no header row with the {wanted}. Expected: {','.join(columns)}")


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")


def _resolve(written: str, folder: Path) -> str:
    path = folder / os.path.expanduser(written.replace("\\", "/"))
    is_id = (
        re.fullmatch(r"[\w-]+(\.\d+)?", written) and not os.path.exists(path) and not os.path.exists(written)
    )
    return written if is_id else str(path)
