"""mcpwatch snapshot"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mcpwatch.cli.history_options import selection_of, selection_options, updated_history
from mcpwatch.cli.options import folder_option, open_store, tokenizer_option

if TYPE_CHECKING:
    from mcpwatch.compare.runs import Arm
    from mcpwatch.model import Session


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(), metavar="[ARM=PATH | PATH | RUNS.csv]...")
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
@click.option("--history", is_flag=True, help="Save the table of `mcpwatch history`, with the options below.")
@selection_options
def snapshot(
    paths: tuple[str, ...], output: Path, tokenizer: str | None, folder: Path, history: bool, **options: Any
) -> None:
    """Save figures as TOML, for `check --against` or as an arm in `compare`.

    It holds figures and names, and no argument values or results. A PATH is a recording, an agent transcript,
    a folder of them, or a session id. With none, the latest session is used. Given arms, as `compare`
    takes them, it saves the whole comparison.
    """
    if history and (paths or tokenizer):
        raise click.UsageError("--history covers all sessions, so it takes no PATH and no --tokenizer.")
    if history:
        _save_history(folder, output, **options)
        return
    if given := [name for name, value in options.items() if value]:
        raise click.UsageError(f"--{given[0]} goes with --history.")
    from mcpwatch.compare.arms import gather, load_arms, load_runs, names_sessions_alone

    store = open_store(folder, tokenizer)
    if all(map(names_sessions_alone, paths)):
        _save(gather(load_runs(store, paths)), output)
    else:
        _save(load_arms(store, paths, tokenizer), output)


def _save_history(folder: Path, output: Path, by: str | None, **options: Any) -> None:
    from mcpwatch.history.data import save_table
    from mcpwatch.history.query import table
    from mcpwatch.text import counted

    selection = selection_of(**options)
    history = updated_history(folder)
    totals = history.ask(lambda db: table(db, by or "server", selection))
    save_table(output, totals, selection, history.config.tokenizer)
    click.echo(f"Saved {output} (the totals of {counted(totals.total.sessions, 'session')})", err=True)


def save_snapshot(sessions: "list[Session]", output: Path) -> None:
    from mcpwatch.compare.arms import gather, runs_of

    _save(gather(runs_of(sessions)), output)


def _save(arms: "list[Arm]", output: Path) -> None:
    from mcpwatch.compare.comparison import compare
    from mcpwatch.compare.render.data import comparison_data
    from mcpwatch.report.snapshot import write_snapshot
    from mcpwatch.text import counted

    runs = [run for arm in arms for run in arm.runs]
    is_comparison = len(arms) > 1 and all(arm.name for arm in arms)
    write_snapshot(output, runs, comparison_data(compare(arms)) if is_comparison else None)
    partial = sum(not run.complete for run in runs)
    caution = f"; {partial} not complete, which `compare` leaves out" if partial else ""
    click.echo(f"Saved {output} ({counted(len(runs), 'run')}{caution})", err=True)
