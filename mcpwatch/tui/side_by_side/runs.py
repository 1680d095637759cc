"""Which run of each arm is on screen, and following those that are still live."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from mcpwatch.compare.arms import session_of
from mcpwatch.compare.runs import Arm
from mcpwatch.metrics.session import MetricsCache, metrics_of
from mcpwatch.metrics.summarize import summarize
from mcpwatch.metrics.summary import SessionSummary
from mcpwatch.sessions.loader import SessionLoader
from mcpwatch.sessions.store import SessionStore
from mcpwatch.tui.side_by_side.side import Side
from mcpwatch.tui.side_by_side.task_picker import tasks_of


@dataclass
class OpenRun:
    """A run whose session is loaded. `place` is its arm's place among all the arms."""

    place: int
    name: str
    run: SessionSummary
    loader: SessionLoader
    cache: MetricsCache = field(default_factory=MetricsCache)

    def summary(self) -> SessionSummary:
        """As it stands now. For a live run this takes a while, and any thread may ask."""
        session, run = self.loader.session, self.run
        if session is None or self.loader.files is None:
            return run
        now = summarize(metrics_of(session))
        return replace(now, arm=self.name, task=run.task, run=run.run, verdict=run.verdict or now.verdict)


class ChosenRuns:
    """One task, and one run of it in each arm."""

    def __init__(self, arms: Sequence[Arm], task: str | None) -> None:
        self.arms = arms
        self.tasks = tasks_of(arms)
        self.task = task if task in self.tasks else next(iter(self.tasks))
        self.run_index = 0
        self.open: list[OpenRun] = []
        self.absent: list[str] = []  # a note on each arm that has nothing to show

    @property
    def run_count(self) -> int:
        return max(map(len, self.tasks[self.task]))

    def load(self, store: SessionStore) -> None:
        for each in self.open:
            each.loader.close()
        self.open, self.absent = [], []
        for place, (arm, runs) in enumerate(zip(self.arms, self.tasks[self.task], strict=True)):
            run = runs[min(self.run_index, len(runs) - 1)] if runs else None
            if run and (session := session_of(store, run)):
                self.open.append(OpenRun(place, arm.name, run, store.follow(session)))
            else:
                self.absent.append(f"{arm.name}: {'files gone' if run else 'no run'}")

    def sides(self) -> list[Side]:
        return [
            Side(each.place, each.name, each.run, session, each.cache)
            for each in self.open
            if (session := each.loader.session)
        ]

    def current_arms(self) -> list[Arm]:
        """Every run of every arm, with the live ones on screen brought up to date."""
        live = {(each.place, each.run.id): each for each in self.open if each.loader.files}

        def current(place: int, run: SessionSummary) -> SessionSummary:
            followed = live.get((place, run.id))
            return replace(followed.summary(), task=run.task) if followed else run

        return [
            Arm(arm.name, [current(place, run) for run in arm.runs]) for place, arm in enumerate(self.arms)
        ]
