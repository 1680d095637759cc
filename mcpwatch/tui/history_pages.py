"""What the History screen says beside its table, and about a change of menu."""

from collections.abc import Sequence

from mcpwatch.history.around import CAUTION, Around
from mcpwatch.history.changes import Change
from mcpwatch.history.columns import amount, has_cost
from mcpwatch.history.overview import Breakdown, Overview
from mcpwatch.history.query import BUILTIN, MENU_ROWS, OTHER, Row, Table
from mcpwatch.history.text import around_heading, around_table, change_lines
from mcpwatch.model import Charge
from mcpwatch.text import counted, date_and_time, number, percent
from mcpwatch.tui.detail import heading
from mcpwatch.tui.drawing import Line, bar, fit
from mcpwatch.tui.history_chart import calendar, day_chart
from mcpwatch.tui.widgets.page import Block, Prose

MAX_PARTS = 10
MAX_TOOL_CHANGES = 5
CHART_HEIGHT = 6
MEANINGS = {
    BUILTIN: "The client's own tools, such as reading files and running commands, with their results.",
    OTHER: "The system prompt, built-in definitions, the conversation, and any menu that was not recorded.",
    MENU_ROWS[0]: "The list of tool names that the model is given to search, sent with every request.",
    MENU_ROWS[1]: "The server's instructions to the model, sent with every request.",
}
TERMS = {
    "Cost and share": "What the provider billed, split by cause, and each row's share of it. "
    "The total is measured; the split is estimated.",
    "Menu cost and calls cost": "Every model request carries the tool menu (definitions, tool names and "
    "instructions) and the earlier calls with their results. These are what each cost over all those requests.",
    "Built-in tools and everything else": "What is not MCP's: the client's own tools, such as reading a file; "
    "and the system prompt and the conversation.",
    "At list prices": "The client reported no cost, so it is worked out from the model's published prices.",
    "Wasted": "What failed and retried calls cost, with the requests that did nothing else. Those requests also "
    "carried other things, so a server's waste can be more than its cost.",
    "1st attempt": "Of the calls that were not retries, the share that neither failed nor were retried.",
    "Sessions used": "The sessions that called it, out of those in which its server was available.",
    "Running now": "● is running. ○ finished a turn in the last ten minutes, and may be waiting for you.",
    "▲ and —": "▲ marks a change of a server's version or menu. — means not measured, which is never 0.",
}


def unit_of(table: Table) -> str:
    return "calls" if table.total.total is None else "cost" if has_cost(table) else "tokens"


def describe_row(view: Overview, row: Row, below: Breakdown, width: int) -> list[Block]:
    unit, by = unit_of(view.table), view.table.by
    blocks: list[Block] = []
    if session := view.sessions.get(row.key):
        blocks += [
            Prose(session.title or "No prompt was recorded.", "bold" if session.title else "muted"),
            Prose(
                " · ".join(filter(None, (session.project, session.client, date_and_time(session.started)))),
                "muted",
            ),
            Prose(session.id, "muted"),
            [],
        ]
    blocks += [Prose(sentence) for sentence in _sentences(row, view.table)]
    if session and session.is_kept:
        blocks.append(Prose("Its files are gone, so these are its figures as last counted.", "warning"))
    changes = [
        each for each in view.changes if by in ("server", "tool") and each.server == (row.server or row.key)
    ]
    if by not in ("day", "session"):
        days, marks = calendar(view.days, view.selection.since), [change.time for change in changes]
        blocks += [*heading("By day"), *day_chart(below.days, days, marks, unit, width, CHART_HEIGHT)]
    if parts := [part for part in below.parts.rows if part.is_mcp or not row.is_mcp]:
        blocks += heading(
            f"By {below.parts.by}", f"top {MAX_PARTS} of {len(parts):,}" if parts[MAX_PARTS:] else ""
        )
        blocks += _bars(parts[:MAX_PARTS], f"{row.key}.", unit, width)
    if changes:
        blocks += [
            *heading("Changes", "c compares before and after"),
            *_changes(changes[::-1], MAX_TOOL_CHANGES),
        ]
    return blocks


def describe_change(change: Change, around: Around, width: int) -> list[Block]:
    upper, lower, rule, *rows = around_table(around, width)
    return [
        *_changes([change], None),
        [],
        Prose(around_heading(around), "bold"),
        [(upper, "muted")],
        [(lower, "muted")],
        [(rule, "border")],
        *([(row, "" if row.startswith(" ") else "bold")] for row in rows),
        [],
        Prose(CAUTION, "muted"),
    ]


def _changes(changes: Sequence[Change], most: int | None) -> list[Block]:
    return [Prose(line, "" if line.startswith(" ") else "warning") for line in change_lines(changes, most)]


def _sentences(row: Row, table: Table) -> list[str]:
    def words(charge: Charge | None) -> str:
        has_money = charge is not None and charge.cost is not None
        return amount(charge) if has_money else f"{amount(charge, in_money=False)} tokens"

    sentences = [meaning for name, meaning in MEANINGS.items() if row.key.endswith(name)]
    if row.total is None:
        sentences.append("Its cost is not known, since no transcript shows the usage behind it.")
    elif row.is_callable and row.menu:
        sentences.append(
            f"{words(row.total)} in total, with {words(row.menu)} for the MCP menu "
            f"and {words(row.call_bill)} for MCP calls."
        )
    elif row.call_bill and row.calls:
        sentences.append(
            f"{words(row.total)} in total. The menu was not recorded, so its cost is not included."
        )
    else:
        sentences.append(f"{words(row.total)} in total.")
    if row.calls:
        worked = f"{row.first_attempts_ok:,} of {counted(row.first_attempts, 'first attempt')} worked"
        sentences.append(
            f"{counted(row.calls, 'call')} of {number(row.size / row.calls)} tokens on average; "
            f"{worked} ({percent(row.first_attempt_success)})."
        )
    elif row.is_callable and table.by in ("server", "tool"):
        sentences.append(f"Available in {counted(row.sessions, 'session')}, and never called.")
    if row.waste and row.waste.tokens:
        sentences.append(f"Failed and retried calls wasted {words(row.waste)}.")
    return sentences


def _bars(rows: Sequence[Row], prefix: str, unit: str, width: int) -> list[Line]:
    weights = [row.calls if unit == "calls" else row.total.weight if row.total else 0 for row in rows]
    name_width, top = width // 2, max(weights) or 1
    return [
        [
            *fit(row.key.removeprefix(prefix), name_width),
            *fit(number(row.calls) if unit == "calls" else amount(row.total, unit == "cost"), 9, right=True),
            (f" {bar(weight / top, width - name_width - 10)}", "primary"),
        ]
        for row, weight in zip(rows, weights, strict=True)
    ]
