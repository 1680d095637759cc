"""Break the difference between two arms down by cause, into parts that add up to the whole."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from mcpwatch.compare.accounting import Accounting
from mcpwatch.compare.pairing import Pairing, passed
from mcpwatch.compare.runs import tool_names
from mcpwatch.compare.totals import change
from mcpwatch.metrics.summary import ToolSummary
from mcpwatch.model import Charge

Cause = Literal["menu", "tool", "builtin", "requests", "other", "menu_or_other", "unlisted", "failures"]
Means = tuple[float, float]  # the baseline's, and the arm's
Parts = dict[tuple[Cause, str], float]


class Part(NamedTuple):
    """What one cause adds to the arm's tokens and money, beside the baseline's. A saving is negative."""

    cause: Cause
    name: str
    tokens: float
    cost: float | None


@dataclass(frozen=True)
class Difference:
    """An arm's tokens and money beside the baseline's."""

    unit: str  # "tokens" as billed, or else a kind of size
    per: Literal["completed task", "run"]
    tokens_before: float
    tokens_after: float
    cost_before: float | None
    cost_after: float | None
    parts: list[Part]  # largest first; none unless each run's bill accounts for its usage

    @property
    def tokens(self) -> float:
        return self.tokens_after - self.tokens_before

    @property
    def cost(self) -> float | None:
        return (
            None
            if self.cost_before is None or self.cost_after is None
            else self.cost_after - self.cost_before
        )

    @property
    def change(self) -> float | None:
        return change(self.tokens_before, self.tokens_after)

    @property
    def cost_change(self) -> float | None:
        return change(self.cost_before, self.cost_after)


def difference_of(pairing: Pairing, accounting: Accounting) -> Difference | None:
    """Per completed task where both arms completed some, or else per run. None if a run was not measured."""
    judged = pairing.judged
    is_per_task = bool(judged) and all(judged.means(passed))
    pairing = judged or pairing
    if not pairing or any(accounting.tokens(run) is None for run in pairing.runs):
        return None
    old_rate, new_rate = pairing.means(passed) if is_per_task else (1.0, 1.0)
    tokens = pairing.means(lambda run: accounting.tokens(run) or 0)
    if accounting.provider:
        token_parts = _billed_parts(pairing, tokens, lambda charge: charge.tokens)
    else:
        token_parts = _size_parts(pairing, accounting)
    cost, cost_parts = None, {}
    if accounting.provider and all(run.spent is not None for run in pairing.runs):
        cost = pairing.means(lambda run: run.spent or 0.0)
        cost_parts = _billed_parts(pairing, cost, lambda charge: charge.cost or 0.0)
    parts = [
        Part(*key, amount / old_rate, cost_parts[key] / old_rate if cost else None)
        for key, amount in token_parts.items()
    ]
    if parts:
        # The other parts are as if the arm had completed as much as the baseline. This is the rest.
        extra_runs = 1 / new_rate - 1 / old_rate
        parts.append(Part("failures", "Failed runs", tokens[1] * extra_runs, cost and cost[1] * extra_runs))
    return Difference(
        unit=accounting.unit,
        per="completed task" if is_per_task else "run",
        tokens_before=tokens[0] / old_rate,
        tokens_after=tokens[1] / new_rate,
        cost_before=cost and cost[0] / old_rate,
        cost_after=cost and cost[1] / new_rate,
        parts=sorted(
            (part for part in parts if round(part.tokens, 6) or round(part.cost or 0, 12)),
            key=lambda part: (-abs(part.tokens), part.name),
        ),
    )


def _size_parts(pairing: Pairing, accounting: Accounting) -> Parts:
    sizes = _by_tool(pairing, lambda tool: tool.argument_tokens + tool.result_tokens)
    sizes["menu", "Menu"] = pairing.means(lambda run: accounting.menu_tokens(run) or 0)
    return {key: new - old for key, (old, new) in sizes.items()}


def _billed_parts(pairing: Pairing, totals: Means, amount: Callable[[Charge], float]) -> Parts:
    """The difference per run by cause, in the tokens or the money that `amount` picks."""
    runs = [run for run in pairing.runs if not run.failed_at_once]
    if not all(run.bill and run.bill.tokens == run.provider_tokens for run in runs):
        return {}

    def bill_part(name: Literal["menu", "builtin"]) -> Means:
        return pairing.means(lambda run: amount(run.bill.parts.get(name, Charge(0))) if run.bill else 0)

    calls = _by_tool(pairing, lambda tool: amount(tool.billed.calls) if tool.billed else 0)
    calls["builtin", "Built-in tools"] = bill_part("builtin")
    calls["unlisted", "Requests not in the transcript"] = pairing.means(
        lambda run: amount(run.bill.unlisted) if run.bill else 0
    )
    carried: dict[tuple[Cause, str], Means] = {}
    rest: tuple[Cause, str] = ("menu_or_other", "Menu, prompt and conversation")
    # A menu that is known in only one arm would pass for the whole difference.
    if not any(run.bill and run.bill.unknown_menus for run in pairing.runs):
        carried["menu", "Menu"], rest = bill_part("menu"), ("other", "Prompt and conversation")
    explained = [*calls.values(), *carried.values()]
    carried[rest] = totals[0] - sum(old for old, _ in explained), totals[1] - sum(new for _, new in explained)

    # What every request carries costs more if it is larger, and if it is sent more often. Its size is
    # priced at the two arms' mean number of requests, which favours neither.
    requests = pairing.means(lambda run: run.model_requests or 0)
    old_requests, new_requests = requests if all(requests) else (1.0, 1.0)
    parts = {key: new - old for key, (old, new) in calls.items()}
    for key, (old, new) in carried.items():
        parts[key] = (new / new_requests - old / old_requests) * (old_requests + new_requests) / 2
    per_request = sum(old / old_requests + new / new_requests for old, new in carried.values()) / 2
    parts["requests", "Number of requests"] = per_request * (new_requests - old_requests)
    return parts


def _by_tool(pairing: Pairing, amount: Callable[[ToolSummary], float]) -> dict[tuple[Cause, str], Means]:
    """Each arm's mean per run for every tool that was called."""
    names = tool_names(pairing.runs)
    amounts: dict[str, dict[int, float]] = {}
    for run in pairing.runs:
        for tool in run.tools:
            if tool.calls:
                by_run = amounts.setdefault(names[tool.server, tool.tool], {})
                by_run[id(run)] = by_run.get(id(run), 0) + amount(tool)

    def means(by_run: dict[int, float]) -> Means:
        return pairing.means(lambda run: by_run.get(id(run), 0))

    return {("tool", name): means(by_run) for name, by_run in amounts.items()}
