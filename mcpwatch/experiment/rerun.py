"""Send a recorded workload to a server again, with no model, and record that as a counterfactual."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import groupby
from typing import Any, cast

import anyio
from mcp import MCPError
from mcp.shared.exceptions import ConnectionClosedError
from pydantic import ValidationError

from mcpwatch.clients.registry import client_of
from mcpwatch.compare.same_calls import RERUN, was_answered
from mcpwatch.errors import UserError
from mcpwatch.experiment.client import Connection, connect
from mcpwatch.experiment.routing import Router
from mcpwatch.experiment.targets import Target, new_group, sessions_of_group, tee_command
from mcpwatch.experiment.workload import Request, Workload, workload_of
from mcpwatch.model import Call, Session
from mcpwatch.sessions.payloads import Payloads
from mcpwatch.sessions.store import SessionStore
from mcpwatch.text import one_line

ORIGINAL_CALL = "mcpwatch/rerunOf"  # in a request's _meta: the `n` of the call that it repeats
VANISHED = "vanished: the server does not list it"
LOOKUP = "skipped: a look-up of a gateway that is not there"
WRITES = "skipped: not marked read-only"
STOPPED = "not answered: the rerun stopped"


@dataclass(frozen=True)
class Options:
    """How to send the calls."""

    arm: str = "rerun"
    allowed: Sequence[str] = ()  # names or globs of tools that may be called although they may write
    concurrency: int = 1
    repeat: int = 1
    timeout: float = 60


@dataclass
class Rerun:
    """A finished rerun: its new session, with each call paired with its original."""

    workload: Workload
    options: Options
    session: Session
    pairs: list[tuple[Call, Call]]  # before and after, for each call that was answered
    left_out: Counter[tuple[str, str]]
    problem: str | None  # why it stopped early
    instructions: str  # the server's


@dataclass
class _Step:
    """A request, with its tool as the new server lists it."""

    request: Request
    tool: str
    arguments: dict[str, Any]
    is_read_only: bool


async def rerun(store: SessionStore, workload: Workload, target: Target, options: Options) -> Rerun:
    original, group = workload.session, new_group("rerun")
    server = tee_command(
        target,
        store.folder,
        name=workload.server,
        group=group,
        arm=options.arm,
        task=original.labels.task,
        counterfactual=RERUN,
    )
    # Servers, proxies and the token count all go by the client's name, so the rerun gives the same one.
    client_name = client_of(original.client).wire_name or "mcpwatch-rerun"
    left_out = workload.left_out.copy()
    async with connect(server, client_name, options.timeout) as connection:
        router = Router(workload.server, connection.tools, client_of(original.client), store.config)
        steps = _plan(workload, router, options.allowed, left_out) * options.repeat
        launches = [list(own) for _, own in groupby(steps, lambda step: step.request.launch)]
        instructions = connection.client.instructions or ""
        problem = await _Sender(connection, options.concurrency).send(launches[0] if launches else [])
    for later in launches[1:]:
        if not problem:
            async with connect(server, client_name, options.timeout) as connection:
                problem = await _Sender(connection, options.concurrency).send(later)
    session = (await anyio.to_thread.run_sync(sessions_of_group, store, group))[0]
    pairs = _pair(workload, session)
    unanswered = Counter(step.request.call.tool for step in steps) - Counter(old.tool for old, _ in pairs)
    left_out.update({(tool, STOPPED): count for tool, count in unanswered.items()})
    return Rerun(workload, options, session, pairs, left_out, problem, instructions)


async def rerun_call(
    store: SessionStore, session: Session, call: Call, target: Target, allow_writes: bool = False
) -> tuple[Session, Call]:
    """Send one call again, and return the new recording with its call. Writes nothing to the terminal."""
    workload = await anyio.to_thread.run_sync(workload_of, store, session, call.server, call)
    result = await rerun(store, workload, target, Options(allowed=["*"] if allow_writes else []))
    if not result.pairs:
        reasons = [f"{one_line(tool)} was not rerun ({reason})." for tool, reason in result.left_out]
        raise UserError(result.problem or reasons[0])
    return result.session, result.pairs[0][1]


def _plan(
    workload: Workload, router: Router, allowed: Sequence[str], left_out: Counter[tuple[str, str]]
) -> list[_Step]:
    steps = []
    for request in workload.requests:
        name = request.call.tool
        if (route := router.route(request)) is None:
            left_out[name, LOOKUP if request.call.is_lookup else VANISHED] += 1
            continue
        hints = route.tool.annotations
        is_read_only = bool(hints and hints.read_only_hint)
        names = (name, request.call.listed_tool)
        if is_read_only or any(fnmatchcase(each, pattern) for each in names for pattern in allowed):
            steps.append(_Step(request, route.tool.name, route.arguments, is_read_only))
        else:
            left_out[name, WRITES] += 1
    return steps


class _Sender:
    """Sends the steps in order, and stops when the server ends or does not answer."""

    def __init__(self, connection: Connection, concurrency: int) -> None:
        self.problem: str | None = None
        self._connection = connection
        self._slots = anyio.Semaphore(concurrency)
        self._concurrency = concurrency

    async def send(self, steps: list[_Step]) -> str | None:
        """Returns why it stopped early. A call that may write takes every slot, so it overlaps nothing."""
        async with anyio.create_task_group() as tasks:
            for step in steps:
                slots = 1 if step.is_read_only else self._concurrency
                for _ in range(slots):
                    await self._slots.acquire()
                if self.problem:
                    break
                tasks.start_soon(self._call, step, slots)
        return self.problem

    async def _call(self, step: _Step, slots: int) -> None:
        connection, call = self._connection, step.request.call
        name = f"call #{call.n} ({one_line(call.tool)})"
        try:
            with anyio.fail_after(connection.timeout):
                await connection.client.call_tool(
                    step.tool, step.arguments, meta=cast(Any, {ORIGINAL_CALL: call.n})
                )
        except TimeoutError:
            self._stop(
                f"The server did not answer {name} within {connection.timeout:g} s (--timeout allows more)."
            )
        except ConnectionClosedError:
            self._stop(f"The server ended during {name}.")
        except (MCPError, ValidationError, RuntimeError):
            pass  # the recording holds the answer, so one that the SDK rejects is no reason to stop
        for _ in range(slots):
            self._slots.release()

    def _stop(self, problem: str) -> None:
        self.problem = self.problem or str(self._connection.failure(problem))


def _pair(workload: Workload, session: Session) -> list[tuple[Call, Call]]:
    originals = {request.call.n: request.before for request in workload.requests}
    payloads = Payloads(session)
    return [
        (originals[request["params"]["_meta"][ORIGINAL_CALL]], call)
        for call in session.calls
        if was_answered(call) and (request := payloads.request(call))
    ]
