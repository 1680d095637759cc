"""mcpwatch doctor."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click

from mcpwatch import __version__
from mcpwatch.cli.attaching import server_label
from mcpwatch.cli.dialogue import say
from mcpwatch.cli.options import folder_option
from mcpwatch.errors import UserError
from mcpwatch.files import short_path
from mcpwatch.recording import format
from mcpwatch.recording.liveness import is_live
from mcpwatch.text import counted, size
from mcpwatch.wrap.clients import CLIENTS
from mcpwatch.wrap.config_file import Config, read_config
from mcpwatch.wrap.launcher import HOW_TO_INSTALL, find_launcher, why_broken, why_short_lived
from mcpwatch.wrap.servers import Local, Server

LARGE_FOLDER = 2_000_000_000
LITTLE_ROOM = 100_000_000


class Problem(NamedTuple):
    what: str
    fix: str


@click.command()
@folder_option
def doctor(folder: Path) -> None:
    """Check the installation, the clients' configs and the data folder.

    Each problem comes with its fix. Exits 1 when there is one.
    """
    say(f"mcpwatch {__version__}, Python {sys.version.split()[0]}, at {short_path(find_launcher())}")
    problems = list(dict.fromkeys([*_check_clients(folder), *_check_folder(folder)]))
    say()
    say(counted(len(problems), "problem") if problems else "No problems.", "bold")
    for problem in problems:
        say(f"  ✗ {problem.what}", "red")
        say(f"    Fix: {problem.fix}")
    sys.exit(1 if problems else 0)


def _check_clients(folder: Path) -> Iterator[Problem]:
    from mcpwatch.wrap.plans import known_configs

    found = known_configs(folder)
    for path, client in found.items():
        say()
        say(f"{client.title}: {short_path(path)}", "bold")
        try:
            config = read_config(path, client)
        except UserError as error:
            say("  cannot be read", "red")
            yield Problem(str(error), "Correct the file; mcpwatch leaves it alone until then.")
            continue
        _list_servers(config)
        for server in config.servers:
            yield from _check_server(server, folder)
    if absent := [client.title for client in CLIENTS.values() if client not in found.values()]:
        say()
        say(f"No config found for {', '.join(absent)}.", "dim")


def _list_servers(config: Config) -> None:
    if not config.servers:
        say("  no servers", "dim")
    width = max((len(server_label(server)) for server in config.servers), default=0)
    for server in config.servers:
        states = ["wrapped" if server.is_wrapped else "wrapped by hand" if server.tee else "not wrapped"]
        if arm := server.tee and server.tee.option("--arm"):
            states.append(f"arm {arm}")
        if not server.is_enabled:
            states.append("disabled")
        say(f"  {server_label(server):{width}}  {', '.join(states)}", "green" if server.tee else None)


def _check_server(server: Server, folder: Path) -> Iterator[Problem]:
    tee = server.tee
    if not tee or not server.is_wrapped:
        return
    file = short_path(server.file)
    program, recorded_in = tee.program[0], tee.option("--dir") or ""
    rewrap = f"`{shlex.join(['mcpwatch', 'wrap', '--config', str(server.file), '--dir', str(folder)])}`"
    if reason := why_broken(program):
        yield Problem(f"Stale path in {file}: {reason}, so its servers cannot start.", f"Run {rewrap}.")
    elif why_short_lived(Path(program), server.file):
        yield Problem(f"{file} starts {program}, which may vanish.", f"{HOW_TO_INSTALL}, then run {rewrap}.")
    if os.path.realpath(recorded_in) != os.path.realpath(folder):
        fix = f"Run {rewrap}, or watch with `{shlex.join(['mcpwatch', '--dir', recorded_in])}`."
        yield Problem(f"{file} records in {recorded_in}, where the monitor does not look.", fix)
    target = server.target()
    command = target.command[0] if isinstance(target, Local) else ""
    # A bare name or a variable depends on the client's environment, which is not this one.
    if server.is_enabled and os.path.isabs(command) and "$" not in command and not shutil.which(command):
        what = f"{server_label(server)} in {file} runs {command}, which is missing or cannot be run."
        yield Problem(what, "Install it, or correct the path that follows `--` in the entry.")


def _check_folder(folder: Path) -> Iterator[Problem]:
    from mcpwatch.config import load_config

    say()
    say(f"Data folder: {short_path(folder)}", "bold")
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        fix = "Make it yours, or choose another with MCPWATCH_HOME and wrap again."
        yield Problem(f"{folder} cannot be written, so nothing is recorded.", fix)
    if nearest != folder:
        say("  not made yet")
        return

    recordings = list(folder.glob(f"{format.SUBFOLDER}/*{format.SUFFIX}"))
    total = sum(path.lstat().st_size for path in folder.rglob("*") if path.is_file())
    say(f"  {size(total)}, {counted(len(recordings), 'recording')}, {sum(map(is_live, recordings))} live")
    prune = "Run `mcpwatch prune --older-than 30d`."
    if total > LARGE_FOLDER:
        yield Problem(f"The data folder holds {size(total)}.", prune)
    if (free := shutil.disk_usage(folder).free) < LITTLE_ROOM:
        yield Problem(f"Only {size(free)} is free for recordings.", prune)
    if (
        os.name == "posix"
        and recordings
        and folder.stat().st_mode & recordings[0].parent.stat().st_mode & 0o077
    ):
        what = "Other users can list the recordings."
        yield Problem(what, f"Run `{shlex.join(['chmod', '700', str(folder)])}`.")
    try:
        load_config()
    except UserError as error:
        yield Problem(str(error), "Correct the setting, or delete it to use the default.")
