"""mcpwatch tee. The usual stdio form never gets here: see `__main__`."""

import os
import re
from pathlib import Path

import click

from mcpwatch.cli.options import folder_option
from mcpwatch.errors import UserError
from mcpwatch.recording.writer import Destination
from mcpwatch.redact.commands import REDACTED, redact_url


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--name", help="What to call this server.")
@folder_option
@click.option("--group", help="Recordings of one group form one session.")
@click.option("--arm", help="The setup under test.")
@click.option("--task", help="The task that the agent was given.")
@click.option("--run", help="Which repeat of that task this is.")
@click.option(
    "--counterfactual",
    metavar="HOW",
    hidden=True,
    help="Label it as simulated (no agent makes the calls), and say how.",
)
@click.option("--url", metavar="URL", help="A remote server, in place of COMMAND.")
@click.option("--url-env", metavar="VARIABLE", help="Read the URL from this variable, if it holds a secret.")
@click.option("--listen", metavar="[HOST:]PORT", help="Be an HTTP proxy here. HOST defaults to 127.0.0.1.")
@click.option(
    "--transport",
    type=click.Choice(["http", "sse"], case_sensitive=False),
    help="With sse, go straight to the old HTTP+SSE. Default: detect it.",
)
@click.option(
    "--header-env", metavar="HEADER=VARIABLE", multiple=True, help="Send this variable's value as a header."
)
@click.option("--bearer-env", metavar="VARIABLE", help="Send this variable's value as a bearer token.")
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def tee(
    command: tuple[str, ...],
    folder: Path,
    name: str | None,
    url: str | None,
    url_env: str | None,
    listen: str | None,
    transport: str | None,
    header_env: tuple[str, ...],
    bearer_env: str | None,
    **labels: str | None,
) -> None:
    """Relay one server and record its traffic.

    \b
    mcpwatch tee -- COMMAND...            a stdio server
    mcpwatch tee --url URL                a remote server, served over stdio
    mcpwatch tee --url URL --listen PORT  a remote server, at the same path on PORT
    """
    destination = Destination(str(folder), name, **labels)
    if [bool(command and command[0]), bool(url), bool(url_env)].count(True) != 1:
        raise click.UsageError("Give one server: its command after --, or --url, or --url-env.")
    if (command or listen) and (transport or header_env or bearer_env):
        raise click.UsageError("--transport, --header-env and --bearer-env are for --url without --listen.")
    if command:
        if listen:
            raise click.UsageError("--listen needs --url.")
        from mcpwatch.capture import stdio

        stdio.run(list(command), destination)
        return

    from mcpwatch.capture.remote import authority_of, parse_url

    url = url or _variable(url_env or "")
    parts = parse_url(url)
    shown_url = f"{parts.scheme}://{authority_of(parts)}/{REDACTED}" if url_env else redact_url(url)
    if listen:
        from mcpwatch.capture.proxy import server

        server.run(url, shown_url, *_address(listen), destination)
    else:
        from mcpwatch.capture.bridge import server as bridge
        from mcpwatch.capture.oauth import Login

        headers = headers_from(header_env, bearer_env)
        login = None if "authorization" in headers else Login(folder, url)
        bridge.run(url, shown_url, headers, login, transport == "sse", destination)


def _variable(name: str) -> str:
    if not re.fullmatch(r"[\w.-]+", name):
        raise UserError("--url-env, --header-env and --bearer-env take a variable's name, not its value.")
    if name not in os.environ:
        raise UserError(
            f"The variable {name} is not set. Set it in this server's `env` in the client's config."
        )
    value = os.environ[name].strip()
    if not value.isprintable():
        raise UserError(f"The variable {name} holds a line break or another control character.")
    return value


def headers_from(header_env: tuple[str, ...], bearer_env: str | None) -> dict[str, str]:
    from mcpwatch.capture.bridge.routing import HEADER_NAME

    headers = {}
    for pair in header_env:
        header, _, variable = pair.partition("=")
        if not (HEADER_NAME.fullmatch(header) and variable):
            raise UserError("--header-env takes HEADER=VARIABLE, such as X-Api-Key=SHOP_KEY.")
        headers[header.lower()] = _variable(variable)
    if bearer_env:
        headers["authorization"] = f"Bearer {_variable(bearer_env)}".strip()
    return headers


def _address(listen: str) -> tuple[str, int]:
    host, _, port = listen.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise UserError(f"--listen takes PORT or HOST:PORT, such as 127.0.0.1:7000, not {listen}.")
    return host.strip("[]") or "127.0.0.1", int(port)
