"""An mcp SDK client that talks to a server through the tee."""

import logging
import math
import os
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import IO, Literal, TextIO, cast

import anyio
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.shared.exceptions import ConnectionClosedError
from mcp.types import Implementation, Tool, ToolListChangedNotification
from pydantic import ValidationError

from mcpwatch import __version__
from mcpwatch.errors import UserError, innermost
from mcpwatch.redact.text import mask
from mcpwatch.text import one_line
from mcpwatch.wrap.servers import Local

STDERR_LINES = 8
STDERR_BYTES = 4000

# The recording shows stray output and broken messages; the SDK would print a traceback for each.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class ServerFailure(UserError):
    """The server could not be reached, or stopped answering. The message ends with its last stderr."""


class Connection:
    """An open client, with the server's tools and its stderr."""

    def __init__(self, client: Client, timeout: float, stderr: IO[str]) -> None:
        self.client = client
        self.timeout = timeout
        self.tools: dict[str, Tool] = {}
        self.is_menu_stale = False  # the server has said that its tools changed
        self._stderr = stderr

    async def list_tools(self) -> None:
        """Read every page. A repeated cursor ends the listing, which would otherwise never end."""
        self.is_menu_stale = False
        tools: dict[str, Tool] = {}
        cursors: list[str | None] = [None]
        while True:
            page = await self.client.list_tools(cursor=cursors[-1])
            tools |= {tool.name: tool for tool in page.tools}
            if page.next_cursor in cursors:
                self.tools = tools
                return
            cursors.append(page.next_cursor)

    def failure(self, problem: str) -> ServerFailure:
        descriptor = self._stderr.fileno()
        os.lseek(descriptor, max(0, os.fstat(descriptor).st_size - STDERR_BYTES), os.SEEK_SET)
        lines = mask(os.read(descriptor, STDERR_BYTES).decode(errors="replace")).splitlines()
        last = [f"\n  {one_line(line)}" for line in lines if line.strip()][-STDERR_LINES:]
        return ServerFailure(problem + (" Its last stderr:" + "".join(last) if last else ""))


@asynccontextmanager
async def connect(
    server: Local,
    client_name: str,
    timeout: float,
    mode: Literal["auto", "legacy"] = "auto",
    environment: Mapping[str, str] = os.environ,
) -> AsyncIterator[Connection]:
    """Start the server with the user's environment, shake hands and list its tools, all within `timeout`."""
    if server.cwd and not os.path.isdir(server.cwd):
        raise ServerFailure(f"The server's working folder, {server.cwd}, does not exist.")
    parameters = StdioServerParameters(
        command=server.command[0], args=server.command[1:], env={**environment, **server.env}, cwd=server.cwd
    )

    async def on_message(message: object) -> None:
        connection.is_menu_stale |= isinstance(message, ToolListChangedNotification)

    with tempfile.TemporaryFile("w+") as stderr:
        client = Client(
            stdio_client(parameters, cast(TextIO, stderr)),
            mode=mode,
            client_info=Implementation(name=client_name, version=f"mcpwatch-{__version__}"),
            validate_tool_results=False,
            cache=None,
            message_handler=on_message,
        )
        connection = Connection(client, timeout, stderr)
        is_ready = False
        try:
            with anyio.fail_after(timeout) as opening:
                async with client:
                    await connection.list_tools()
                    opening.deadline, is_ready = math.inf, True
                    yield connection
            return
        except Exception as error:
            cause = innermost(error)
            if is_ready:
                raise cause from None
            if mode == "legacy" or not isinstance(cause, ConnectionClosedError):
                raise connection.failure(_why_not_ready(cause, timeout)) from error
    # Some older servers exit when they are asked for their versions. Agents start those again, too.
    async with connect(server, client_name, timeout, "legacy", environment) as connection:
        yield connection


def _why_not_ready(error: BaseException, timeout: float) -> str:
    if isinstance(error, TimeoutError):
        return f"The server did not list its tools within {timeout:g} s (--timeout allows more)."
    if isinstance(error, ConnectionClosedError):
        return "The server ended before it listed its tools."
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        return one_line(f"The server's answer is not valid MCP: {place}: {first['msg']}.")
    return one_line(f"The server did not list its tools: {str(error).rstrip('.')}.")
