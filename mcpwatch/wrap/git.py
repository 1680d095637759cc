"""Ask git whether a config is shared with other people."""

import os
import subprocess
from pathlib import Path


def is_tracked(path: Path) -> bool:
    """Whether git tracks the file that the path leads to."""
    real = path.resolve()
    # A repository's own config may name a file monitor, which git would run.
    git = ["git", "-c", "core.fsmonitor=false", "--literal-pathspecs"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        done = subprocess.run(
            [*git, "ls-files", "--error-unmatch", "--", real.name],
            cwd=real.parent,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except FileNotFoundError:
        return False
    # git will not look into another user's repository, which may well track the file.
    return done.returncode == 0 or b"safe.directory" in done.stderr
