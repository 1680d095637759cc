"""Say what an arm's difference from the baseline amounts to. The first rule that matches decides."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum

from mcpwatch.compare import sentences
from mcpwatch.compare.accounting import Accounting
from mcpwatch.compare.answers import Answer, Answers, completion_answer, cost_answer, first_attempt_answer
from mcpwatch.compare.difference import Difference, difference_of
from mcpwatch.compare.estimates import MIN_RUNS
from mcpwatch.compare.pairing import Pairing, pair, passed
from mcpwatch.compare.runs import Arm
from mcpwatch.compare.totals import change
from mcpwatch.metrics.summary import SessionSummary


class Verdict(StrEnum):
    """One word for an arm's three answers, for programs. docs/compare.md defines each."""

    BASELINE = "baseline"
    COUNTERFACTUAL = "counterfactual"
    WITHHELD = "withheld"
    REGRESSION = "regression"
    NO_CLEAR_DIFFERENCE = "no-clear-difference"
    MIXED = "mixed"
    SAVING = "saving"
    COSTLIER = "costlier"


@dataclass(frozen=True)
class Judgement:
    """All that is concluded about one arm. The baseline's has no answers."""

    verdict: Verdict
    sentence: str  # what happened, and why
    cautions: tuple[str, ...] = ()  # how far to trust that, and what would settle it
    answers: Answers | None = None
    difference: Difference | None = None
    tasks: tuple[str, ...] = ()  # those that the verdict rests on
    now_failing: list[str] = field(default_factory=list)  # tasks that went from passing to failing

    @property
    def reason(self) -> str:
        return " ".join((self.sentence, *self.cautions))

    @property
    def p(self) -> float | None:
        return self.answers.cost.p if self.answers else None

    @property
    def saving(self) -> float | None:
        """A share of the baseline's tokens per completed task; negative when the arm is costlier."""
        if self.verdict in (Verdict.SAVING, Verdict.COSTLIER) and self.answers and self.answers.cost.change:
            return -self.answers.cost.change
        return None


def judge(baseline: Arm, arm: Arm, accounting: Accounting) -> Judgement:
    """Both arms hold only the runs that count."""
    if empty := [each.name for each in (baseline, arm) if not each.runs]:
        sentence = f"No answer: no run of {' or '.join(empty)} is complete."
        return Judgement(Verdict.WITHHELD, sentence, ("Let its runs end, and compare again.",), Answers())
    paired = pair(baseline.runs, arm.runs)
    pooled = paired or Pairing({"": (baseline.runs, arm.runs)})
    if baseline.is_counterfactual or arm.is_counterfactual:
        has_bills = accounting.provider and all(run.provider_tokens for run in pooled.runs)
        return _counterfactual(baseline, arm, pooled, replace(accounting, provider=has_bills))
    difference = difference_of(pooled, accounting)
    if difference and baseline.is_menu_only and arm.is_menu_only:
        sentence = sentences.menu_sentence(baseline.name, arm.name, difference)
        return Judgement(Verdict.WITHHELD, sentence, (), Answers(), difference)

    answers = Answers(
        cost_answer(paired, accounting.tokens), completion_answer(paired), first_attempt_answer(paired)
    )
    obstacles = list(_unlike_work(baseline, arm, paired))
    if obstacles:
        answers = Answers(*(each.untested() for each in answers))
    if unlike_counts := list(_unlike_counts(baseline, arm, pooled, accounting, answers.cost)):
        answers = answers._replace(cost=answers.cost.untested())
        obstacles += unlike_counts
    if obstacles:
        obstacles[0] = f"No answer. {obstacles[0]}"
    judged = paired.judged
    verdict, caution = (
        _decide(answers, difference, judged, accounting) if not obstacles else (Verdict.WITHHELD, "")
    )
    now_failing = [
        task
        for task, (old, new) in judged.tasks.items()
        if sum(map(passed, old)) * 2 > len(old) and sum(map(passed, new)) * 2 < len(new)
    ]
    cautions = [
        *obstacles,
        caution,
        sentences.doubt(answers, paired),
        sentences.failing_tasks(judged, now_failing),
        _missing_verdicts(baseline, arm, paired),
    ]
    return Judgement(
        verdict,
        sentences.result_sentence(baseline.name, arm.name, answers, difference, paired),
        tuple(filter(None, cautions)),
        answers,
        difference,
        tuple(judged.tasks) if answers.completion.p is not None else (),
        now_failing,
    )


def _decide(
    answers: Answers, difference: Difference | None, judged: Pairing, accounting: Accounting
) -> tuple[Verdict, str]:
    """The verdict on arms that can be compared, and any reason for it that the sentence does not give."""
    cost, completion, first_attempt = answers
    if difference is None or min(len(judged.before), len(judged.after)) < MIN_RUNS:
        return Verdict.WITHHELD, ""
    if completion.answer == "worse":
        return Verdict.REGRESSION, ""
    if answers.is_saving_in_doubt:
        return Verdict.WITHHELD, ""
    if not cost.is_clear:
        return Verdict.NO_CLEAR_DIFFERENCE, ""
    if round(difference.cost or 0, 9) * difference.tokens < 0:
        return Verdict.MIXED, ""
    if cost.answer == "better" and first_attempt.answer == "worse":
        return Verdict.MIXED, ""
    if not accounting.provider and _carried_change(judged, accounting) * difference.tokens < 0:
        return Verdict.MIXED, sentences.reversal(judged, accounting)
    return Verdict.SAVING if cost.answer == "better" else Verdict.COSTLIER, ""


def _carried_change(judged: Pairing, accounting: Accounting) -> float:
    """How sizes would differ as a bill, with a request for each call and one for the answer.

    Every request carries the menu, and on average half of them carry a call.
    """
    before, after = judged.means(
        lambda run: (run.call_count + 1) * ((accounting.menu_tokens(run) or 0) + run.call_tokens / 2)
    )
    old_rate, new_rate = judged.means(passed)
    return after / new_rate - before / old_rate


def _counterfactual(baseline: Arm, arm: Arm, pairing: Pairing, accounting: Accounting) -> Judgement:
    difference = difference_of(pairing, accounting)
    how = ", ".join(sorted({run.counterfactual for run in pairing.runs if run.counterfactual}))
    cautions = [
        *(["Its bill is an estimate."] if accounting.provider else _unknown_result_form(pairing, accounting)),
        f"Simulated ({how}): no agent made these calls, so it is not known whether one would succeed.",
    ]
    return Judgement(
        Verdict.COUNTERFACTUAL,
        sentences.counterfactual_sentence(baseline.name, arm.name, difference, pairing),
        tuple(cautions),
        Answers(cost=Answer(change=difference.change if difference else None)),
        difference,
    )


def _unlike_work(baseline: Arm, arm: Arm, paired: Pairing) -> Iterator[str]:
    """Each reason why no answer can be given, with what would settle it."""
    if not paired:
        yield (
            "The arms have no task in common, so they cannot be compared. Give both the same prompt in the same "
            "project, or label their runs with `mcpwatch mark --task`."
        )
    runs = baseline.runs + arm.runs
    is_intended = any(run.varied == "model" for run in runs)
    if len(models := sorted({run.model for run in runs if run.model})) > 1 and not is_intended:
        yield f"The runs used different models ({', '.join(models)}). Use one model in both arms."


def _unlike_counts(
    baseline: Arm, arm: Arm, pairing: Pairing, accounting: Accounting, cost: Answer
) -> Iterator[str]:
    """Each reason why the arms' tokens cannot be compared, with what would settle it."""
    for each in (baseline, arm):
        if blank := sum(not run.measured for run in each.runs):
            yield (
                f"Nothing was measured in {blank} of {len(each.runs)} runs of {each.name}. "
                "Check that its servers go through the tee, and run them again."
            )
    if accounting.provider:
        return
    runs = [run for run in pairing.runs if run.measured and not run.failed_at_once]
    if 0 < (reported := sum(bool(run.provider_tokens) for run in runs)) < len(runs):
        yield (
            f"Only {reported} of {len(runs)} runs have the tokens billed. "
            "Give every run its transcript, or none."
        )
    elif len({run.tokenizer_family for run in runs}) > 1:
        yield "The runs were counted with the tokenizers of different Claude models. Use another --tokenizer."
    elif accounting.menu is None or (
        accounting.menu == "offered" and not all(run.menu.complete for run in runs)
    ):
        yield (
            "The whole menu was not seen in every run, and the calls alone cannot show a saving. "
            "Record each run from its start, so that tools/list is in it."
        )
    elif cost.is_clear or cost.p is None:
        yield from _unknown_result_form(pairing, accounting)


def _unknown_result_form(pairing: Pairing, accounting: Accounting) -> Iterator[str]:
    """The text of a result is what was counted, but a client may give the model its structured form."""

    def as_text(run: SessionSummary) -> int:
        return accounting.mcp_tokens(run) or 0

    def as_structured(run: SessionSummary) -> int:
        results = run.tokens.results_if_structured
        return as_text(run) if results is None else as_text(run) - run.tokens.results + results

    counted, possible = change(*pairing.means(as_text)), change(*pairing.means(as_structured))
    if counted and possible is not None and possible / counted < 0.5:
        yield (
            "That holds only if the client gives the model each result's text, which is not known. If it gives "
            f"structuredContent, the change is about {possible:+.0%}. Use a client that mcpwatch knows, or "
            "change both forms."
        )


def _missing_verdicts(baseline: Arm, arm: Arm, paired: Pairing) -> str:
    if unjudged := [each.name for each in (baseline, arm) if not any(run.judged for run in each.runs)]:
        return (
            f"No run of {' or '.join(unjudged)} has a verdict. Give each one with `mcpwatch mark --pass` "
            "or `--fail`."
        )
    if missing := len(paired.tasks) - len(paired.judged.tasks):
        return f"In {missing} of {len(paired.tasks)} tasks, an arm has no run with a verdict."
    return ""
