"""mcpwatch check"""

import json
import re
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mcpwatch.cli.options import folder_option, json_option, open_store, paths_argument, tokenizer_option
from mcpwatch.errors import UserError

if TYPE_CHECKING:
    from mcpwatch.compare.gate import Check

Command = Callable[..., None]

EXIT_STATUS = {"ok": 0, "breach": 1, "cannot-judge": 2}
STYLES = {"ok": "green", "breach": "bold red", "cannot-judge": "bold yellow", "skipped": "dim"}


class Share(click.ParamType[float, Any]):
    """A share such as 5% or 0.05."""

    name = "share"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip()
        try:
            share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        except ValueError:
            share = -1.0
        # A bare 1 could be 1% or 100%, and a gate that guessed the lax one would pass anything.
        if not (0 <= share <= 1 if text.endswith("%") else 0 <= share < 1):
            self.fail(f"{text} is not a share. Write it as 5% or 0.05, up to 100%.", param, ctx)
        return share


class Dollars(click.ParamType[float, Any]):
    """An amount such as 0.50 or $0.50."""

    name = "dollars"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if not re.fullmatch(r"\$?(\d+\.?\d*|\.\d+)", text := str(value).strip()):
            self.fail(f"{text} is not an amount of dollars. Write it as 0.50.", param, ctx)
        return float(text.removeprefix("$"))


def _budget(flag: str, name: str, words: str) -> Callable[[Command], Command]:
    return click.option(flag, name, type=click.IntRange(0), metavar="N", help=words)


@click.command()
@paths_argument
@click.option(
    "--against",
    metavar="FILE.toml",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Fail when worse than this snapshot.",
)
@click.option("--arm", help="The snapshot's arm to use, if it has several. Default: the first.")
@click.option(
    "--menu-growth", type=Share(), default="5%", show_default=True, help="How far the menu may grow."
)
@click.option(
    "--success-drop",
    type=Share(),
    default="10%",
    show_default=True,
    help="How many points first-attempt success may fall.",
)
@click.option(
    "--min-intents",
    type=click.IntRange(1),
    metavar="N",
    default=20,
    show_default=True,
    help="Compare first-attempt success only when both sides have this many first attempts.",
)
@_budget(
    "--max-menu-tokens", "menu_tokens", "Budget for the menu as the servers list it, with their instructions."
)
@_budget("--max-call-tokens", "call_tokens", "Budget for any one call's arguments and result.")
@_budget("--max-billed-tokens", "billed_tokens", "Budget for the tokens billed in a run.")
@click.option("--max-cost", "cost", type=Dollars(), help="Budget for the cost of a run, in US dollars.")
@click.option(
    "--min-first-attempt",
    "first_attempt_success",
    type=Share(),
    help="The lowest first-attempt success to allow.",
)
@_budget(
    "--max-retries",
    "corrective_retries",
    "Budget for a run's retries to correct a call (corrective retries): any but those after an outage.",
)
@_budget(
    "--max-infrastructure-retries",
    "infrastructure_retries",
    "Budget for a run's retries after an outage: a timeout, a rate limit or a dead server.",
)
@json_option
@tokenizer_option
@folder_option
def check(
    paths: tuple[str, ...],
    against: Path | None,
    arm: str | None,
    menu_growth: float,
    success_drop: float,
    min_intents: int,
    as_json: bool,
    tokenizer: str | None,
    folder: Path,
    **budgets: Any,
) -> None:
    """Exit 1 when a session is over budget or worse than a snapshot, and 2 when that cannot be judged.

    A PATH is a recording, an agent transcript, a folder of them, a session id, a runs CSV or a snapshot.
    With none, the latest session is used. It is counted with the snapshot's tokenizer.
    """
    from mcpwatch.compare.arms import baseline_first, gather, load_runs, store_for
    from mcpwatch.compare.gate import Budgets, Tolerances, check_against, check_budgets, outcome_of
    from mcpwatch.metrics.summary import tokenizer_of
    from mcpwatch.report.snapshot import read_snapshot

    if not against and Budgets(**budgets) == Budgets():
        raise UserError("Give --against FILE.toml, or a budget such as --max-menu-tokens 5000.")
    store, saved = open_store(folder, tokenizer), []
    if against:
        saved = baseline_first(gather(read_snapshot(against)), arm)[0].runs
        store = store_for(saved, store, tokenizer)
    runs = load_runs(store, paths, tokenizer)
    counted_with = tokenizer_of(runs + saved)
    checks = list(check_budgets(runs, Budgets(**budgets)))
    if saved:
        checks += check_against(runs, saved, Tolerances(menu_growth, success_drop, min_intents))
    outcome = outcome_of(checks)
    if as_json:
        heading = {
            "format": 1,
            "status": outcome,
            "tokenizer": counted_with,
            "sessions": [run.id for run in runs],
        }
        click.echo(json.dumps(heading | {"checks": [*map(asdict, checks)]}, indent=1))
    else:
        subject = runs[0].id if len(runs) == 1 else f"{len(runs)} sessions"
        _print(f"{subject}{f' against {against}' if against else ''}, in {counted_with}", checks, outcome)
    click.get_current_context().exit(EXIT_STATUS[outcome])


def _print(heading: str, checks: "list[Check]", outcome: str) -> None:
    from rich.text import Text

    from mcpwatch.terminal import console
    from mcpwatch.text import one_line

    lines = [Text(one_line(heading), "dim")]
    for each in checks:
        status = (each.status.replace("-", " "), STYLES[each.status])
        lines.append(Text.assemble(status, f"  {each.name}: {one_line(each.detail)}"))
        lines += [Text(f"    {one_line(tool)}  {one_line(words)}") for tool, words in each.tools.items()]
    if all(each.status != outcome for each in checks):
        lines.append(
            Text.assemble(
                ("cannot judge", STYLES[outcome]), "  no check applies to both the session and the snapshot"
            )
        )
    console().print(*lines, sep="\n", soft_wrap=True)
