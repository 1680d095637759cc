"""mcpwatch replay"""

from pathlib import Path

import click

from mcpwatch.cli.options import (
    folder_option,
    open_store,
    require_terminal,
    tokenizer_option,
    what_if_option,
)


@click.command()
@click.argument("specs", nargs=-1, type=click.Path(), metavar="[PATH | ARM=PATH]...")
@what_if_option
@tokenizer_option
@folder_option
def replay(specs: tuple[str, ...], what_ifs: tuple[str, ...], tokenizer: str | None, folder: Path) -> None:
    """Play a session back, or several side by side.

    A PATH is a recording, a transcript, a folder of them, a session id, a runs CSV or a snapshot. With
    none, the latest session is played.
    """
    require_terminal()
    from mcpwatch.tui.app import run_app
    from mcpwatch.tui.opening import player

    run_app(player(open_store(folder, tokenizer, claude_menus=True), specs, what_ifs, tokenizer))
