"""The config files that exist on this machine."""

import glob
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from mcpwatch.wrap.clients import CLIENTS, Client


def user_files(client: Client) -> Iterator[Path]:
    home = Path.home()
    xdg = os.environ.get("XDG_CONFIG_HOME") or home / ".config"
    apps = {
        "darwin": home / "Library/Application Support",
        "win32": os.environ.get("APPDATA") or home / "AppData/Roaming",
    }
    folders = {
        "~": home,
        "{xdg}": xdg,
        "{apps}": apps.get(sys.platform, xdg),
        "{claude}": os.environ.get("CLAUDE_CONFIG_DIR") or home,
        "{codex}": os.environ.get("CODEX_HOME") or home / ".codex",
        "{gemini}": os.environ.get("GEMINI_CLI_HOME") or home,
    }
    for place in client.user_files:
        folder, pattern = place.split("/", 1)
        root = Path(folders[folder]).absolute()
        yield from (root / found for found in sorted(glob.glob(pattern, root_dir=root)))


def project_folders(start: Path) -> list[Path]:
    """The folder itself and, inside a git work tree, each one up to its top."""
    folders = [start, *start.parents]
    top = next((depth for depth, folder in enumerate(folders) if (folder / ".git").exists()), 0)
    return folders[: top + 1]


def existing_files(start: Path) -> dict[Path, Client]:
    found: dict[str, tuple[Path, Client]] = {}
    folders = project_folders(start)
    for client in CLIENTS.values():
        in_project = (folder / name for folder in folders for name in client.project_files)
        for path in (*user_files(client), *in_project):
            if os.path.isfile(path):
                found.setdefault(os.path.realpath(path), (path, client))
    return dict(found.values())


def client_by_location(path: Path) -> Client | None:
    for client in CLIENTS.values():
        endings = (place.split("/", 1)[1] for place in client.user_files)
        if any(map(path.match, (*client.project_files, *endings))):
            return client
    return None
