"""What `history`, `snapshot --history`, `sessions` and `prune` share: options, and an index that is up to date."""

import math
import re
import sys
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from mcpwatch.cli.options import age_in_seconds
from mcpwatch.text import printable

if TYPE_CHECKING:
    from mcpwatch.history.history import History
    from mcpwatch.history.query import Selection

Command = TypeVar("Command", bound=Callable[..., Any])

GROUPINGS = ("server", "tool", "project", "day", "model", "client")
BAR_WIDTH = 30
_DATE = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)|(\d{4})(\d\d)(\d\d)")


def moment(text: str, whole_day: bool = False) -> float:
    """An age, a local date, or a date and time. With `whole_day`, a date stands for its end."""
    text = text.strip()
    try:
        if days_ago := {"today": "0", "yesterday": "1"}.get(text.lower()):
            text = f"{datetime.now() - timedelta(int(days_ago)):%Y-%m-%d}"
        if date := _DATE.fullmatch(text):
            year, month, day = map(int, filter(None, date.groups()))
            return max(1.0, (datetime(year, month, day) + timedelta(whole_day)).timestamp())
        if text[-1:].isalpha() and ":" not in text:
            return max(1.0, time.time() - age_in_seconds(text))
        return max(1.0, datetime.fromisoformat(text).timestamp())
    except (ValueError, OverflowError, OSError, click.BadParameter) as error:
        raise click.BadParameter(
            f"{text!r} is neither an age such as 30d, nor a date such as 2026-11-05 or '2026-11-05 14:30'."
        ) from error


def selection_options(command: Command) -> Command:
    options = [
        click.option(
            "--by",
            type=click.Choice(GROUPINGS, case_sensitive=False),
            help="What to total by. Default: server.",
        ),
        click.option(
            "--since", type=moment, metavar="AGE|DATE", help="From then on: 30d, 2026-11-05, today."
        ),
        click.option(
            "--until",
            type=lambda text: moment(text, whole_day=True),
            metavar="AGE|DATE",
            help="Up to then. A date is included.",
        ),
        *(
            click.option(
                f"--{name}",
                multiple=True,
                metavar="NAME",
                help=f"Only this {name}; repeatable, and * is a wildcard.",
            )
            for name in GROUPINGS
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def selection_of(since: float | None, until: float | None, **patterns: tuple[str, ...]) -> "Selection":
    from mcpwatch.history.query import Selection

    if since and until and since >= until:
        raise click.UsageError("--since must be earlier than --until.")
    return Selection(since or 0.0, until or math.inf, patterns)


def updated_history(folder: Path) -> "History":
    """Progress is drawn on a terminal's stderr. Any trouble is named there when the command ends."""
    from mcpwatch.history.history import History

    history, drawn, on_terminal = History(folder), "", sys.stderr.isatty()

    def draw(share: float) -> None:
        nonlocal drawn
        filled = int(share * BAR_WIDTH)
        line = f"Reading sessions {'━' * filled}{'─' * (BAR_WIDTH - filled)} {share:4.0%}"
        if on_terminal and line != drawn:
            drawn = line
            click.echo(f"\r{line}", err=True, nl=False)

    def finish() -> None:
        history.close()
        for problem in history.new_problems():
            click.echo(printable(problem), err=True)

    click.get_current_context().call_on_close(finish)
    try:
        history.update(draw)
    finally:
        if drawn:
            click.echo(f"\r{' ' * len(drawn)}\r", err=True, nl=False)
    return history
