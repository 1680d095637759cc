"""Set two arms' runs beside each other, task by task."""

from collections.abc import Callable
from dataclasses import dataclass
from math import fsum

from mcpwatch.compare.estimates import Run, Task, task_weight
from mcpwatch.compare.runs import by_task
from mcpwatch.metrics.summary import SessionSummary

Runs = list[SessionSummary]


@dataclass(frozen=True)
class Pairing:
    """The baseline's and an arm's runs of each task that both ran. It is false when there is none."""

    tasks: dict[str, tuple[Runs, Runs]]

    def __bool__(self) -> bool:
        return bool(self.tasks)

    @property
    def before(self) -> Runs:
        return [run for runs, _ in self.tasks.values() for run in runs]

    @property
    def after(self) -> Runs:
        return [run for _, runs in self.tasks.values() for run in runs]

    @property
    def runs(self) -> Runs:
        return self.before + self.after

    @property
    def judged(self) -> "Pairing":
        """Only the runs that passed or failed."""
        return pair(*([run for run in runs if run.judged] for runs in (self.before, self.after)))

    def samples(self, reading: Callable[[SessionSummary], Run]) -> list[Task]:
        return [([*map(reading, old)], [*map(reading, new)]) for old, new in self.tasks.values()]

    def means(self, reading: Callable[[SessionSummary], float]) -> tuple[float, float]:
        """Each arm's mean per run, with every task weighted as in the estimates."""
        weights = [task_weight(len(old), len(new)) for old, new in self.tasks.values()]
        before, after = (
            fsum(
                weight * fsum(map(reading, runs)) / len(runs)
                for weight, runs in zip(weights, arm, strict=True)
            )
            / fsum(weights)
            for arm in zip(*self.tasks.values(), strict=True)
        )
        return before, after


def pair(baseline: Runs, arm: Runs) -> Pairing:
    before, after = by_task(baseline), by_task(arm)
    return Pairing({task: (before[task], after[task]) for task in sorted(before.keys() & after.keys())})


def passed(run: SessionSummary) -> int:
    return int(run.verdict == "pass")
