"""The path of the mcpwatch command, as it is written into a config."""

import functools
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from mcpwatch.errors import UserError
from mcpwatch.wrap.entries import ISOLATED_ARGUMENTS, PROGRAM

HOW_TO_INSTALL = (
    "Install it with `uv tool install .` or `pipx install .` in its clone (both also take git+URL)"
)
# Where uvx and `pipx run` unpack a tool for one run, on Linux, macOS and Windows.
CACHE_NAMES = {".cache", "cache", "caches"}


def find_launcher() -> Path:
    """Links are not followed: a package manager's link outlives the version that it leads to."""
    running = shutil.which(sys.argv[0]) if PROGRAM.search(sys.argv[0]) else None
    found = running or shutil.which("mcpwatch", path=sysconfig.get_path("scripts"))
    if not found:
        raise UserError(f"There is no mcpwatch command for a client to start. {HOW_TO_INSTALL}.")
    return Path(os.path.abspath(found))


def isolated_launcher() -> list[str]:
    """The words that start mcpwatch whatever PYTHONHOME and PYTHONPATH say."""
    words = [sys.executable, *ISOLATED_ARGUMENTS]
    if why_broken(words):
        raise UserError("its Python variables would stop the tee, which cannot be started without them here")
    return words


def why_short_lived(launcher: Path, config: Path) -> str | None:
    """Why the launcher may vanish while the config still names it."""
    temporary = Path(tempfile.gettempdir()).resolve()
    for path in (launcher, launcher.resolve()):
        # A virtual environment tags itself as a cache, so only the folders above one count.
        for folder in path.parents[2:]:
            is_cache = folder.name.lower() in CACHE_NAMES or os.path.exists(folder / "CACHEDIR.TAG")
            is_doomed = is_cache or folder == temporary
            # A config in the same folder vanishes with it.
            if is_doomed and not config.resolve().is_relative_to(folder.resolve()):
                return f"mcpwatch is running from {folder}, which is {'a cache' if is_cache else 'temporary'}"
    return None


def why_broken(words: list[str]) -> str | None:
    """Why a client would fail to start this mcpwatch."""
    program = words[0]
    if not os.path.isfile(program):
        return f"{program} no longer exists"
    if not os.access(program, os.X_OK | os.R_OK):
        return f"{program} cannot be run"
    with open(program, "rb") as script:
        first_line = script.readline(4096).strip()  # not text, if the program is an .exe
    if first_line.startswith(b"#!/"):
        interpreter = os.fsdecode(first_line.removeprefix(b"#!").partition(b" ")[0])
        if not os.path.exists(interpreter):
            return f"{program} needs {interpreter}, which no longer exists"
    if words[1:] == ISOLATED_ARGUMENTS and not _has_mcpwatch(program):
        return f"{program} no longer has mcpwatch"
    return None


@functools.cache
def _has_mcpwatch(python: str) -> bool:
    if python != sys.executable:
        # A config could name any program, so another Python is not run. mcpwatch's command lies beside it.
        folder = Path(python).parent
        return bool(shutil.which("mcpwatch", path=os.pathsep.join(map(str, (folder, folder / "Scripts")))))
    command = [python, "-E", "-P", "-c", "import mcpwatch"]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0
