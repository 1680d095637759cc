"""mcpwatch demo"""

import sys
import tempfile
from pathlib import Path

import click

from mcpwatch.cli.options import json_option, open_store
from mcpwatch.cli.report import print_report
from mcpwatch.cli.signals import treat_termination_as_ctrl_c
from mcpwatch.folders import data_folder

SCRIPTED = (
    "This demo is scripted: the servers and the recording are real, but no model makes the calls.\n"
    "Its usage is counted from the text of each request, and priced at example rates.\n"
    'Both arms do one task. In "compact" the tools have shorter descriptions, so the script has to guess.'
)


@click.command()
@click.option(
    "--dir",
    "kept",
    type=click.Path(file_okay=False),
    help="Keep the recordings in this data folder. Default: a temporary one.",
)
@json_option
def demo(kept: str | None, as_json: bool) -> None:
    """See mcpwatch work, with a scripted client and no set-up.

    Two real MCP servers are recorded through the tee, once with full menus and once with compact ones. In
    a terminal this opens the monitor; otherwise it prints the report.
    """
    treat_termination_as_ctrl_c()
    with tempfile.TemporaryDirectory(prefix="mcpwatch-demo-") as temporary:
        folder = Path(data_folder(kept or temporary))
        if sys.stdin.isatty() and sys.stdout.isatty() and not as_json:
            _watch(folder)
        else:
            _report(folder, as_json)


def _watch(folder: Path) -> None:
    from mcpwatch.demo.background import playing

    with playing(folder):
        from mcpwatch.tui.app import run_monitor

        run_monitor(open_store(folder, None, claude_menus=True), demo=True)


def _report(folder: Path, as_json: bool) -> None:
    from mcpwatch.demo.play import play
    from mcpwatch.experiment.targets import sessions_of_group

    store = open_store(folder, None)
    click.echo(SCRIPTED + "\n", err=as_json)
    sessions = sessions_of_group(store, play(folder))
    print_report(sorted(sessions, key=lambda session: session.ended), as_json)
