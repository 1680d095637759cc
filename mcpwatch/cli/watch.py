"""mcpwatch watch"""

from pathlib import Path

import click

from mcpwatch.cli.options import (
    folder_option,
    open_store,
    paths_argument,
    require_terminal,
    tokenizer_option,
)


@click.command()
@paths_argument
@tokenizer_option
@folder_option
def watch(paths: tuple[str, ...], tokenizer: str | None, folder: Path) -> None:
    """Open the live monitor on the newest session, and pick up new ones as they start.

    With a PATH (a recording, a transcript, a folder or a session id), it looks only there.
    """
    require_terminal()
    from mcpwatch.sessions.watcher import is_quiet
    from mcpwatch.tui.app import history, run_app, run_monitor

    store = open_store(folder, tokenizer, claude_menus=True)
    if click.get_current_context().meta.get("is_bare") and not paths and is_quiet(store):
        run_app(history(store))
    else:
        run_monitor(store, paths)
