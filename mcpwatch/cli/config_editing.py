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

if TYPE_CHECKING:
    from mcpwatch.wrap.plan import Plan

HOW_TO_UNDO = (
    "Run `mcpwatch unwrap` before you uninstall mcpwatch: wrapped servers cannot start without it.",
    "If it is already gone, run `uvx --from . mcpwatch unwrap` in its clone, or restore the backup.",
)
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
        click.option("--diff", is_flag=True, help="Show each changed line, with secrets hidden."),
        click.option("--dry-run", is_flag=True, help="Show each changed line, and write nothing."),
        yes_option,
        folder_option,
    )
    for option in reversed(options):
        command = option(command)
    return command


@dataclass
class EditRun:
    """One run of wrap or unwrap. A file that fails is reported and does not hold up the others."""

    verb: str
    files: tuple[Path, ...]
    clients: tuple[str, ...]
    names: tuple[str, ...]
    diff: bool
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
            _show(plan, self.verb, with_diff=self.diff or self.dry_run)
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
            if plan.file_had_changed:
                say("  The file had changed meanwhile; those changes were kept.")
            say(f"  Backup: {short_path(backup)}", "dim")
        if clients:
            then = ", then run `mcpwatch` to watch" if self.verb == "wrap" else ""
            say(f"Restart {', '.join(dict.fromkeys(clients))}{then}.")
            if self.verb == "wrap":
                for line in HOW_TO_UNDO:
                    say(line, "dim")


def _show(plan: "Plan", verb: str, with_diff: bool) -> None:
    from mcpwatch.wrap.diffs import diff_lines

    config = plan.config
    if not (plan.changes or plan.left_alone or plan.already_wrapped):
        return
    say(f"{short_path(config.path)} ({config.client.title})", "bold")
    if with_diff:
        for server, entry in plan.changes:
            say(f"  {server.label}")
            for line in diff_lines(server.raw, entry, config.client, config.syntax):
                say(f"    {line}", "red" if line.startswith("-") else "green")
    else:
        by_action: dict[str, list[str]] = {}
        for server, _ in plan.changes:
            action = "update" if verb == "wrap" and server.tee else verb
            by_action.setdefault(action, []).append(server.label)
        for action, labels in by_action.items():
            say(f"  To {action}: {', '.join(labels)}", "green")
    if plan.already_wrapped:
        say(f"  {', '.join(server.label for server in plan.already_wrapped)}: already wrapped.", "dim")
    by_reason: dict[str, list[str]] = {}
    for server, reason in plan.left_alone:
        by_reason.setdefault(reason, []).append(server.label)
    for reason, labels in by_reason.items():
        say(f"  Left alone: {', '.join(labels)}: {reason}.", "yellow")
    say()
