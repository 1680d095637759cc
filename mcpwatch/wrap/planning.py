"""Which servers `wrap` and `unwrap` change, and which they leave alone."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from mcpwatch.errors import UserError
from mcpwatch.redact.commands import redact_url
from mcpwatch.wrap import entries, environment, layers, policy, remote_checks
from mcpwatch.wrap.client_files import ClientFiles
from mcpwatch.wrap.clients import GEMINI
from mcpwatch.wrap.config_file import Config
from mcpwatch.wrap.entries import Entry, TeeCommand
from mcpwatch.wrap.git import is_tracked
from mcpwatch.wrap.launcher import HOW_TO_INSTALL, isolated_launcher, why_short_lived
from mcpwatch.wrap.plan import Plan
from mcpwatch.wrap.servers import Local, Remote, Server
from mcpwatch.wrap.side_effects import why_tee_interferes
from mcpwatch.wrap.writing import why_not_replaceable

BY_HAND = "its tee was not put there by wrap"
# "npx -y server" as a command: some clients split it, and the tee would not.
COMMAND_LINE = re.compile(r"[^\s/\\]+\s")


@dataclass(frozen=True)
class WrapRequest:
    """What the user asked `wrap` for."""

    launcher: Path
    folder: Path
    # None keeps an entry's arm, and "" removes it.
    arm: str | None
    names: Collection[str]
    is_file_named: bool
    may_connect: bool = True
    files: ClientFiles = field(default_factory=ClientFiles)


class LeftAlone(UserError):
    """A server is not to be wrapped. The message is the reason."""


def plan_wrap(config: Config, request: WrapRequest) -> Plan:
    plan = Plan(config, request.folder)
    servers = _chosen(config, request.names)
    file_reason = _why_not_file(config, request) if servers else None
    for server in servers:
        try:
            if file_reason and not server.tee:
                raise LeftAlone(file_reason)
            entry = _rewrapped(server, server.tee, request) if server.tee else _wrapped(server, request)
            if entry == server.raw:
                plan.already_wrapped.append(server)
            elif file_reason:
                raise LeftAlone(file_reason)
            else:
                plan.changes.append((server, entry))
        except UserError as reason:  # also an unreadable file that holds rules for the server
            plan.left_alone.append((server, str(reason).rstrip(".")))
    if plan.changes and (why := why_short_lived(request.launcher, config.path)):
        raise UserError(f"{why}; the servers in {config.path} would stop when it goes. {HOW_TO_INSTALL}.")
    return plan


def plan_unwrap(config: Config, folder: Path, names: Collection[str]) -> Plan:
    plan = Plan(config, folder)
    for server in _chosen(config, names):
        if not server.tee:
            continue
        if not server.is_wrapped:
            plan.left_alone.append((server, BY_HAND))
        elif entry := entries.without_tee(
            server.raw, server.client, server.tee, plan.shape_before_wrap(server)
        ):
            plan.changes.append((server, entry))
        else:
            plan.left_alone.append((server, "its tee no longer names a command or a URL"))
    return plan


def _chosen(config: Config, names: Collection[str]) -> list[Server]:
    return [server for server in config.servers if not names or server.name in names]


def _why_not_file(config: Config, request: WrapRequest) -> str | None:
    if reason := why_not_replaceable(config.path):
        return reason
    if not request.is_file_named and is_tracked(config.path):
        return (
            f"git tracks this file, and the tee's path is personal; to wrap it, pass --config {config.path}"
        )
    return None


def _leave_if(reason: str | None) -> None:
    if reason:
        raise LeftAlone(reason)


def _wrapped(server: Server, request: WrapRequest) -> Entry:
    """A plain entry with the tee in it."""
    files, target = request.files, server.target()
    is_named = server.name in request.names
    if not is_named and policy.is_disabled(server, files):
        raise LeftAlone("it is disabled")
    if target is None:
        if layers.merged(server, files).target():
            raise LeftAlone("it only adds settings to an entry in another file")
        raise LeftAlone("it has no URL, and no command with a list of text arguments")
    blocked = policy.why_blocked(layers.merged(server, files), server.working_folder, files)
    # Gemini's lists go by name alone, so they hold behind the tee too.
    if not (is_named and server.client is GEMINI):
        _leave_if(blocked)

    tee = _tee_command(server, server.name, request.arm, request)
    variables = environment.client_environment(server, files)
    if isinstance(target, Local):
        _leave_if(_why_not_local(server, target))
        entry = entries.with_command(server.raw, replace(tee, server=target.command).words, {})
    else:
        _leave_if(remote_checks.why_unsupported(server, target, variables))
        # What a variable holds is unknown, so it is treated as a secret.
        hide_url = server.has_variable(target.url) or redact_url(target.url) != target.url
        entry = _with_network_variables(server, entries.with_bridge(server.raw, server.client, tee, hide_url))
    wrapped = replace(server, raw=entry)
    _leave_if(why_tee_interferes(wrapped, files))
    # Each layer can be unwrapped on its own, so none may depend on another's tee.
    _leave_if(layers.why_layers_clash(wrapped, files, others_unwrapped=True))
    if isinstance(target, Remote):
        may_connect = request.may_connect and not blocked
        _leave_if(
            remote_checks.why_connection_breaks(
                server, target, request.folder, variables, is_named, may_connect
            )
        )
    return entry


def _rewrapped(server: Server, old: TeeCommand, request: WrapRequest) -> Entry:
    """A wrapped entry with its paths, arm and variables brought up to date."""
    if not old.is_from_wrap:
        raise LeftAlone(BY_HAND)
    if reason := why_tee_interferes(server, request.files):
        raise LeftAlone(f"it is wrapped, but {reason}; run `mcpwatch unwrap --server {server.name}`")
    arm = old.option("--arm") if request.arm is None else request.arm
    tee = _tee_command(server, old.options[0][1], arm, request)
    options = tee.options + [option for option in old.options[2:] if option[0] != "--arm"]
    entry = entries.with_command(server.raw, TeeCommand(tee.program, options, old.server).words, {})
    return entry if old.server else _with_network_variables(server, entry)


def _tee_command(server: Server, name: str, arm: str | None, request: WrapRequest) -> TeeCommand:
    options = [("--name", name), ("--dir", str(request.folder))]
    if arm:
        options.append(("--arm", arm))
    # What an env file holds can change at any time.
    if environment.python_variables(server, request.files) or server.raw.get("envFile"):
        return TeeCommand(isolated_launcher(), options, [])
    return TeeCommand([str(request.launcher)], options, [])


def _with_network_variables(server: Server, bridge: Entry) -> Entry:
    missing = environment.missing_network_variables(replace(server, raw=bridge))
    return entries.with_variables_passed(bridge, server.client, missing)


def _why_not_local(server: Server, local: Local) -> str | None:
    if entries.url_key_of(server.raw):
        return "it has both a command and a URL"
    if COMMAND_LINE.match(local.command[0]):
        return "its command holds arguments; move them to `args`"
    return None
