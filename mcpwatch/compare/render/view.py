"""A comparison as titled tables of plain strings. Every format and the screen show this, so they agree."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from mcpwatch.compare.comparison import ArmResult, Comparison
from mcpwatch.compare.render.notes import limits_of, warnings_of
from mcpwatch.compare.totals import Totals, change, ratio
from mcpwatch.compare.verdicts import p_words
from mcpwatch.metrics.summary import SessionSummary
from mcpwatch.report.snapshot import portable
from mcpwatch.text import UNKNOWN, duration, money, number, one_line, percent, signed

NO_TASK = "(no task)"
Reading = Callable[[Totals], float | None]


class Row(NamedTuple):
    cells: list[str]
    key: str = ""  # the task or tool that the row is about
    headline: bool = False


class Sheet(NamedTuple):
    title: str
    columns: list[str]  # a title may have a second line
    rows: list[Row]
    left: int = 1  # this many columns hold names; the rest hold numbers


class Ruling(NamedTuple):
    arm: str
    verdict: str
    reason: str


class Point(NamedTuple):
    arm: str
    cost: float
    completion: float  # 0 to 1
    label: str


class Plot(NamedTuple):
    """Cost against completion, with a point for each arm that has both."""

    title: str
    cost_title: str
    write_cost: Callable[[float], str]
    points: list[Point]


@dataclass(frozen=True)
class View:
    """All its strings are safe to print, but they are recorded text: never parse them as markup."""

    title: str
    basis: str  # what the tokens are
    arms: Sheet
    rulings: list[Ruling]  # for every arm but the baseline
    warnings: list[str]
    tasks: Sheet
    tools: Sheet
    plot: Plot
    runs: Sheet  # traces the figures to their files
    failures: Sheet
    limits: list[str]


def view_of(comparison: Comparison) -> View:
    names = [one_line(arm.name) for arm in comparison.arms]
    every_run = [(arm, run, cause) for arm in comparison.arms for run, cause in arm.every_run]
    failures = [(arm, run, cause) for arm, run, cause in every_run if cause or run.verdict == "fail"]
    return View(
        title=f"{', '.join(names[1:])} against {names[0]}" if names[1:] else names[0],
        basis=basis_of(comparison),
        arms=Sheet("Arms", ["", *names], list(_arm_rows(comparison))),
        rulings=[
            Ruling(one_line(arm.name), arm.judgement.verdict.value, one_line(arm.judgement.reason))
            for arm in comparison.arms[1:]
        ],
        warnings=warnings_of(comparison),
        tasks=_tasks(comparison),
        tools=_tools(comparison),
        plot=_plot(comparison),
        runs=_runs("Runs", every_run, comparison),
        failures=_runs("Failed or left out", failures, comparison),
        limits=limits_of(comparison),
    )


def basis_of(comparison: Comparison) -> str:
    accounting, tokenizer = comparison.accounting, one_line(comparison.tokenizer)
    if accounting.provider:
        return (
            f"Tokens are provider usage, subagents included. Menus and results are counted with {tokenizer}."
        )
    if accounting.menu:
        return f"MCP tokens are the menu {accounting.menu}, once, plus arguments and results, in {tokenizer}."
    return f"MCP call tokens are arguments and results, in {tokenizer}. No menu size is known for every run."


def _capital(words: str) -> str:
    return words[0].upper() + words[1:]


def _decimal(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.2f}".rstrip("0").rstrip(".")


def _passes(totals: Totals | None, between: str) -> str:
    return UNKNOWN if not totals or totals.passed is None else f"{totals.passed:,}{between}{totals.judged:,}"


def _arm_rows(comparison: Comparison) -> Iterator[Row]:
    arms, accounting = comparison.arms, comparison.accounting
    totals, unit = [arm.totals for arm in arms], _capital(accounting.unit)
    has_counterfactual = any(arm.is_counterfactual for arm in arms)

    def rows(
        title: str,
        reading: Reading,
        write: Callable[[float | None], str] = number,
        *,
        compared: bool = False,
        always: bool = False,
        headline: bool = False,
    ) -> Iterator[Row]:
        values = [reading(each) for each in totals]
        if always or headline or any(value is not None for value in values):
            yield Row([title, *map(write, values)], headline=headline)
        changes = [change(values[0], value) for value in values[1:]]
        if compared and any(each is not None for each in changes):
            yield Row(["  change", "", *map(signed, changes)])

    judged = any(each.judged for each in totals)
    yield from rows("Completion", lambda t: t.completion_rate, percent, always=True, headline=judged)
    if judged:
        yield Row(["  passed", *(_passes(each, " of ") for each in totals)])
        yield from rows(
            f"{unit} per completed task", lambda t: t.tokens_per_completed_task, compared=True, headline=True
        )
        yield from rows("Cost per completed task", lambda t: t.cost_per_completed_task, money, compared=True)
    yield from rows(
        f"{unit} per run", lambda t: t.tokens_per_run, compared=True, always=True, headline=not judged
    )
    yield from rows("  standard deviation", lambda t: t.tokens_per_run_sd)
    yield from rows("Cost per run", lambda t: t.cost_per_run, money, compared=not judged)
    if accounting.provider and has_counterfactual:
        yield from rows(f"{accounting.mcp_unit} per run", lambda t: t.mcp_tokens_per_run, compared=True)
    yield from rows("First-attempt success", lambda t: t.first_attempt_success, percent, always=True)
    yield from rows("  intents", lambda t: t.intents)
    yield from rows("Corrective retries per run", lambda t: t.corrective_retries_per_run, _decimal)
    yield from rows("Infrastructure retries per run", lambda t: t.infrastructure_retries_per_run, _decimal)
    yield from rows("Menu tokens in context", lambda t: t.menu_in_context, compared=True)
    yield from rows("Menu tokens offered", lambda t: t.menu_offered, compared=True, always=True)
    yield from rows("Searches to break even", lambda t: t.break_even_searches, _decimal)
    yield from rows("MCP calls per run", lambda t: t.calls_per_run, _decimal)
    yield from rows("MCP argument tokens per run", lambda t: t.argument_tokens_per_run)
    yield from rows(
        "MCP result tokens per run", lambda t: t.result_tokens_per_run, compared=has_counterfactual
    )
    yield from rows("  bytes", lambda t: t.result_bytes_per_run)
    yield from rows("Built-in result tokens per run", lambda t: t.builtin_result_tokens_per_run)
    yield from rows("  bytes", lambda t: t.builtin_result_bytes_per_run)
    if any(round(each.resource_tokens_per_run or 0) for each in totals):
        yield from rows("Resource tokens per run", lambda t: t.resource_tokens_per_run)
    yield from rows("Time per run", lambda t: t.seconds_per_run, duration)
    yield from rows("Runs", lambda t: t.runs)
    if any(arm.left_out for arm in arms):
        yield Row(["  left out", *(number(len(arm.left_out)) for arm in arms)])
    chances = [arm.judgement.p for arm in arms[1:]]
    yield Row(["p", "", *(UNKNOWN if p is None else p_words(p).lstrip("p =") for p in chances)])
    yield Row(["Verdict", *(arm.judgement.verdict.value for arm in arms)], headline=True)


def _tasks(comparison: Comparison) -> Sheet:
    arms, accounting = comparison.arms, comparison.accounting
    judged = all(arm.totals.judged for arm in arms)
    in_mcp = any(arm.is_counterfactual for arm in arms)

    def tokens(totals: Totals | None) -> float | None:
        if totals is None:
            return None
        if judged:
            return totals.tokens_per_completed_task
        return totals.mcp_tokens_per_run if in_mcp else totals.tokens_per_run

    columns = ["Task"]
    for index, arm in enumerate(arms):
        parts = ["passed" if judged else "runs", "tokens", *["change"] * bool(index)]
        columns += [f"{one_line(arm.name)}\n{part}" for part in parts]
    rows = []
    for task in comparison.tasks:
        cells = [one_line(task) or NO_TASK]
        for index, totals in enumerate(arm.tasks.get(task) for arm in arms):
            cells += [
                _passes(totals, "/") if judged else number(totals.runs if totals else 0),
                number(tokens(totals)),
            ]
            cells += [signed(change(tokens(arms[0].tasks.get(task)), tokens(totals)))] * bool(index)
        rows.append(Row(cells, task))
    unit = accounting.mcp_unit if in_mcp else accounting.unit
    return Sheet(f"By task: {unit} per {'completed task' if judged else 'run'}", columns, rows)


def _tools(comparison: Comparison) -> Sheet:
    arms = comparison.arms
    spent: dict[str, float] = {}
    for arm in arms:
        for name, tool in arm.tools.items():
            if tool.calls:
                spent[name] = spent.get(name, 0.0) + tool.tokens / len(arm.runs)

    def cells(arm: ArmResult, name: str) -> list[str]:
        if not (tool := arm.tools.get(name)):
            return ["0", UNKNOWN, "0"] if arm.totals.calls_per_run is not None else [UNKNOWN] * 3
        return [
            number(tool.calls),
            percent(tool.first_attempt_success),
            number(ratio(tool.tokens, len(arm.runs))),
        ]

    return Sheet(
        "By tool: calls in all, first-attempt success, tokens per run",
        ["Tool", *(f"{one_line(arm.name)}\n{part}" for arm in arms for part in ("calls", "first", "tokens"))],
        [
            Row([one_line(name), *(cell for arm in arms for cell in cells(arm, name))], name)
            for name in sorted(spent, key=lambda name: (-spent[name], name))
        ],
    )


def _plot(comparison: Comparison) -> Plot:
    arms = [arm for arm in comparison.arms if arm.totals.completion_rate is not None]
    in_money = bool(arms) and all(arm.totals.cost_per_run is not None for arm in arms)
    write = money if in_money else number
    points = []
    for arm in arms:
        cost = arm.totals.cost_per_run if in_money else arm.totals.tokens_per_run
        if cost is not None:
            completion = arm.totals.completion_rate or 0.0
            points.append(
                Point(one_line(arm.name), cost, completion, f"{percent(completion)} at {write(cost)}")
            )
    unit = "cost" if in_money else comparison.accounting.unit
    return Plot("Cost against completion", f"{unit} per run", write, points)


def _runs(
    title: str, runs: list[tuple[ArmResult, SessionSummary, str | None]], comparison: Comparison
) -> Sheet:
    rows = []
    for arm, run, cause in runs:
        cells = [
            arm.name,
            run.task or NO_TASK,
            run.run or UNKNOWN,
            f"left out: {cause}" if cause else run.verdict if run.judged and run.verdict else UNKNOWN,
            ", ".join(map(portable, run.sources)) if run.retained else f"{run.id}: not retained",
            number(None if cause else comparison.accounting.tokens(run)),
            money(run.spent),
        ]
        rows.append(Row([*map(one_line, cells)], run.task or ""))
    return Sheet(
        title, ["Arm", "task", "run", "verdict", "source", comparison.accounting.unit, "cost"], rows, 5
    )
