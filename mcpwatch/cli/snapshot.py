"""mcpwatch snapshot"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from mcpwatch.cli.options import folder_option, open_store, paths_argument, tokenizer_option

if TYPE_CHECKING:
    from mcpwatch.model import Session


@click.command()
@paths_argument
@click.option(
    "--output",
    "-o",
    required=True,
    metavar="FILE.toml",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write.",
)
@tokenizer_option
@folder_option
def snapshot(paths: tuple[str, ...], output: Path, tokenizer: str | None, folder: Path) -> None:
    """Save figures as TOML, for `check --against` or as an arm in `compare`.

    It holds figures and names, and no arguments or results. A PATH is a recording, an agent transcript,
    a folder of them, or a session id. With none, the latest session is used.
    """
    save_snapshot(open_store(folder, tokenizer).sessions(paths), output)


def save_snapshot(sessions: "list[Session]", output: Path) -> None:
    from mcpwatch.compare.arms import runs_of
    from mcpwatch.report.snapshot import write_snapshot
    from mcpwatch.text import counted

    runs = runs_of(sessions)
    write_snapshot(output, runs)
    partial = sum(not run.complete for run in runs)
    caution = f"; {partial} not complete, which `compare` leaves out" if partial else ""
    click.echo(f"Saved {output} ({counted(len(runs), 'run')}{caution})", err=True)
