"""Plain lines and yes-or-no questions, for the commands that change files."""

import click

from mcpwatch.errors import UserError
from mcpwatch.text import one_line


def say(line: str = "", style: str | None = None) -> None:
    """`style` is "bold", "dim" or a colour. Control characters in a name are shown escaped."""
    text = one_line(line)
    is_colour = style not in ("bold", "dim")
    click.secho(
        text, fg=style if is_colour else None, bold=style == "bold" or None, dim=style == "dim" or None
    )


def confirm(question: str, err: bool = False) -> bool:
    try:
        return click.confirm(question, err=err)
    except click.Abort as error:
        click.echo(err=err)
        raise UserError(
            "No answer, so nothing was changed. Pass --yes to go ahead without being asked."
        ) from error
