"""The bill in words and tables, for the report and the screens."""

from collections.abc import Iterator

from rich.table import Table

from mcpwatch.config import config_path
from mcpwatch.files import short_path
from mcpwatch.metrics.bill import Bill
from mcpwatch.metrics.context import Part
from mcpwatch.metrics.session import Metrics
from mcpwatch.metrics.summarize import bill_summary
from mcpwatch.model import Charge
from mcpwatch.terminal import table
from mcpwatch.text import counted, money, number, one_line, percent, short_number

PART_TITLES: dict[Part, str] = {
    "menu": "MCP menu",
    "calls": "MCP calls",
    "builtin": "Built-in tools",
    "other": "Everything else",
}
COST_SOURCES = {"reported": "as the client reported", "list": "at list prices"}


def charge_words(charge: Charge) -> str:
    """Such as "140k tokens billed, $0.070"."""
    return f"{short_number(charge.tokens)} tokens billed" + (
        "" if charge.cost is None else f", {money(charge.cost)}"
    )


def total_words(bill: Bill) -> str:
    tokens = f"{counted(bill.total.tokens, 'token')} in {counted(len(bill.layout.steps), 'model request')}"
    return (
        f"{money(bill.total.cost)} {COST_SOURCES[bill.cost_source]}, for {tokens}"
        if bill.cost_source
        else tokens
    )


def why_no_bill(metrics: Metrics) -> str:
    if metrics.session.is_counterfactual:
        return "No model was used, so nothing was billed."
    if metrics.session.has_transcript:
        return "No bill yet: the transcript reports no token usage so far."
    return "No bill: that needs the agent's transcript, which has the tokens billed. Only sizes are shown."


def bill_gaps(bill: Bill) -> Iterator[str]:
    """What the bill does not know, and what would supply it."""
    if bill.cost_source is None:
        model = bill.unknown_models[0]
        yield f'No price is known for {model}. Add [prices."{model}"] to {short_path(config_path())}.'
    if servers := bill.layout.unknown_menus:
        yield (
            f"The menu of {', '.join(servers)} is not in the transcript, so its cost is under Everything else. "
            "`mcpwatch wrap` or `mcpwatch probe --config` records it."
        )
    if bill.session.has_copied_calls:
        yield "MCP calls were copied from an earlier conversation. Carrying them is under Everything else."


def parts_table(bill: Bill) -> Table:
    parts = table("Bill by part", "tokens", "cost", "share")
    rows = [(PART_TITLES[part], charge) for part, charge in bill.parts.items()]
    for title, charge in [*rows, ("Wasted on failed or retried calls", bill.waste)]:
        cells = (number(charge.tokens), money(charge.cost), percent(charge.share_of(bill.total)))
        if title == PART_TITLES["menu"] and bill.is_menu_unknown:
            cells = (number(None),) * 3
        parts.add_row(title, *cells, end_section=title == PART_TITLES["other"])
    parts.caption, parts.caption_justify = (
        "The split is estimated. The parts include what was wasted.",
        "left",
    )
    return parts


def servers_table(bill: Bill) -> Table:
    servers = table("Bill by server", "tokens", "cost", "share", "menu", "calls", "wasted")

    def amount(charge: Charge) -> str:
        return number(charge.tokens) if charge.cost is None else money(charge.cost)

    for row in bill_summary(bill).servers:
        is_unknown = row.server in bill.layout.unknown_menus and not row.menu.tokens
        servers.add_row(
            one_line(row.server),
            number(row.tokens),
            money(row.cost),
            percent(row.total.share_of(bill.total)),
            number(None) if is_unknown else amount(row.menu),
            amount(row.calls),
            amount(row.waste),
        )
    return servers
