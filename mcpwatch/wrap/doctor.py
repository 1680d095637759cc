"""Find what is wrong with wrapped servers and the data folder, and how to mend it."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mcpwatch.command_lines import join_command
from mcpwatch.errors import UserError
from mcpwatch.files import short_path
from mcpwatch.recording import format
from mcpwatch.recording.liveness import is_live
from mcpwatch.text import size
from mcpwatch.wrap import environment, layers, policy
from mcpwatch.wrap.client_files import ClientFiles
from mcpwatch.wrap.entries import TeeCommand
from mcpwatch.wrap.launcher import HOW_TO_INSTALL, why_broken, why_short_lived
from mcpwatch.wrap.remote_checks import try_remote
from mcpwatch.wrap.servers import Local, Remote, Server
from mcpwatch.wrap.side_effects import why_tee_interferes

LARGE_FOLDER = 2_000_000_000
LITTLE_ROOM = 100_000_000


class Problem(NamedTuple):
    """Something that is wrong, and what to do about it."""

    what: str
    fix: str


class FolderUsage(NamedTuple):
    """What the data folder holds."""

    size: int
    recordings: int
    live: int


def why_off(server: Server, files: ClientFiles) -> str | None:
    """The word for a server that its client does not start."""
    try:
        if policy.is_disabled(server, files):
            return "disabled"
        as_loaded = layers.merged(server, files)
        return "blocked" if policy.why_blocked(as_loaded, server.working_folder, files) else None
    except UserError:
        return "rules unreadable"


def check_server(server: Server, folder: Path, files: ClientFiles) -> Iterator[Problem]:
    if not server.tee or not server.is_wrapped:
        return
    where = f"{server.label} in {short_path(server.file)}"
    unwrap = _command("unwrap", "--config", str(server.file), "--server", server.name)
    rewrap = _command("wrap", "--config", str(server.file), "--dir", str(folder))
    if reason := why_tee_interferes(server, files):
        yield Problem(f"{where} should not be wrapped: {reason}.", f"Run {unwrap}.")
        return
    yield from _check_paths(server, server.tee, folder, rewrap)
    if not server.tee.is_isolated and (names := environment.python_variables(server, files)):
        yield Problem(f"{where} sets {', '.join(names)}, which can stop the tee.", f"Run {rewrap}.")
    if why_off(server, files):
        return
    target = server.target()
    if isinstance(target, Remote):
        if names := environment.missing_network_variables(server):
            yield Problem(f"{where} does not pass {', '.join(names)} to the tee.", f"Run {rewrap}.")
        trial = try_remote(server, target, environment.client_environment(server, files))
        if trial.failure and trial.is_certain:
            fix = f"Correct the proxy or certificate variables, or run {unwrap}."
            yield Problem(f"The tee cannot reach {where}: {trial.failure}.", fix)
    command = target.command[0] if isinstance(target, Local) else ""
    # A bare name or a variable depends on the client's environment, which is not this one.
    if os.path.isabs(command) and "$" not in command and not shutil.which(command):
        what = f"{where} runs {command}, which is missing or cannot be run."
        yield Problem(what, "Install it, or correct the path that follows `--` in the entry.")


def _check_paths(server: Server, tee: TeeCommand, folder: Path, rewrap: str) -> Iterator[Problem]:
    file = short_path(server.file)
    program, recorded_in = tee.program[0], tee.option("--dir") or ""
    if reason := why_broken(tee.program):
        yield Problem(f"Stale path in {file}: {reason}, so its servers cannot start.", f"Run {rewrap}.")
    elif why_short_lived(Path(program), server.file):
        yield Problem(f"{file} starts {program}, which may vanish.", f"{HOW_TO_INSTALL}, then run {rewrap}.")
    if os.path.realpath(recorded_in) != os.path.realpath(folder):
        fix = f"Run {rewrap}, or watch with {_command('--dir', recorded_in)}."
        yield Problem(f"{file} records in {recorded_in}, where the monitor does not look.", fix)


def folder_usage(folder: Path) -> FolderUsage | None:
    if not os.path.isdir(folder):
        return None
    recordings = list(folder.glob(f"{format.SUBFOLDER}/*{format.SUFFIX}"))
    total = sum(path.lstat().st_size for path in folder.rglob("*") if path.is_file())
    return FolderUsage(total, len(recordings), sum(map(is_live, recordings)))


def check_folder(folder: Path, usage: FolderUsage | None) -> Iterator[Problem]:
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        fix = "Make it yours, or choose another with MCPWATCH_HOME and wrap again."
        yield Problem(f"{folder} cannot be written, so nothing is recorded.", fix)
    if not usage:
        return
    prune = "Run `mcpwatch prune --older-than 30d`."
    if usage.size > LARGE_FOLDER:
        yield Problem(f"The data folder holds {size(usage.size)}.", prune)
    if (free := shutil.disk_usage(folder).free) < LITTLE_ROOM:
        yield Problem(f"Only {size(free)} is free for recordings.", prune)
    if os.name == "posix" and usage.recordings:
        open_to_others = folder.stat().st_mode & (folder / format.SUBFOLDER).stat().st_mode & 0o077
        if open_to_others:
            fix = f"Run `{join_command(['chmod', '700', str(folder)])}`."
            yield Problem("Other users can list the recordings.", fix)


def _command(*arguments: str) -> str:
    return f"`{join_command(['mcpwatch', *arguments])}`"
