"""Findings, for people and as JSON."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import msgspec
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from mcpwatch.command_lines import join_command
from mcpwatch.findings.evidence import SessionRecord
from mcpwatch.findings.finding import Finding, Fix
from mcpwatch.model import Charge
from mcpwatch.text import counted, money, one_line, percent, short_number

FORMAT_VERSION = 1
CALLS_SHOWN = 8
INDENT = " " * 13  # to the second column
WORTH_SAYING = 1.05  # a saving alone is given if it is this many times the finding's own


def amount(charge: Charge) -> str:
    tokens = f"{short_number(charge.tokens)} tokens"
    if charge.cost is None:
        return tokens
    cost = money(charge.cost)
    return f"{tokens} ({cost})" if cost.startswith("<") else f"{cost} and {tokens}"


def price(finding: Finding) -> str:
    """The saving on the bill, or else the size, in words. The two are never added."""
    saving, alone, size = finding.saving, finding.saving_alone, finding.size_without_bill
    if saving and alone:
        words = f"about {amount(saving)} of the bill"
        if alone.weight > saving.weight * WORTH_SAYING:
            words += f" ({amount(alone)} if you fix only this)"
        return words + (
            f"; and {counted(size, 'token')}, each counted once, in sessions with no bill" if size else ""
        )
    if finding.tokens is None:
        return "an unknown number of tokens"
    if finding.tokens and not size:
        return f"nothing on the bill, though its size is {counted(finding.tokens, 'token')}"
    shared = f", and {finding.shared:,} that another finding counts" if finding.shared else ""
    return f"{counted(size, 'token')}, each counted once ({finding.provenance}){shared}"


def label(fix: Fix) -> str:
    return "Fix" if fix.audience == "user" else "Server"


def _sum(charges: Iterable[Charge | None]) -> Charge | None:
    known = [charge for charge in charges if charge]
    costs = [charge.cost for charge in known if charge.cost is not None]
    return (
        Charge(sum(each.tokens for each in known), round(sum(costs), 9) if costs else None) if known else None
    )


def findings_json(findings: list[Finding], records: list[SessionRecord], tokenizer: str) -> bytes:
    sizes = [finding.tokens for finding in findings if finding.tokens is not None]
    document = {
        "format": FORMAT_VERSION,
        "sessions": len(records),
        "tokenizer": tokenizer,
        "tokens": sum(sizes) if sizes else None,
        "saving": _sum(finding.saving for finding in findings),
        "bill": _sum(record.bill for record in records),
        "sessions_without_bill": sum(record.bill is None for record in records),
        "sessions_without_cost": sum(not each.bill or each.bill.cost is None for each in records),
        "unreadable_lines": sum(record.session.unreadable_lines for record in records),
        "findings": findings,
    }
    return msgspec.json.format(msgspec.json.encode(document), indent=1)


def findings_text(
    findings: list[Finding], records: list[SessionRecord], names: dict[str, str], tokenizer: str
) -> Iterator[RenderableType | str]:
    """`names` has, for each session's id, the PATH that opens it. A plain string must not be wrapped."""
    read = counted(len(records), "session")
    current = [finding for finding in findings if not finding.resolved]
    yield (
        Text(f"{counted(len(current), 'finding')} in {read}", "bold")
        if current
        else Text(f"Nothing to change in {read}.")
    )
    yield from map(Text, _totals(findings, records, tokenizer))
    for rank, finding in enumerate(current, 1):
        yield Text.assemble((f"\n{rank}. {finding.title}", "bold"), (f"  {finding.kind}", "dim"))
        if finding.tokens is not None:
            yield _row("Saves", Text(price(finding), "bold"))
        yield _row("Evidence", Text(finding.evidence))
        for index, fix in enumerate(finding.fixes):
            yield _row(label(fix), Text(fix.text, "" if index else "green"))
            if fix.paste:
                yield INDENT + fix.paste
        yield f"   Open      {_command(finding, names)}"
    if resolved := [finding for finding in findings if finding.resolved]:
        yield Text("\nNo longer seen in the newest sessions", "bold")
        for finding in resolved:
            yield Text(f"   {finding.title}: {price(finding)}", "dim")


def _totals(findings: list[Finding], records: list[SessionRecord], tokenizer: str) -> Iterator[str]:
    saving, bill = _sum(each.saving for each in findings), _sum(each.bill for each in records)
    if saving and bill:
        share = f"{percent(saving.share_of(bill))} of the {'cost' if saving.cost else 'tokens billed'}"
        yield f"The fixes would have saved about {amount(saving)}: {share}."
        unpriced = sum(bool(each.bill and each.bill.cost is None) for each in records)
        if unpriced:
            yield f"No price is known for the model of {counted(unpriced, 'session')}; add one to config.toml."
    if size := sum(finding.size_without_bill for finding in findings):
        sessions = counted(sum(record.bill is None for record in records), "session")
        yield (
            f"In {sessions} with no bill, they would remove {counted(size, 'token')} ({tokenizer}, "
            "each counted once). A bill needs the agent's transcript."
        )


def _row(name: str, text: Text) -> Table:
    row = Table.grid()
    row.add_column(style="dim", width=len(INDENT))
    row.add_column(overflow="fold")
    row.add_row(f"   {name}", text)
    return row


def _command(finding: Finding, names: dict[str, str]) -> str:
    """It opens the latest session behind the finding. The numbers of the calls follow as a comment."""
    numbers = {
        session: [f"#{call.n}" for call in calls]
        for session, calls in groupby(finding.calls, key=lambda call: call.session)
    }
    session = (list(numbers) or finding.sessions)[-1]
    calls = numbers.get(session, [])
    shown = " ".join(calls[:CALLS_SHOWN]) + (" …" if len(calls) > CALLS_SHOWN else "")
    return f"mcpwatch replay {one_line(join_command([names[session]]))}  {shown}".rstrip()
