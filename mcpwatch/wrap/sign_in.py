"""Whether a remote server's sign-in would survive the tee.

A client keeps its OAuth tokens to itself, so behind the tee only headers and `mcpwatch login` work.
"""

import functools
import re
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from mcpwatch.errors import UserError
from mcpwatch.redact.commands import redact_url
from mcpwatch.wrap.servers import Remote, Server

CREDENTIAL_NAME = re.compile(r"auth|key|token|secret|password|cookie", re.IGNORECASE)
# Credentials that the client computes at each connection.
COMPUTED_KEYS = ("headersHelper", "http_headers_helper", "authProviderType")
OAUTH_KEYS = ("oauth", "auth", "oauth_resource", "scopes")
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
METADATA_PATH = "/.well-known/oauth-protected-resource"
SECONDS_TO_ANSWER = 4


def why_sign_in_breaks(
    server: Server, remote: Remote, folder: Path, is_named: bool, may_ask: bool
) -> str | None:
    """Naming a server settles a doubt, but not a certainty. One that may not be asked is taken to need none."""
    from mcpwatch.capture.oauth import has_login

    title = server.client.title
    if key := next((key for key in COMPUTED_KEYS if server.raw.get(key)), None):
        return f"{title} makes its credentials with `{key}`, which the tee cannot do"
    shown_url = remote.url if redact_url(remote.url) == remote.url else "ITS_URL"
    log_in = f"run `mcpwatch login {shown_url}`, then wrap again"
    oauth_key = next((key for key in OAUTH_KEYS if server.raw.get(key)), None)
    if oauth_key and server.client.is_strict:
        return f"it signs in with OAuth through {title}; remove `{oauth_key}`, {log_in}"
    if has_login(folder, _url_in_use(server, remote)):
        return None
    signs_in = f"it signs in with OAuth, and {title} keeps the token to itself; {log_in}"
    if oauth_key:
        return signs_in

    parts = urlsplit(remote.url)
    names = [*remote.headers, *(pair.partition("=")[0] for pair in parts.query.split("&"))]
    if server.raw.get("oauth") is False or parts.username or any(map(CREDENTIAL_NAME.search, names)):
        return None
    # Variables stay unexpanded: a project's config could otherwise have secrets sent anywhere, unasked.
    has_variable = server.has_variable(remote.url)
    answer = None if has_variable else may_ask and asks_for_sign_in(parts, remote.is_sse)
    if answer is None and not is_named and (has_variable or parts.hostname not in LOOPBACK_HOSTS):
        doubt = "its URL has a variable" if has_variable else "it did not answer"
        return f"{doubt}, so it may need OAuth; if it does not, wrap it with --server {server.name}"
    return signs_in if answer else None


def _url_in_use(server: Server, remote: Remote) -> str:
    try:
        return server.expanded(remote.url)
    except UserError:
        return remote.url


@functools.cache
def asks_for_sign_in(url: SplitResult, is_sse: bool) -> bool | None:
    """Ask the server, with no credentials. None when it cannot be reached."""
    import httpx2

    ping = None if is_sse else {"jsonrpc": "2.0", "id": 0, "method": "ping"}
    headers = {"Accept": "application/json, text/event-stream"}
    try:
        with httpx2.Client(timeout=SECONDS_TO_ANSWER, follow_redirects=True, headers=headers) as client:
            with client.stream("GET" if is_sse else "POST", url.geturl(), json=ping) as reply:
                if reply.status_code in (401, 403):
                    return True
                if reply.status_code >= 500:
                    return None
            # Some servers let anyone connect, and ask only when a tool is called.
            for path in dict.fromkeys((METADATA_PATH + url.path.rstrip("/"), METADATA_PATH)):
                with client.stream("GET", url._replace(path=path, query="").geturl()) as reply:
                    is_json = reply.is_success and "json" in reply.headers.get("content-type", "")
                    if is_json and b"authorization_servers" in reply.read():
                        return True
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError):
        return None
    return False
