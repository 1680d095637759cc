"""Which servers `wrap` and `unwrap` change, and which they leave alone."""

import os
import re
import subprocess
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from mcpwatch.errors import UserError
from mcpwatch.redact.commands import redact_url
from mcpwatch.wrap import entries
from mcpwatch.wrap.clients import URL_KEYS
from mcpwatch.wrap.config_file import Config
from mcpwatch.wrap.entries import Entry, TeeCommand
from mcpwatch.wrap.launcher import HOW_TO_INSTALL, why_short_lived
from mcpwatch.wrap.plans import Plan
from mcpwatch.wrap.servers import Local, Remote, Server
from mcpwatch.wrap.sign_in import why_sign_in_breaks

BY_HAND = "its tee was not put there by wrap"
# "npx -y server" as a command: some clients split it, and the tee would not.
COMMAND_LINE = re.compile(r"[^\s/\\]+\s")
# The tee connects in the client's place, so it needs the same way out.
NETWORK_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR")


@dataclass(frozen=True)
class WrapRequest:
    launcher: Path
    folder: Path
    # None keeps an entry's arm, and "" removes it.
    arm: str | None
    names: Collection[str]
    is_file_named: bool
    may_ask_servers: bool = True


def plan_wrap(config: Config, request: WrapRequest) -> Plan:
    plan = Plan(config, request.folder)
    servers = _chosen(config, request.names)
    is_shared = bool(servers) and not request.is_file_named and is_tracked(config.path)
    for server in servers:
        if is_shared and not server.tee:
            outcome: Entry | str = _shared_file_note(config)
        else:
            outcome = _wrapped(server, request)
        if isinstance(outcome, str):
            plan.notes.append((server, outcome))
        elif outcome == server.raw:
            plan.notes.append((server, "already wrapped"))
        elif is_shared:
            plan.notes.append((server, _shared_file_note(config)))
        else:
            plan.changes.append((server, outcome))
    if plan.changes and (reason := why_short_lived(request.launcher, config.path)):
        raise UserError(f"{reason}; the servers in {config.path} would stop when it goes. {HOW_TO_INSTALL}.")
    return plan


def plan_unwrap(config: Config, folder: Path, names: Collection[str]) -> Plan:
    plan = Plan(config, folder)
    for server in _chosen(config, names):
        if not server.tee:
            continue
        if not server.is_wrapped:
            plan.notes.append((server, BY_HAND))
        elif entry := entries.without_tee(
            server.raw, server.client, server.tee, plan.shape_before_wrap(server)
        ):
            plan.changes.append((server, entry))
        else:
            plan.notes.append((server, "its tee no longer names a command or a URL"))
    return plan


def is_tracked(path: Path) -> bool:
    """Whether git tracks the file that the path leads to."""
    real = path.resolve()
    # A repository's own config may name a file monitor, which git would run.
    git = ["git", "-c", "core.fsmonitor=false", "--literal-pathspecs"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        done = subprocess.run(
            [*git, "ls-files", "--error-unmatch", "--", real.name],
            cwd=real.parent,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except FileNotFoundError:
        return False
    # git will not look into another user's repository, which may well track the file.
    return done.returncode == 0 or b"safe.directory" in done.stderr


def _chosen(config: Config, names: Collection[str]) -> list[Server]:
    return [server for server in config.servers if not names or server.name in names]


def _shared_file_note(config: Config) -> str:
    return f"git tracks this file, and the tee's path is personal; to wrap it, pass --config {config.path}"


def _wrapped(server: Server, request: WrapRequest) -> Entry | str:
    """The entry with the tee in it, or the reason to leave it."""
    old = server.tee
    if old and not old.is_from_wrap:
        return BY_HAND
    arm = old.option("--arm") if old and request.arm is None else request.arm
    options = [("--name", old.options[0][1] if old else server.name), ("--dir", str(request.folder))]
    options += [("--arm", arm)] if arm else []
    program = [str(request.launcher)]
    if old:
        options += [option for option in old.options[2:] if option[0] != "--arm"]
        return entries.with_command(server.raw, TeeCommand(program, options, old.server).words, {})

    is_named = server.name in request.names
    target = server.target()
    if not server.is_enabled and not is_named:
        return "it is disabled"
    if isinstance(target, Local):
        tee = TeeCommand(program, options, target.command)
        return _why_not_local(server, target) or entries.with_command(server.raw, tee.words, {})
    if isinstance(target, Remote):
        if reason := _why_not_remote(server, target, request, is_named):
            return reason
        # What a variable holds is unknown, so it is treated as a secret.
        hide_url = server.has_variable(target.url) or redact_url(target.url) != target.url
        network = sorted(name for name in os.environ if name.upper() in NETWORK_VARIABLES)
        return entries.with_bridge(
            server.raw, server.client, TeeCommand(program, options, []), hide_url, network
        )
    return "it has no URL, and no command with a list of text arguments"


def _why_not_local(server: Server, local: Local) -> str | None:
    if entries.url_key_of(server.raw):
        return "it has both a command and a URL"
    if server.raw.get("sandboxEnabled") is True:
        return "it runs in a sandbox, where the tee could not record"
    if COMMAND_LINE.match(local.command[0]):
        return "its command holds arguments; move them to `args`"
    return None


def _why_not_remote(server: Server, remote: Remote, request: WrapRequest, is_named: bool) -> str | None:
    if "command" in server.raw or server.raw.get("args"):
        return "it has both a command and a URL"
    if server.raw.get("type") == "ws" or not re.match(r"(?i)https?://|[${]", remote.url):
        return "the tee speaks only stdio and HTTP"
    if sum(key in server.raw for key in URL_KEYS) > 1:
        return "it has more than one URL"
    for key in (server.client.headers_key, server.client.env_key, entries.HEADER_VARIABLES_KEY):
        table = server.raw.get(key) or {}
        if not isinstance(table, dict) or not all(isinstance(value, str) for value in table.values()):
            return f"its `{key}` is not a table of text values"
    # Codex leaves such a header out, but the tee would refuse to start.
    for variable in entries.table_at(server.raw, entries.HEADER_VARIABLES_KEY).values():
        if variable not in os.environ and not is_named:
            return f"{variable} is not set here; if Codex always has it, wrap it with --server {server.name}"
    try:
        return why_sign_in_breaks(server, remote, request.folder, is_named, request.may_ask_servers)
    except ValueError:
        return "its URL is not valid"
