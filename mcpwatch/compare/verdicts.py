"""Say what an arm's difference from the baseline amounts to. The first rule that matches decides."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from mcpwatch.compare.accounting import Accounting
from mcpwatch.compare.permutation import Trial, permutation_test
from mcpwatch.compare.runs import Arm, by_task
from mcpwatch.compare.totals import Totals, change, mean, totals_of
from mcpwatch.metrics.summary import SessionSummary


class Verdict(StrEnum):
    BASELINE = "baseline"
    COUNTERFACTUAL = "counterfactual"
    WITHHELD = "withheld"
    REGRESSION = "regression"
    NO_CLEAR_DIFFERENCE = "no-clear-difference"
    MIXED = "mixed"
    SAVING = "saving"
    COSTLIER = "costlier"


@dataclass(frozen=True)
class Thresholds:
    runs_per_task: int = 4
    completion_drop: float = 0.05
    significance: float = 0.05
    permutations: int = 10_000
    seed: int = 0


THRESHOLDS = Thresholds()


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str
    p: float | None = None
    saving: float | None = None  # a share of the baseline's headline; negative when the arm is costlier
    tasks: tuple[str, ...] = ()  # those that the test rests on


def judge(baseline: Arm, arm: Arm, accounting: Accounting) -> Judgement:
    """Both arms hold only the runs that count."""
    if baseline.is_counterfactual or arm.is_counterfactual:
        return Judgement(Verdict.COUNTERFACTUAL, _counterfactual_reason(baseline, arm, accounting))
    before, after = (by_task([run for run in each.runs if run.judged]) for each in (baseline, arm))
    tasks = _repeated_tasks(before, after)
    if obstacles := list(_obstacles(baseline, arm, accounting, tasks)):
        return Judgement(Verdict.WITHHELD, " ".join(obstacles))

    def trials(runs: list[SessionSummary]) -> list[Trial]:
        return [(accounting.tokens(run) or 0, run.verdict == "pass") for run in runs]

    chances = permutation_test(
        [(trials(before[task]), trials(after[task])) for task in tasks],
        THRESHOLDS.permutations,
        THRESHOLDS.seed,
    )
    old_runs, new_runs = ([run for task in tasks for run in side[task]] for side in (before, after))
    old, new = totals_of(old_runs, accounting), totals_of(new_runs, accounting)
    moved = change(old.tokens_per_completed_task, new.tokens_per_completed_task)
    cost = change(old.cost_per_completed_task, new.cost_per_completed_task)
    p = f"({p_words(chances.tokens)})"
    difference = f"{_more_or_fewer(moved)} {accounting.unit} per completed task"
    saving = None
    if round((old.completion_rate or 0) - (new.completion_rate or 0), 9) > THRESHOLDS.completion_drop:
        verdict, reason = Verdict.REGRESSION, _regression_reason(old, new, chances.completion)
    elif moved is None:
        verdict, reason = (
            Verdict.WITHHELD,
            f"{arm.name} passed nothing, so it has no cost per completed task.",
        )
    elif chances.tokens >= THRESHOLDS.significance:
        verdict = Verdict.NO_CLEAR_DIFFERENCE
        reason = f"{difference}, but runs vary enough for that to be chance {p}."
    elif against := _moving_against(old_runs, new_runs, accounting, moved, cost):
        verdict, reason = Verdict.MIXED, f"{difference} {p}, but {against}."
    else:
        verdict, saving = Verdict.SAVING if moved < 0 else Verdict.COSTLIER, -moved
        reason = f"{difference} {p}, measured on {_menu_words(old)}."
        reason += f" That is a saving of {saving:.1%}." if saving < 0 else ""
    every_task = by_task(baseline.runs + arm.runs)
    if len(tasks) < len(every_task):
        reason += (
            f" This rests on {len(tasks)} of {len(every_task)} tasks; the others have fewer than "
            f"{THRESHOLDS.runs_per_task} runs with a verdict in an arm."
        )
    return Judgement(verdict, reason, chances.tokens, saving, tuple(tasks))


def _repeated_tasks(
    before: dict[str, list[SessionSummary]], after: dict[str, list[SessionSummary]]
) -> list[str]:
    shared = sorted(before.keys() & after.keys())
    return [task for task in shared if min(len(before[task]), len(after[task])) >= THRESHOLDS.runs_per_task]


def _obstacles(baseline: Arm, arm: Arm, accounting: Accounting, tasks: list[str]) -> Iterator[str]:
    """Each reason to withhold a verdict, with what would settle it."""
    pair, needed = (baseline, arm), THRESHOLDS.runs_per_task
    if empty := [each.name for each in pair if not each.runs]:
        yield f"No run of {' or '.join(empty)} is complete. Let its runs end normally, and compare again."
        return
    for each in pair:
        if blank := sum(not run.measured for run in each.runs):
            yield (
                f"Nothing was measured in {blank} of {len(each.runs)} runs of {each.name}. "
                "Check that its servers go through the tee, and run them again."
            )
    repeated = _repeated_tasks(by_task(baseline.runs), by_task(arm.runs))
    if not repeated:
        yield f"No task has {needed} complete runs in both arms. Run a task {needed} times in each."
    if unjudged := [each.name for each in pair if not any(run.judged for run in each.runs)]:
        yield (
            f"Completion is unknown for {' and '.join(unjudged)}. "
            "Give each run a verdict, with `mcpwatch mark` or in a runs CSV."
        )
    elif repeated and not tasks:
        yield f"Completion is unknown: no task has {needed} runs with a verdict in both arms. Mark the rest."
    elif not any(run.verdict == "pass" for run in baseline.runs if not tasks or (run.task or "") in tasks):
        yield "The baseline passed nothing, so it has no cost per completed task. Add tasks that it can pass."
    yield from _unlike([run for each in pair for run in each.runs if run.measured], accounting)


def _unlike(runs: list[SessionSummary], accounting: Accounting) -> Iterator[str]:
    if len(models := sorted({run.model for run in runs if run.model})) > 1:
        yield f"The runs have mixed main models ({', '.join(models)}). Use one model in both arms."
    if accounting.provider:
        return
    if 0 < (reported := sum(bool(run.provider_tokens) for run in runs)) < len(runs):
        yield (
            f"Accounting is mixed: {reported} of {len(runs)} runs have provider usage. "
            "Give every run its transcript, or none."
        )
    elif len({run.tokenizer_family for run in runs}) > 1:
        yield "Accounting is mixed: the runs were counted for different Claude families. Use another --tokenizer."
    elif accounting.menu is None or (
        accounting.menu == "offered" and not all(run.menu.complete for run in runs)
    ):
        yield "The whole menu was not seen in every run, and calls alone prove no saving. Record the listings."


def _regression_reason(old: Totals, new: Totals, chance: float) -> str:
    luck = "could be chance" if chance >= THRESHOLDS.significance else "is unlikely to be chance"
    return (
        f"Completion fell from {old.passed} of {old.judged} to {new.passed} of {new.judged}, more than "
        f"{THRESHOLDS.completion_drop * 100:g} points, which no cut in tokens makes up for. "
        f"The drop {luck} ({p_words(chance)})."
    )


def _moving_against(
    old: list[SessionSummary],
    new: list[SessionSummary],
    accounting: Accounting,
    moved: float,
    cost: float | None,
) -> str | None:
    if cost and cost * moved < 0:
        return f"reported cost per completed task {'rose' if cost > 0 else 'fell'} {abs(cost):.1%}"
    menu, calls = _shifts(old, new, accounting)
    if not accounting.provider and menu and calls and menu * calls < 0:
        return f"the menu ({menu:+,} tokens) and the calls ({calls:+,} a run) move against each other"
    return None


def _shifts(old: list[SessionSummary], new: list[SessionSummary], accounting: Accounting) -> list[int | None]:
    """By how many tokens a run's menu and its calls grew."""
    pairs = [
        (mean(old, reading), mean(new, reading))
        for reading in (accounting.menu_tokens, lambda run: run.call_tokens)
    ]
    return [None if before is None or after is None else round(after - before) for before, after in pairs]


def _counterfactual_reason(baseline: Arm, arm: Arm, accounting: Accounting) -> str:
    how = ", ".join(sorted({run.counterfactual for run in baseline.runs + arm.runs if run.counterfactual}))
    reason = f"No agent was deciding ({how}), so nothing is known of completion or success."
    moved = change(mean(baseline.runs, accounting.mcp_tokens), mean(arm.runs, accounting.mcp_tokens))
    if moved is None:
        return reason
    menu, calls = _shifts(baseline.runs, arm.runs, accounting)
    parts = f"menu {'unknown' if menu is None else f'{menu:+,}'}, arguments and results {calls or 0:+,}"
    return f"{_more_or_fewer(moved)} {accounting.mcp_unit} per run: {parts}. {reason}"


def _menu_words(baseline: Totals) -> str:
    if baseline.menu_offered is not None and baseline.menu_tools is not None:
        return f"a {baseline.menu_tools:,.0f}-tool baseline menu of {baseline.menu_offered:,.0f} tokens"
    if baseline.menu_in_context is not None:
        return f"a baseline menu of {baseline.menu_in_context:,.0f} tokens in context"
    return "a menu whose size was not recorded"


def _more_or_fewer(moved: float | None) -> str:
    return f"{abs(moved):.1%} {'more' if moved > 0 else 'fewer'}" if moved else "The same"


def p_words(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
