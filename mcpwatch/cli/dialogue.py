"""Plain lines and yes-or-no questions, for the commands that change files."""

from pathlib import Path

import click

from mcpwatch.errors import UserError

SIZE_UNITS = ("B", "kB", "MB", "GB")


def say(line: str = "", style: str | None = None) -> None:
    """`style` is "bold", "dim" or a colour. Control characters in a name are shown escaped."""
    text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)
    is_colour = style not in ("bold", "dim")
    click.secho(
        text, fg=style if is_colour else None, bold=style == "bold" or None, dim=style == "dim" or None
    )


def confirm(question: str, err: bool = False) -> bool:
    try:
        return click.confirm(question, err=err)
    except click.Abort as error:
        click.echo(err=err)
        raise UserError("No answer, so nothing was changed. Pass --yes to go ahead unasked.") from error


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(total: int) -> str:
    power = min((len(str(total)) - 1) // 3, len(SIZE_UNITS) - 1)
    return f"{total / 1000**power:.{min(power, 1)}f} {SIZE_UNITS[power]}"


def short_path(path: Path) -> str:
    return str("~" / path.relative_to(Path.home())) if path.is_relative_to(Path.home()) else str(path)
