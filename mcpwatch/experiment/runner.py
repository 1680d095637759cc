"""Run the cells of an experiment that are not complete yet."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

import anyio

from mcpwatch.errors import UserError, innermost
from mcpwatch.experiment.attempt import Attempt
from mcpwatch.experiment.caps import Cap
from mcpwatch.experiment.changes import Changes
from mcpwatch.experiment.plan import Cell, Experiment
from mcpwatch.experiment.results import INTERRUPTED, OUTDATED, Record, Results
from mcpwatch.experiment.workspace import fixture_of
from mcpwatch.folders import make_private_folder
from mcpwatch.sessions.store import SessionStore

MAX_FAILURES_IN_A_ROW = 3


class Runner:
    """Schedules an experiment's cells within its caps, and holds the state that the progress table shows."""

    def __init__(
        self, experiment: Experiment, results: Results, store: SessionStore, rescore: bool = False
    ) -> None:
        """With `rescore`, every kept cell is scored again, and no agent runs."""
        self.rescore = rescore
        self.experiment, self.results, self.store = experiment, results, store
        self.running: set[Cell] = set()
        self.partial: dict[Cell, Record] = {}  # since this command started
        self.stopped: str | None = None  # why it did not start every cell
        self._fixtures = {name: fixture_of(task, results.folder) for name, task in experiment.tasks.items()}
        self._changes = Changes(experiment, lambda task: self._fixtures[task].version)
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
            for cell, record in self.complete.items():
                if not record.sources:  # 0.1.0 kept no such digest, so edits are noticed from now on
                    record.sources = self._changes.digests(cell).sources
                    self.results.save(record)
            self._list_runs()  # first, so that a verdict typed for an outdated cell goes with it
            if not self.rescore:
                for cell in self.outdated:
                    self.results.set_aside(cell, OUTDATED)
                self._clean_up_after_kill()
            try:
                anyio.run(self._score_cells, on_change)
                if not self.rescore:
                    anyio.run(self._run_cells, jobs, caps, on_change)
            except BaseExceptionGroup as errors:
                raise innermost(errors) from None

    def _read_results(self) -> None:
        self.results.check_list()
        self.attempts = self.results.attempts()
        self.complete: dict[Cell, Record] = {}
        self.outdated: list[Cell] = []  # their arm or task has changed, so they run again
        self.to_score: list[Cell] = []
        for cell, record in self.results.complete(self.experiment.cells).items():
            agent, scorer = self.experiment.arms[cell.arm], self.experiment.tasks[cell.task].scorer
            is_stale = not self._changes.is_scored_as_now(record)
            # A scorer may look at what the set-up made or at a server, and those are gone.
            has_lost_state = not self.rescore and (agent.setup or agent.teardown or agent.started)
            can_score = not record.failure and (not scorer or (record.has_workspace and not has_lost_state))
            if not self._changes.is_current(record) or (is_stale and not can_score):
                self.outdated.append(cell)
                continue
            self.complete[cell] = record
            if can_score and (is_stale or self.rescore):
                self.to_score.append(cell)

    def _list_runs(self, rescored: Record | None = None) -> None:
        self.results.list_runs(self.experiment, self.complete, self._changes.is_current, rescored)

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
        folder, digests = self.results.folder_of(cell), self._changes.digests(cell)
        return Attempt(self.experiment, cell, folder, self._fixtures[cell.task], digests, self.store)

    async def _score_cells(self, on_change: Callable[[Cell], None]) -> None:
        for cell in self.to_score:
            attempt, kept = self._attempt(cell), self.complete[cell]
            with self._workspace(cell) as workspace:
                await attempt.score_again(kept, workspace)
            self.complete[cell] = attempt.record
            self.results.save(attempt.record)
            self._list_runs(rescored=kept)
            on_change(cell)

    async def _run_cell(self, cell: Cell, on_change: Callable[[Cell], None]) -> None:
        attempt = self._attempt(cell)
        record = attempt.record
        try:
            self.results.folder_of(cell).mkdir(parents=True)
            make_private_folder(self._homes)
            with self._scratch(self._homes) as home, self._workspace(cell) as workspace:
                await attempt.run(Path(home), workspace)
        except (UserError, OSError) as error:
            record.note = str(error)
        finally:
            self.running.remove(cell)
            self._cell_ended.set()
            if record.state == "partial":
                record.verdict, record.note = None, record.note or INTERRUPTED
            self._save(record)
            if record.state == "complete":
                self._failures_in_a_row = 0
                self.complete[cell] = record
                self._check_agent_starts()
            else:
                self._failures_in_a_row += record.note != INTERRUPTED
                self.partial[cell] = record
            self._list_runs()
            on_change(cell)

    def _check_agent_starts(self) -> None:
        """An agent that has only ever exited before reaching a server is set up wrongly, in every arm."""
        records = list(self.complete.values())
        if len(records) < MAX_FAILURES_IN_A_ROW:
            return
        if all((each.failure or "").startswith("exited") and each.tokens is None for each in records):
            self._failures_in_a_row = MAX_FAILURES_IN_A_ROW
            for record in records:
                record.state, record.verdict, record.failure = "partial", None, None
                self.partial[record.cell] = self.complete.pop(record.cell)
                self.results.save(record)

    @contextmanager
    def _workspace(self, cell: Cell) -> Iterator[Path]:
        with self._scratch(self._workspaces) as parent:
            workspace = Path(parent, cell.task)  # screens show a session's folder as its project
            workspace.mkdir()
            yield workspace

    def _save(self, record: Record) -> None:
        self.attempts.append(record)
        self.results.save(record)

    def _scratch(self, parent: Path) -> "tempfile.TemporaryDirectory[str]":
        return tempfile.TemporaryDirectory(prefix=self._prefix, dir=parent, ignore_cleanup_errors=True)
