"""mcpwatch history"""

import json
import math
import shutil
import sys
import textwrap
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mcpwatch.cli.history_options import moment, selection_of, selection_options, updated_history
from mcpwatch.cli.options import folder_option, json_option
from mcpwatch.redact.escapes import escape_json

if TYPE_CHECKING:
    from mcpwatch.history.history import History
    from mcpwatch.history.query import Selection

PIPE_WIDTH = 200  # wide enough for every column


@click.command()
@selection_options
@click.option("--changes", is_flag=True, help="List when a server's version or menu changed, and how.")
@click.option(
    "--around",
    type=moment,
    metavar="DATE",
    help="Compare each tool before and after this date: 14 days each way, or from --since to --until.",
)
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@folder_option
def history(
    by: str | None,
    changes: bool,
    around: float | None,
    as_json: bool,
    as_csv: bool,
    folder: Path,
    **options: Any,
) -> None:
    """Total the bill over all your sessions, by server, tool, project, day, model or client.

    The figures are kept after the recordings and transcripts are deleted.
    """
    if as_json and as_csv:
        raise click.UsageError("Choose one of --json and --csv.")
    if sum(map(bool, (by, changes, around))) > 1:
        raise click.UsageError("Choose one of --by, --changes and --around.")
    if changes and as_csv:
        raise click.UsageError("--changes prints text or JSON, not CSV.")
    selection = selection_of(**options)
    if around and not selection.since < around < min(selection.until, time.time()):
        raise click.UsageError("--around must be in the past, and between --since and --until.")
    output = "json" if as_json else "csv" if as_csv else "text"
    if around:
        _print_around(updated_history(folder), around, selection, output)
    elif changes:
        _print_changes(updated_history(folder), selection, output)
    else:
        _print_table(updated_history(folder), by or "server", selection, output)


def _print_table(history: "History", by: str, selection: "Selection", output: str) -> None:
    from mcpwatch.history.data import table_csv, table_data
    from mcpwatch.history.query import has_sessions, table
    from mcpwatch.history.text import table_lines

    totals = history.ask(lambda db: table(db, by, selection))
    if output == "json":
        _print_json(table_data(totals, selection, history.config.tokenizer))
    elif output == "csv":
        click.echo(b"".join(table_csv(totals)), nl=False)
    elif totals.rows:
        _print_lines(table_lines(totals, selection, _width()))
    elif history.ask(has_sessions):
        click.echo("No session matches. Try a longer period, or fewer filters.")
    else:
        click.echo(
            "No sessions yet: there are no agent transcripts and no recordings. Use your agent, then try again."
        )


def _print_changes(history: "History", selection: "Selection", output: str) -> None:
    from mcpwatch.history.changes import changes_of
    from mcpwatch.history.data import FORMAT_VERSION, change_data
    from mcpwatch.history.text import change_lines

    found = history.ask(lambda db: changes_of(db, selection))
    if output == "json":
        _print_json({"format": FORMAT_VERSION, "changes": [*map(change_data, found)]})
    else:
        _print_lines(change_lines(found) if found else ["No server's version or menu was seen to change."])


def _print_around(history: "History", when: float, selection: "Selection", output: str) -> None:
    from mcpwatch.history.around import CAUTION, REACH, around
    from mcpwatch.history.data import around_csv, around_data
    from mcpwatch.history.text import MAX_TOOLS_LISTED, around_heading, around_table, change_lines

    until = when + REACH if selection.until == math.inf else selection.until
    selection = replace(selection, since=selection.since or max(1.0, when - REACH), until=until)
    found = history.ask(lambda db: around(db, when, selection))
    if output == "json":
        _print_json(around_data(found, history.config.tokenizer))
    elif output == "csv":
        click.echo(b"".join(around_csv(found)), nl=False)
    else:
        rows = (
            around_table(found, _width())
            if found.pairs
            else ["No MCP server was available in either period."]
        )
        changes = [*change_lines(found.changes, MAX_TOOLS_LISTED), ""] if found.changes else []
        _print_lines([around_heading(found), "", *rows, "", *changes, *textwrap.wrap(CAUTION, _width())])


def _width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else PIPE_WIDTH


def _print_json(data: object) -> None:
    click.echo(escape_json(json.dumps(data, indent=1).encode()))


def _print_lines(lines: Iterable[str]) -> None:
    click.echo("\n".join(lines))
