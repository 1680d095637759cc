"""Copy text with the system's clipboard command, since macOS Terminal and others ignore OSC 52."""

import os
import shutil
import subprocess
from contextlib import suppress
from typing import NamedTuple

PATIENCE_SECONDS = 3


class Copier(NamedTuple):
    """A command that puts its input on the clipboard."""

    command: tuple[str, ...]
    needs: str = "PATH"  # a variable without which it has no clipboard to reach
    encoding: str = "utf-8"


COPIERS = (
    Copier(("pbcopy",)),
    Copier(("wl-copy",), needs="WAYLAND_DISPLAY"),
    Copier(("xclip", "-selection", "clipboard"), needs="DISPLAY"),
    Copier(("xsel", "--clipboard", "--input"), needs="DISPLAY"),
    Copier(("clip.exe",), encoding="utf-16-le"),  # Windows, and WSL
)


def copy_to_system_clipboard(text: str) -> bool:
    """Whether a command took the text. Over SSH none is tried: the user sits at another machine."""
    if os.environ.get("SSH_CONNECTION"):
        return False
    for (name, *arguments), needs, encoding in COPIERS:
        if os.environ.get(needs) and (program := shutil.which(name)):
            with suppress(OSError, subprocess.SubprocessError):
                subprocess.run(
                    [program, *arguments],
                    input=text.encode(encoding, errors="replace"),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env=os.environ | {"LC_ALL": "en_US.UTF-8"},  # pbcopy reads its input by the locale
                    timeout=PATIENCE_SECONDS,
                    check=True,
                )
                return True
    return False
