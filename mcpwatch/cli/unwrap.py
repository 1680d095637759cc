"""mcpwatch unwrap."""

from typing import Any

import click

from mcpwatch.cli.config_editing import EditRun, selection_options


@click.command()
@selection_options
def unwrap(**selection: Any) -> None:
    """Undo wrap, in every config that it changed.

    Your own later edits and your recordings are kept.
    """
    from mcpwatch.wrap.plan import known_configs
    from mcpwatch.wrap.planning import plan_unwrap

    run = EditRun("unwrap", **selection)
    configs = run.read(lambda: known_configs(run.folder))
    run.carry_out([plan_unwrap(config, run.folder, run.names) for config in configs])
