"""mcpwatch login."""

import os
from pathlib import Path

import click

from mcpwatch.cli.options import folder_option
from mcpwatch.errors import UserError


@click.command()
@click.argument("url")
@click.option("--client-id", metavar="ID", help="A client that you registered with the issuer.")
@click.option("--client-secret-env", metavar="VARIABLE", help="The variable that holds that client's secret.")
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="Redirect to http://localhost:PORT/callback.",
)
@click.option(
    "--scope", metavar="SCOPE", multiple=True, help="Ask for this scope. Default: the server's choice."
)
@click.option("--forget", is_flag=True, help="Revoke and delete the stored tokens instead.")
@folder_option
def login(
    url: str,
    client_id: str | None,
    client_secret_env: str | None,
    port: int | None,
    scope: tuple[str, ...],
    forget: bool,
    folder: Path,
) -> None:
    """Sign in to the remote server at URL with OAuth, in your browser.

    `mcpwatch tee --url URL` then uses the tokens and refreshes them. Signing in again keeps the client, the
    port and the scopes, and adds any scope that the server has since asked for.
    """
    import anyio

    from mcpwatch.capture.oauth import SCOPE, Login, OwnClient
    from mcpwatch.capture.remote import authority_of, parse_url

    server = authority_of(parse_url(url))
    stored = Login(folder, url)
    scopes = " ".join(scope).split()
    if client_secret_env and not client_id:
        raise click.UsageError("--client-secret-env needs --client-id.")
    if not all(SCOPE.fullmatch(name) for name in scopes):
        raise click.UsageError("A scope is printable ASCII, with no quotation mark or backslash.")
    if not forget:
        from mcpwatch.capture.sign_in import sign_in

        client = OwnClient(client_id, _secret_in(client_secret_env)) if client_id else None
        grant = anyio.run(sign_in, stored, client, port, scopes)
        click.echo(f"Signed in to {server}. The tokens are in {folder}, readable by you alone.")
        if granted := SCOPE.findall(" ".join(grant.scopes)):
            click.echo(f"Scopes: {' '.join(granted)}")
    elif not stored.exists():
        raise UserError(f"There is no sign-in for that URL in {folder}.")
    elif anyio.run(stored.forget):
        click.echo(f"Revoked and deleted the tokens for {server}.")
    else:
        click.echo(f"Deleted the tokens for {server}. Its issuer did not revoke them.")


def _secret_in(variable: str | None) -> str | None:
    if variable is None:
        return None
    if secret := os.environ.get(variable, "").strip():
        return secret
    # The argument is not quoted, since it may be the secret itself.
    raise UserError("--client-secret-env takes the name of a variable that is set, not the secret.")
