"""How the tee would change the way that a client treats a server.

`wrap` asks before it writes an entry, and `doctor` asks again of the entries that are wrapped.
"""

import os
from collections.abc import Iterator
from dataclasses import replace

from mcpwatch.errors import UserError
from mcpwatch.wrap import layers, locations, policy
from mcpwatch.wrap.client_files import ClientFiles
from mcpwatch.wrap.clients import CLAUDE_CODE, COPILOT, GEMINI
from mcpwatch.wrap.entries import table_at
from mcpwatch.wrap.servers import Remote, Server


def why_tee_interferes(wrapped: Server, files: ClientFiles) -> str | None:
    """The first difference that the tee in this entry makes, other than recording."""
    for server in _in_each_client(wrapped):
        reason = (
            _why_tee_cannot_run(server, files)
            or layers.why_layers_clash(server, files)
            or _why_variables_leak(server)
            or _why_policy_changes(server, files)
        )
        if reason:
            return reason
    return None


def _in_each_client(server: Server) -> Iterator[Server]:
    yield server
    is_shared = server.client is CLAUDE_CODE and server.file.name == ".mcp.json"
    if is_shared and os.path.isdir(locations.user_folder("{copilot}")):
        yield replace(server, client=COPILOT)


def _why_tee_cannot_run(server: Server, files: ClientFiles) -> str | None:
    for entry in (layer.raw for layer in layers.all_layers(server, files)):
        if entry.get("sandboxEnabled") is True:
            return "it runs in a sandbox, where the tee could not record"
        if table_at(entry, "dev").get("debug"):
            return "`dev.debug` needs the server's own command, to attach a debugger"
        if entry.get("remote") is True or entry.get("experimental_environment") == "remote":
            return "it runs on a remote machine, where the tee is not installed"
    if server.client is GEMINI:
        sandbox = None
        for config in files.settings(GEMINI, server.working_folder):
            sandbox = table_at(config.data, "tools").get("sandbox", sandbox)
        if isinstance(sandbox, dict):
            sandbox = sandbox.get("enabled")
        if (os.environ.get("GEMINI_SANDBOX") or sandbox or "false") not in ("false", "0"):
            return "Gemini CLI runs in a sandbox, where the tee could not record"
    return None


def _why_variables_leak(server: Server) -> str | None:
    """The bridge gets its URL and headers through `env`, which a client may fill in more freely."""
    client, remote = server.client, server.target()
    if not isinstance(remote, Remote):
        return None
    for text in (remote.url, *remote.headers.values()):
        for name in server.variables_in(text):
            if client.blanks_for_remote and client.blanks_for_remote.fullmatch(name):
                return (
                    f"{client.title} keeps {name} from remote servers, and through the tee it would be sent"
                )
        if client.expands_bare_names and text in os.environ:
            return f"{client.title} would replace the header value {text} with the variable of that name"
    return None


def _why_policy_changes(wrapped: Server, files: ClientFiles) -> str | None:
    """Lists that match a command or a URL see only the tee's command."""
    plain = replace(wrapped, raw=wrapped.original)
    for project in files.projects_of(wrapped):
        try:
            before, after = (policy.why_blocked(server, project, files) for server in (plain, wrapped))
        except UserError as error:
            return f"{wrapped.client.title}'s rules for it are unknown: {str(error).rstrip('.')}"
        if before and not after:
            return f"{before}, and the tee would get around that"
        if after and not before:
            return f"behind the tee, {after}"
    return None
