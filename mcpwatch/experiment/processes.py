"""Start a cell's programs under the supervisor, which leaves none of their processes behind."""

import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from anyio.abc import Process

from mcpwatch.command_lines import OWN_PROCESS_GROUP
from mcpwatch.experiment.targets import PYTHON_MODULE


@asynccontextmanager
async def supervised(
    command: list[str], cwd: Path, env: dict[str, str], stdout: Path, stderr: Path
) -> AsyncIterator[Process]:
    with stdout.open("ab") as out, stderr.open("ab") as errors:
        supervisor = await anyio.open_process(
            [*PYTHON_MODULE, "mcpwatch.experiment.supervisor", *command],
            stdin=subprocess.PIPE,
            stdout=out,
            stderr=errors,
            cwd=cwd,
            env=env | {"PWD": str(cwd)},
            start_new_session=True,
            creationflags=OWN_PROCESS_GROUP,
        )
    try:
        yield supervisor
    finally:
        with anyio.CancelScope(shield=True):
            await supervisor.aclose()


async def run_supervised(
    command: list[str], cwd: Path, env: dict[str, str], timeout: float, stdout: Path, stderr: Path
) -> int | None:
    """The exit status, or None after a timeout."""
    async with supervised(command, cwd, env, stdout, stderr) as supervisor:
        with anyio.move_on_after(timeout):
            return await supervisor.wait()
    return None


def output_in(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
