"""mcpwatch report"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mcpwatch.cli.options import folder_option, json_option, open_store, paths_argument, tokenizer_option
from mcpwatch.redact.escapes import escape_json

if TYPE_CHECKING:
    from mcpwatch.model import Session


@click.command()
@paths_argument
@json_option
@tokenizer_option
@folder_option
def report(paths: tuple[str, ...], as_json: bool, tokenizer: str | None, folder: Path) -> None:
    """Print a session's figures.

    A PATH is a recording, an agent transcript, a folder of them, or a session id. With none, the
    latest session is used.
    """
    print_report(open_store(folder, tokenizer).sessions(paths), as_json)


def print_report(sessions: "list[Session]", as_json: bool) -> None:
    if as_json:
        from mcpwatch.report.json import report_json

        sys.stdout.buffer.writelines(map(escape_json, report_json(sessions)))
        sys.stdout.buffer.flush()
        return
    from mcpwatch.report.tables import report_tables
    from mcpwatch.terminal import console

    terminal = console()
    for session in sessions:
        for part in report_tables(session, terminal.width):
            terminal.print(part)
