"""mcpwatch wrap."""

from pathlib import Path

import click

from mcpwatch.cli.attaching import Attachment, selection_options
from mcpwatch.clients.configs import find_configs


@click.command()
@selection_options
@click.option("--arm", help='Label the recordings with this arm. Wrap again to change it; "" removes it.')
def wrap(
    files: tuple[Path, ...],
    clients: tuple[str, ...],
    names: tuple[str, ...],
    dry_run: bool,
    yes: bool,
    folder: Path,
    arm: str | None,
) -> None:
    """Route a client's MCP servers through the tee.

    Finds your configs and this project's, shows the change, and asks before writing it. Running it again
    picks up new servers and repairs a stale path. `mcpwatch unwrap` undoes it.
    """
    from mcpwatch.clients.configs.launcher import find_launcher
    from mcpwatch.clients.configs.wrapping import WrapRequest, plan_wrap

    attachment = Attachment("wrap")
    configs = attachment.read(files, clients, find_configs)
    attachment.check_names(configs, names)
    if not attachment.failures and not any(config.servers for config in configs):
        where = ", ".join(str(config.path) for config in configs)
        found = f"in {where}" if where else "for this user or this project"
        attachment.failures.append(f"No MCP servers are configured {found}. Name a file with --config.")
    request = WrapRequest(find_launcher(), folder, arm, names, is_file_named=bool(files))
    attachment.carry_out([plan_wrap(config, request) for config in configs], dry_run, yes)
