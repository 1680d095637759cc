"""Hold runs to budgets, or to an earlier snapshot. What cannot be judged never passes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from mcpwatch.compare.accounting import menu_in_context, menu_offered
from mcpwatch.compare.runs import listed_tools, tool_names
from mcpwatch.compare.totals import ToolTotals, change, first_attempts, largest, tool_totals
from mcpwatch.metrics.definitions import diff_definitions
from mcpwatch.metrics.summary import SessionSummary, ToolSummary
from mcpwatch.text import counted, money

TOOLS_NAMED = 10
INSTRUCTIONS = "(server instructions)"  # named among the tools that make a menu large


class Status(StrEnum):
    """The outcome of a check, or of all of them."""

    OK = "ok"
    BREACH = "breach"
    CANNOT_JUDGE = "cannot-judge"
    SKIPPED = "skipped"  # a rule against a snapshot that does not apply to these runs


@dataclass(frozen=True)
class Check:
    """One rule, applied."""

    name: str
    status: Status
    detail: str
    value: float | None = None
    limit: float | None = None
    tools: dict[str, str] = field(default_factory=dict)  # those responsible for a breach, worst first


@dataclass(frozen=True)
class Budgets:
    """Fixed limits. None sets no limit."""

    menu_tokens: int | None = None
    call_tokens: int | None = None
    billed_tokens: int | None = None
    cost: float | None = None
    first_attempt_success: float | None = None
    corrective_retries: int | None = None
    infrastructure_retries: int | None = None


@dataclass(frozen=True)
class Tolerances:
    """How much worse than a snapshot runs may be."""

    menu_growth: float
    success_drop: float
    intents: int


def outcome_of(checks: list[Check]) -> Status:
    statuses = {check.status for check in checks}
    if Status.BREACH in statuses:
        return Status.BREACH
    return Status.OK if statuses - {Status.SKIPPED} == {Status.OK} else Status.CANNOT_JUDGE


def check_budgets(runs: list[SessionSummary], budgets: Budgets) -> Iterator[Check]:
    """Of several runs, the worst counts; first-attempt success is pooled."""
    tools = tool_totals(runs, tool_names(runs))
    if (limit := budgets.menu_tokens) is not None:
        size = _largest_menu(runs, menu_offered)
        sizes = _blame(tools, lambda tool: tool.definition_tokens, "{:,} tokens")
        if instructions := _instructions(runs):
            sizes[INSTRUCTIONS] = f"{instructions:,} tokens"
        yield _doubted(_ceiling("menu", size, limit, "tokens listed", sizes), _menu_doubt(runs, menu_offered))
    if (limit := budgets.call_tokens) is not None:
        size = largest(tool.largest_call_tokens for tool in tools.values())
        sizes = _blame(tools, lambda tool: tool.largest_call_tokens, "{:,} tokens", above=limit)
        yield _doubted(
            _ceiling("tokens per call", size, limit, "in the largest call", sizes), _call_doubt(runs)
        )
    if (limit := budgets.billed_tokens) is not None:
        yield _bill_ceiling("billed tokens", runs, limit, in_money=False)
    if (dollars := budgets.cost) is not None:
        yield _bill_ceiling("cost", runs, dollars, in_money=True)
    if (floor := budgets.first_attempt_success) is not None:
        yield _success_floor(runs, floor, tools, {}, "the budget is")
    retries: list[
        tuple[str, str, int | None, Callable[[SessionSummary], int | None], Callable[[ToolTotals], int]]
    ] = [
        (
            "corrective retries",
            "to correct a call",
            budgets.corrective_retries,
            lambda r: r.retries.corrective,
            lambda t: t.corrective_retries,
        ),
        (
            "infrastructure retries",
            "after an outage",
            budgets.infrastructure_retries,
            lambda r: r.retries.infrastructure,
            lambda t: t.infrastructure_retries,
        ),
    ]
    for name, why, limit, of_run, of_tool in retries:
        if limit is not None:
            check = _ceiling(
                name, largest(map(of_run, runs)), limit, f"{why} in one run", _blame(tools, of_tool)
            )
            yield _doubted(check, _call_doubt(runs))


def check_against(
    runs: list[SessionSummary], saved: list[SessionSummary], tolerances: Tolerances
) -> Iterator[Check]:
    names = tool_names(runs + saved)
    now, then = tool_totals(runs, names), tool_totals(saved, names)
    yield _menu_growth(runs, saved, now, then, tolerances.menu_growth)
    yield _compatibility(runs, saved, names, then)
    (_, intents), (first_time, saved_intents) = first_attempts(runs), first_attempts(saved)
    if min(intents, saved_intents) < tolerances.intents:
        detail = (
            f"it needs {tolerances.intents} first attempts; "
            f"the session has {intents}, the snapshot {saved_intents}"
        )
        was_cut_short = saved_intents >= tolerances.intents and intents and _call_doubt(runs)
        yield Check("first-attempt success", Status.CANNOT_JUDGE if was_cut_short else Status.SKIPPED, detail)
    else:
        before = first_time / saved_intents
        floor = max(0.0, before - tolerances.success_drop)
        yield _success_floor(runs, floor, now, then, f"the snapshot has {before:.1%}, so the minimum is")


def _menu_growth(
    runs: list[SessionSummary],
    saved: list[SessionSummary],
    now: dict[str, ToolTotals],
    then: dict[str, ToolTotals],
    growth: float,
) -> Check:
    reading, basis = menu_offered, "listed"
    if _largest_menu(saved, menu_offered) is None:
        reading, basis = menu_in_context, "in context"
    before, after = _largest_menu(saved, reading), _largest_menu(runs, reading)
    if before is None:
        return Check("menu", Status.SKIPPED, "the snapshot has no menu size")
    if reading is menu_offered and not any(run.menu.complete for run in saved):
        return Check("menu", Status.CANNOT_JUDGE, "the snapshot saw only part of its menu")
    if after is None:
        return Check("menu", Status.CANNOT_JUDGE, f"the size of the menu {basis} was not recorded")
    limit = round(before * (1 + growth), 6)
    moved = f" ({share:+.1%})" if (share := change(before, after)) else ""
    detail = f"{after:,} tokens {basis} against {before:,}{moved}; it may grow {growth * 100:g}%"
    if after <= limit:
        return _doubted(Check("menu", Status.OK, detail, after, limit), _menu_doubt(runs, reading))
    old = {name: tool.definition_tokens for name, tool in then.items() if tool.definition_tokens}
    grown = {name: (tool.definition_tokens or 0) - old.get(name, 0) for name, tool in now.items()}
    old[INSTRUCTIONS] = _instructions(saved)
    grown[INSTRUCTIONS] = _instructions(runs) - old[INSTRUCTIONS]
    tools = {name: f"{grown[name]:+,} tokens" + ("" if name in old else " (new)") for name in _worst(grown)}
    return Check("menu", Status.BREACH, detail, after, limit, tools)


def _compatibility(
    runs: list[SessionSummary],
    saved: list[SessionSummary],
    names: dict[tuple[str, str], str],
    then: dict[str, ToolTotals],
) -> Check:
    """Callers rely on the tools that the snapshot called, or on all of them if it only listed them."""
    name = "tools and arguments"
    before, after = listed_tools(saved, names), listed_tools(runs, names)
    if before is None:
        return Check(name, Status.SKIPPED, "the snapshot has no whole menu")
    if after is None:
        return Check(name, Status.CANNOT_JUDGE, "the whole menu was not seen")
    called = {tool for tool, totals in then.items() if totals.calls}
    # Behind a gateway the called tools are not the listed ones, and any of those may be needed.
    relied_on = called if called and called <= before.keys() else set(before)
    broken = {each.tool: each.description for each in diff_definitions(before, after) if each.is_breaking}
    if tools := {tool: words for tool, words in broken.items() if tool in relied_on}:
        return Check(name, Status.BREACH, f"calls to {counted(len(tools), 'tool')} may now fail", tools=tools)
    detail = "nothing that callers rely on has gone"
    if broken:
        detail += f"; {counted(len(broken), 'tool')} that the snapshot never called changed or went"
    if any(tool.arguments is None for tool in before.values()):
        detail = "no tool that callers rely on has gone; save the snapshot again to check arguments too"
    return Check(name, Status.OK, detail)


def _bill_ceiling(name: str, runs: list[SessionSummary], limit: float, in_money: bool) -> Check:
    def of_run(run: SessionSummary) -> float | None:
        return run.spent if in_money else run.provider_tokens

    def of_tool(tool: ToolSummary) -> float:
        return (tool.billed and (tool.billed.cost if in_money else tool.billed.tokens)) or 0

    def write(amount: float) -> str:
        return money(amount) if in_money else f"{amount:,.0f} tokens"

    dearest = max(runs, key=lambda run: of_run(run) or 0)
    value = of_run(dearest)
    detail = f"{write(value or 0)} in a run; the budget is {write(limit)}"
    if value is not None and value > limit:
        names = tool_names([dearest])
        amounts = {names[tool.server, tool.tool]: of_tool(tool) for tool in dearest.tools}
        return Check(
            name,
            Status.BREACH,
            detail,
            value,
            limit,
            {each: write(amounts[each]) for each in _worst(amounts)},
        )
    if any(run.provider_tokens is None and of_run(run) is None for run in runs):
        return Check(
            name,
            Status.CANNOT_JUDGE,
            "the tokens billed are not known; that needs the agent's transcript",
            None,
            limit,
        )
    if None in map(of_run, runs):
        return Check(
            name, Status.CANNOT_JUDGE, "the model has no known price; give it one in the config", None, limit
        )
    return _doubted(Check(name, Status.OK, detail, value, limit), _unfinished(runs))


def _success_floor(
    runs: list[SessionSummary],
    floor: float,
    now: dict[str, ToolTotals],
    then: dict[str, ToolTotals],
    words: str,
) -> Check:
    name = "first-attempt success"
    first_time, intents = first_attempts(runs)
    if not intents:
        return Check(name, Status.CANNOT_JUDGE, "there is no first attempt to judge", None, floor)
    share = first_time / intents
    detail = f"{share:.1%} ({first_time:,} of {intents:,}); {words} {floor:.1%}"
    if round(share - floor, 9) >= 0:
        return _doubted(Check(name, Status.OK, detail, share, floor), _call_doubt(runs))
    old = {
        name: tool.first_attempt_success
        for name, tool in then.items()
        if tool.first_attempt_success is not None
    }
    # How many more intents would have worked first time, had the tool done as well as before.
    lost = {
        name: (old.get(name, 1.0) - (tool.first_attempt_success or 0)) * tool.intents
        for name, tool in now.items()
    }
    tools = {
        tool: f"{now[tool].first_attempt_success:.0%} of {now[tool].intents:,}"
        + (f", was {old[tool]:.0%}" if tool in old else "")
        for tool in _worst(lost)
    }
    return Check(name, Status.BREACH, detail, share, floor, tools)


def _ceiling(name: str, value: int | None, limit: int, unit: str, tools: dict[str, str]) -> Check:
    if value is None:
        return Check(name, Status.CANNOT_JUDGE, "it was not measured", None, limit)
    check = Check(name, Status.OK, f"{value:,} {unit}; the budget is {limit:,}", value, limit)
    return replace(check, status=Status.BREACH, tools=tools) if value > limit else check


def _doubted(check: Check, doubt: str | None) -> Check:
    """Part of a session can show a breach, but not the lack of one."""
    if doubt and check.status is Status.OK:
        return replace(check, status=Status.CANNOT_JUDGE, detail=f"{doubt} ({check.detail})")
    return check


def _menu_doubt(runs: list[SessionSummary], reading: Callable[[SessionSummary], int | None]) -> str | None:
    if missing := sorted({name for run in runs for name in run.absent_servers}):
        return f"{', '.join(missing)} did not start"
    if any(reading(run) is None or (reading is menu_offered and not run.menu.complete) for run in runs):
        return "only part of the menu was seen"
    return None


def _call_doubt(runs: list[SessionSummary]) -> str | None:
    return _unfinished(runs) or (None if any(run.call_count for run in runs) else "no tool was called")


def _unfinished(runs: list[SessionSummary]) -> str | None:
    return None if all(run.complete for run in runs) else "the session is still running, or was cut short"


def _instructions(runs: list[SessionSummary]) -> int:
    return largest(run.menu.instruction_tokens for run in runs) or 0


def _largest_menu(runs: list[SessionSummary], reading: Callable[[SessionSummary], int | None]) -> int | None:
    return largest(map(reading, runs))


def _blame(
    tools: dict[str, ToolTotals],
    reading: Callable[[ToolTotals], int | None],
    words: str = "{:,}",
    above: int = 0,
) -> dict[str, str]:
    amounts = {name: amount for name, tool in tools.items() if (amount := reading(tool) or 0) > above}
    return {name: words.format(amounts[name]) for name in _worst(amounts)}


def _worst(amounts: Mapping[str, float]) -> list[str]:
    ranked = sorted(amounts, key=lambda name: (-amounts[name], name))
    return [name for name in ranked if amounts[name] > 0][:TOOLS_NAMED]
