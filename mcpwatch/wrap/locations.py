"""Where the clients' files are on this machine."""

import glob
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from mcpwatch.wrap.clients import CLIENTS, Client


def files_at(places: Iterable[str], client: Client) -> Iterator[Path]:
    """The files that exist. A place is "$VARIABLE", or a glob under "~" or a folder in braces."""
    for place in places:
        if place.startswith("$"):
            if os.path.isfile(path := os.environ.get(place[1:], "")):
                yield Path(os.path.abspath(path))
            continue
        folder, pattern = place.split("/", 1)
        root = _system_folder(client) if folder == "{system}" else user_folder(folder)
        yield from (root / found for found in sorted(glob.glob(pattern, root_dir=root)))


def user_folder(placeholder: str) -> Path:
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
        "{local_apps}": os.environ.get("LOCALAPPDATA") or home / "AppData/Local",
        "{claude}": os.environ.get("CLAUDE_CONFIG_DIR") or home,
        "{claude_settings}": os.environ.get("CLAUDE_CONFIG_DIR") or home / ".claude",
        "{codex}": os.environ.get("CODEX_HOME") or home / ".codex",
        "{copilot}": os.environ.get("COPILOT_HOME") or home / ".copilot",
        "{gemini}": os.environ.get("GEMINI_CLI_HOME") or home,
        "{opencode}": os.environ.get("OPENCODE_CONFIG_DIR") or home / ".opencode",
    }
    return Path(folders[placeholder]).absolute()


def _system_folder(client: Client) -> Path:
    """Where an administrator puts the client's settings."""
    linux, macos, windows = client.system_folders
    if root := os.environ.get("MCPWATCH_SYSTEM_ROOT"):
        return Path(root, linux.lstrip("/")).absolute()
    return Path({"darwin": macos, "win32": os.path.expandvars(windows)}.get(sys.platform, linux))


def user_files(client: Client) -> Iterator[Path]:
    return files_at((*client.user_files, *client.profile_files), client)


def project_folders(start: Path) -> list[Path]:
    """The folder itself and, inside a git work tree, each one up to its top."""
    return _up_to_git_top(start) or [start]


def _up_to_git_top(start: Path) -> list[Path]:
    folders = [start, *start.parents]
    tops = (depth for depth, folder in enumerate(folders) if os.path.exists(folder / ".git"))
    return folders[: next(tops, -1) + 1]


def project_files(client: Client, start: Path) -> list[Path]:
    """The project configs that the client loads when started in a folder, outermost first."""
    folders = _up_to_git_top(start)
    if client.searches_parents == "always" or (client.searches_parents == "outside git" and not folders):
        folders = [start, *start.parents]
    paths = (folder / name for folder in reversed(folders or [start]) for name in client.project_files)
    return [path for path in paths if os.path.isfile(path)]


def find_configs() -> dict[Path, Client]:
    """The user's configs and those of the project in the working folder."""
    found: dict[str, tuple[Path, Client]] = {}
    for client in CLIENTS.values():
        for path in (*user_files(client), *project_files(client, Path.cwd())):
            if os.path.isfile(path):
                found.setdefault(os.path.realpath(path), (path, client))
    return dict(found.values())


def client_by_location(path: Path) -> Client | None:
    for client in CLIENTS.values():
        places = (*client.user_files, *client.profile_files)
        endings = (place.split("/", 1)[1] for place in places if "/" in place)
        if any(map(path.match, (*client.project_files, *endings))):
            return client
    return None
