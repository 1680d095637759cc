"""mcpwatch unwrap."""

from typing import Any

import click

from mcpwatch.cli.attaching import Attachment, selection_options


@click.command()
@selection_options
def unwrap(**selection: Any) -> None:
    """Undo wrap, in every config that it changed.

    Your own later edits and your recordings are kept.
    """
    from mcpwatch.wrap.plans import known_configs
    from mcpwatch.wrap.wrapping import plan_unwrap

    run = Attachment("unwrap", **selection)
    configs = run.read(lambda: known_configs(run.folder))
    run.carry_out([plan_unwrap(config, run.folder, run.names) for config in configs])
