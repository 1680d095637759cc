"""Play the demo in another process, so that the monitor has this one to itself."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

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
        text=True,
        start_new_session=True,
    )
    try:
        yield
    finally:
        _, problem = player.communicate()
    if problem:
        raise UserError(problem.strip())
