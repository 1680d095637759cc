"""The built-in agent: a plain tool loop over an arm's servers.

It runs inside mcpwatch's process, so its libraries are imported once and the key reaches no other program.
"""

import re
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack, aclosing, suppress
from typing import Any, NamedTuple, cast

import anyio
from mcp import MCPError
from pydantic import ValidationError

from mcpwatch.clients.content import describe_block
from mcpwatch.clients.fields import as_text, definition
from mcpwatch.clients.own_agent import rows
from mcpwatch.clients.own_agent.profile import ResultForm, show_form
from mcpwatch.errors import BadRecord, UserError
from mcpwatch.experiment.chat import ContextOverflow, Model, ToolAnswer
from mcpwatch.experiment.client import Connection, ServerFailure, connect
from mcpwatch.experiment.plan import BuiltIn
from mcpwatch.experiment.replies import ToolCall
from mcpwatch.jsontext import Json, parse_json
from mcpwatch.text import counted
from mcpwatch.wrap.servers import Local

START_UP_SECONDS = 60
MAX_NAME_LENGTH = 64
UNSAFE_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")


class Outcome(NamedTuple):
    """How a conversation ended."""

    answer: str = ""
    failure: str | None = None


class AgentLoop:
    """Holds one conversation. Trouble that is not the agent's own raises UserError."""

    def __init__(
        self, options: BuiltIn, model: Model, reads: ResultForm, transcript: rows.TranscriptWriter
    ) -> None:
        self.delay = 0.0  # seconds lost to the endpoint's rate limits and outages
        self._options, self._model, self._reads, self._transcript = options, model, reads, transcript
        self._connections: dict[str, Connection] = {}
        self._tools: dict[str, rows.ShownTool] = {}  # by the name that the model sees

    async def run(
        self, prompt: str, servers: dict[str, Local], env: dict[str, str], timeout: float
    ) -> Outcome:
        started, outcome = time.monotonic(), Outcome(failure=f"timed out after {timeout:g} s")
        self._transcript.write(rows.PromptRow(prompt))
        async with aclosing(self._model), AsyncExitStack() as stack:
            for name, server in servers.items():
                try:
                    opening = connect(server, rows.WIRE_NAME, START_UP_SECONDS, environment=env)
                    self._connections[name] = await stack.enter_async_context(opening)
                except ServerFailure as error:
                    raise UserError(f"the server {name} did not start. {error}") from error
            with anyio.move_on_after(timeout) as limit:

                def extend(seconds: float) -> None:
                    self.delay += seconds
                    limit.deadline += seconds

                try:
                    outcome = await self._converse(prompt, extend)
                except ContextOverflow as error:
                    outcome = Outcome(failure=str(error))
            self._transcript.write(rows.EndRow(round(max(0, time.monotonic() - started - self.delay), 3)))
        return outcome

    @property
    def _instructions(self) -> dict[str, str]:
        return {name: text for name, each in self._connections.items() if (text := each.client.instructions)}

    async def _converse(self, prompt: str, on_delay: Callable[[float], None]) -> Outcome:
        system = "\n\n".join(filter(None, [self._options.system, *self._instructions.values()]))
        messages: list[Json] = [{"role": "user", "content": prompt}]
        for number in range(1, self._options.max_turns + 1):
            await self._update_menu()
            tools = [tool.definition for tool in self._tools.values()]
            reply = await self._model.ask(system, messages, tools, on_delay)
            turn = f"{self._transcript.id}-{number}"
            model = reply.model or self._model.name
            self._transcript.write(rows.RequestRow(turn, model, reply.usage, reply.cost, reply.text))
            if not reply.calls:
                return Outcome(reply.text)
            answers = [
                await self._answer(call, f"{turn}.{at}", turn) for at, call in enumerate(reply.calls, 1)
            ]
            messages += self._model.turn_messages(reply, answers)
        return Outcome(failure=f"gave no answer within {counted(self._options.max_turns, 'turn')}")

    async def _update_menu(self) -> None:
        """A tool goes by its own name, unless two servers have one of that name."""
        for connection in self._connections.values():
            if connection.is_menu_stale:
                with suppress(MCPError, ValidationError):  # the old menu stands
                    await connection.list_tools()
        listed = [
            (server, tool) for server, each in self._connections.items() for tool in each.tools.values()
        ]
        uses = Counter(tool.name for _, tool in listed)
        tools: dict[str, rows.ShownTool] = {}
        for server, tool in listed:
            name = UNSAFE_IN_NAME.sub("_", tool.name if uses[tool.name] == 1 else f"{server}__{tool.name}")
            if (name := name[:MAX_NAME_LENGTH]) in tools:
                name = f"{name[: MAX_NAME_LENGTH - 6]}_{len(tools)}"
            tools[name] = rows.ShownTool(
                server, tool.name, definition(name, tool.description, tool.input_schema)
            )
        if tools != self._tools or not tools:
            self._tools = tools
            self._transcript.write(rows.MenuRow(list(tools.values()), self._instructions))

    async def _answer(self, call: ToolCall, id: str, turn: str) -> ToolAnswer:
        tool, arguments = self._tools.get(call.name), call.arguments or {}
        if isinstance(arguments, str):
            with suppress(BadRecord):
                arguments = parse_json(arguments.encode(errors="replace"))
        only_server = next(iter(self._connections)) if len(self._connections) == 1 else ""
        server, name = (tool.server, tool.tool) if tool else (only_server, call.name)
        self._transcript.write(rows.CallRow(id, turn, server, name, arguments))
        if tool is None:
            answer = ToolAnswer(call, f"Error: there is no tool called {call.name}.", True)
        elif not isinstance(arguments, dict):
            answer = ToolAnswer(call, "Error: the arguments must be one valid JSON object.", True)
        else:
            answer = await self._call(call, tool, arguments, id)
        images = [data for _, data in answer.images]
        self._transcript.write(rows.ResultRow(id, answer.text, images, answer.is_error))
        return answer

    async def _call(self, call: ToolCall, tool: rows.ShownTool, arguments: Json, id: str) -> ToolAnswer:
        client = self._connections[tool.server].client
        try:
            called = await client.call_tool(tool.tool, arguments, meta=cast(Any, {rows.CALL_ID: id}))
        except (MCPError, ValidationError, RuntimeError) as error:
            return ToolAnswer(call, f"Error: {error}", True)
        result = called.model_dump(mode="json", by_alias=True, exclude_none=True)
        images = tuple(
            (as_text(block.get("resource", block).get("mimeType")), image)
            for block in result["content"]
            if (image := describe_block(block)[1])
        )
        return ToolAnswer(call, show_form(result, self._reads).text, called.is_error, images)
