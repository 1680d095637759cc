"""Run git, and copy a repository so that nothing done in the copy reaches the original."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from mcpwatch.errors import UserError

# Git sets these for its hooks and aliases. They would lead git in a workspace to the user's repository.
REPOSITORY_VARIABLES = (
    *("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH", "GIT_NAMESPACE"),
    *("GIT_CONFIG", "GIT_GRAFT_FILE", "GIT_SHALLOW_FILE"),
)
# These tie a repository to other working folders. A submodule in the fixture is copied by itself.
SHARED_PARTS = ("worktrees", "modules", "commondir", "gitdir", "locked")
NETWORK_URL = re.compile(r"(?!file://)(?:\w[\w+.-]*://|[^/\\]{2,}:)")
NO_PUSH = "no-push-from-an-experiment"


def git_environment(workspace: Path | None = None) -> dict[str, str]:
    """The user's environment, in which git sees no repository but the one in `workspace`."""
    env = {name: value for name, value in os.environ.items() if name not in REPOSITORY_VARIABLES}
    if workspace:
        env["GIT_CEILING_DIRECTORIES"] = str(workspace.parent)
    return env


def git(folder: Path | None, *arguments: str) -> str:
    done = subprocess.run(
        ["git", *arguments],
        cwd=folder,
        env=git_environment(),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        raise UserError(f"git {arguments[0]} said: {done.stderr.strip()}")
    return done.stdout.strip()


def copy_repository(dot_git: Path, copy: Path) -> None:
    """`dot_git` is a folder, or the file by which a worktree or a submodule points to one."""
    private = dot_git.resolve()
    if dot_git.is_file():
        private = dot_git.parent / os.fsdecode(dot_git.read_bytes()).removeprefix("gitdir:").strip()
    if not os.path.isfile(private / "HEAD"):
        return  # it leads to no repository
    folders = [private]
    if (private / "commondir").is_file():
        folders.insert(0, private / os.fsdecode((private / "commondir").read_bytes()).strip())
    for folder in folders:
        for part in folder.iterdir():
            # The main worktree's HEAD, index and unfinished merges are not this worktree's.
            is_of_main = folder != private and (
                part.name.isupper() or part.name in ("index", "config.worktree")
            )
            if part.name in SHARED_PARTS or is_of_main or (folder != private and "rebase" in part.name):
                continue
            copy.mkdir(exist_ok=True)
            if part.is_dir():
                shutil.copytree(part, copy / part.name, dirs_exist_ok=True, ignore_dangling_symlinks=True)
            elif part.is_file():
                shutil.copy2(part, copy / part.name)
    for config in (copy / "config", copy / "config.worktree"):
        if config.is_file():
            _detach(config)


def _detach(config: Path) -> None:
    """Make the config's own folder the work tree, and stop pushes to repositories on this machine."""

    def edit(*arguments: str) -> str:
        return git(Path(config.anchor), "config", "--file", str(config), *arguments)

    for entry in edit("--list", "--null").split("\0"):
        key, _, value = entry.partition("\n")
        if key == "core.worktree":
            edit("--unset-all", key)
        elif key == "core.bare" and value != "false":
            edit("--replace-all", key, "false")
        elif re.fullmatch(r"remote\..+\.(?:push)?url", key) and not NETWORK_URL.match(value):
            edit("--replace-all", f"{key.rpartition('.')[0]}.pushurl", NO_PUSH)
