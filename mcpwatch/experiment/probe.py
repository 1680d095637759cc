"""List servers' tools through the tee, and call none."""

import os
from dataclasses import replace
from pathlib import Path

import anyio

from mcpwatch.errors import UserError
from mcpwatch.experiment.client import connect
from mcpwatch.experiment.teed import Target, new_group, sessions_of_group, teed
from mcpwatch.model import Session
from mcpwatch.sessions.store import SessionStore
from mcpwatch.wrap.config_file import read_config
from mcpwatch.wrap.servers import Local, Server


class Probe:
    """The servers that one probe records form one session."""

    def __init__(self, library: SessionStore, timeout: float) -> None:
        self.answered = 0
        self._library, self._timeout = library, timeout
        self._group = new_group("probe")

    def record(self, target: Target, name: str | None) -> None:
        anyio.run(self._list, teed(target, self._library.folder, name=name, group=self._group))

    def sessions(self) -> list[Session]:
        return sessions_of_group(self._library, self._group)

    async def _list(self, server: Local) -> None:
        async with connect(server, "mcpwatch-probe", self._timeout):
            self.answered += 1


def servers_in(config: Path, only: str | None) -> list[Server]:
    """What the client would start here. Where two have one name, the project's own wins."""
    servers = {
        server.name: server
        for server in sorted(read_config(config).servers, key=lambda server: server.project is not None)
        if _applies_here(server)
    }
    if only and only not in servers:
        raise UserError(f"{config} has no server called {only}. It has: {', '.join(servers) or 'none'}.")
    chosen = [servers[only]] if only else [server for server in servers.values() if server.is_enabled]
    if not chosen:
        raise UserError(f"{config} has no MCP server that is switched on for this folder.")
    return chosen


def _applies_here(server: Server) -> bool:
    project = server.project
    return project is None or project in server.file.parents[:2] or Path.cwd().is_relative_to(project)


def configured_target(server: Server) -> Target:
    target = server.target(expand=True)
    if target is None:
        raise UserError("Its entry has neither a command nor a URL.")
    if isinstance(target, Local):
        return replace(target, cwd=str((server.project or Path.cwd()) / os.path.expanduser(target.cwd or "")))
    return target
