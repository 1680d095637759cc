"""mcpwatch run"""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mcpwatch.cli.compare import fail_on_worse_option, print_comparison
from mcpwatch.cli.dialogue import confirm
from mcpwatch.cli.options import folder_option, json_option, open_store, tokenizer_option, yes_option
from mcpwatch.cli.signals import treat_termination_as_ctrl_c
from mcpwatch.command_lines import join_command
from mcpwatch.errors import UserError
from mcpwatch.text import counted

if TYPE_CHECKING:
    from rich.console import Console

    from mcpwatch.compare.comparison import Comparison
    from mcpwatch.experiment.caps import Cap
    from mcpwatch.experiment.plan import Cell
    from mcpwatch.experiment.runner import Runner

INTERRUPTED_STATUS = 130


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path), metavar="EXPERIMENT.toml")
@click.option(
    "--output",
    "-o",
    type=click.Path(file_okay=False, path_type=Path),
    help="The results folder. Default: NAME-results, beside the file.",
)
@click.option(
    "--jobs",
    "-j",
    type=click.IntRange(1),
    default=1,
    metavar="N",
    help="How many cells to run at once. Default: 1.",
)
@click.option(
    "--max-cost",
    type=click.FloatRange(0, min_open=True),
    metavar="DOLLARS",
    help="Start no cell that could take the reported cost over this.",
)
@click.option(
    "--max-tokens", type=click.IntRange(1), metavar="N", help="The same, for agents that report no cost."
)
@click.option("--rescore", is_flag=True, help="Score the kept cells again, and run no agent.")
@click.option("--dry-run", is_flag=True, help="Check the file and show the plan, and run nothing.")
@fail_on_worse_option
@yes_option
@json_option
@tokenizer_option
@folder_option
def run(
    file: Path,
    output: Path | None,
    jobs: int,
    max_cost: float | None,
    max_tokens: int | None,
    rescore: bool,
    dry_run: bool,
    fail_on_worse: bool,
    yes: bool,
    as_json: bool,
    tokenizer: str | None,
    folder: Path,
) -> None:
    """Run an experiment: every task in every arm, several times. Then compare the arms.

    A cell is one run of one task in one arm.
    Each gets a fresh workspace and fresh agent settings. Run the same command again to resume:
    cells whose arm has changed run again, and those whose scoring has changed are scored again.
    """
    from mcpwatch.experiment.caps import caps_of
    from mcpwatch.experiment.plan_file import read_experiment
    from mcpwatch.experiment.preflight import check_commands
    from mcpwatch.experiment.progress import plan_lines
    from mcpwatch.experiment.results import Results
    from mcpwatch.experiment.runner import Runner
    from mcpwatch.terminal import console

    experiment = read_experiment(file)
    check_commands(experiment, runs_agents=not rescore)
    caps = caps_of(experiment, max_cost, max_tokens)
    results = Results(Path(os.path.abspath(output or file.with_name(f"{file.stem}-results"))))
    runner = Runner(experiment, results, open_store(folder, tokenizer), rescore)
    if rescore and not runner.complete:
        raise UserError(
            f"{results.folder} has no cell of the experiment as it is now, so there is nothing to score."
        )
    terminal = console(stderr=as_json)
    terminal.print(*plan_lines(runner), sep="\n")
    if dry_run:
        return
    question = f"Run {counted(len(runner.waiting), 'cell')}? A real agent costs money."
    if rescore or not runner.waiting:
        question = f"Score {counted(len(runner.to_score), 'cell')} again?"
    has_work = runner.to_score or (runner.waiting and not rescore)
    if has_work and not yes and not confirm(question, err=as_json):
        raise UserError("Nothing was run.")
    treat_termination_as_ctrl_c()
    try:
        _run_showing_progress(runner, jobs, caps, terminal)
    except KeyboardInterrupt:
        click.echo(f"Interrupted. {_how_to_resume(runner)}", err=True)
        raise SystemExit(INTERRUPTED_STATUS) from None
    is_worse = False
    if runner.complete:
        is_worse = _compare(runner, as_json).is_worse
        terminal.print(f"\nSee it again: {_command('compare', results.runs_csv)}", soft_wrap=True)
    if runner.waiting and not rescore:
        raise UserError(f"{runner.stopped or ''} {_how_to_resume(runner)}".strip())
    if fail_on_worse and is_worse:
        raise SystemExit(1)


def _run_showing_progress(runner: "Runner", jobs: int, caps: "list[Cap]", terminal: "Console") -> None:
    from rich.live import Live

    from mcpwatch.experiment.progress import cell_line, progress_table

    def show(cell: "Cell") -> None:
        if record := runner.complete.get(cell) or runner.partial.get(cell):
            terminal.print(cell_line(runner, cell, record), soft_wrap=True)
        live.update(progress_table(runner), refresh=True)

    if runner.waiting and not runner.rescore:
        terminal.print(f"Watch it live: {_command('watch', runner.results.folder)}\n", soft_wrap=True)
    with Live(progress_table(runner), console=terminal, auto_refresh=False) as live:
        runner.run(jobs, caps, show)
    terminal.print("" if terminal.is_terminal else "\n")


def _compare(runner: "Runner", as_json: bool) -> "Comparison":
    from mcpwatch.compare.arms import load_arms

    return print_comparison(load_arms(runner.store, [str(runner.results.runs_csv)]), as_json)


def _command(name: str, path: Path) -> str:
    shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return join_command(["mcpwatch", name, str(shown)])


def _how_to_resume(runner: "Runner") -> str:
    left = counted(len(runner.waiting), "cell is", "cells are")
    return f"{left} not complete, and not counted. Run the same command again to resume."
