"""Whether a remote server would work behind the bridge as it does for the client.

A client keeps its OAuth tokens to itself, so behind the bridge only headers and `mcpwatch login` work.
"""

import re
from pathlib import Path
from urllib.parse import urlsplit

from mcpwatch.capture.ca_variables import CA_VARIABLES
from mcpwatch.capture.oauth import has_login
from mcpwatch.capture.remote import parse_url
from mcpwatch.errors import UserError
from mcpwatch.redact.commands import redact_url
from mcpwatch.wrap import entries
from mcpwatch.wrap.clients import CLAUDE_CODE, URL_KEYS
from mcpwatch.wrap.servers import Remote, Server
from mcpwatch.wrap.trial import Trial, try_server

CREDENTIAL_NAME = re.compile(r"auth|key|token|secret|password|cookie", re.IGNORECASE)
# Credentials that the client computes at each connection.
COMPUTED_KEYS = ("headersHelper", "http_headers_helper", "authProviderType")
OAUTH_KEYS = ("oauth", "auth", "oauth_resource", "scopes", "oauthClientId")
ORIGIN = re.compile(r"[^/]*//[^/?#]*")


def why_unsupported(server: Server, remote: Remote, environment: dict[str, str]) -> str | None:
    """What in the entry itself the bridge cannot stand in for."""
    client, entry = server.client, server.raw
    if "command" in entry or entry.get("args"):
        return "it has both a command and a URL"
    if entry.get("type") == "ws" or not re.match(r"(?i)https?://|[${]", remote.url):
        return "the tee speaks only stdio and HTTP"
    if sum(key in entry for key in URL_KEYS) > 1:
        return "it has more than one URL"
    if not server.has_variable(remote.url) and not _is_valid(remote.url):
        return "its URL is not valid"
    if client is CLAUDE_CODE and server.file.name in (".mcp.json", ".claude.json") and "type" not in entry:
        return "it has a URL and no `type`, so Claude Code does not load it"
    for key in (client.headers_key, client.env_key, entries.HEADER_VARIABLES_KEY):
        table = entry.get(key) or {}
        if not isinstance(table, dict) or not all(isinstance(value, str) for value in table.values()):
            return f"its `{key}` is not a table of text values"
    if computed := next((key for key in COMPUTED_KEYS if entry.get(key)), None):
        return f"{client.title} makes its credentials with `{computed}`, which the tee cannot do"
    if client is CLAUDE_CODE and environment.get("CLAUDE_CODE_CLIENT_CERT") and "http:" not in remote.url:
        return "Claude Code presents a client certificate, which the tee cannot do"
    return None


def why_connection_breaks(
    server: Server,
    remote: Remote,
    folder: Path,
    environment: dict[str, str],
    is_named: bool,
    may_connect: bool,
) -> str | None:
    """Why the bridge would not get through or be let in. `--server` overrides a failure that is not certain."""
    title = server.client.title
    shown_url = remote.url if redact_url(remote.url) == remote.url else "ITS_URL"
    log_in = f"run `mcpwatch login {shown_url}`, then wrap again"
    signs_in = f"it signs in with OAuth, and {title} keeps the token to itself; {log_in}"
    override = f"wrap it with --server {server.name}"

    # Codex leaves such a header out, but the tee would refuse to start.
    for variable in entries.table_at(server.raw, entries.HEADER_VARIABLES_KEY).values():
        if variable not in environment and not is_named:
            return f"{variable} is not set here; if Codex always has it, {override}"
    is_logged_in = has_login(folder, _url_in_use(server, remote))
    oauth_key = next((key for key in OAUTH_KEYS if server.raw.get(key)), None)
    if oauth_key and server.client.is_strict:
        return f"it signs in with OAuth through {title}; remove `{oauth_key}`, {log_in}"
    if oauth_key and not is_logged_in:
        return signs_in
    may_need_oauth = not is_logged_in and not _has_credentials(server, remote)
    if may_need_oauth and server.has_variable(remote.url) and not is_named:
        return f"its URL has a variable, so it may need OAuth; if it does not, {override}"
    if not may_connect:
        return None

    # Trust only the certificates that the client does, so that a server it rejects stays out of reach.
    ignored = set(CA_VARIABLES) - set(server.client.ca_variables)
    trial = try_remote(server, remote, {name: environment[name] for name in environment.keys() - ignored})
    if trial.failure and trial.is_certain:
        return f"the tee cannot reach it as {title} would: {trial.failure}"
    if trial.failure and not is_named:
        return (
            f"it did not answer a trial ({trial.failure}); if it is only down and needs no OAuth, {override}"
        )
    return signs_in if trial.asks_for_sign_in and may_need_oauth else None


def try_remote(server: Server, remote: Remote, environment: dict[str, str]) -> Trial:
    """Variables are never filled in: a project's config could otherwise have secrets sent anywhere, unasked."""
    url = remote.url
    if server.has_variable(url):
        origin = ORIGIN.match(url)
        url = origin[0] if origin else url
    if server.has_variable(url) or not _is_valid(url):
        return Trial("its host is in a variable", is_certain=False)
    trial = try_server(url, remote.is_sse, environment)
    # Whether the bare origin wants a sign-in says nothing of the server.
    return trial if url == remote.url else Trial(trial.failure, trial.is_certain)


def _is_valid(url: str) -> bool:
    try:
        parse_url(url)
    except UserError:
        return False
    return True


def _has_credentials(server: Server, remote: Remote) -> bool:
    query = remote.url.partition("?")[2]
    names = [*remote.headers, *(pair.partition("=")[0] for pair in query.split("&"))]
    has_user = _is_valid(remote.url) and bool(urlsplit(remote.url).username)
    return server.raw.get("oauth") is False or has_user or any(map(CREDENTIAL_NAME.search, names))


def _url_in_use(server: Server, remote: Remote) -> str:
    try:
        return server.expanded(remote.url, is_remote=True)
    except UserError:
        return remote.url
