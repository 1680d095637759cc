"""Put the tee in front of a server, and find what it recorded."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from mcpwatch.command_lines import join_command
from mcpwatch.errors import UserError
from mcpwatch.model import Session
from mcpwatch.redact.commands import redact_url
from mcpwatch.sessions.discovery import process_refs
from mcpwatch.sessions.store import SessionStore
from mcpwatch.text import one_line
from mcpwatch.wrap.servers import Local, Remote

Target = Local | Remote

# -P: a folder called mcpwatch in the working folder must not stand in for the package.
PYTHON_MODULE = [sys.executable, "-P", "-m"]


def target_of(words: Sequence[str]) -> Target:
    """A server as people give it: one URL, or a command."""
    if not words or not words[0]:
        raise UserError("The server's command is empty.")
    if len(words) == 1 and "://" in words[0] and " " not in words[0]:
        return Remote(words[0], {}, False)
    return Local(list(words), {}, None)


def describe(target: Target) -> str:
    """The whole command or URL on one line, for a person to approve."""
    if isinstance(target, Remote):
        return one_line(target.url)
    return one_line(join_command(target.command) + (f"  (in {target.cwd})" if target.cwd else ""))


def tee_command(target: Target, folder: Path, **labels: str | None) -> Local:
    """The command that reaches `target` through the tee. Secrets travel in its environment."""
    command = [*PYTHON_MODULE, "mcpwatch", "tee", f"--dir={folder}"]
    if isinstance(target, Local) and any(name.upper().startswith("PYTHON") for name in target.env):
        command.insert(1, "-E")  # they are meant for the server's Python, and could stop the tee's
    command += [f"--{label}={value}" for label, value in labels.items() if value]
    if isinstance(target, Local):
        return Local([*command, "--", *target.command], target.env, target.cwd)
    from mcpwatch.capture.remote import parse_url  # slow to import

    parse_url(target.url)
    env = {}
    if redact_url(target.url) == target.url:
        command.append(f"--url={target.url}")
    else:
        env["MCPWATCH_URL"] = target.url
        command.append("--url-env=MCPWATCH_URL")
    for index, (header, value) in enumerate(target.headers.items()):
        env[f"MCPWATCH_HEADER_{index}"] = value
        command.append(f"--header-env={header}=MCPWATCH_HEADER_{index}")
    if target.is_sse:
        command.append("--transport=sse")
    return Local(command, env, None)


def new_group(purpose: str) -> str:
    return f"{purpose}-{os.urandom(4).hex()}"


def sessions_of_group(store: SessionStore, group: str) -> list[Session]:
    store.catalog.refresh()
    refs = process_refs(store.catalog.stored)
    sessions = [
        *store.sessions_in([ref for ref in refs if ref.recordings[0].header.labels.get("group") == group])
    ]
    if not sessions:
        raise UserError(f"Nothing was recorded. Check that {store.folder} can be written to.")
    return sessions
