"""A task's fresh working folder: a copy of a fixture, or a checkout of a commit."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from functools import cached_property
from hashlib import file_digest, sha256
from pathlib import Path

from mcpwatch.errors import UserError
from mcpwatch.experiment.plan import Task


@dataclass(frozen=True)
class Fixture:
    folder: Path | None
    commit: str | None  # in full
    results: Path  # never copied: it holds earlier conversations

    @cached_property
    def version(self) -> str | None:
        if self.commit or not self.folder:
            return self.commit
        digest = sha256()
        for folder, subfolders, names in os.walk(self.folder):
            subfolders[:] = sorted({*subfolders} - {".git", *self._left_behind(folder, subfolders)})
            for path in filter(Path.is_file, (Path(folder, name) for name in sorted(names))):
                with path.open("rb") as file:
                    digest.update(bytes(path.relative_to(self.folder)) + file_digest(file, "sha256").digest())
        return f"sha256:{digest.hexdigest()[:16]}"

    def lay_out(self, workspace: Path) -> None:
        if self.commit:
            # Only this commit and its past: later ones may hold the answer.
            _git(workspace, "init", "--quiet")
            source = _git(self.folder, "rev-parse", "--absolute-git-dir")
            _git(workspace, "fetch", "--quiet", "--no-tags", "--update-shallow", source, self.commit)
            _git(workspace, "checkout", "--quiet", "--detach", self.commit)
        elif self.folder:
            shutil.copytree(
                self.folder, workspace, symlinks=True, ignore=self._left_behind, dirs_exist_ok=True
            )

    def _left_behind(self, folder: str, names: list[str]) -> list[str]:
        return [name for name in names if name == "__pycache__" or Path(folder, name) == self.results]


def fixture_of(task: Task, results: Path) -> Fixture:
    commit = None
    if task.commit is not None:
        try:
            commit = _git(
                task.fixture, "rev-parse", "--verify", "--end-of-options", f"{task.commit}^{{commit}}"
            )
        except UserError as error:
            raise UserError(f"tasks.{task.name}.commit is not a commit in {task.fixture}. {error}") from error
    return Fixture(task.fixture, commit, results)


def _git(folder: Path | None, *arguments: str) -> str:
    # Inside a git hook these point at the user's own repository.
    env = {
        name: value
        for name, value in os.environ.items()
        if name not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }
    done = subprocess.run(
        ["git", *arguments], cwd=folder, env=env, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise UserError(f"git {arguments[0]} said: {done.stderr.strip()}")
    return done.stdout.strip()
