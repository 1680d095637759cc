"""What an arm does around each cell: its set-up, the HTTP servers that it starts, and its tear-down."""

import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

import anyio

from mcpwatch.errors import UserError
from mcpwatch.experiment.git import git_environment
from mcpwatch.experiment.placeholders import command_of, filled
from mcpwatch.experiment.plan import Agent, Command
from mcpwatch.experiment.processes import output_in, run_supervised, supervised
from mcpwatch.experiment.targets import Target
from mcpwatch.wrap.servers import Local, Remote

POLL_SECONDS = 0.02
START_UP_SECONDS = 60


class LifeCycle:
    """Any failure before the agent starts raises UserError, which makes the cell partial."""

    def __init__(
        self,
        agent: Agent,
        values: dict[str, str],
        folder: Path,
        timeout: float,
        last_line: Callable[[str], str],
    ) -> None:
        self.servers: dict[str, Target] = {}  # as the agent reaches them
        self.started: dict[str, Local] = {}
        self.teardown_problem: str | None = None
        self._agent, self._values, self._folder, self._timeout = agent, values, folder, timeout
        self._last_line = last_line
        self._workspace = Path(values["workspace"])
        self._env = git_environment(self._workspace) | filled(agent.env, values, variables=True)
        for name, server in agent.servers.items():
            own = values | {"port": str(_free_port())} if name in agent.started else values
            self.servers[name] = filled(server, own, variables=True)
            if name in agent.started:
                self.started[name] = filled(agent.started[name], own, variables=True)

    @asynccontextmanager
    async def around_cell(self) -> AsyncIterator[None]:
        """What the set-up leaves running lasts until after the tear-down, which runs whatever went wrong."""
        async with AsyncExitStack() as left_running, AsyncExitStack() as stack:
            if self._agent.teardown:
                stack.push_async_callback(self._tear_down, self._agent.teardown)
            if self._agent.setup:
                await self._set_up(self._agent.setup, left_running)
            for name, server in self.servers.items():
                if name in self.started and isinstance(server, Remote):
                    await self._start(name, server.url, stack)
            yield

    async def _set_up(self, setup: Command, stack: AsyncExitStack) -> None:
        log, status_file = self._folder / "setup.txt", self._workspace.parent / ".setup-status"
        command = ["--linger", str(status_file), *command_of(setup, self._values)]
        process = await stack.enter_async_context(supervised(command, self._workspace, self._env, log, log))
        with anyio.move_on_after(self._timeout):
            while not output_in(status_file).endswith("\n") and process.returncode is None:
                await anyio.sleep(POLL_SECONDS)
        status = int(written) if (written := output_in(status_file)) else process.returncode
        if status != 0:
            raise UserError(self._problem("the set-up", status, log))

    async def _tear_down(self, teardown: Command) -> None:
        log, command = self._folder / "teardown.txt", command_of(teardown, self._values)
        with anyio.CancelScope(shield=True):
            status = await run_supervised(command, self._workspace, self._env, self._timeout, log, log)
        if status != 0:
            self.teardown_problem = self._problem("the tear-down", status, log)

    async def _start(self, name: str, url: str, stack: AsyncExitStack) -> None:
        try:
            parts = urlsplit(url)
            address = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
        except ValueError as error:
            raise UserError(f"the url of the server {name} is not valid: {error}") from error
        if await _is_listening(*address):  # the agent would measure some other server
            raise UserError(
                f"port {address[1]} of the server {name} is in use; write {{port}} to get a free one"
            )
        server, log = self.started[name], self._folder / f"server-{name}.txt"
        env = git_environment(self._workspace) | server.env
        process = await stack.enter_async_context(supervised(server.command, self._workspace, env, log, log))
        with anyio.move_on_after(min(self._timeout, START_UP_SECONDS)):
            while process.returncode is None:
                if await _is_listening(*address):
                    return
                await anyio.sleep(POLL_SECONDS)
        raise UserError(
            self._problem(f"the server {name} never listened on its port, and", process.returncode, log)
        )

    def _problem(self, subject: str, status: int | None, log: Path) -> str:
        what = "timed out" if status is None else f"exited with status {status}"
        return f"{subject} {what}: {self._last_line(output_in(log))}".rstrip(": ")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


async def _is_listening(host: str, port: int) -> bool:
    try:
        await (await anyio.connect_tcp(host, port)).aclose()
    except OSError:
        return False
    return True
