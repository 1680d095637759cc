"""An arm's three answers against the baseline: cost, completion and first-attempt success."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from mcpwatch.compare.estimates import Estimate, rate_change, ratio_change
from mcpwatch.compare.pairing import Pairing, passed
from mcpwatch.compare.totals import first_attempts
from mcpwatch.metrics.summary import SessionSummary

COMPLETION_DROP = 0.05  # a fall beyond this keeps a cheaper arm from being a saving, even if it may be chance


@dataclass(frozen=True)
class Answer:
    """A change with its 95% interval. Cost changes by a share of the baseline's, and a rate by points."""

    answer: Literal["better", "worse", "unclear"] = "unclear"
    change: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    before: float | None = None
    after: float | None = None
    more_runs: int | None = None  # for each arm, to settle an unclear change of this size

    @property
    def is_clear(self) -> bool:
        return self.answer != "unclear"

    def untested(self) -> "Answer":
        """The plain change alone, for arms that cannot be compared."""
        return Answer(change=self.change, before=self.before, after=self.after)


class Answers(NamedTuple):
    """`cost` is in tokens per completed task, or per run where no run has a verdict."""

    cost: Answer = Answer()
    completion: Answer = Answer()
    first_attempt: Answer = Answer()

    @property
    def is_saving_in_doubt(self) -> bool:
        """Whether the arm is clearly cheaper, but seems to complete less."""
        return self.cost.answer == "better" and round(self.completion.change or 0, 9) < -COMPLETION_DROP


def cost_answer(pairing: Pairing, tokens: Callable[[SessionSummary], int | None]) -> Answer:
    judged = pairing.judged
    if not pairing or any(tokens(run) is None for run in (judged or pairing).runs):
        return Answer()
    samples = (judged or pairing).samples(lambda run: (tokens(run) or 0, passed(run) if judged else 1))
    return _answer(ratio_change(samples), better=-1)


def completion_answer(pairing: Pairing) -> Answer:
    return _answer(rate_change(pairing.judged.samples(lambda run: (passed(run), 1))), better=1)


def first_attempt_answer(pairing: Pairing) -> Answer:
    """Whole runs are shuffled, since the intents of one run tend to go well or badly together."""
    return _answer(rate_change(pairing.samples(lambda run: first_attempts([run]))), better=1)


def _answer(estimate: Estimate, better: int) -> Answer:
    if not estimate.direction:
        return Answer("unclear", **estimate._asdict())
    return Answer("better" if estimate.direction == better else "worse", **estimate._asdict())
