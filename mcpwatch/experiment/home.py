"""A fresh home for an agent, with nothing of the user's in it but the sign-in."""

import os
import shutil
import site
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mcpwatch.errors import UserError
from mcpwatch.experiment.git import git_environment
from mcpwatch.experiment.presets import Preset
from mcpwatch.files import write_atomically

HOME_VARIABLES = ("HOME", "USERPROFILE")
# Each of these would lead an agent out of its home, to the user's own settings or conversation.
USER_STATE_VARIABLES = (
    *("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "GIT_CONFIG_GLOBAL"),
    *("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"),
    *("CLAUDECODE", "CLAUDE_CODE_SESSION_ID", "CLAUDE_CODE_SSE_PORT", "CLAUDE_CODE_ENTRYPOINT"),
)
# Where cloud providers and macOS keep a sign-in.
PROVIDER_FOLDERS = (".aws", ".azure", ".config/gcloud", "Library/Keychains")


def agent_environment(home: Path, workspace: Path) -> dict[str, str]:
    env = {
        name: value for name, value in git_environment(workspace).items() if name not in USER_STATE_VARIABLES
    }
    # Python would otherwise lose the packages of `pip install --user`.
    return env | dict.fromkeys(HOME_VARIABLES, str(home)) | {"PYTHONUSERBASE": site.getuserbase()}


def server_environment() -> dict[str, str]:
    """Servers keep the user's own home, where their package caches and their sign-ins are."""
    names = (*HOME_VARIABLES, *(name for name in USER_STATE_VARIABLES if name.startswith("XDG_")))
    return {name: os.environ[name] for name in names if name in os.environ}


def shared_paths(preset: Preset, keep: list[str]) -> dict[str, Path]:
    """What an agent may use of the user's home, by its place in a home."""
    paths = {name: Path.home() / name for name in (*PROVIDER_FOLDERS, *keep)} | preset.sign_in_links()
    return {name: path.absolute() for name, path in paths.items() if path.exists()}


def _link(link: Path, target: Path) -> None:
    if sys.platform != "win32":
        link.symlink_to(target)
    elif target.is_dir():  # on Windows a symbolic link takes a privilege, and these kinds take none
        import _winapi

        _winapi.CreateJunction(str(target), str(link))
    else:
        try:
            link.hardlink_to(target.resolve())
        except OSError:  # on another drive; `sharing` copies it back if the agent renews it
            shutil.copy2(target, link)


@contextmanager
def sharing(paths: dict[str, Path], home: Path) -> Iterator[None]:
    """Link the paths into a home. With copies, a sign-in that the agent renews would stop working for the user."""
    for name, path in sorted(paths.items()):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        if not (home / name).exists():
            _link(home / name, path)
        elif (home / name).resolve().is_relative_to(home.resolve()):  # not within a folder that is shared
            raise UserError(f"agent.keep cannot take {name}, where the cell has its own settings")
    try:
        yield
    finally:
        for name, path in paths.items():
            renewed = home / name  # an agent that replaces the file leaves no link
            if renewed.is_file() and path.is_file() and renewed.stat().st_mtime > path.stat().st_mtime:
                write_atomically(path, renewed.read_bytes())
