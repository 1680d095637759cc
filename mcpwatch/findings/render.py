"""Findings, for people and as JSON."""

from collections.abc import Iterator
from itertools import groupby

import msgspec
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from mcpwatch.commands import join_command
from mcpwatch.findings.finding import Finding
from mcpwatch.text import counted, one_line

FORMAT_VERSION = 1
SESSIONS_SHOWN = 2
CALLS_SHOWN = 8


def stake(finding: Finding) -> str:
    """The tokens at stake, in words."""
    if finding.tokens is None:
        return "no price in tokens"
    if finding.shared and not finding.tokens:
        return f"{counted(finding.shared, 'token')}, {finding.provenance}, all counted in another finding"
    overlap = f", and {finding.shared:,} counted in another finding" if finding.shared else ""
    return f"{counted(finding.tokens, 'token')}, {finding.provenance}{overlap}"


def total_tokens(findings: list[Finding]) -> int | None:
    known = [finding.tokens for finding in findings if finding.tokens is not None]
    return sum(known) if known else None


def findings_json(findings: list[Finding], sessions: int, tokenizer: str) -> bytes:
    about = {"format": FORMAT_VERSION, "sessions": sessions, "tokenizer": tokenizer}
    document = msgspec.json.encode(about | {"tokens": total_tokens(findings), "findings": findings})
    return msgspec.json.format(document, indent=1)


def findings_text(findings: list[Finding], names: dict[str, str], tokenizer: str) -> Iterator[RenderableType]:
    """`names` has, for the id of each session read, the PATH that opens it."""
    read = counted(len(names), "session")
    if not findings:
        yield f"Nothing to change in {read}."
        return
    total = total_tokens(findings)
    at_stake = "" if total is None else f": {counted(total, 'token')} at stake ({tokenizer})"
    yield Text(f"{counted(len(findings), 'finding')} in {read}{at_stake}", "bold")
    for rank, finding in enumerate(findings, 1):
        yield Text.assemble((f"\n{rank}. {finding.title}", "bold"), (f"  {finding.kind}", "dim"))
        details = Table.grid(padding=(0, 2))
        details.add_column(style="dim", no_wrap=True)
        details.add_column(overflow="fold")
        if finding.tokens is not None:
            details.add_row("   At stake", stake(finding))
        details.add_row("   Evidence", finding.evidence)
        details.add_row("   Fix", Text(finding.fix, "green"))
        details.add_row("   Open", _where(finding, names))
        yield details


def _where(finding: Finding, names: dict[str, str]) -> str:
    """The commands that open the latest sessions behind it."""
    numbers = {
        session: [f"#{call.n}" for call in calls]
        for session, calls in groupby(finding.calls, key=lambda call: call.session)
    }
    sessions = list(numbers) or finding.sessions
    lines = []
    for session in sessions[-SESSIONS_SHOWN:]:
        calls = numbers.get(session, [])
        shown = " ".join(calls[:CALLS_SHOWN]) + (" …" if len(calls) > CALLS_SHOWN else "")
        lines.append(f"mcpwatch replay {one_line(join_command([names[session]]))}  {shown}".rstrip())
    if len(sessions) > SESSIONS_SHOWN:
        lines.append(f"and {len(sessions) - SESSIONS_SHOWN:,} more; --json lists them all")
    return "\n".join(lines)
