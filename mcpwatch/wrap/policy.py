"""The lists with which a client's user or administrator allows, denies or disables servers."""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from mcpwatch.files import short_path
from mcpwatch.wrap import entries, layers, locations
from mcpwatch.wrap.client_files import ClientFiles
from mcpwatch.wrap.clients import CLAUDE_CODE, CODEX, COPILOT, GEMINI
from mcpwatch.wrap.config_file import Config
from mcpwatch.wrap.entries import Entry, table_at
from mcpwatch.wrap.servers import Server

URL_PARTS = re.compile(r"(?:(?P<scheme>[^/]*)://)?(?:[^/?#]*@)?(?P<host>[^/?#]*)(?P<path>[^#]*)")
DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def is_disabled(server: Server, files: ClientFiles) -> bool:
    """Whether the user has switched it off for its working folder, in any of the client's files."""
    if not layers.merged(server, files).is_enabled:
        return True
    client = server.client
    settings = [config.data for config in files.settings(client, server.working_folder)]
    if client is CLAUDE_CODE:
        projects = [
            table_at(table_at(config.data, "projects"), folder.as_posix())
            for config in files.user_configs(client)
            for folder in locations.project_folders(server.working_folder)
        ]
        names = _items(projects, "disabledMcpServers")
        if server.file.name == ".mcp.json":
            names += _items([*settings, *projects], "disabledMcpjsonServers")
        return server.name in names
    if client is COPILOT:
        return server.name in _items(settings, "disabledMcpServers")
    if client is GEMINI:
        switches = files.find(("{gemini}/.gemini/mcp-server-enablement.json",), client)
        states = (table_at(files.read(path, client).data, server.name.lower().strip()) for path in switches)
        return any(state.get("enabled") is False for state in states)
    return False


def why_blocked(server: Server, project: Path, files: ClientFiles) -> str | None:
    """Why the client refuses this entry, tee and all, in a project. An unreadable list is a UserError."""
    client = server.client
    managed = files.find(client.managed_settings, client)
    if client is CLAUDE_CODE:
        for path in files.find(("{system}/managed-mcp.json",), client):
            if path != server.file:
                return f"{short_path(path)} replaces all other servers"
        settings = [files.read(path, client) for path in files.settings_paths(client, project)]
        allowing = [config for config in settings if config.path in managed]
        if not any(config.data.get("allowManagedMcpServersOnly") is True for config in allowing):
            allowing = settings
        return _why_denied(server, settings) or _why_not_allowed(server, allowing)
    if client is COPILOT:
        settings = [files.read(path, client) for path in managed]
        return _why_denied(server, settings) or _why_not_allowed(server, settings)
    if client is CODEX:
        return next(_codex_refusals(server, [files.read(path, client) for path in managed]), None)
    if client is GEMINI:
        return next(_gemini_refusals(server, files.settings(client, project)), None)
    return None


def _items(tables: list[Entry], key: str) -> list[Any]:
    return [item for table in tables if isinstance(table.get(key), list) for item in table[key]]


def _why_denied(server: Server, settings: list[Config]) -> str | None:
    for config in settings:
        if any(_matches(rule, server) for rule in _items([config.data], "deniedMcpServers")):
            return f"`deniedMcpServers` in {short_path(config.path)} blocks it"
    return None


def _why_not_allowed(server: Server, settings: list[Config]) -> str | None:
    lists = [config for config in settings if config.data.get("allowedMcpServers") is not None]
    rules = _items([config.data for config in lists], "allowedMcpServers")
    # A name counts only while no rule gives a command, or for a remote server a URL.
    key = "serverCommand" if entries.command_of(server.raw) else "serverUrl"
    specific = [rule for rule in rules if isinstance(rule, dict) and key in rule]
    if lists and not any(_matches(rule, server) for rule in specific or rules):
        return f"`allowedMcpServers` in {short_path(lists[-1].path)} does not list it"
    return None


def _matches(rule: Any, server: Server) -> bool:
    if not isinstance(rule, dict):
        return False
    command, url_key = entries.command_of(server.raw), entries.url_key_of(server.raw)
    if command and isinstance(words := rule.get("serverCommand"), list):
        return [_expanded(word, server) for word in words] == [_expanded(word, server) for word in command]
    if url_key and isinstance(pattern := rule.get("serverUrl"), str):
        return _url_matches(_expanded(pattern, server), _expanded(server.raw[url_key], server))
    return bool(rule.get("serverName") == server.name)


def _expanded(text: object, server: Server) -> str:
    """With the variables that are set filled in."""

    def fill(reference: re.Match[str]) -> str:
        default = reference["default"]
        return os.environ.get(reference["name"], reference[0] if default is None else default)

    return server.client.variables.sub(fill, str(text)) if server.client.variables else str(text)


def _url_matches(pattern: str, url: str) -> bool:
    """`*` stands for anything within the host or within the path. A pattern with no path covers them all.

    Claude Code and Copilot CLI normalise URLs differently, so a match in either's spelling counts.
    """
    scheme, host, path = _url_parts(url)
    scheme_pattern, host_pattern, path_pattern = _url_parts(pattern)
    hosts = [host, host + DEFAULT_PORTS.get(scheme, "")]
    if "*" in host_pattern:
        hosts.append(re.sub(r":\d+$", "", host))
    return (
        _fits(scheme_pattern or "*", [scheme])
        and _fits(host_pattern, hosts)
        and _fits(path_pattern or "*", _spellings_of(path))
    )


def _fits(wildcards: str, texts: list[str]) -> bool:
    expression = ".*".join(map(re.escape, wildcards.split("*")))
    return any(re.fullmatch(expression, text) for text in texts)


def _spellings_of(path: str) -> list[str]:
    """With dot segments resolved, and with and without the query and a last slash."""
    path, mark, query = path.partition("?")
    bare = posixpath.normpath(path or "/").rstrip("/")
    return [bare + slash + ending for slash in ("", "/") for ending in ("", mark + query)]


def _url_parts(url: str) -> tuple[str, str, str]:
    parts = URL_PARTS.match(url.strip().replace("\\", "/"))
    assert parts  # every part is optional
    scheme = (parts["scheme"] or "").lower()
    host = re.sub(r"\.(?=:|$)|(?<=:)0+(?=\d+$)", "", parts["host"].lower())
    return scheme, host.removesuffix(DEFAULT_PORTS.get(scheme, "")), unquote(parts["path"])


def _codex_refusals(server: Server, requirements: list[Config]) -> Iterator[str]:
    command, url = entries.command_of(server.raw), server.raw.get("url")
    for config in requirements:
        identity = table_at(table_at(table_at(config.data, "mcp_servers"), server.name), "identity")
        if not command:
            is_listed = isinstance(url, str) and _codex_value_matches(identity.get("url"), url)
        elif exact := table_at(identity, "command"):
            matchers = _items([exact], "args")
            is_listed = (
                exact.get("executable") == command[0]
                and len(matchers) == len(command[1:])
                and all(map(_codex_value_matches, matchers, command[1:]))
            )
        else:
            is_listed = identity.get("command") == command[0]
        if "mcp_servers" in config.data and not is_listed:
            yield f"`mcp_servers` in {short_path(config.path)} does not list it"


def _codex_value_matches(matcher: Any, value: str) -> bool:
    if not isinstance(matcher, dict):
        return bool(matcher == value)
    if matcher.get("match") == "prefix":
        return value.startswith(str(matcher.get("value")))
    if matcher.get("match") == "regex":
        try:
            return bool(re.fullmatch(str(matcher.get("expression")), value))
        except re.error:
            return False
    return matcher.get("value") == value


def _gemini_refusals(server: Server, settings: list[Config]) -> Iterator[str]:
    name = server.name.lower().strip()
    for config in settings:
        allowed, excluded = (
            [str(each).lower().strip() for each in _items([table_at(config.data, "mcp")], key)]
            for key in ("allowed", "excluded")
        )
        if name in excluded:
            yield f"`mcp.excluded` in {short_path(config.path)} blocks it"
        if allowed and name not in allowed:
            yield f"`mcp.allowed` in {short_path(config.path)} does not list it"
