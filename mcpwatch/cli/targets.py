"""How probe and rerun are told which server to talk to."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from mcpwatch.cli.tee import headers_from

if TYPE_CHECKING:
    from mcpwatch.experiment.targets import Target

Command = TypeVar("Command", bound=Callable[..., Any])


def target_options(command: Command) -> Command:
    options = (
        click.option("--url", metavar="URL", help="A remote server, in place of COMMAND."),
        click.option(
            "--header-env",
            metavar="HEADER=VARIABLE",
            multiple=True,
            help="Send this variable's value to a remote server as a header.",
        ),
        click.option(
            "--bearer-env", metavar="VARIABLE", help="Send this variable's value as a bearer token."
        ),
        click.option(
            "--timeout",
            type=click.FloatRange(0, 86_400, min_open=True),
            default=60,
            metavar="SECONDS",
            help="How long to wait for the server. Default: 60.",
        ),
        click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]"),
    )
    for option in reversed(options):
        command = option(command)
    return command


def given_target(
    command: tuple[str, ...], url: str | None, header_env: tuple[str, ...], bearer_env: str | None
) -> "Target | None":
    from mcpwatch.experiment.targets import target_of
    from mcpwatch.wrap.servers import Remote

    if command and url:
        raise click.UsageError("Give one server: its command after --, or its URL.")
    target = Remote(url, {}, False) if url else target_of(command) if command else None
    if isinstance(target, Remote):
        return Remote(target.url, headers_from(header_env, bearer_env), False)
    if header_env or bearer_env:
        raise click.UsageError("--header-env and --bearer-env are for a URL.")
    return target
