"""A task's fresh working folder: a copy of a fixture, or a checkout of a commit. Nothing in it leads back."""

import os
import shutil
from dataclasses import dataclass
from functools import cached_property
from hashlib import file_digest, sha256
from pathlib import Path

from mcpwatch.errors import UserError
from mcpwatch.experiment.git import copy_repository, git
from mcpwatch.experiment.plan import Task


@dataclass(frozen=True)
class Fixture:
    """What a task's workspace starts as."""

    folder: Path | None
    commit: str | None  # in full
    results: Path  # never copied: it holds earlier conversations

    @cached_property
    def version(self) -> str | None:
        if self.commit or not self.folder:
            return self.commit
        digest = sha256()
        for folder, subfolders, names in os.walk(self.folder):
            subfolders[:] = sorted({*subfolders} - {".git", *self._ignored(folder, subfolders)})
            for path in filter(Path.is_file, (Path(folder, name) for name in sorted(names))):
                with path.open("rb") as file:
                    digest.update(bytes(path.relative_to(self.folder)) + file_digest(file, "sha256").digest())
        return f"sha256:{digest.hexdigest()[:16]}"

    def copy_to(self, workspace: Path) -> None:
        if self.commit:
            # Only this commit and its past: later ones may hold the answer.
            git(workspace, "init", "--quiet")
            source = git(self.folder, "rev-parse", "--absolute-git-dir")
            git(workspace, "fetch", "--quiet", "--no-tags", "--update-shallow", source, self.commit)
            git(workspace, "checkout", "--quiet", "--detach", self.commit)
            root = (self.folder or Path()) / git(self.folder, "rev-parse", "--show-cdup")
            self._contain_links(root.resolve(), workspace, {})
        elif self.folder:
            self._copy_folder(self.folder.resolve(), workspace, {})

    def _ignored(self, folder: str, names: list[str]) -> list[str]:
        results = os.path.realpath(self.results)
        real = os.path.realpath(folder)
        return [name for name in names if name == "__pycache__" or os.path.join(real, name) == results]

    def _copy_folder(self, source: Path, copy: Path, copies: dict[Path, Path]) -> None:
        repositories = []

        def ignore(folder: str, names: list[str]) -> list[str]:
            if ".git" in names:
                repositories.append(Path(folder, ".git"))
            return [".git", *self._ignored(folder, names)]

        shutil.copytree(source, copy, symlinks=True, ignore=ignore, dirs_exist_ok=True)
        for dot_git in repositories:
            copy_repository(dot_git, copy / dot_git.relative_to(source))
        self._contain_links(source, copy, copies)

    def _contain_links(self, source: Path, copy: Path, copies: dict[Path, Path]) -> None:
        """A write through a link would change the user's file, so a link out becomes a copy of its target.

        `copies` maps each folder that has been copied so far to its copy.
        """
        copies[source] = copy
        entries = [Path(folder, name) for folder, folders, files in os.walk(copy) for name in folders + files]
        for link in filter(Path.is_symlink, entries):
            original = source / link.relative_to(copy)
            target = Path(os.path.realpath(original.parent / link.readlink()))
            # A virtual environment's Python finds its standard library through the link.
            is_interpreter = link.name.startswith("python") and (link.parent.parent / "pyvenv.cfg").is_file()
            if _stays_within(link, copy) or is_interpreter or target.is_char_device():
                continue
            link.unlink()
            if root := next((root for root in copies if target.is_relative_to(root)), None):
                link.symlink_to(os.path.relpath(copies[root] / target.relative_to(root), link.parent))
            elif any(root.is_relative_to(target) for root in copies):
                raise UserError(
                    f"{original} links to {target}, which holds the fixture itself, so it cannot be copied. "
                    "Remove the link, or make that folder the fixture."
                )
            elif target.is_dir():
                self._copy_folder(target, link, copies)
            elif target.is_file():
                shutil.copy2(target, link)
                copies[target] = link


def _stays_within(link: Path, folder: Path) -> bool:
    return Path(os.path.realpath(link)).is_relative_to(os.path.realpath(folder))


def fixture_of(task: Task, results: Path) -> Fixture:
    commit = None
    if task.commit is not None:
        try:
            commit = git(
                task.fixture, "rev-parse", "--verify", "--end-of-options", f"{task.commit}^{{commit}}"
            )
        except UserError as error:
            raise UserError(f"tasks.{task.name}.commit is not a commit in {task.fixture}. {error}") from error
    return Fixture(task.fixture, commit, results)
