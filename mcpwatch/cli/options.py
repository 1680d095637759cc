"""Options that several commands share."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mcpwatch.errors import UserError
from mcpwatch.folders import data_folder
from mcpwatch.whatif.setups import SETUPS

if TYPE_CHECKING:
    from mcpwatch.sessions.store import SessionStore

UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}

paths_argument = click.argument("paths", nargs=-1, type=click.Path(), metavar="[PATH]...")
folder_option = click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False),
    callback=lambda _context, _parameter, value: Path(data_folder(value)),
    help="The data folder. Default: $MCPWATCH_HOME, or ~/.mcpwatch.",
)
tokenizer_option = click.option(
    "--tokenizer",
    type=click.Choice(["o200k_base", "cl100k_base", "claude"], case_sensitive=False),
    help="Count tokens with this. Default: the config's, or o200k_base.",
)
what_if_option = click.option(
    "--what-if",
    "what_ifs",
    multiple=True,
    type=click.Choice(list(SETUPS), case_sensitive=False),
    metavar="NAME",
    help=f"Add a simulated arm: the first one with this change. May be repeated. One of {', '.join(SETUPS)}.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")


def age_in_seconds(age: str) -> float:
    match = re.fullmatch(rf"(\d+(?:\.\d+)?) *([{''.join(UNIT_SECONDS)}])", age.strip().replace("D", "d"))
    if not match:
        raise click.BadParameter(f"{age!r} is not an age. Write a number and s, m, h, d or w, such as 30d.")
    return float(match[1]) * UNIT_SECONDS[match[2]]


def open_store(folder: Path, tokenizer: str | None, claude_menus: bool = False) -> "SessionStore":
    """The session store for this command. Files that it had to skip are named when the command ends."""
    from mcpwatch.sessions.store import SessionStore

    store = SessionStore(folder, tokenizer, claude_menus=claude_menus)

    def name_skipped_files() -> None:
        for problem in store.catalog.problems.values():
            click.echo(f"Skipped: {problem}", err=True)

    click.get_current_context().call_on_close(name_skipped_files)
    return store


def require_terminal() -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UserError(
            "This command needs a terminal. `mcpwatch report` prints the same figures without one."
        )
