"""Add runs up. A figure that any of the runs lacks is None."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import fsum

from mcpwatch.compare.accounting import Accounting, menu_in_context, menu_offered
from mcpwatch.metrics.summary import OtherCalls, SessionSummary, ToolSummary

Reading = Callable[[SessionSummary], float | None]


@dataclass(frozen=True)
class Totals:
    """Of an arm, or of one task in it. Past the headline, figures are means per run."""

    runs: int
    judged: int  # runs with a verdict
    passed: int | None
    completion_rate: float | None
    tokens_per_completed_task: float | None
    cost_per_completed_task: float | None
    total_tokens: float | None
    total_cost: float | None
    tokens_per_run: float | None
    tokens_per_run_sd: float | None
    cost_per_run: float | None
    mcp_tokens_per_run: float | None
    menu_in_context: float | None
    menu_offered: float | None
    menu_tools: float | None
    requests_per_run: float | None
    calls_per_run: float | None
    argument_tokens_per_run: float | None
    result_tokens_per_run: float | None
    result_bytes_per_run: float | None
    builtin_result_tokens_per_run: float | None
    builtin_result_bytes_per_run: float | None
    resource_tokens_per_run: float | None
    intents: int | None
    first_attempt_success: float | None
    corrective_retries_per_run: float | None
    infrastructure_retries_per_run: float | None
    seconds_per_run: float | None
    break_even_searches: float | None
    scores: dict[str, float] | None  # scorers' named numbers, each the mean of the runs that have it


@dataclass(frozen=True)
class ToolTotals:
    """Of one tool, over all the runs of an arm."""

    definition_tokens: int | None  # the largest seen
    calls: int
    tokens: int
    largest_call_tokens: int | None
    intents: int
    first_attempt_success: float | None
    corrective_retries: int
    infrastructure_retries: int


def total(runs: Sequence[SessionSummary], reading: Reading) -> float | None:
    values = [value for run in runs if run.measured and (value := reading(run)) is not None]
    return fsum(values) if values and len(values) == len(runs) else None


def mean(runs: Sequence[SessionSummary], reading: Reading) -> float | None:
    return ratio(total(runs, reading), len(runs))


def ratio(above: float | None, below: float | None) -> float | None:
    return above / below if above is not None and below else None


def change(before: float | None, after: float | None) -> float | None:
    """As a share of `before`: -0.2 is a fifth less."""
    return None if before is None or after is None else ratio(after - before, before)


def first_attempts(rows: Iterable[SessionSummary | ToolSummary]) -> tuple[int, int]:
    """How many intents worked first time, and how many there were."""
    counts = [(row.first_attempt_success or 0.0, row.intents or 0) for row in rows]
    return sum(round(share * intents) for share, intents in counts), sum(intents for _, intents in counts)


def totals_of(runs: list[SessionSummary], accounting: Accounting) -> Totals:
    decided = bool(runs) and not any(run.counterfactual for run in runs)
    judged = [run for run in runs if run.judged and decided]
    passed = sum(run.verdict == "pass" for run in judged) if judged else None
    first_time, intents = first_attempts(runs if decided else [])
    tokens = total(runs, accounting.tokens)
    # A run that called nothing made no search to price.
    break_even = [run.break_even_searches for run in runs if run.break_even_searches is not None]
    has_spread = tokens is not None and len(runs) > 1
    return Totals(
        runs=len(runs),
        judged=len(judged),
        passed=passed,
        completion_rate=ratio(passed, len(judged)),
        tokens_per_completed_task=ratio(total(judged, accounting.tokens), passed),
        cost_per_completed_task=ratio(total(judged, _cost), passed),
        total_tokens=tokens,
        total_cost=total(runs, _cost),
        tokens_per_run=ratio(tokens, len(runs)),
        tokens_per_run_sd=statistics.stdev(accounting.tokens(run) or 0 for run in runs)
        if has_spread
        else None,
        cost_per_run=mean(runs, _cost),
        mcp_tokens_per_run=mean(runs, accounting.mcp_tokens),
        menu_in_context=mean(runs, menu_in_context),
        menu_offered=mean(runs, menu_offered),
        menu_tools=mean(runs, lambda run: run.menu.tools),
        requests_per_run=mean(runs, _model_requests),
        calls_per_run=mean(runs, lambda run: run.call_count),
        argument_tokens_per_run=mean(runs, lambda run: run.tokens.arguments),
        result_tokens_per_run=mean(runs, lambda run: run.tokens.results),
        result_bytes_per_run=mean(runs, lambda run: run.result_bytes),
        builtin_result_tokens_per_run=mean(runs, lambda run: _result_tokens(run.builtin)),
        builtin_result_bytes_per_run=mean(
            runs, lambda run: run.builtin.result_bytes if run.builtin else None
        ),
        resource_tokens_per_run=mean(runs, lambda run: _result_tokens(run.resources)),
        intents=intents if decided and any(run.measured for run in runs) else None,
        first_attempt_success=ratio(first_time, intents),
        corrective_retries_per_run=mean(runs, lambda run: run.retries.corrective),
        infrastructure_retries_per_run=mean(runs, lambda run: run.retries.infrastructure),
        break_even_searches=statistics.fmean(break_even) if break_even else None,
        scores=_mean_scores(runs if decided else []) or None,
        seconds_per_run=mean(runs, lambda run: None if run.counterfactual else run.seconds),
    )


def _mean_scores(runs: list[SessionSummary]) -> dict[str, float]:
    values: dict[str, list[float]] = {}
    for run in runs:
        for name, value in (run.scores or {}).items():
            values.setdefault(name, []).append(value)
    return {name: statistics.fmean(each) for name, each in values.items()}


def _model_requests(run: SessionSummary) -> int | None:
    return None if run.counterfactual and not run.what_if_bill else run.model_requests


def _cost(run: SessionSummary) -> float | None:
    return 0.0 if run.failed_at_once else run.spent


def _result_tokens(calls: OtherCalls | None) -> int | None:
    return calls.result_tokens if calls else None


def tool_totals(runs: list[SessionSummary], names: dict[tuple[str, str], str]) -> dict[str, ToolTotals]:
    rows: dict[str, list[ToolSummary]] = {}
    for run in runs:
        for row in run.tools:
            rows.setdefault(names[row.server, row.tool], []).append(row)
    return {name: _add_rows(each) for name, each in rows.items()}


def _add_rows(rows: list[ToolSummary]) -> ToolTotals:
    called = [row for row in rows if row.calls]
    first_time, intents = first_attempts(called)
    return ToolTotals(
        definition_tokens=largest(row.definition_tokens for row in rows),
        calls=sum(row.calls for row in called),
        tokens=sum(row.argument_tokens + row.result_tokens for row in called),
        largest_call_tokens=largest(row.largest_call_tokens for row in called),
        intents=intents,
        first_attempt_success=ratio(first_time, intents),
        corrective_retries=sum(row.retries.corrective or 0 for row in called),
        infrastructure_retries=sum(row.retries.infrastructure or 0 for row in called),
    )


def largest(values: Iterable[int | None]) -> int | None:
    return max((value for value in values if value is not None), default=None)
