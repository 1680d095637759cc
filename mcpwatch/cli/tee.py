"""mcpwatch tee. The usual stdio form never gets here: see `__main__`."""

from pathlib import Path

import click

from mcpwatch.cli.options import folder_option
from mcpwatch.recording.writer import Destination


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--name", help="What to call this server.")
@folder_option
@click.option("--group", help="Recordings of one group form one session.")
@click.option("--arm", help="The setup under test.")
@click.option("--task", help="The task that the agent was given.")
@click.option("--run", help="Which repeat of that task this is.")
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def tee(command: tuple[str, ...], folder: Path, name: str | None, **labels: str | None) -> None:
    """Relay one server and record its traffic."""
    from mcpwatch.capture import stdio

    if not command or not command[0]:
        raise click.UsageError("Give the server's command after --.")
    stdio.run(list(command), Destination(str(folder), name, **labels))
