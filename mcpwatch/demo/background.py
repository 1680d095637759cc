"""Play the demo in another process, so that the monitor has this one to itself."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mcpwatch.command_lines import OWN_PROCESS_GROUP
from mcpwatch.errors import UserError
from mcpwatch.experiment.targets import PYTHON_MODULE


@contextmanager
def playing(folder: Path) -> Iterator[None]:
    """The player stops its servers when its stdin closes, so it never outlives this process for long."""
    player = subprocess.Popen(
        [*PYTHON_MODULE, "mcpwatch.demo.play", str(folder)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
        creationflags=OWN_PROCESS_GROUP,
    )
    try:
        yield
    finally:
        _, problem = player.communicate()
    if problem:
        raise UserError(problem.strip())
