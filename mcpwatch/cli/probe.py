"""mcpwatch probe"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mcpwatch.cli.options import folder_option, json_option, open_store, tokenizer_option
from mcpwatch.cli.report import print_report
from mcpwatch.cli.signals import treat_termination_as_ctrl_c
from mcpwatch.cli.snapshot import save_snapshot
from mcpwatch.cli.targets import given_target, target_options
from mcpwatch.errors import UserError

if TYPE_CHECKING:
    from mcpwatch.experiment.probe import Probe


@click.command()
@click.option("--name", help="What to call the server. With --config: probe only this one.")
@click.option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Probe every server in a client's config.",
)
@target_options
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.toml",
    help="Save a snapshot too.",
)
@json_option
@tokenizer_option
@folder_option
def probe(
    name: str | None,
    config: Path | None,
    timeout: float,
    output: Path | None,
    as_json: bool,
    tokenizer: str | None,
    folder: Path,
    **server: Any,
) -> None:
    """Count the tokens of a server's tool menu, with no agent. No tool is called.

    \b
    mcpwatch probe -- COMMAND...    a stdio server
    mcpwatch probe URL              a remote server
    mcpwatch probe --config FILE    every server that a client has

    The recording is kept as the latest session, so `mcpwatch check` can judge it next.
    """
    target = given_target(**server)
    if bool(target) == bool(config):
        raise click.UsageError("Give one thing to probe: a command after --, a URL, or --config FILE.")
    from mcpwatch.experiment.probe import Probe

    treat_termination_as_ctrl_c()
    probing = Probe(open_store(folder, tokenizer), timeout)
    failures = []
    if target:
        probing.record(target, name)
    elif config:
        failures = _probe_config(probing, config, name)
    if probing.answered:
        sessions = probing.sessions()
        try:
            # First, since a reader such as `head` may close the pipe and so end the command.
            if output and not failures:
                save_snapshot(sessions, output)
        finally:
            print_report(sessions, as_json)
    if failures:
        raise UserError("\n".join([*failures, "No snapshot was saved."] if output else failures))


def _probe_config(probing: "Probe", config: Path, only: str | None) -> list[str]:
    """One at a time, so that the start-up times are each server's own. Returns what went wrong."""
    from mcpwatch.text import one_line
    from mcpwatch.wrap.configured import configured_target, select_servers

    selection = select_servers(config, only)
    for name, reason in selection.skipped.items():
        click.echo(one_line(f"Skipping {name}: {reason}."), err=True)
    if not selection.servers:
        raise UserError(f"{config} has no MCP server that its client would start in this folder.")
    failures = []
    for server in selection.servers:
        click.echo(f"Probing {one_line(server.name)}…", err=True)
        try:
            probing.record(configured_target(server), server.name)
        except UserError as error:
            failures.append(f"{one_line(server.name)}: {error}")
    return failures
