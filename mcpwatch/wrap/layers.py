"""Codex and opencode merge the entries of one name from all of their config files, key by key."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from mcpwatch.files import short_path
from mcpwatch.wrap import entries, locations
from mcpwatch.wrap.client_files import ClientFiles
from mcpwatch.wrap.clients import URL_KEYS
from mcpwatch.wrap.entries import Entry
from mcpwatch.wrap.servers import Server

# These clients refuse such a key, or lose its effect, beside a command.
REMOTE_KEYS = (
    *URL_KEYS,
    *("headers", "http_headers", "http_headers_helper", entries.HEADER_VARIABLES_KEY, entries.BEARER_KEY),
    *("oauth", "oauth_resource", "auth"),
)


def merged(server: Server, files: ClientFiles, trusted_only: bool = False) -> Server:
    """The server as the client sees it in its working folder.

    With `trusted_only`, a project that the user has neither trusted nor named cannot change it.
    """
    project: Path | None = server.working_folder
    if trusted_only and not server.project and not _is_trusted(server, files):
        project = None
    stack = _stack(server, files, project, None)
    if len(stack) == 1:
        return server
    entry = _merge([layer.original for layer in stack])
    return replace(server, raw=entry, is_enabled=not entries.is_switched_off(entry))


def all_layers(server: Server, files: ClientFiles) -> list[Server]:
    """Every entry that is ever merged with this one, and this one."""
    return [layer for stack in _stacks(server, files) for layer in stack]


def why_layers_clash(wrapped: Server, files: ClientFiles, others_unwrapped: bool = False) -> str | None:
    """Why the wrapped entry, once merged, would not lead to the same server as before."""
    for stack in _stacks(wrapped, files):
        others = [short_path(layer.file) for layer in stack if layer is not wrapped]
        before = replace(wrapped, raw=_merge([layer.original for layer in stack]))
        tables = [
            layer.original if others_unwrapped and layer is not wrapped else layer.raw for layer in stack
        ]
        after = replace(wrapped, raw=_merge(tables))
        is_mixed = "command" in after.raw and any(key in after.raw for key in REMOTE_KEYS)
        if others and (is_mixed or after.target() != before.target()):
            title = wrapped.client.title
            return f"{title} merges it with the entry in {' and '.join(others)}, and the tee breaks that"
    return None


def _stacks(server: Server, files: ClientFiles) -> Iterator[list[Server]]:
    """The layers for each known project and profile, and for none."""
    if not server.client.merges_layers:
        yield [server]
        return
    for project in (None, *files.projects_of(server)):
        for profile in (None, *files.find(server.client.profile_files, server.client)):
            if project or not server.project:
                yield _stack(server, files, project, profile)


def _stack(server: Server, files: ClientFiles, project: Path | None, profile: Path | None) -> list[Server]:
    """The entries that share the server's name, weakest first. `server` stands in for its own file's."""
    client = server.client
    if not client.merges_layers:
        return [server]
    if server.file in files.find(client.profile_files, client):
        profile = server.file
    paths = [*files.find((*client.default_files, *client.user_files), client)]
    if profile:
        paths.append(profile)
    if project:
        paths += locations.project_files(client, project)
    paths += files.find(client.managed_files, client)
    by_real_path: dict[str, Path] = {}
    for path in paths:
        by_real_path.setdefault(os.path.realpath(path), path)

    own_path = by_real_path.get(os.path.realpath(server.file))
    stack = [
        server if config.path == own_path and layer.pointer == server.pointer else layer
        for config in files.readable(by_real_path.values(), client)
        for layer in config.servers
        if layer.name == server.name
    ]
    return stack if any(layer is server for layer in stack) else [server]


def _is_trusted(server: Server, files: ClientFiles) -> bool:
    return any(
        entries.table_at(entries.table_at(config.data, "projects"), str(folder)).get("trust_level")
        == "trusted"
        for config in files.user_configs(server.client)
        for folder in locations.project_folders(server.working_folder)
    )


def _merge(tables: list[Entry]) -> Entry:
    result: Entry = {}
    for table in tables:
        for key, value in table.items():
            if isinstance(value, dict) and isinstance(result.get(key), dict):
                value = _merge([result[key], value])
            result[key] = value
    return result
