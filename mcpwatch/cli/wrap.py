"""mcpwatch wrap."""

from typing import Any

import click

from mcpwatch.cli.config_editing import EditRun, selection_options
from mcpwatch.cli.dialogue import say
from mcpwatch.errors import UserError
from mcpwatch.wrap.locations import find_configs
from mcpwatch.wrap.servers import Remote


@click.command()
@selection_options
@click.option("--arm", help='Label the recordings with this arm. Wrap again to change it; "" removes it.')
def wrap(arm: str | None, **selection: Any) -> None:
    """Set up a client to record its MCP servers, by starting each through `mcpwatch tee`.

    Finds your configs and this project's, lists what it will change, and asks before writing. Running it
    again picks up new servers and repairs a stale path. `mcpwatch unwrap` undoes it.
    """
    from mcpwatch.wrap.launcher import find_launcher
    from mcpwatch.wrap.planning import WrapRequest, plan_wrap

    run = EditRun("wrap", **selection)
    configs = run.read(find_configs)
    if not run.failures and not any(config.servers for config in configs):
        where = ", ".join(str(config.path) for config in configs) or "your configs or this project's"
        hint = "" if run.files else " Name another file with --config."
        raise UserError(f"There are no MCP servers in {where}.{hint}")
    request = WrapRequest(
        find_launcher(),
        run.folder,
        arm,
        run.names,
        is_file_named=bool(run.files),
        may_connect=not run.dry_run,
    )
    plans = [plan_wrap(config, request) for config in configs]
    new = [server for plan in plans for server, _ in plan.changes if not server.tee]
    if run.dry_run and any(isinstance(server.target(), Remote) for server in new):
        say(
            "A dry run contacts no server. A real one tries each remote server, and may leave it alone.",
            "dim",
        )
    run.carry_out(plans)
