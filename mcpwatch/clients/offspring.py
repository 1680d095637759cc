"""Find a conversation's subagents among many transcripts, without listing their folder for each one."""

import time
from collections.abc import Callable
from pathlib import Path

SETTLED_SECONDS = (
    2  # by then a new file has its first row, and a further change would show in the folder's time
)


class Offspring:
    def __init__(self, pattern: str, parent_of: Callable[[Path], object]) -> None:
        self._pattern, self._parent_of = pattern, parent_of
        self._folders: dict[Path, tuple[float, dict[object, list[Path]]]] = {}

    def of(self, parent: object, folder: Path) -> list[Path]:
        try:
            changed = folder.stat().st_mtime
        except OSError:
            return []
        listed, children = self._folders.get(folder, (None, {}))
        if listed != changed:
            children = {}
            is_settled = abs(time.time() - changed) > SETTLED_SECONDS
            for path in sorted(folder.glob(self._pattern)):
                children.setdefault(self._parent_of(path), []).append(path)
            if is_settled:
                self._folders[folder] = (changed, children)
        return children.get(parent, [])
