"""Play the demo's script against its servers, through the tee, once for each arm."""

import json
import os
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Literal, cast

import anyio
from mcp.types import CallToolResult, TextContent

from mcpwatch.clients.own_agent.rows import CALL_ID, WIRE_NAME
from mcpwatch.demo.conversation import Conversation
from mcpwatch.demo.script import CAUSES, STEPS, TASK, TRUE_CAUSE, Step
from mcpwatch.errors import UserError, innermost
from mcpwatch.experiment.client import Connection, connect
from mcpwatch.experiment.targets import PYTHON_MODULE, new_group, sessions_of_group, tee_command
from mcpwatch.sessions.labels import save_labels
from mcpwatch.sessions.store import SessionStore
from mcpwatch.wrap.servers import Local

# One server for each era of the protocol.
SERVERS: dict[str, Literal["auto", "legacy"]] = {"db": "auto", "tracker": "legacy"}
START_SECONDS = 120
LIVE_PAUSE_SECONDS = 0.27
MIN_SLOW_STEP_SECONDS = 0.04


def play(folder: Path, pause: float = 0.0) -> str:
    """Record both arms in this data folder, with `pause` seconds before each call. Returns their group."""
    return anyio.run(_play, folder, pause)


async def _play(folder: Path, pause: float) -> str:
    group = new_group("demo")
    baseline, compact = _Arm("baseline", folder, group, pause), _Arm("compact", folder, group, pause)
    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(baseline.play, anyio.lowlevel.checkpoint)
            if pause:  # a watcher should see one arm at a time
                await baseline.ended.wait()
            tasks.start_soon(compact.play, baseline.ended.wait)
    except ExceptionGroup as errors:
        raise UserError(f"The demo could not play. {innermost(errors)}") from errors
    store, verdicts = SessionStore(folder), {arm.name: arm.verdict for arm in (baseline, compact)}
    for session in sessions_of_group(store, group):
        save_labels(session, folder, {"verdict": verdicts.get(session.labels.arm or "", "")})
    return group


class _Arm:
    """The scripted client of one arm, with its connections to the servers."""

    def __init__(self, name: str, folder: Path, group: str, pause: float) -> None:
        self.ended = anyio.Event()
        self.verdict = ""
        self.name, self._folder, self._group, self._pause = name, folder, group, pause
        self._servers: dict[str, Connection] = {}
        self._connected, self._played = anyio.Event(), anyio.Event()

    async def play(self, wait_for_turn: Callable[[], Awaitable[None]]) -> None:
        async with anyio.create_task_group() as tasks:
            for name in SERVERS:
                tasks.start_soon(self._hold_open, name)
            await self._connected.wait()
            await wait_for_turn()
            conversation = Conversation(self._folder, f"{self._group}-{self.name}")
            await self._servers["db"].client.read_resource("db://schema")
            for step in STEPS:
                result = await self._run_step(step, conversation)
                if step is CAUSES:
                    self.verdict = "pass" if _commonest_reason(result) == TRUE_CAUSE else "fail"
            conversation.finish()
            self._played.set()
        self.ended.set()

    async def _hold_open(self, name: str) -> None:
        command = [*PYTHON_MODULE, f"mcpwatch.demo.{name}"]
        if self.name == "compact":
            command.append("--compact")
        env = {"DEMO_SECONDS_PER_COUNTRY": str(max(1.3 * self._pause, MIN_SLOW_STEP_SECONDS))}
        server = tee_command(
            Local(command, env, None), self._folder, name=name, group=self._group, arm=self.name, task=TASK
        )
        async with connect(server, WIRE_NAME, START_SECONDS, SERVERS[name]) as self._servers[name]:
            if len(self._servers) == len(SERVERS):
                self._connected.set()
            await self._played.wait()

    async def _run_step(self, step: Step, conversation: Conversation) -> CallToolResult:
        server, guess = self._servers[step.server], step.guess
        if step.tool not in server.tools:
            await server.list_tools()
        conversation.show_menu(self._servers)
        if guess and guess.unless_menu_says not in server.tools[step.tool].model_dump_json():
            result = await self._call(step, step.arguments | guess.arguments, conversation)
            if not result.is_error:
                return result
        result = await self._call(step, step.arguments, conversation)
        if result.is_error and "rate limit" in result.model_dump_json():
            result = await self._call(step, step.arguments, conversation)
        return result

    async def _call(
        self, step: Step, arguments: dict[str, Any], conversation: Conversation
    ) -> CallToolResult:
        await anyio.sleep(self._pause)
        call_id = conversation.call(step.server, step.tool, arguments)
        result = await self._servers[step.server].client.call_tool(
            step.tool, arguments, progress_callback=_accept_progress, meta=cast(Any, {CALL_ID: call_id})
        )
        text = "\n".join(block.text for block in result.content if isinstance(block, TextContent))
        conversation.result(call_id, text, result.is_error)
        return result


def _commonest_reason(result: CallToolResult) -> str | None:
    if result.is_error or not isinstance(block := result.content[0], TextContent):
        return None
    return str(max(json.loads(block.text), key=lambda row: row["refunds"])["reason"])


async def _accept_progress(progress: float, total: float | None, message: str | None) -> None:
    """A server reports progress only to a client that asks for it."""


async def _play_until_stdin_closes(folder: Path) -> None:
    async def stop_at_end_of_input() -> None:
        await anyio.to_thread.run_sync(os.read, 0, 1, abandon_on_cancel=True)
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(stop_at_end_of_input)
        try:
            await _play(folder, LIVE_PAUSE_SECONDS)
        except UserError as error:
            print(error, file=sys.stderr)
        tasks.cancel_scope.cancel()


if __name__ == "__main__":
    anyio.run(_play_until_stdin_closes, Path(sys.argv[1]))
