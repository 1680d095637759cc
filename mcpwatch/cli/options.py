"""Options that several commands share."""

from pathlib import Path

import click

from mcpwatch.settings.folders import data_folder

folder_option = click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False),
    callback=lambda _context, _parameter, value: Path(data_folder(value)),
    help="The data folder. Default: $MCPWATCH_HOME, or ~/.mcpwatch.",
)
tokenizer_option = click.option(
    "--tokenizer",
    type=click.Choice(["o200k_base", "cl100k_base", "claude"], case_sensitive=False),
    help="Count tokens with this. Default: the config's, or o200k_base.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
