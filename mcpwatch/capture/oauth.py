"""OAuth sign-ins for the bridge, kept privately under the data folder.

The mcp SDK signs in (see `sign_in`). Importing it takes longer than some clients wait for a server, and a bridge often
starts with an expired token, so tokens are refreshed here.
"""

import hashlib
import math
import re
import shutil
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import anyio
import httpx2
import msgspec
from msgspec import Struct

from mcpwatch.capture.network import http_client
from mcpwatch.capture.remote import explain
from mcpwatch.errors import UserError
from mcpwatch.files import write_atomically
from mcpwatch.folders import make_private_folder
from mcpwatch.recording import liveness

SUBFOLDER = "logins"
EXPIRY_MARGIN_SECONDS = 10
LOCK_POLL_SECONDS = 0.02
SCOPE = re.compile(r"[!#-\[\]-~]+")  # RFC 6749, section 3.3
SCOPE_PARAMETER = re.compile(r'\bscope\s*=\s*(?:"([^"]*)"|([^\s,]+))', re.IGNORECASE)


class SignInNeeded(Exception):
    """The stored sign-in gives no token."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"the sign-in no longer works ({cause}); run `mcpwatch login URL`")


class Issuer(Struct):
    """The endpoints of an authorization server."""

    token_endpoint: str
    revocation_endpoint: str | None = None


class Registration(Struct):
    """The client that the tokens were issued to."""

    client_id: str
    client_secret: str | None = None
    token_endpoint_auth_method: str | None = None


class OwnClient(Struct):
    """A client that the user registered by hand. `issuer` is where it was first used."""

    id: str
    secret: str | None = None
    issuer: str | None = None


class Grant(Struct):
    """What is kept of the SDK's `Tokens`, under the same names, and the options that `login` was given."""

    access_token: str
    authorization_server: Issuer
    client: Registration
    refresh_token: str | None = None
    expires_at: float | None = None
    resource: str | None = None
    scopes: tuple[str, ...] = ()
    requested_scopes: tuple[str, ...] = ()
    own_client: OwnClient | None = None
    port: int | None = None

    def is_usable(self, rejected: str | None) -> bool:
        margin = EXPIRY_MARGIN_SECONDS if self.refresh_token else 0
        return self.access_token != rejected and (self.expires_at or math.inf) > time.time() + margin


class Renewal(Struct):
    """The issuer's answer to a refresh."""

    access_token: str
    refresh_token: str | None = None
    expires_in: float | None = None


def missing_scopes(response: httpx2.Response) -> list[str]:
    """The scopes that a 403 `insufficient_scope` asks for."""
    challenge = response.headers.get("www-authenticate", "")
    found = SCOPE_PARAMETER.search(challenge)
    if response.status_code != httpx2.codes.FORBIDDEN or "insufficient_scope" not in challenge or not found:
        return []
    return SCOPE.findall(found[1] or found[2] or "")


def has_login(folder: Path, url: str) -> bool:
    return Login(folder, url).exists()


class Login:
    """The stored sign-in for one server URL."""

    def __init__(self, folder: Path, url: str) -> None:
        self.url = url
        self._folder = folder / SUBFOLDER / hashlib.sha256(url.encode()).hexdigest()[:24]
        self._file = self._folder / "tokens.json"
        self._scopes_file = self._folder / "missing-scopes"

    def exists(self) -> bool:
        return self._file.exists()

    async def token(self, rejected: str | None = None) -> str | None:
        """A token other than `rejected`, or None if there is no sign-in."""
        try:
            if not (grant := self._read()).is_usable(rejected):
                async with self._locked():
                    if not (grant := self._read()).is_usable(rejected):
                        with anyio.CancelScope(shield=True):  # the old refresh token may be spent
                            await _refresh(grant)
                            self._write(grant)
        except FileNotFoundError:
            return None
        except (OSError, UserError, msgspec.DecodeError) as error:
            raise SignInNeeded(f"{self._file} cannot be used") from error
        return grant.access_token

    def stored(self) -> Grant | None:
        """The sign-in, unless there is none that can be read."""
        try:
            return self._read()
        except (OSError, msgspec.DecodeError):
            return None

    async def save(self, grant: Grant) -> None:
        make_private_folder(self._folder)
        async with self._locked():
            self._write(grant)
            self._scopes_file.unlink(missing_ok=True)

    def note_missing_scopes(self, scopes: list[str]) -> None:
        """Keep the scopes that the server asked for, so that the next sign-in requests them."""
        with suppress(OSError, UserError):  # the error that the client gets names them too
            text = " ".join(dict.fromkeys([*self.noted_scopes(), *scopes]))
            write_atomically(self._scopes_file, text.encode(), new_mode=0o600)

    def noted_scopes(self) -> list[str]:
        try:
            return SCOPE.findall(self._scopes_file.read_text("latin-1"))
        except FileNotFoundError:
            return []

    async def forget(self) -> bool:
        """Delete the tokens, and say whether the issuer revoked them too."""
        try:
            grant = self._read()
            endpoint = grant.authorization_server.revocation_endpoint
            form = {"token": grant.refresh_token or grant.access_token}
            return endpoint is not None and (await _post(endpoint, form, grant.client)).is_success
        except (httpx2.HTTPError, msgspec.DecodeError):
            return False
        finally:
            shutil.rmtree(self._folder)

    def _read(self) -> Grant:
        return msgspec.json.decode(self._file.read_bytes(), type=Grant)

    def _write(self, grant: Grant) -> None:
        write_atomically(self._file, msgspec.json.encode(grant), new_mode=0o600)

    @asynccontextmanager
    async def _locked(self) -> AsyncIterator[None]:
        """Several bridges share one sign-in, and an issuer may end it if a refresh token is used twice."""
        (path := self._folder / "lock").touch(0o600)
        with path.open("ab") as lock:
            while True:
                with suppress(BlockingIOError, PermissionError):
                    liveness.hold(lock.fileno())
                    break
                await anyio.sleep(LOCK_POLL_SECONDS)
            yield


async def _refresh(grant: Grant) -> None:
    if not grant.refresh_token:
        raise SignInNeeded("it cannot be refreshed")
    form = {"grant_type": "refresh_token", "refresh_token": grant.refresh_token}
    form |= {"resource": grant.resource} if grant.resource else {}
    try:
        response = await _post(grant.authorization_server.token_endpoint, form, grant.client)
        renewal = msgspec.json.decode(response.content, type=Renewal, strict=False)
    except httpx2.HTTPError as error:
        raise SignInNeeded(f"no answer from its issuer: {explain(error)}") from error
    except msgspec.DecodeError as error:
        raise SignInNeeded(f"its issuer answered HTTP {response.status_code} with no token") from error
    grant.access_token = renewal.access_token
    grant.refresh_token = renewal.refresh_token or grant.refresh_token
    grant.expires_at = time.time() + renewal.expires_in if renewal.expires_in else None


async def _post(endpoint: str, form: dict[str, str], client: Registration) -> httpx2.Response:
    """The client proves itself in the way that the issuer accepted at sign-in."""
    named = form | {"client_id": client.client_id}
    async with http_client() as http:
        http.headers["accept"] = "application/json"
        if not client.client_secret or client.token_endpoint_auth_method == "none":
            return await http.post(endpoint, data=named)
        if client.token_endpoint_auth_method == "client_secret_post":
            return await http.post(endpoint, data=named | {"client_secret": client.client_secret})
        basic = quote(client.client_id, safe=""), quote(client.client_secret, safe="")
        response = await http.post(endpoint, data=form, auth=basic)
        # Issuers disagree on whether the form should name the client too.
        return await http.post(endpoint, data=named, auth=basic) if response.is_client_error else response
