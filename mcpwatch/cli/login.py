"""mcpwatch login."""

from pathlib import Path

import click

from mcpwatch.cli.options import folder_option
from mcpwatch.errors import UserError


@click.command()
@click.argument("url")
@click.option("--forget", is_flag=True, help="Revoke and delete the stored tokens instead.")
@folder_option
def login(url: str, forget: bool, folder: Path) -> None:
    """Sign in to the remote server at URL with OAuth, in your browser.

    `mcpwatch tee --url URL` then uses the tokens and refreshes them.
    """
    import anyio

    from mcpwatch.capture.oauth import Login
    from mcpwatch.capture.remote import authority_of, parse_url

    server = authority_of(parse_url(url))
    stored = Login(folder, url)
    if not forget:
        anyio.run(stored.sign_in)
        click.echo(f"Signed in to {server}. The tokens are in {folder}, readable by you alone.")
    elif not stored.exists():
        raise UserError(f"There is no sign-in for that URL in {folder}.")
    elif anyio.run(stored.forget):
        click.echo(f"Revoked and deleted the tokens for {server}.")
    else:
        click.echo(f"Deleted the tokens for {server}. Its issuer did not revoke them.")
