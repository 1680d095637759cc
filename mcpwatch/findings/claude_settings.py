"""Read, and never write, the settings that decide whether Claude Code defers tools."""

import contextlib
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from mcpwatch.clients.fields import client_folder
from mcpwatch.errors import UserError
from mcpwatch.wrap.clients import CLAUDE_CODE
from mcpwatch.wrap.config_file import read_config
from mcpwatch.wrap.locations import project_folders, user_files
from mcpwatch.wrap.servers import Server

# Those that a shell reads last come first, since they have the last word.
SHELL_PROFILES = (
    *(".zshrc", ".zprofile", ".zshenv", ".bashrc", ".bash_profile", ".profile"),
    ".config/fish/config.fish",
)
ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:(?:export[ \t]+)?(\w+)=|set(?:[ \t]+-[\w-]+)+[ \t]+(\w+)[ \t]+)["']?([^\s"';#]*)"""
    r"|^[ \t]*unset[ \t]+(\w+)",
    re.MULTILINE,
)


class Setting(NamedTuple):
    """A variable's value, and where it is set."""

    value: str
    place: str  # in words, such as "your user settings (~/.claude/settings.json)"


class SettingsFiles:
    """Each file is read once. One that cannot be read sets nothing."""

    def __init__(self) -> None:
        self.variable = cache(self._variable)
        self.pinned_servers = cache(self._pinned_servers)
        self._env_in = cache(_env_in)
        self._servers_in = cache(_servers_in)
        self._exported_in = cache(_exported_in)

    def _variable(self, name: str, cwd: str | None) -> Setting | None:
        """Claude Code's own settings override the environment that it was started in."""
        for scope, path in _settings_files(cwd):
            if name in (env := self._env_in(path)):
                return Setting(env[name], f"your {scope} settings ({path})")
        inherited = os.environ.get(name)
        for profile in SHELL_PROFILES:
            path = Path.home() / profile
            value = self._exported_in(path).get(name)
            if value and inherited in (None, value):
                return Setting(value, f"your shell profile ({path})")
        return Setting(inherited, "this shell's environment") if inherited else None

    def _pinned_servers(self, cwd: str | None) -> dict[str, Path]:
        folders = project_folders(Path(cwd)) if cwd and os.path.isdir(cwd) else [Path(cwd)] if cwd else []
        own = [server for path in user_files(CLAUDE_CODE) for server in self._servers_in(path)]
        shared = [server for folder in reversed(folders) for server in self._servers_in(folder / ".mcp.json")]
        # User, project, local: of two servers with one name, the later wins.
        servers = [each for each in own if each.project is None] + shared
        servers += [each for each in own if each.project in folders]
        return {
            name: server.file
            for name, server in {server.name: server for server in servers}.items()
            if server.is_enabled and server.raw.get("alwaysLoad") is True
        }


def _settings_files(cwd: str | None) -> Iterator[tuple[str, Path]]:
    user = client_folder("CLAUDE_CONFIG_DIR", "~/.claude") / "settings.json"
    if cwd:
        yield "local project", Path(cwd, ".claude/settings.local.json")
        if (shared := Path(cwd, ".claude/settings.json")) != user:
            yield "project", shared
    yield "user", user


def _env_in(path: Path) -> dict[str, str]:
    with contextlib.suppress(UserError, ValueError):
        if isinstance(env := read_config(path, CLAUDE_CODE).data.get("env"), dict):
            return {name: str(value) for name, value in env.items()}
    return {}


def _servers_in(path: Path) -> list[Server]:
    with contextlib.suppress(UserError, ValueError):
        return read_config(path, CLAUDE_CODE).servers
    return []


def _exported_in(path: Path) -> dict[str, str]:
    with contextlib.suppress(OSError):
        found = ASSIGNMENT.findall(path.read_text(encoding="utf-8-sig", errors="replace"))
        return {name or fish_name or unset: value for name, fish_name, value, unset in found}
    return {}
