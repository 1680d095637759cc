"""The calls of a recorded session that can be sent again, and the server that they first went to."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcpwatch.compare.same_calls import on_the_wire, was_answered
from mcpwatch.errors import UserError
from mcpwatch.experiment.targets import Target
from mcpwatch.model import Call, Session
from mcpwatch.redact.commands import REDACTED
from mcpwatch.sessions.payloads import Payloads
from mcpwatch.sessions.store import SessionStore
from mcpwatch.text import one_line
from mcpwatch.wrap.servers import Local, Remote


@dataclass
class Request:
    """A recorded call that can be sent again."""

    call: Call  # as the session has it
    before: Call  # as its answer is compared: see `on_the_wire`
    arguments: dict[str, Any]
    launch: int = 0  # the server is started again when this changes


@dataclass
class Workload:
    """The calls that a session made to one server."""

    session: Session
    server: str
    requests: list[Request]
    left_out: Counter[tuple[str, str]]  # calls by tool and reason


def workload_of(
    store: SessionStore, session: Session, server: str | None, only: Call | None = None
) -> Workload:
    """One server's calls. `server` may be left out when the session called only one."""
    called = list(dict.fromkeys(call.server for call in session.calls))
    if not called:
        raise UserError(f"Session {session.id} has no tool calls to send.")
    if server not in called and (server or len(called) > 1):
        names = one_line(", ".join(called))
        raise UserError(
            f"Session {session.id} called {names}. Choose whose calls to send with --server NAME."
        )
    server = server or called[0]
    workload = Workload(session, server, [], Counter())
    payloads, (_, seen) = Payloads(session), on_the_wire(store, session, server)
    recordings: set[int] = set()
    for call in [only] if only else session.calls:
        if call.server != server:
            continue
        arguments = payloads.arguments(call)
        if call.on_wire is False or not isinstance(arguments, dict):
            workload.left_out[call.tool, "never reached the server as a valid call"] += 1
        elif not (only or was_answered(call)):
            workload.left_out[call.tool, "had no answer to compare with"] += 1
        else:
            if call.on_wire:
                recordings.add(call.source)
            workload.requests.append(
                Request(call, seen.get(call.n, call), arguments, max(1, len(recordings)))
            )
    return workload


def recorded_target(session: Session, server: str) -> Target:
    """Where this server's calls went. Show it to the user, and ask, before using it."""
    found = next((each for each in session.servers if each.name == server), None)
    if found is None or not (found.command or found.url):
        raise UserError(f"The session does not say how to start {one_line(server)}. Give its command or URL.")
    if any(REDACTED in word for word in found.command or [found.url or ""]):
        raise UserError(
            f"A secret was left out of how {one_line(server)} was reached, so give its command or URL yourself."
        )
    if not found.command:
        return Remote(found.url or "", {}, False)
    return Local(found.command, {}, session.cwd if session.cwd and Path(session.cwd).is_dir() else None)
