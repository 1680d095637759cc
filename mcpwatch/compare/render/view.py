"""A comparison as sentences and tables of plain strings. Every format and the screen show this, so they agree."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mcpwatch.compare.answers import Answer
from mcpwatch.compare.comparison import ArmResult, Comparison
from mcpwatch.compare.render.notes import basis_of, limits_of, setup_of, warnings_of
from mcpwatch.compare.totals import Totals, change, ratio
from mcpwatch.metrics.summary import SessionSummary
from mcpwatch.text import UNKNOWN, duration, money, number, one_line, percent, signed

NO_TASK = "(no task)"
PARTS_SHOWN = 8
Reading = Callable[[Totals], float | None]
ListedRun = tuple[ArmResult, SessionSummary, str | None]  # with the cause, if it was left out


class Row(NamedTuple):
    """A row of a table."""

    cells: list[str]
    key: str = ""  # the task or tool that the row is about
    headline: bool = False


class Table(NamedTuple):
    """A titled table. One with no rows is not shown."""

    title: str
    columns: list[str]  # a column of one arm's is titled with the arm, a newline and its own name
    rows: list[Row]
    left: int = 1  # this many columns hold words; the rest hold numbers


class ArmView(NamedTuple):
    """What is concluded about one arm, set against the baseline."""

    name: str
    verdict: str
    sentence: str
    cautions: list[str]
    answers: Table
    why: Table
    definitions: Table


@dataclass(frozen=True)
class View:
    """All its strings are safe to print, but they are recorded text: never parse them as markup."""

    title: str
    sentence: str  # who won and why: that of the first result, if there is one
    results: list[ArmView]  # for every arm but the baseline, starting with the one that leads
    warnings: list[str]
    arms: Table
    tasks: Table
    tools: Table
    runs: Table
    failures: Table
    setup: list[str]  # the models, clients and servers
    basis: str  # what the tokens are
    limits: list[str]


def view_of(comparison: Comparison) -> View:
    names = [one_line(arm.name) for arm in comparison.arms]
    every_run = [(arm, run, cause) for arm in comparison.arms for run, cause in arm.every_run]
    failures = [(arm, run, cause) for arm, run, cause in every_run if cause or run.verdict == "fail"]
    ordered = sorted(comparison.arms[1:], key=lambda arm: arm is not comparison.lead)
    return View(
        title=f"{', '.join(names[1:])} against {names[0]}" if names[1:] else names[0],
        sentence=comparison.sentence,
        results=[_arm_view(arm, comparison) for arm in ordered],
        warnings=warnings_of(comparison),
        arms=Table("Arms", ["", *names], list(_arm_rows(comparison))),
        tasks=_tasks(comparison),
        tools=_tools(comparison),
        runs=_runs("Runs", every_run, comparison),
        failures=_runs("Runs that failed or were not counted", failures, comparison),
        setup=setup_of(comparison),
        basis=basis_of(comparison),
        limits=limits_of(comparison),
    )


def _arm_view(arm: ArmResult, comparison: Comparison) -> ArmView:
    judgement = arm.judgement
    return ArmView(
        name=one_line(arm.name),
        verdict=judgement.verdict.value,
        sentence=one_line(judgement.sentence),
        cautions=[*map(one_line, judgement.cautions)],
        answers=_answers(arm, comparison),
        why=_why(arm),
        definitions=_definitions(arm, comparison),
    )


def _answers(arm: ArmResult, comparison: Comparison) -> Table:
    answers, difference = arm.judgement.answers, arm.judgement.difference

    def row(title: str, answer: Answer, write: Callable[[float | None], str], unit: str = "") -> Row:
        interval = UNKNOWN
        if answer.low is not None:
            interval = (
                f"{write(answer.low)} {'or more' if answer.high is None else f'to {write(answer.high)}'}"
            )
        moved = UNKNOWN if answer.change is None else write(answer.change) + unit
        more = f"~{answer.more_runs:,}" if answer.more_runs else UNKNOWN
        return Row([title, answer.answer, moved, interval, more])

    rows = []
    # With no agent deciding, or nothing measured, there is nothing to answer.
    if answers and any(each.before is not None for each in answers):
        per = "completed task" if arm.totals.judged and comparison.baseline.totals.judged else "run"
        rows.append(row(f"{_capital(comparison.accounting.unit)} per {per}", answers.cost, signed))
        if difference and difference.cost_change is not None and difference.per == per:
            rows.append(Row(["  in dollars", "", signed(difference.cost_change), "", ""]))
        rows.append(row("Runs passed", answers.completion, _points, " points"))
        rows.append(row("First-attempt success", answers.first_attempt, _points, " points"))
    return _without_empty_columns(
        Table("", ["", "answer", "change", "95% interval", "more runs needed"], rows, 2)
    )


def _why(arm: ArmResult) -> Table:
    difference = arm.judgement.difference
    if not difference or not difference.parts or arm.is_menu_only:
        return Table("", [], [])
    parts = [(part.name, part.tokens, part.cost) for part in difference.parts]
    if len(rest := difference.parts[PARTS_SHOWN - 1 :]) > 1:
        cost = None if difference.cost is None else sum(part.cost or 0 for part in rest)
        parts[PARTS_SHOWN - 1 :] = [(f"{len(rest):,} smaller parts", sum(part.tokens for part in rest), cost)]
    rows = [
        Row([one_line(name), _signed_number(tokens), _signed_money(cost)]) for name, tokens, cost in parts
    ]
    rows.append(
        Row(["Total", _signed_number(difference.tokens), _signed_money(difference.cost)], headline=True)
    )
    return _without_empty_columns(Table("", [f"Cause, per {difference.per}", difference.unit, "cost"], rows))


def _definitions(arm: ArmResult, comparison: Comparison) -> Table:
    rows = [
        Row(
            [
                one_line(each.tool),
                one_line(each.description),
                UNKNOWN if each.status == "added" else number(each.tokens_before),
                UNKNOWN if each.status == "removed" else number(each.tokens_after),
                _signed_number(each.tokens),
            ],
            each.tool,
        )
        for each in arm.definitions
    ]
    old, new = (
        max((run.menu.instruction_tokens or 0 for run in each.runs), default=0)
        for each in (comparison.baseline, arm)
    )
    if old != new and all(run.menu.complete for run in comparison.baseline.runs + arm.runs):
        words = "longer" if new > old else "shorter"
        rows.append(Row(["Server instructions", words, number(old), number(new), _signed_number(new - old)]))
    return Table("", ["Tool definition", "what changed", "tokens before", "after", "change"], rows, 2)


def _score(arm: ArmResult, name: str) -> str:
    """The mean, and how many runs it rests on if some have no such score."""
    if (value := (arm.totals.scores or {}).get(name)) is None:
        return UNKNOWN
    count = sum(name in (run.scores or {}) for run in arm.runs)
    written = number(value) if abs(value) >= 1000 else f"{value:.4g}"
    return written if count == len(arm.runs) else f"{written} ({count} of {len(arm.runs)})"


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
        headline: bool = False,
        show_zeros: bool = False,
    ) -> Iterator[Row]:
        """Nothing for a figure that is unknown in every arm, nor as a rule for one that is 0."""
        values = [reading(each) for each in totals]
        if any(value is not None if headline or show_zeros else value for value in values):
            yield Row([title, *map(write, values)], headline=headline)
        changes = [change(values[0], value) for value in values[1:]]
        if compared and any(changes):
            yield Row(["  change", "", *map(signed, changes)])

    judged = any(each.judged for each in totals)
    yield from rows("Runs passed", lambda t: t.completion_rate, percent, headline=True)
    if judged:
        yield Row(["  count", *(_passes(each, " of ") for each in totals)])
        yield from rows(
            f"{unit} per completed task", lambda t: t.tokens_per_completed_task, compared=True, headline=True
        )
        yield from rows("Cost per completed task", lambda t: t.cost_per_completed_task, money, compared=True)
    for name in dict.fromkeys(name for each in totals for name in each.scores or ()):
        yield Row([f"Score: {one_line(name)}", *(_score(arm, name) for arm in arms)])
    if not all(arm.is_menu_only for arm in arms):
        yield from rows(f"{unit} per run", lambda t: t.tokens_per_run, compared=True, headline=not judged)
        yield from rows("  standard deviation", lambda t: t.tokens_per_run_sd)
    yield from rows("Cost per run", lambda t: t.cost_per_run, money, compared=not judged)
    if accounting.provider and has_counterfactual:
        yield from rows(f"{accounting.mcp_unit} per run", lambda t: t.mcp_tokens_per_run, compared=True)
    yield from rows("First-attempt success", lambda t: t.first_attempt_success, percent, headline=True)
    yield from rows("  first attempts", lambda t: t.intents)
    yield from rows("Retries per run, to correct a call", lambda t: t.corrective_retries_per_run, _decimal)
    yield from rows("Retries per run, after an outage", lambda t: t.infrastructure_retries_per_run, _decimal)
    yield from rows("Menu tokens in context", lambda t: t.menu_in_context, compared=True)
    yield from rows("Menu and instruction tokens listed", lambda t: t.menu_offered, compared=True)
    yield from rows("  tools", lambda t: t.menu_tools)
    yield from rows("Tool searches to break even", lambda t: t.break_even_searches, _decimal, show_zeros=True)
    yield from rows("Model requests per run", lambda t: t.requests_per_run, _decimal)
    yield from rows("MCP calls per run", lambda t: t.calls_per_run, _decimal)
    yield from rows("MCP argument tokens per run", lambda t: t.argument_tokens_per_run)
    yield from rows(
        "MCP result tokens per run", lambda t: t.result_tokens_per_run, compared=has_counterfactual
    )
    yield from rows("Built-in result tokens per run", lambda t: t.builtin_result_tokens_per_run)
    yield from rows(
        "Resource tokens per run", lambda t: t.resource_tokens_per_run and round(t.resource_tokens_per_run)
    )
    yield from rows("Time per run", lambda t: t.seconds_per_run, duration)
    yield Row(["Runs", *(number(each.runs) for each in totals)])
    if any(arm.left_out for arm in arms):
        yield Row(["  not counted", *(number(len(arm.left_out)) for arm in arms)])


def _tasks(comparison: Comparison) -> Table:
    arms, accounting = comparison.arms, comparison.accounting
    judged = all(arm.totals.judged for arm in arms)
    in_mcp = any(arm.is_counterfactual and arm.totals.tokens_per_run is None for arm in arms)

    def tokens(totals: Totals | None) -> float | None:
        if totals is None:
            return None
        if judged:
            return totals.tokens_per_completed_task
        return totals.mcp_tokens_per_run if in_mcp else totals.tokens_per_run

    columns = ["Task"]
    for arm in arms:
        parts = ["passed" if judged else "runs", "tokens", "change"]
        columns += [f"{one_line(arm.name)}\n{part}" for part in parts]
    rows = []
    for task in comparison.tasks:
        cells = [one_line(task) or NO_TASK]
        for arm in arms:
            totals = arm.tasks.get(task)
            cells += [
                _passes(totals, "/") if judged else number(totals.runs if totals else 0),
                number(tokens(totals)),
                "" if arm is arms[0] else signed(change(tokens(arms[0].tasks.get(task)), tokens(totals))),
            ]
        rows.append(Row(cells, task))
    unit = accounting.mcp_unit if in_mcp else accounting.unit
    title = f"By task: {unit} per {'completed task' if judged else 'run'}"
    return _without_empty_columns(Table(title, columns, rows))


def _tools(comparison: Comparison) -> Table:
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

    columns = [f"{one_line(arm.name)}\n{part}" for arm in arms for part in ("calls", "worked", "tokens")]
    rows = [
        Row([one_line(name), *(cell for arm in arms for cell in cells(arm, name))], name)
        for name in sorted(spent, key=lambda name: (-spent[name], name))
    ]
    title = "By tool: all calls, first attempts that worked, and size in tokens per run"
    return _without_empty_columns(Table(title, ["Tool", *columns], rows))


def _runs(title: str, runs: list[ListedRun], comparison: Comparison) -> Table:
    """Files go by their names alone: a report is shared, and a path says whose machine it came from."""
    rows = []
    for arm, run, cause in runs:
        cells = [
            arm.name,
            run.task or UNKNOWN,
            run.run or UNKNOWN,
            f"not counted: {cause}" if cause else run.verdict if run.judged and run.verdict else UNKNOWN,
            ", ".join(Path(each).name for each in run.sources) if run.retained else f"{run.id}: files gone",
            number(None if cause else comparison.accounting.tokens(run)),
            money(run.spent),
        ]
        rows.append(Row([*map(one_line, cells)], run.task or ""))
    columns = ["Arm", "task", "run", "verdict", "source", comparison.accounting.unit, "cost"]
    return _without_empty_columns(Table(title, columns, rows, 5))


def _without_empty_columns(table: Table) -> Table:
    kept = [
        index
        for index in range(len(table.columns))
        if not index or any(row.cells[index] not in ("", UNKNOWN) for row in table.rows)
    ]
    return table._replace(
        columns=[table.columns[index] for index in kept],
        rows=[row._replace(cells=[row.cells[index] for index in kept]) for row in table.rows],
        left=sum(index < table.left for index in kept),
    )


def _capital(words: str) -> str:
    return words[0].upper() + words[1:]


def _decimal(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.2f}".rstrip("0").rstrip(".")


def _points(share: float | None) -> str:
    return signed(share).removesuffix("%")


def _signed_number(value: float) -> str:
    return f"{value:+,.0f}" if round(value) else "0"


def _signed_money(dollars: float | None) -> str:
    if dollars is None or not round(dollars, 3):
        return money(dollars and 0.0)
    return f"{'+' if dollars > 0 else '-'}{money(abs(dollars))}"


def _passes(totals: Totals | None, between: str) -> str:
    return UNKNOWN if not totals or totals.passed is None else f"{totals.passed:,}{between}{totals.judged:,}"
