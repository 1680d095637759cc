"""mcpwatch completion."""

import os

import click
from click.shell_completion import get_completion_class

from mcpwatch.errors import UserError

SHELLS = ("bash", "zsh", "fish", "powershell")


@click.command()
@click.argument("shell", required=False, type=click.Choice(SHELLS, case_sensitive=False))
@click.pass_context
def completion(context: click.Context, shell: str | None) -> None:
    """Print the completion script for a shell, by default the one in $SHELL.

    \b
    bash, in ~/.bashrc:  eval "$(mcpwatch completion bash)"
    zsh, in ~/.zshrc:    eval "$(mcpwatch completion zsh)"
    fish, once:          mcpwatch completion fish > ~/.config/fish/completions/mcpwatch.fish
    PowerShell profile:  mcpwatch completion powershell | Out-String | Invoke-Expression
    """
    script = get_completion_class(shell or os.path.basename(os.environ.get("SHELL", "")))
    if script is None:
        raise UserError(f"Name your shell: {', '.join(SHELLS)}.")
    click.echo(script(context.find_root().command, {}, "mcpwatch", "_MCPWATCH_COMPLETE").source())
