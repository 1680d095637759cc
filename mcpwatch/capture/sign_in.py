"""The browser flow behind `mcpwatch login`, run by the mcp SDK."""

from collections.abc import Sequence

import httpx2
import msgspec
from mcp.client.oauth import (
    BrowserAuth,
    Challenge,
    Discovery,
    OAuthError,
    OAuthSteps,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    authorize_in_browser,
)

from mcpwatch.capture.network import http_client
from mcpwatch.capture.oauth import Grant, Login, OwnClient
from mcpwatch.capture.remote import POST_HEADERS, explain
from mcpwatch.errors import UserError

PING = {"jsonrpc": "2.0", "id": 0, "method": "ping"}
REDIRECT_URI = "http://localhost:{port}/callback"


class _Steps(OAuthSteps):
    """Uses a client that the user registered, at the issuer that the server names."""

    def __init__(self, client: OwnClient | None) -> None:
        self._client = client

    async def select_scopes(self, ctx: StepContext, discovery: Discovery, /) -> list[str]:
        scopes = await super().select_scopes(ctx, discovery)
        # Some issuers give a refresh token only for this scope.
        if scopes and "offline_access" in discovery.authorization_server.scopes_supported:
            return list(dict.fromkeys([*scopes, "offline_access"]))
        return scopes

    async def get_client(
        self, ctx: StepContext, discovery: Discovery, scopes: Sequence[str], /
    ) -> RegisteredClient:
        if self._client is None:
            return await super().get_client(ctx, discovery, scopes)
        issuer = discovery.authorization_server.issuer
        if self._client.issuer not in (None, issuer):  # its secret must not go to another issuer unasked
            raise UserError(f"The server now names another issuer, {issuer!r}. Give --client-id again.")
        self._client.issuer = issuer
        return RegisteredClient(issuer=issuer, client_id=self._client.id, client_secret=self._client.secret)


async def sign_in(login: Login, client: OwnClient | None, port: int | None, scopes: Sequence[str]) -> Grant:
    """Sign in and store the tokens. An earlier sign-in passes on its client, port and scopes."""
    if earlier := login.stored():
        client = client or earlier.own_client
        port = port or earlier.port
        scopes = [*(earlier.requested_scopes or earlier.scopes), *login.noted_scopes(), *scopes]
    try:
        # The server's refusal says where to sign in, and with which scopes.
        grant = await _authorize(login, await _challenge(login.url, {}), client, port, scopes)
        step_up = await _challenge(login.url, {"authorization": f"Bearer {grant.access_token}"})
        if step_up and step_up.insufficient_scope and set(step_up.scopes) - set(grant.requested_scopes):
            scopes = [*(grant.requested_scopes or grant.scopes), *step_up.scopes]
            grant = await _authorize(login, step_up, client, port, scopes)
    except httpx2.HTTPError as error:
        raise UserError(f"Cannot reach the server: {explain(error)}.") from error
    except PreRegistrationRequiredError as error:
        raise UserError(
            f"Cannot sign in: {error.issuer!r} accepts only clients that were registered with it. Register "
            f"one there with the redirect URI {REDIRECT_URI.format(port='PORT')}, then add "
            "--client-id ID --port PORT, and --client-secret-env VARIABLE if it has a secret."
        ) from error
    except OAuthError as error:
        if error.reason == "port_unavailable":
            raise UserError(
                f"Cannot sign in: port {port} is in use. Free it, or give another --port."
            ) from error
        raise UserError(f"Cannot sign in: {error}") from error
    return grant


async def _challenge(url: str, headers: dict[str, str]) -> Challenge | None:
    async with (
        http_client() as http,
        http.stream("POST", url, json=PING, headers=POST_HEADERS | headers) as response,
    ):
        return Challenge.from_response(response, url)


async def _authorize(
    login: Login,
    challenge: Challenge | None,
    client: OwnClient | None,
    port: int | None,
    scopes: Sequence[str],
) -> Grant:
    settings = ServerSettings(
        scopes=list(dict.fromkeys(scopes)) or None,
        redirect_uri=REDIRECT_URI.format(port=port or 0) if client or port else None,
        allow_fixed_redirect_uri=bool(client or port),
    )
    auth = BrowserAuth(
        "mcpwatch",
        server_settings={login.url: settings},
        steps=_Steps(client),
        http_client_factory=http_client,
    ).for_server(login.url)
    await authorize_in_browser(auth, challenge)
    grant = msgspec.convert(await auth.get_tokens(), Grant, from_attributes=True)
    grant.own_client, grant.port = client, port
    await login.save(grant)
    return grant
