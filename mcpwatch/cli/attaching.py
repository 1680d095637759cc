"""What wrap and unwrap share: their options, and showing, confirming and writing a plan."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from mcpwatch.cli.dialogue import confirm, say
from mcpwatch.cli.options import folder_option, yes_option
from mcpwatch.errors import UserError
from mcpwatch.files import short_path
from mcpwatch.text import counted
from mcpwatch.wrap.clients import CLIENTS, Client
from mcpwatch.wrap.config_file import Config, read_config
from mcpwatch.wrap.servers import Server

if TYPE_CHECKING:
    from mcpwatch.wrap.plans import Plan

Command = TypeVar("Command", bound=Callable[..., Any])


def selection_options(command: Command) -> Command:
    options = (
        click.option(
            "--config",
            "files",
            multiple=True,
            type=click.Path(dir_okay=False, path_type=Path),
            help="Only this file. May be repeated.",
        ),
        click.option(
            "--client",
            "clients",
            multiple=True,
            type=click.Choice(list(CLIENTS), case_sensitive=False),
            metavar="CLIENT",
            help=f"Only this client: {', '.join(CLIENTS)}. May be repeated.",
        ),
        click.option(
            "--server", "names", multiple=True, metavar="NAME", help="Only this server. May be repeated."
        ),
        click.option("--dry-run", is_flag=True, help="Show the change, and write nothing."),
        yes_option,
        folder_option,
    )
    for option in reversed(options):
        command = option(command)
    return command


def server_label(server: Server) -> str:
    """The name, with the project when one file holds several projects' servers."""
    is_nested = server.project is not None and server.project not in server.file.parents[:2]
    return f"{server.name} (in {short_path(server.project)})" if server.project and is_nested else server.name


@dataclass
class Attachment:
    """One run of wrap or unwrap. A file that fails is reported and does not hold up the others."""

    verb: str
    files: tuple[Path, ...]
    clients: tuple[str, ...]
    names: tuple[str, ...]
    dry_run: bool
    yes: bool
    folder: Path
    failures: list[str] = field(default_factory=list)

    def read(self, find: Callable[[], dict[Path, Client]]) -> list[Config]:
        chosen: Mapping[Path, Client | None]
        if self.files:
            stated = CLIENTS[self.clients[0]] if len(self.clients) == 1 else None
            chosen = dict.fromkeys({path.resolve(): path for path in self.files}.values(), stated)
        else:
            wanted = self.clients or CLIENTS
            chosen = {path: client for path, client in find().items() if client.name in wanted}
        configs = []
        for path, client in chosen.items():
            try:
                configs.append(read_config(path, client))
            except UserError as error:
                self.failures.append(str(error))

        known = sorted({server.name for config in configs for server in config.servers})
        if unknown := [name for name in self.names if name not in known]:
            listed = f"The servers are: {', '.join(known)}." if known else "No servers were found."
            self.failures.append(f"No server is called {', '.join(unknown)}. {listed}")
            self._raise_failures()
        return configs

    def carry_out(self, plans: list["Plan"]) -> None:
        for plan in plans:
            _show(plan)
        plans = [plan for plan in plans if plan.changes]
        servers = counted(sum(len(plan.changes) for plan in plans), "server")
        question = f"{self.verb.capitalize()} {servers} in {counted(len(plans), 'file')}?"
        if not plans:
            if not self.failures:
                say(f"Nothing to {self.verb}.")
        elif self.dry_run or not (self.yes or confirm(question)):
            say("Nothing was changed.")
        else:
            self._write(plans)
        self._raise_failures()

    def _raise_failures(self) -> None:
        if self.failures:
            raise UserError("\n".join(self.failures))

    def _write(self, plans: list["Plan"]) -> None:
        clients = []
        for plan in plans:
            try:
                backup = plan.apply()
            except UserError as error:
                self.failures.append(str(error))
                continue
            clients.append(plan.config.client.title)
            where = short_path(plan.config.path)
            say(f"{self.verb.capitalize()}ped {counted(len(plan.changes), 'server')} in {where}.", "green")
            if plan.was_overtaken:
                say("  The file had changed meanwhile; those changes were kept.")
            say(f"  Backup: {short_path(backup)}", "dim")
        if clients:
            then = ", then run `mcpwatch` to watch" if self.verb == "wrap" else ""
            say(f"Restart {', '.join(dict.fromkeys(clients))}{then}.")


def _show(plan: "Plan") -> None:
    from mcpwatch.wrap.diffs import diff_lines

    config = plan.config
    if not (plan.changes or plan.notes):
        return
    say(f"{short_path(config.path)} ({config.client.title})", "bold")
    for server, entry in plan.changes:
        say(f"  {server_label(server)}")
        for line in diff_lines(server.raw, entry, config.client, config.syntax):
            say(f"    {line}", "red" if line.startswith("-") else "green")
    by_reason: dict[str, list[str]] = {}
    for server, reason in plan.notes:
        by_reason.setdefault(reason, []).append(server_label(server))
    for reason, labels in by_reason.items():
        say(f"  Left alone: {', '.join(labels)}: {reason}.", "yellow")
    say()
