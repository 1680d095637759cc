"""The servers that a client would start from one config, for `probe --config`."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from mcpwatch.errors import UserError
from mcpwatch.wrap import layers, policy
from mcpwatch.wrap.client_files import ClientFiles
from mcpwatch.wrap.config_file import read_config
from mcpwatch.wrap.servers import Local, Remote, Server


@dataclass
class Selection:
    """The servers to start, and by name the reason for skipping each of the others."""

    servers: list[Server] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)


def select_servers(config: Path, only: str | None) -> Selection:
    """Naming a server with `only` starts a disabled one, but not one that a list blocks."""
    # Where two have one name, the project's own wins.
    in_order = sorted(read_config(config).servers, key=lambda server: server.project is not None)
    servers = {server.name: server for server in in_order if _applies_here(server)}
    if only and only not in servers:
        raise UserError(f"{config} has no server called {only}. It has: {', '.join(servers) or 'none'}.")
    files, selection = ClientFiles(), Selection()
    for server in [servers[only]] if only else servers.values():
        merged = layers.merged(server, files, trusted_only=True)
        plain = replace(merged, raw=merged.original)
        if reason := policy.why_blocked(plain, server.working_folder, files):
            selection.skipped[server.name] = reason
        elif not only and (not merged.is_enabled or policy.is_disabled(server, files)):
            selection.skipped[server.name] = "it is disabled"
        else:
            selection.servers.append(plain)
    return selection


def _applies_here(server: Server) -> bool:
    project = server.project
    return project is None or project in server.file.parents[:2] or Path.cwd().is_relative_to(project)


def configured_target(server: Server) -> Local | Remote:
    target = server.target(expand=True)
    if target is None:
        raise UserError("Its entry has neither a command nor a URL.")
    if isinstance(target, Local):
        return replace(target, cwd=str((server.project or Path.cwd()) / os.path.expanduser(target.cwd or "")))
    return target
