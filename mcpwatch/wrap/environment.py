"""The variables that the tee needs from a client, and those of a server that would stop the tee."""

import os

from mcpwatch.capture.ca_variables import CA_VARIABLES
from mcpwatch.wrap import entries, layers
from mcpwatch.wrap.client_files import ClientFiles
from mcpwatch.wrap.clients import CLAUDE_CODE, GEMINI
from mcpwatch.wrap.entries import Entry
from mcpwatch.wrap.servers import Server

# The bridge connects in the client's place, so it needs the same certificates and proxies.
NETWORK_VARIABLES = (*CA_VARIABLES, "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
# These only change how Python buffers, encodes or caches.
HARMLESS_PYTHON_VARIABLES = ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "PYTHONUTF8")


def client_environment(server: Server, files: ClientFiles) -> dict[str, str]:
    """This command's environment, with what the user's or the administrator's settings add to the client's."""
    environment = dict(os.environ)
    client = server.client
    if client is CLAUDE_CODE:
        # A project's settings are left out: a cloned repository must not choose mcpwatch's proxy.
        paths = files.find((*client.user_settings, *client.managed_settings), client)
        for config in files.readable(paths, client):
            environment |= {name: str(value) for name, value in entries.table_at(config.data, "env").items()}
    return environment


def python_variables(server: Server, files: ClientFiles) -> list[str]:
    """Variables in the server's config that would steer the tee's own Python."""
    tables = [layer.raw for layer in layers.all_layers(server, files)]
    names = [name for table in tables for name in _variable_names(table, server.client.env_key)]
    if server.client is CLAUDE_CODE:
        for config in files.settings(server.client, server.working_folder):
            names += entries.table_at(config.data, "env")
    return [
        name
        for name in dict.fromkeys(names)
        if name.upper().startswith("PYTHON") and name.upper() not in HARMLESS_PYTHON_VARIABLES
    ]


def _variable_names(entry: Entry, env_key: str) -> list[str]:
    env = entries.table_at(entries.table_at(entry, "command") or entry, env_key)
    return [*env, *map(str, entries.list_at(entry, entries.FORWARDED_KEY))]


def missing_network_variables(bridge: Server) -> list[str]:
    """The proxy and certificate variables that are set here, and that the client would keep from the bridge."""
    names = sorted(name for name in os.environ if name.upper() in NETWORK_VARIABLES)
    if bridge.client is GEMINI:
        # It strips a variable with CERT in its name or a password in its URL.
        names = [name for name in names if "CERT" in name.upper() or "@" in os.environ[name]]
    elif not bridge.client.forwards_variables:
        return []
    return [name for name in names if name not in _variable_names(bridge.raw, bridge.client.env_key)]
