"""Compare arms with the first. Everything is derived from the runs, every time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from mcpwatch.compare.accounting import Accounting, accounting_for
from mcpwatch.compare.answers import Answer
from mcpwatch.compare.runs import Arm, by_task, listed_tools, tool_names, with_inferred_tasks
from mcpwatch.compare.totals import ToolTotals, Totals, change, tool_totals, totals_of
from mcpwatch.compare.verdicts import Judgement, Verdict, judge
from mcpwatch.metrics.definitions import DefinitionChange, diff_definitions
from mcpwatch.metrics.summary import SessionSummary, tokenizer_of
from mcpwatch.model import State
from mcpwatch.text import counted, one_line

PARTIAL = "partial"
REPEATED = "listed twice"
UNSHARED = "task not in every arm"


@dataclass(frozen=True)
class ArmResult(Arm):
    """An arm whose `runs` are those that count, with its figures and what is concluded from them."""

    left_out: list[tuple[SessionSummary, str]]  # each with the cause
    totals: Totals
    tasks: dict[str, Totals]  # runs with no task are under ""
    tools: dict[str, ToolTotals]
    change: float | None  # the plain difference in the headline, as a share of the baseline's
    judgement: Judgement
    definitions: list[DefinitionChange]  # since the baseline's; none unless both menus were listed whole

    @property
    def every_run(self) -> list[tuple[SessionSummary, str | None]]:
        return [*((run, None) for run in self.runs), *self.left_out]


@dataclass(frozen=True)
class Comparison:
    """Arms, each set against the first."""

    arms: list[ArmResult]
    accounting: Accounting
    tokenizer: str
    given_runs: list[SessionSummary]  # with their own labels, as a snapshot saves them

    @property
    def baseline(self) -> ArmResult:
        return self.arms[0]

    @property
    def tasks(self) -> list[str]:
        return sorted({task for arm in self.arms for task in arm.tasks})

    @property
    def is_worse(self) -> bool:
        """Whether any arm is clearly worse on any answer."""
        return any(each.answer == "worse" for arm in self.arms for each in arm.judgement.answers or ())

    @property
    def lead(self) -> ArmResult:
        """The arm to speak of first: a rerun that broke something, or else the one that did best."""
        return min(self.arms[1:] or self.arms, key=_rank)

    @property
    def sentence(self) -> str:
        """Who won and why, safe to print."""
        return one_line(self.lead.judgement.sentence)


def compare(arms: Sequence[Arm]) -> Comparison:
    every_run = [run for arm in arms for run in arm.runs]
    names = tool_names(every_run)
    arms = with_inferred_tasks(arms)
    tasks = _shared_tasks(arms)
    sifted = [_leave_out(arm, tasks) for arm in arms]
    baseline = sifted[0][0]
    accounting = accounting_for([arm for arm, _ in sifted])
    baseline_totals, baseline_tools = totals_of(baseline.runs, accounting), listed_tools(baseline.runs, names)
    results = []
    for given, (arm, left_out) in zip(arms, sifted, strict=True):
        totals, tools = totals_of(arm.runs, accounting), listed_tools(arm.runs, names)
        if arm is baseline:
            words = (
                "is the baseline" if arms[1:] else "is the only arm, so there is nothing to compare it with"
            )
            moved, judgement = None, Judgement(Verdict.BASELINE, f"{arm.name} {words}.")
        else:
            moved = _change(baseline_totals, totals, baseline.is_counterfactual or arm.is_counterfactual)
            judgement = _with_partial_runs_noted(judge(baseline, arm, accounting), arms[0], given)
        is_listed = baseline_tools is not None and tools is not None
        results.append(
            ArmResult(
                name=arm.name,
                runs=arm.runs,
                left_out=left_out,
                totals=totals,
                tasks={task: totals_of(runs, accounting) for task, runs in sorted(by_task(arm.runs).items())},
                tools=tool_totals(arm.runs, names),
                change=moved,
                judgement=judgement,
                definitions=diff_definitions(baseline_tools or {}, tools or {}) if is_listed else [],
            )
        )
    return Comparison(results, accounting, tokenizer_of(every_run), every_run)


def compare_runs(runs: Sequence[tuple[str, SessionSummary]]) -> Comparison:
    """Compare one named run of each arm as it stands, whatever its task, and even if it has not ended."""
    return compare(
        [Arm(name, [structs.replace(run, task="run", state=State.COMPLETE)]) for name, run in runs]
    )


def _rank(arm: ArmResult) -> tuple[bool, bool, bool, bool, float]:
    """Smallest first. An arm that failed more, clearly or in too few runs to test, cannot win by being cheap."""
    judgement = arm.judgement
    completion = judgement.answers.completion if judgement.answers else Answer()
    failed_more = (completion.change or 0) < 0 and (completion.is_clear or completion.p is None)
    return (
        not any(run.rerun and (run.rerun.new_errors or run.rerun.newly_empty) for run in arm.runs),
        judgement.verdict is not Verdict.SAVING,
        judgement.difference is None,
        failed_more,
        (judgement.difference and judgement.difference.change) or 0.0,
    )


def _with_partial_runs_noted(judgement: Judgement, baseline: Arm, arm: Arm) -> Judgement:
    """A run that broke off may have been one of an arm's worst."""
    before, after = (sum(not run.complete for run in each.runs) for each in (baseline, arm))
    if judgement.difference is None or before == after:
        return judgement
    name = arm.name if after > before else baseline.name
    caution = (
        f"Leaving out {counted(max(before, after), 'partial run')} of {name}, against {min(before, after)} "
        f"in the other arm, may make {name} look better."
    )
    return replace(judgement, cautions=(*judgement.cautions, caution))


def _change(before: Totals, after: Totals, is_counterfactual: bool) -> float | None:
    if is_counterfactual and None in (before.tokens_per_run, after.tokens_per_run):
        return change(before.mcp_tokens_per_run, after.mcp_tokens_per_run)
    if before.judged and after.judged:
        return change(before.tokens_per_completed_task, after.tokens_per_completed_task)
    return change(before.tokens_per_run, after.tokens_per_run)


def _shared_tasks(arms: Sequence[Arm]) -> set[str]:
    """The tasks that every arm ran, not counting an arm that has nothing in common with the baseline."""
    baseline, *others = (set(by_task([run for run in arm.runs if run.complete])) for arm in arms)
    return baseline.intersection(*(tasks for tasks in others if tasks & baseline))


def _leave_out(arm: Arm, tasks: set[str]) -> tuple[Arm, list[tuple[SessionSummary, str]]]:
    """The arm with only the runs that count, and the others, each with the cause."""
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
