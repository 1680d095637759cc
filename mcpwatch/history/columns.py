"""The columns of a history table, and the words around it. The command and the screen both draw these."""

import math
from collections.abc import Callable
from typing import NamedTuple

from mcpwatch.history.query import Row, Selection, Table, day_of
from mcpwatch.model import Charge
from mcpwatch.text import UNKNOWN, counted, money, number, percent, short_number


class Column(NamedTuple):
    """A figure of a row: its heading, its text, and what to sort by."""

    title: str
    text: Callable[[Row], str]
    value: Callable[[Row], float | None]
    min_width: int = 0  # a narrower table leaves it out


def has_cost(table: Table) -> bool:
    return table.total.total is None or table.total.total.cost is not None


def amount(charge: Charge | None, in_money: bool = True) -> str:
    if charge is None:
        return UNKNOWN
    if not in_money:
        return short_number(charge.tokens)
    if charge.cost is None:
        return UNKNOWN
    if 0 < charge.cost < 0.005:
        return "<$0.01"
    return f"${charge.cost:,.{0 if charge.cost >= 10_000 else 2}f}"


def columns_of(table: Table) -> list[Column]:
    """Amounts are money, or tokens where no price is known."""
    in_money = has_cost(table)

    def billed(title: str, charge_of: Callable[[Row], Charge | None], min_width: int = 0) -> Column:
        def value(row: Row) -> float | None:
            charge = charge_of(row)
            return None if charge is None else charge.cost if in_money else charge.tokens

        return Column(
            title, lambda row: amount(charge_of(row), in_money) if row.is_mcp else "", value, min_width
        )

    def tokens(row: Row) -> int | None:
        return row.total.tokens if row.total else None

    def used(row: Row) -> str:
        if table.by not in ("server", "tool"):
            return number(row.sessions)
        return f"{row.sessions_used:,} of {row.sessions:,}" if row.is_callable else ""

    total = billed("cost" if in_money else "tokens", lambda row: row.total)
    columns = [
        total._replace(text=lambda row: amount(row.total, in_money)),
        Column("share", lambda row: percent(table.share(row)), table.share),
    ]
    if in_money:
        columns.append(Column("tokens", lambda row: short_number(tokens(row)), tokens, 110))
    columns += [
        billed("menu cost" if in_money else "menu tokens", lambda row: row.menu, 70),
        billed("calls cost" if in_money else "call tokens", lambda row: row.call_bill, 100),
        billed("wasted", lambda row: row.waste, 60),
        Column("calls", lambda row: number(row.calls) if row.is_callable else "", lambda row: row.calls),
        Column(
            "1st attempt",
            lambda row: percent(row.first_attempt_success) if row.is_callable else "",
            lambda row: row.first_attempt_success,
        ),
    ]
    if table.by in ("server", "tool"):
        columns.append(Column("sessions used", used, lambda row: row.sessions_used))
    elif table.by != "session":
        columns.append(Column("sessions", used, lambda row: row.sessions))
    return columns


def headline(table: Table) -> list[str]:
    """The whole, MCP's part of it, and the waste."""
    total, in_money = table.total, has_cost(table)
    if total.total is None or table.whole is None or total.mcp is None:
        return [counted(total.calls, "MCP call")]

    def words(charge: Charge) -> str:
        return (
            (amount(charge) if charge.cost else money(0)[:2])
            if in_money
            else f"{amount(charge, False)} tokens"
        )

    basis = " at list prices" if table.at_list_prices else ""
    at_least = "≥" if table.unknown_menus else ""
    name = "selected" if table.is_narrowed else "MCP"
    waste = total.waste or Charge(0)
    return [
        words(table.whole) + basis,
        f"{name} {at_least}{words(total.mcp)} ({percent(total.mcp.share_of(table.whole))})",
        f"wasted {words(waste)}",
    ]


def cautions(table: Table) -> list[str]:
    """What the total leaves out."""
    notes = []
    if table.unbilled:
        notes.append(
            f"Cost and tokens leave out {counted(table.unbilled, 'session')} with no record of usage."
        )
    if table.unpriced:
        notes.append(f"Cost leaves out {counted(table.unpriced, 'session')} whose model has no known price.")
    if table.unknown_menus:
        notes.append(
            f"In {counted(table.unknown_menus, 'session')} a menu was not recorded, so MCP's share is too low."
        )
    return notes


def period_of(selection: Selection) -> str:
    since = f"since {day_of(selection.since)}" if selection.since else ""
    if selection.until == math.inf:
        return since or "all time"
    last = day_of(selection.until - 1)
    return f"{day_of(selection.since)} to {last}" if since else f"until {last}"
