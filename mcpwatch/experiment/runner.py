"""Run the cells of an experiment that are not complete yet."""

import shutil
import tempfile
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path

import anyio

from mcpwatch.errors import UserError, innermost
from mcpwatch.experiment.attempt import TIMED_OUT, Attempt, definition_of
from mcpwatch.experiment.caps import Cap
from mcpwatch.experiment.plan import Cell, Experiment
from mcpwatch.experiment.results import INTERRUPTED, Record, Results
from mcpwatch.experiment.workspace import fixture_of
from mcpwatch.folders import make_private_folder
from mcpwatch.sessions.store import SessionStore

MAX_FAILURES_IN_A_ROW = 3


class Runner:
    """Schedules an experiment's cells within its caps, and holds the state that the progress table shows."""

    def __init__(self, experiment: Experiment, results: Results, store: SessionStore) -> None:
        self.experiment, self.results, self.store = experiment, results, store
        self.running: set[Cell] = set()
        self.partial: dict[Cell, Record] = {}  # since this command started
        self.stopped: str | None = None  # why it did not start every cell
        self._fixtures = {name: fixture_of(task, results.folder) for name, task in experiment.tasks.items()}
        self._failures_in_a_row = 0
        # Homes hold keys, so they go in the private data folder. Workspaces go outside any project, because
        # an agent reads the instruction files of the folders above it.
        self._homes, self._workspaces = store.folder / "homes", Path(tempfile.gettempdir()).resolve()
        self._prefix = f"mcpwatch-{sha256(bytes(results.folder)).hexdigest()[:8]}-"
        self._read_results()

    @property
    def waiting(self) -> list[Cell]:
        return [cell for cell in self.experiment.cells if cell not in self.complete]

    def run(self, jobs: int, caps: list[Cap], on_change: Callable[[Cell], None]) -> None:
        """`on_change` is called as each cell starts and as it ends."""
        with self.results.locked():
            self._read_results()
            self._clean_up_after_kill()
            self.results.list_runs(self.experiment, self.complete)
            try:
                anyio.run(self._run_cells, jobs, caps, on_change)
            except BaseExceptionGroup as errors:
                raise innermost(errors) from None

    def _read_results(self) -> None:
        self.results.check_list()
        self.complete = self.results.complete(self.experiment.cells)
        self.attempts = self.results.attempts()
        for cell, record in self.complete.items():
            if record.definition != definition_of(self.experiment, cell, self._fixtures[cell.task].version):
                raise UserError(
                    f"The agent, the arm {cell.arm} or the task {cell.task} has changed since "
                    f"{self.results.folder_of(cell)} was run, and old and new runs must not be mixed. "
                    "Delete the folders of what changed, or start afresh with -o FOLDER."
                )

    def _clean_up_after_kill(self) -> None:
        for cell in self.waiting:
            if self.results.folder_of(cell).exists():
                # Its files may still hold credentials, so only a record of the attempt is kept.
                shutil.rmtree(self.results.folder_of(cell))
                self.results.folder_of(cell).mkdir()
                self._save(self._attempt(cell).record)
        for parent in (self._homes, self._workspaces):
            for leftover in parent.glob(f"{self._prefix}*"):
                shutil.rmtree(leftover, ignore_errors=True)

    async def _run_cells(self, jobs: int, caps: list[Cap], on_change: Callable[[Cell], None]) -> None:
        async with anyio.create_task_group() as tasks:
            for cell in self.waiting:
                while self.running and (len(self.running) >= jobs or self._reason_to_stop(caps)):
                    self._cell_ended = anyio.Event()
                    await self._cell_ended.wait()
                if reason := self._reason_to_stop(caps):
                    self.stopped = reason
                    break
                self._cell_ended = anyio.Event()
                self.running.add(cell)
                on_change(cell)
                tasks.start_soon(self._run_cell, cell, on_change)

    def _reason_to_stop(self, caps: list[Cap]) -> str | None:
        if self._failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
            return f"Stopped after {MAX_FAILURES_IN_A_ROW} cells in a row failed to run."
        return next(
            filter(None, (cap.reason_to_stop(self.attempts, len(self.running)) for cap in caps)), None
        )

    def _attempt(self, cell: Cell) -> Attempt:
        return Attempt(
            self.experiment, cell, self.results.folder_of(cell), self._fixtures[cell.task], self.store
        )

    async def _run_cell(self, cell: Cell, on_change: Callable[[Cell], None]) -> None:
        attempt = self._attempt(cell)
        record = attempt.record
        try:
            self.results.folder_of(cell).mkdir(parents=True)
            make_private_folder(self._homes)
            with self._scratch(self._homes) as home, self._scratch(self._workspaces) as parent:
                workspace = Path(parent, cell.task)  # screens show a session's folder as its project
                workspace.mkdir()
                await attempt.run(Path(home), workspace)
        except (UserError, OSError) as error:
            record.note = str(error)
        finally:
            self.running.remove(cell)
            self._cell_ended.set()
            self._save(record)
            if record.state == "complete":
                self._failures_in_a_row = 0
                self.complete[cell] = record
            else:
                self._failures_in_a_row += not (record.note or "").startswith((TIMED_OUT, INTERRUPTED))
                self.partial[cell] = record
            self.results.list_runs(self.experiment, self.complete)
            on_change(cell)

    def _save(self, record: Record) -> None:
        self.attempts.append(record)
        self.results.save(record)

    def _scratch(self, parent: Path) -> "tempfile.TemporaryDirectory[str]":
        return tempfile.TemporaryDirectory(prefix=self._prefix, dir=parent, ignore_cleanup_errors=True)
