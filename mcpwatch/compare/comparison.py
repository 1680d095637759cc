"""Compare arms with the first. Everything is derived from the runs, every time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mcpwatch.compare.accounting import Accounting, accounting_for
from mcpwatch.compare.runs import Arm, by_task, tool_names
from mcpwatch.compare.totals import ToolTotals, Totals, change, tool_totals, totals_of
from mcpwatch.compare.verdicts import Judgement, Verdict, judge
from mcpwatch.metrics.summary import SessionSummary, tokenizer_of
from mcpwatch.text import counted

PARTIAL = "partial"
REPEATED = "listed twice"
UNSHARED = "task not in every arm"


@dataclass(frozen=True)
class ArmResult(Arm):
    """An arm whose `runs` are those that count."""

    left_out: list[tuple[SessionSummary, str]]  # each with the cause
    totals: Totals
    tasks: dict[str, Totals]  # runs with no task are under ""
    tools: dict[str, ToolTotals]
    change: float | None  # the plain difference in the headline, as a share of the baseline's
    judgement: Judgement

    @property
    def every_run(self) -> list[tuple[SessionSummary, str | None]]:
        return [*((run, None) for run in self.runs), *self.left_out]


@dataclass(frozen=True)
class Comparison:
    arms: list[ArmResult]
    accounting: Accounting
    tokenizer: str

    @property
    def baseline(self) -> ArmResult:
        return self.arms[0]

    @property
    def tasks(self) -> list[str]:
        return sorted({task for arm in self.arms for task in arm.tasks})


def compare(arms: Sequence[Arm]) -> Comparison:
    every_run = [run for arm in arms for run in arm.runs]
    tokenizer, names = tokenizer_of(every_run), tool_names(every_run)
    tasks = _shared_tasks(arms)
    sifted = [_sift(arm, tasks) for arm in arms]
    kept = [arm for arm, _ in sifted]
    accounting = accounting_for(kept)
    totals = [totals_of(arm.runs, accounting) for arm in kept]
    results = [
        ArmResult(
            arm.name,
            arm.runs,
            left_out,
            totals[index],
            {task: totals_of(runs, accounting) for task, runs in sorted(by_task(arm.runs).items())},
            tool_totals(arm.runs, names),
            _change(totals[0], totals[index], kept[0].is_counterfactual or arm.is_counterfactual)
            if index
            else None,
            _doubting_partial_runs(judge(kept[0], arm, accounting), arms[0], arms[index])
            if index
            else Judgement(Verdict.BASELINE, "The other arms are compared with this one."),
        )
        for index, (arm, left_out) in enumerate(sifted)
    ]
    return Comparison(results, accounting, tokenizer)


def _doubting_partial_runs(judgement: Judgement, baseline: Arm, arm: Arm) -> Judgement:
    """A run that times out or crashes is likely one of an arm's worst."""
    before, after = (sum(not run.complete for run in each.runs) for each in (baseline, arm))
    if judgement.p is None or before == after:
        return judgement
    name = arm.name if after > before else baseline.name
    doubt = (
        f"Leaving out {counted(max(before, after), 'partial run')} of {name}, against {min(before, after)} "
        f"in the other arm, may flatter {name}."
    )
    return replace(judgement, reason=f"{judgement.reason} {doubt}")


def _change(before: Totals, after: Totals, is_counterfactual: bool) -> float | None:
    if is_counterfactual:
        return change(before.mcp_tokens_per_run, after.mcp_tokens_per_run)
    if before.judged and after.judged:
        return change(before.tokens_per_completed_task, after.tokens_per_completed_task)
    return change(before.tokens_per_run, after.tokens_per_run)


def _shared_tasks(arms: Sequence[Arm]) -> set[str]:
    """The tasks that every arm ran, not counting an arm that has nothing in common with the baseline."""
    baseline, *others = (set(by_task([run for run in arm.runs if run.complete])) for arm in arms)
    return baseline.intersection(*(tasks for tasks in others if tasks & baseline))


def _sift(arm: Arm, tasks: set[str]) -> tuple[Arm, list[tuple[SessionSummary, str]]]:
    # With no task in common there will be no verdict, but the raw numbers are still shown.
    has_shared = any(run.complete and (run.task or "") in tasks for run in arm.runs)
    kept: dict[object, SessionSummary] = {}
    left_out = []
    for run in arm.runs:
        identity = (run.id, *run.sources)
        if not run.complete:
            left_out.append((run, PARTIAL))
        elif has_shared and (run.task or "") not in tasks:
            left_out.append((run, UNSHARED))
        elif identity in kept:
            left_out.append((run, REPEATED))
        else:
            kept[identity] = run
    return Arm(arm.name, list(kept.values())), left_out
