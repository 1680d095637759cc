"""OAuth sign-ins for the stdio front, kept privately under the data folder.

The mcp SDK signs in and refreshes. It takes most of a second to import, which is longer than some clients
wait for a server, so the current access token is also kept where the front can read it without the SDK.
"""

import hashlib
import json
import math
import shutil
import time
from pathlib import Path
from typing import TYPE_CHECKING

from mcpwatch.errors import UserError
from mcpwatch.settings.files import write_atomically
from mcpwatch.settings.folders import make_private_folder

if TYPE_CHECKING:
    from mcp.client.oauth import UserAuth

SUBFOLDER = "logins"
EXPIRY_MARGIN_SECONDS = 10
KNOCK = {"jsonrpc": "2.0", "id": 0, "method": "ping"}


class SignInNeeded(Exception):
    """The stored sign-in gives no token."""


def has_login(folder: Path, url: str) -> bool:
    return Login(folder, url).exists()


class Login:
    def __init__(self, folder: Path, url: str) -> None:
        self._url = url
        self._folder = folder / SUBFOLDER / hashlib.sha256(url.encode()).hexdigest()[:24]
        self._current = self._folder / "access.json"

    def exists(self) -> bool:
        return self._current.exists()

    async def token(self, rejected: str | None = None) -> str | None:
        """A token other than `rejected`, or None if there is no sign-in."""
        try:
            current = json.loads(self._current.read_bytes())
            seconds_left = (current["expires_at"] or math.inf) - time.time()
            if current["access_token"] != rejected and seconds_left > EXPIRY_MARGIN_SECONDS:
                return str(current["access_token"])
        except FileNotFoundError:
            return None
        except (OSError, ValueError, LookupError, TypeError):
            pass  # the SDK's store still has it
        return await self._refresh(rejected)

    async def _refresh(self, rejected: str | None) -> str:
        from mcp.client.oauth import OAuthError

        auth = self._auth()
        try:
            token = await auth.get_access_token(rejected_token=rejected)
            await self._keep_current(auth)
        except (OAuthError, UserError) as error:
            raise SignInNeeded(f"the sign-in no longer works; run `mcpwatch login URL` ({error})") from error
        return token

    async def sign_in(self) -> None:
        import httpx2
        from mcp.client.oauth import Challenge, OAuthError, authorize_in_browser

        from mcpwatch.capture.front.http import POST_HEADERS
        from mcpwatch.capture.remote import CONNECT_SECONDS, explain

        make_private_folder(self._folder)
        auth = self._auth()
        try:
            # The server's refusal says where to sign in, and with which scopes.
            async with (
                httpx2.AsyncClient(timeout=CONNECT_SECONDS) as client,
                client.stream("POST", self._url, json=KNOCK, headers=POST_HEADERS) as response,
            ):
                challenge = Challenge.from_response(response, self._url)
            await authorize_in_browser(auth, challenge)
            await self._keep_current(auth)
        except httpx2.HTTPError as error:
            raise UserError(f"Cannot reach the server: {explain(error)}.") from error
        except OAuthError as error:
            raise UserError(f"Cannot sign in: {error}") from error

    async def forget(self) -> bool:
        """Delete the tokens, and say whether the issuer revoked them too."""
        from mcp.client.oauth import OAuthError

        try:
            return await self._auth().delete_tokens()
        except OAuthError:
            return False
        finally:
            shutil.rmtree(self._folder)

    def _auth(self) -> "UserAuth":
        from mcp.client.oauth import BrowserAuth, FileOAuthStore

        # A key kept beside the store would protect nothing; the folder's permissions do.
        store = FileOAuthStore(self._folder, encryption_key=None)
        return BrowserAuth("mcpwatch", store=store).for_server(self._url)

    async def _keep_current(self, auth: "UserAuth") -> None:
        if tokens := await auth.get_tokens():
            current = {"access_token": tokens.access_token, "expires_at": tokens.expires_at}
            write_atomically(self._current, json.dumps(current).encode(), new_mode=0o600)
