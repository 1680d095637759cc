"""mcpwatch rerun"""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mcpwatch.cli.options import folder_option, json_option, open_store, tokenizer_option
from mcpwatch.cli.signals import treat_termination_as_ctrl_c
from mcpwatch.cli.targets import given_target, target_options
from mcpwatch.errors import UserError
from mcpwatch.folders import data_folder
from mcpwatch.redact.escapes import escape_json

if TYPE_CHECKING:
    from mcpwatch.experiment.targets import Target
    from mcpwatch.experiment.workload import Workload


@click.command()
@click.argument("path", type=click.Path())
@click.option(
    "--server", "server_name", metavar="NAME", help="Whose calls to send, if the session has several."
)
@click.option(
    "--allow",
    metavar="TOOL",
    multiple=True,
    help="Call this tool although it is not marked read-only. Takes a glob; may be repeated.",
)
@click.option("--arm", default="rerun", help="What to call the new arm. Default: rerun.")
@click.option(
    "--concurrency",
    type=click.IntRange(1, 1000),
    default=1,
    metavar="N",
    help="Overlap up to N read-only calls. Default: 1, in order.",
)
@click.option(
    "--repeat", type=click.IntRange(1, 100_000), default=1, metavar="N", help="Send the calls N times."
)
@target_options
@json_option
@tokenizer_option
@folder_option
def rerun(
    path: str,
    server_name: str | None,
    allow: tuple[str, ...],
    arm: str,
    concurrency: int,
    repeat: int,
    timeout: float,
    as_json: bool,
    tokenizer: str | None,
    folder: Path,
    **server: Any,
) -> None:
    """Send a session's tool calls to another server, and record that as a new arm.

    It shows what the same workload would cost there, with no model. Only tools that the server marks
    read-only are called, unless --allow names others. With no COMMAND or URL, the recorded one is shown,
    and used if you agree.
    """
    import anyio
    import msgspec

    from mcpwatch.experiment import rerun as rerunning
    from mcpwatch.experiment.rerun_metrics import rerun_metrics
    from mcpwatch.experiment.rerun_tables import rerun_tables
    from mcpwatch.experiment.workload import workload_of
    from mcpwatch.terminal import console

    target = given_target(**server)
    store = open_store(folder, tokenizer)
    workload = workload_of(store, store.session(path), server_name)
    target = target or _confirmed_target(workload)
    treat_termination_as_ctrl_c()
    allowed = [name.strip() for names in allow for name in names.split(",")]
    options = rerunning.Options(arm or "rerun", allowed, concurrency, repeat, timeout)
    metrics = rerun_metrics(anyio.run(rerunning.rerun, store, workload, target, options))
    if as_json:
        click.echo(escape_json(msgspec.json.encode(metrics)))
    else:
        console().print(*rerun_tables(metrics), sep="\n")
        if metrics.calls:
            arms = [f"original={path}", f"{metrics.arm}={metrics.after.session}"]
            where = [] if folder == Path(data_folder()) else ["--dir", str(folder)]
            click.echo(f"Side by side: {shlex.join(['mcpwatch', 'replay', *arms, *where])}")
    if metrics.stopped:
        raise UserError(metrics.stopped)
    if not metrics.calls:
        skipped = any(each.reason == rerunning.WRITES for each in metrics.left_out)
        raise UserError("No call was sent." + " Name the tools that are safe to call with --allow." * skipped)


def _confirmed_target(workload: "Workload") -> "Target":
    """There is no --yes: a recording can come from anyone."""
    from mcpwatch.experiment.targets import describe
    from mcpwatch.experiment.workload import recorded_target

    target = recorded_target(workload.session, workload.server)
    click.echo(f"The recording names this server:\n  {describe(target)}", err=True)
    try:
        if click.confirm("Send the calls to it?", err=True):
            return target
    except click.Abort:
        click.echo(err=True)
    raise UserError("Nothing was run. To choose a server yourself, give its command after --, or --url.")
