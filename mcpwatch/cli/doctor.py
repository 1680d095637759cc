"""mcpwatch doctor."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mcpwatch import __version__
from mcpwatch.cli.dialogue import say
from mcpwatch.cli.options import folder_option
from mcpwatch.errors import UserError
from mcpwatch.files import short_path
from mcpwatch.text import counted, size
from mcpwatch.wrap.client_files import ClientFiles
from mcpwatch.wrap.clients import CLIENTS
from mcpwatch.wrap.config_file import Config
from mcpwatch.wrap.launcher import find_launcher
from mcpwatch.wrap.plan import known_configs

if TYPE_CHECKING:
    from mcpwatch.wrap.doctor import Problem


@click.command()
@folder_option
def doctor(folder: Path) -> None:
    """Check the installation, the clients' configs and the data folder.

    Each problem comes with its fix. Exits 1 when there is one.
    """
    say(f"mcpwatch {__version__}, Python {sys.version.split()[0]}, at {short_path(find_launcher())}")
    problems = list(dict.fromkeys([*_show_clients(folder), *_show_folder(folder)]))
    say()
    say(counted(len(problems), "problem") if problems else "No problems.", "bold")
    for problem in problems:
        say(f"  ✗ {problem.what}", "red")
        say(f"    Fix: {problem.fix}")
    sys.exit(1 if problems else 0)


def _show_clients(folder: Path) -> "Iterator[Problem]":
    from mcpwatch.wrap.doctor import Problem, check_server

    found, files = known_configs(folder), ClientFiles()
    for path, client in found.items():
        say()
        say(f"{client.title}: {short_path(path)}", "bold")
        try:
            config = files.read(path, client)
        except UserError as error:
            say("  cannot be read", "red")
            yield Problem(str(error), "Correct the file; mcpwatch leaves it alone until then.")
            continue
        _show_servers(config, files)
        for server in config.servers:
            yield from check_server(server, folder, files)
    if absent := [client.title for client in CLIENTS.values() if client not in found.values()]:
        say()
        say(f"No config found for {', '.join(absent)}.", "dim")


def _show_servers(config: Config, files: ClientFiles) -> None:
    from mcpwatch.wrap.doctor import why_off

    if not config.servers:
        say("  no servers", "dim")
    width = max((len(server.label) for server in config.servers), default=0)
    for server in config.servers:
        states = ["wrapped" if server.is_wrapped else "wrapped by hand" if server.tee else "not wrapped"]
        if arm := server.tee and server.tee.option("--arm"):
            states.append(f"arm {arm}")
        if off := why_off(server, files):
            states.append(off)
        say(f"  {server.label:{width}}  {', '.join(states)}", "green" if server.tee else None)


def _show_folder(folder: Path) -> "Iterator[Problem]":
    from mcpwatch.config import load_config
    from mcpwatch.wrap.doctor import Problem, check_folder, folder_usage

    say()
    say(f"Data folder: {short_path(folder)}", "bold")
    if usage := folder_usage(folder):
        say(f"  {size(usage.size)}, {counted(usage.recordings, 'recording')}, {usage.live} live")
    else:
        say("  not made yet")
    yield from check_folder(folder, usage)
    try:
        load_config()
    except UserError as error:
        yield Problem(str(error), "Correct the setting, or delete it to use the default.")
