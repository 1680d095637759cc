"""mcpwatch findings"""

import time
from pathlib import Path

import click

from mcpwatch.cli.options import (
    age_in_seconds,
    folder_option,
    json_option,
    open_store,
    paths_argument,
    tokenizer_option,
)
from mcpwatch.redact.escapes import escape_json

DEFAULT_AGE = "7d"


@click.command()
@paths_argument
@click.option(
    "--since",
    "age",
    type=age_in_seconds,
    metavar="AGE",
    help=f"Only sessions active within this time: 90m, 12h, 30d. Default with no PATH: {DEFAULT_AGE}.",
)
@json_option
@tokenizer_option
@folder_option
def findings(
    paths: tuple[str, ...], age: float | None, as_json: bool, tokenizer: str | None, folder: Path
) -> None:
    """Say what to change, and what it would have saved. Nothing is changed for you.

    A PATH is a recording, an agent transcript, a folder of them, a session id or a runs CSV. With none,
    the last week's sessions are read, or failing that the latest.
    """
    from mcpwatch.compare.arms import load_sessions
    from mcpwatch.findings.collect import findings_of
    from mcpwatch.findings.record import record_of
    from mcpwatch.findings.render import findings_json, findings_text
    from mcpwatch.findings.stored import recent_records
    from mcpwatch.report.notes import unreadable_note
    from mcpwatch.terminal import console

    store = open_store(folder, tokenizer)
    cutoff = time.time() - (age_in_seconds(DEFAULT_AGE) if age is None else age)
    named = (record_of(each, store.config) for each in load_sessions(store, paths)) if paths else None
    records = [
        each for each in named or recent_records(store, cutoff) if age is None or each.session.ended >= cutoff
    ]
    if not records and age is None:
        records = [record_of(each, store.config) for each in store.sessions()]
    found = findings_of(store, records)
    if as_json:
        click.echo(escape_json(findings_json(found, records, store.tokenizer)))
    elif not records:
        click.echo("No session was active in that time. Try a longer --since.")
    else:
        terminal = console()
        stored = {scan.facts.file.path.stem for scan in store.catalog.stored.recordings.values()}
        names = {
            each.id: each.id if not paths or each.id.partition(".")[0] in stored else each.sources[0]
            for each in (record.session for record in records)
        }
        for part in findings_text(found, records, names, store.tokenizer):
            # A line break in a setting or a command would spoil it for pasting.
            terminal.print(part, soft_wrap=isinstance(part, str))
    if note := unreadable_note([record.session for record in records]):
        click.echo(note, err=True)
