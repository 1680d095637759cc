"""Count as Claude does, with ctok. It is slow and holds the GIL, so a worker process does the counting."""

import atexit
import importlib.util
import json
import re
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path

from mcpwatch.errors import UserError

NEWER_FAMILY, OLDER_FAMILY = "5.0", "3.0"
# What the provider adds once to a request that has tools: 328, and the frame of one message.
MENU_OVERHEAD = 334
# Claude tokens per o200k_base token in ten published menus, less the overhead. The older family counts a
# quarter fewer.
MENU_RATIO = {NEWER_FAMILY: 1.71, OLDER_FAMILY: 1.28}

_thread = ThreadPoolExecutor(1, thread_name_prefix="claude-tokens")


@cache
def is_available() -> bool:
    return importlib.util.find_spec("ctok") is not None


def family_of(model: str | None) -> str:
    version = re.search(r"claude\D*(\d)(?:[-.](\d{1,2})\b)?", model or "")
    is_older = version and (int(version[1]), int(version[2] or 0)) < (4, 7)
    return OLDER_FAMILY if is_older else NEWER_FAMILY


class Claude:
    """A tokenizer for one family of Claude's models. It runs ctok in another process."""

    name = "claude"
    menu_overhead = MENU_OVERHEAD

    def __init__(self, family: str, cache_folder: Path) -> None:
        self.family = family
        self._cache_folder = cache_folder
        self._worker: subprocess.Popen[bytes] | None = None

    def submit(self, texts: list[str]) -> Future[list[int]]:
        return _thread.submit(self._count, texts)

    def _count(self, texts: list[str]) -> list[int]:
        if self._worker is None:
            self._worker = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "mcpwatch.tokens.claude_worker",
                    self.family,
                    self._cache_folder,
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            atexit.register(self._worker.communicate)
        assert self._worker.stdin and self._worker.stdout
        try:
            self._worker.stdin.write(json.dumps(texts).encode() + b"\n")
            self._worker.stdin.flush()
            counts: list[int] = json.loads(self._worker.stdout.readline())
        except (OSError, ValueError) as error:
            self._worker = None
            raise UserError("The process that counts Claude tokens stopped.") from error
        return counts


@cache
def claude(family: str, cache_folder: Path) -> Claude:
    if not is_available():
        raise UserError(
            "The claude tokenizer needs the ctok package, which needs Python 3.12 or newer. "
            "Install mcpwatch with a newer Python, or count with o200k_base."
        )
    return Claude(family, cache_folder)
