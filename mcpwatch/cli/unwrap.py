"""mcpwatch unwrap."""

from pathlib import Path

import click

from mcpwatch.cli.attaching import Attachment, selection_options


@click.command()
@selection_options
def unwrap(
    files: tuple[Path, ...],
    clients: tuple[str, ...],
    names: tuple[str, ...],
    dry_run: bool,
    yes: bool,
    folder: Path,
) -> None:
    """Undo wrap, in every config that it changed.

    Your own later edits and your recordings are kept.
    """
    from mcpwatch.clients.configs.plans import known_configs
    from mcpwatch.clients.configs.wrapping import plan_unwrap

    attachment = Attachment("unwrap")
    configs = attachment.read(files, clients, lambda: known_configs(folder))
    attachment.check_names(configs, names)
    attachment.carry_out([plan_unwrap(config, folder, names) for config in configs], dry_run, yes)
