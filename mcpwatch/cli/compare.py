"""mcpwatch compare"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mcpwatch.cli.options import folder_option, json_option, open_store, tokenizer_option, what_if_option
from mcpwatch.overwrite import check_overwrite

if TYPE_CHECKING:
    from mcpwatch.compare.comparison import Comparison
    from mcpwatch.compare.runs import Arm


def _known_formats(
    _context: click.Context, _parameter: click.Parameter, paths: Sequence[Path]
) -> Sequence[Path]:
    """Checked before any work is done."""
    for path in paths:
        from mcpwatch.compare.render.files import check_suffix

        check_suffix(path)
        check_overwrite(path)
    return paths


outputs_option = click.option(
    "--output",
    "-o",
    "outputs",
    multiple=True,
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_known_formats,
    help="Also save the comparison as .html, .md, .json or .toml. May be repeated.",
)
fail_on_worse_option = click.option(
    "--fail-on-worse",
    is_flag=True,
    help="Exit 1 if any arm is clearly worse in cost, runs passed or first-attempt success.",
)


@click.command()
@click.argument(
    "specs", nargs=-1, type=click.Path(), metavar="[ARM=PATH | PATH | RUNS.csv | SNAPSHOT.toml]..."
)
@click.option("--baseline", metavar="ARM", help="Compare the others with this arm. Default: the first.")
@what_if_option
@outputs_option
@fail_on_worse_option
@json_option
@tokenizer_option
@folder_option
def compare(
    specs: tuple[str, ...],
    baseline: str | None,
    what_ifs: tuple[str, ...],
    outputs: tuple[Path, ...],
    fail_on_worse: bool,
    as_json: bool,
    tokenizer: str | None,
    folder: Path,
) -> None:
    """Compare arms (setups) with the first, and say which did better and why.

    A PATH is a recording, an agent transcript, a folder of them, or a session id. Repeat an ARM to give
    it more runs. A plain PATH takes its arms from its labels, or else is one arm. A runs CSV has the
    columns path,arm,task,run,verdict. With no arguments, every labelled session is compared.

    Cost, runs passed and first-attempt success are each better, worse or unclear. An answer is clear when
    its 95% interval excludes zero, which takes at least 4 runs in each arm. The intervals come from
    10,000 seeded shuffles of the arm labels within each task, so they apply to these tasks alone.

    \b
      mcpwatch compare before=runs/old after=runs/new
      mcpwatch compare runs.csv -o report.html
    """
    from mcpwatch.compare.arms import baseline_first, load_arms
    from mcpwatch.whatif.arms import with_what_ifs

    store = open_store(folder, tokenizer)
    arms = baseline_first(load_arms(store, specs, tokenizer, or_latest=bool(what_ifs)), baseline)
    comparison = print_comparison(with_what_ifs(store, arms, what_ifs), as_json, outputs)
    if fail_on_worse and comparison.is_worse:
        raise SystemExit(1)


def print_comparison(arms: "list[Arm]", as_json: bool, outputs: Sequence[Path] = ()) -> "Comparison":
    from mcpwatch.compare.comparison import compare as compare_arms
    from mcpwatch.compare.render.data import comparison_json
    from mcpwatch.compare.render.files import write_comparison

    comparison = compare_arms(arms)
    for path in outputs:
        write_comparison(path, comparison)
    if as_json:
        click.echo(comparison_json(comparison), nl=False)
    else:
        from mcpwatch.compare.render.terminal import comparison_tables
        from mcpwatch.compare.render.view import view_of
        from mcpwatch.terminal import console

        terminal = console()
        for part in comparison_tables(view_of(comparison), terminal.width):
            terminal.print(part)
    for path in outputs:
        click.echo(f"Saved {path}", err=True)
    return comparison
