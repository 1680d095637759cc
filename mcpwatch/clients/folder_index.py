"""Look up the transcripts in a folder by what their first rows say, without reading them each time."""

import time
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

SETTLED_SECONDS = 2  # by then a new file has its first row, and any later change moves the folder's time
CLOCK_TICK = 0.05  # the latter, on a file system that keeps fractions of a second


class FolderIndex:
    """`read_keys` gives the keys to find a file under. It is asked again only while it gives none."""

    def __init__(self, pattern: str, read_keys: Callable[[Path], Sequence[Hashable]]) -> None:
        self._pattern, self._read_keys = pattern, read_keys
        self._keys: dict[Path, Sequence[Hashable]] = {}
        self._folders: dict[Path, tuple[float, dict[Hashable, list[Path]]]] = {}

    def keys(self, path: Path) -> Sequence[Hashable]:
        if not self._keys.get(path):
            self._keys[path] = self._read_keys(path)
        return self._keys[path]

    def find(self, folder: Path, key: Hashable) -> list[Path]:
        try:
            changed = folder.stat().st_mtime
        except OSError:
            return []
        indexed, files = self._folders.get(folder, (None, {}))
        if indexed != changed:
            files = {}
            age = abs(time.time() - changed)
            paths = sorted(folder.glob(self._pattern))
            for path in paths:
                for each in self.keys(path):
                    files.setdefault(each, []).append(path)
            if age > SETTLED_SECONDS or (
                age > CLOCK_TICK and changed % 1 and all(map(self._keys.get, paths))
            ):
                self._folders[folder] = (changed, files)
        return files.get(key, [])
