"""An experiment's results folder: ARM/TASK/run-N for each cell, and runs.csv, which lists them."""

import csv
import io
import itertools
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import msgspec
import tomli_w
from msgspec import Struct

from mcpwatch.compare import runs_csv
from mcpwatch.errors import UserError
from mcpwatch.experiment.plan import Cell, Experiment
from mcpwatch.files import read_toml, write_atomically
from mcpwatch.folders import make_private_folder
from mcpwatch.recording import format, liveness

FORMAT_VERSION = 1
RECORD = "cell.toml"
PARTIAL = ".partial"
OUTDATED = ".outdated"
CELL_PATH = re.compile(r"(?!\.\./)[^/]+/[^/]+/run-\d+(?:\.partial-\d+)?")
INTERRUPTED = "interrupted"
ENDPOINT_FAULT = "the model's endpoint"  # how the note starts


class Record(Struct, kw_only=True, omit_defaults=True):
    """The outcome of one attempt, in cell.toml. It is written last, so a cell without one was cut short."""

    format: int
    arm: str
    task: str
    run: int
    state: Literal["complete", "partial"]
    verdict: Literal["pass", "fail"] | None = None
    note: str | None = None  # why it is partial, has failed, or has no verdict
    failure: str | None = None  # how the agent crashed, timed out or met a limit
    scores: dict[str, float] = {}
    seconds: float | None = None
    tokens: int | None = None  # the provider's, or else MCP tokens
    cost: float | None = None
    has_workspace: bool = False  # whether what it changed there was kept
    definition: str = ""  # with the next two, `changes.Digests`
    sources: str = ""
    scoring: str = ""
    versions: dict[str, Any] = {}
    commands: dict[str, Any] = {}

    @property
    def cell(self) -> Cell:
        return Cell(self.arm, self.task, self.run)


class Results:
    """Reads and writes one results folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.runs_csv = folder / runs_csv.EXPERIMENT_LIST
        if folder.is_dir() and any(folder.iterdir()) and not (folder / runs_csv.EXPERIMENT_LOCK).exists():
            raise UserError(f"{folder} holds other files. Choose a new folder for the results with -o.")

    def folder_of(self, cell: Cell) -> Path:
        return self.folder / cell.arm / cell.task / f"run-{cell.run}"

    def complete(self, cells: list[Cell]) -> dict[Cell, Record]:
        paths = {cell: self.folder_of(cell) / RECORD for cell in cells}
        records = {cell: _read(path) for cell, path in paths.items() if path.exists()}
        return {cell: record for cell, record in records.items() if record.state == "complete"}

    def attempts(self) -> list[Record]:
        """Everything that was paid for, partial cells included."""
        return [_read(path) for path in sorted(self.folder.glob(f"*/*/run-*/{RECORD}"))]

    @contextmanager
    def locked(self) -> Iterator[None]:
        make_private_folder(self.folder)
        with open(self.folder / runs_csv.EXPERIMENT_LOCK, "ab") as lock:
            try:
                liveness.hold(lock.fileno())
            except (BlockingIOError, PermissionError) as error:
                raise UserError(f"Another mcpwatch is running this experiment in {self.folder}.") from error
            yield

    def save(self, record: Record) -> None:
        cell = record.cell
        _write(self.folder_of(cell) / RECORD, record)
        if record.state == "partial":
            self.set_aside(cell)

    def set_aside(self, cell: Cell, kind: str = PARTIAL) -> None:
        """Keep a partial or outdated cell for people to read, under names that no search for sessions picks up."""
        folder = self.folder_of(cell)
        for path in list(folder.rglob("*")):
            if path.suffix in (format.SUFFIX, ".jsonl"):
                path.rename(f"{path}{kind}")
        names = (f"{folder}{kind}-{number}" for number in itertools.count(1))
        folder.rename(next(name for name in names if not os.path.exists(name)))

    def check_list(self) -> None:
        """Raise if runs.csv cannot be read, and so could not be updated without loss."""
        try:
            self._read_list()
        except UserError as error:
            raise UserError(f"{error} Correct it, or delete it to have it written again.") from error

    def list_runs(
        self,
        experiment: Experiment,
        complete: dict[Cell, Record],
        is_current: Callable[[Record], bool],
        rescored: Record | None = None,
    ) -> None:
        """Bring runs.csv up to date, and keep the verdicts, columns and rows that people have typed into it.

        The baseline comes first. Attempts whose set-up failed are listed, to be counted as partial.
        `rescored` is the former record of a cell that has been scored again.
        """
        arms, cells = list(experiment.arms), set(experiment.cells)
        listed: list[tuple[Cell, Path, str]] = [
            (cell, self.folder_of(cell), record.verdict or "") for cell, record in complete.items()
        ]
        for path in self.folder.glob(f"*/*/run-*{PARTIAL}-*/{RECORD}"):
            record = _read(path)
            is_arms_own = not (record.note or "").startswith((INTERRUPTED, ENDPOINT_FAULT))
            if record.cell in cells and is_arms_own and is_current(record):
                listed.append((record.cell, path.parent, runs_csv.PARTIAL))
        listed.sort(key=lambda row: (arms.index(row[0].arm), row[2] == runs_csv.PARTIAL, row))
        try:
            header, old_rows = self._read_list()
        except UserError:
            return  # someone is editing it; the comparison at the end says what is wrong
        header += [column for column in runs_csv.COLUMNS if column not in header]
        by_path: dict[str, list[list[str]]] = {}
        for row in old_rows:
            row += [""] * (len(header) - len(row))
            by_path.setdefault(posixpath.normpath(row[header.index("path")].replace("\\", "/")), []).append(
                row
            )
        rows = []
        for cell, folder, verdict in listed:
            name = folder.relative_to(self.folder).as_posix()
            new = dict(
                zip(runs_csv.COLUMNS, (name, cell.arm, cell.task, str(cell.run), verdict), strict=True)
            )
            for row in by_path.get(name, []) if rescored and rescored.cell == cell else []:
                if rescored and row[header.index("verdict")] == (rescored.verdict or ""):  # nobody typed it
                    row[header.index("verdict")] = verdict
            rows += by_path.pop(name, []) or [[new.get(column, "") for column in header]]
        for name, others in by_path.items():
            if CELL_PATH.fullmatch(name):
                self._keep_verdict(self.folder / name / RECORD, others[0][header.index("verdict")])
            else:
                rows += others
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([header, *rows])
        write_atomically(self.runs_csv, text.getvalue().encode())

    def _read_list(self) -> tuple[list[str], list[list[str]]]:
        if not self.runs_csv.exists() or not self.runs_csv.stat().st_size:
            return [], []
        header, rows = runs_csv.read_table(self.runs_csv)
        return header, [cells for _line, cells in rows]

    def _keep_verdict(self, path: Path, typed: str) -> None:
        """A cell that has left the experiment leaves the list. Its record keeps the verdict for its return."""
        verdict = runs_csv.VERDICTS.get(typed.lower())
        if verdict in ("pass", "fail") and path.exists() and (record := _read(path)).verdict != verdict:
            _write(path, msgspec.structs.replace(record, verdict=verdict))


def _write(path: Path, record: Record) -> None:
    write_atomically(path, tomli_w.dumps(msgspec.to_builtins(record)).encode())


def _read(path: Path) -> Record:
    table = read_toml(path)
    if isinstance(version := table.get("format"), int) and version > FORMAT_VERSION:
        raise UserError(f"{path} is in format {version}. Upgrade mcpwatch to read it.")
    try:
        return msgspec.convert(table, Record)
    except msgspec.ValidationError as error:
        raise UserError(f"{path} is damaged: {error}. Delete its folder to run that cell again.") from error
