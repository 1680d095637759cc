"""The way in to the index: update it, then ask it."""

import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from mcpwatch.config import Config, load_config
from mcpwatch.history.stale import find_stale, rules_of
from mcpwatch.sessions.history_index import Index, reading

if TYPE_CHECKING:
    from mcpwatch.sessions.store import RollupStore

Result = TypeVar("Result")


class History:
    """The index of a data folder, for one thread at a time. Sizes are counted with the config's tokenizer."""

    def __init__(self, folder: Path, config: Config | None = None) -> None:
        self.index = Index(folder)
        self.config = config or load_config()
        self._store: RollupStore | None = None
        self._reported: set[str] = set()
        self._is_updated = False
        self.unsaved: set[Path] = set()  # files whose figures, as they are now, are not on the disk

    def update(self, on_progress: Callable[[float], object] = lambda _: None) -> bool:
        """Read what is new or has changed. Returns whether there was any."""
        # Read again, or a screen left open would undo what a command did under newer settings.
        if (config := load_config()) != self.config:
            self.config, self._store = config, None
        self._is_updated = True
        return self.index.run(lambda db: self._update(db, on_progress))

    def ask(self, query: Callable[[sqlite3.Connection], Result]) -> Result:
        """Damage may only show when it is read. The index is then rebuilt before it is asked again."""
        problems = len(self.index.problems)

        def work(db: sqlite3.Connection) -> Result:
            if len(self.index.problems) > problems and self._is_updated:
                self._update(db, lambda _: None)
            with reading(db):
                return query(db)

        return self.index.run(work)

    def new_problems(self) -> list[str]:
        """Trouble with the index, and files that had to be skipped. Each is given once."""
        skipped = self._store.catalog.problems.values() if self._store else ()
        found = [*self.index.problems, *(f"Skipped: {problem}" for problem in skipped)]
        new = [problem for problem in dict.fromkeys(found) if problem not in self._reported]
        self._reported.update(new)
        return new

    def close(self) -> None:
        self.index.close()

    def _update(self, db: sqlite3.Connection, on_progress: Callable[[float], object]) -> bool:
        rules = rules_of(self.config, self.config.tokenizer)
        stale = find_stale(db, self.index.folder, rules)
        if not (stale.changed or stale.gone):
            return False
        on_progress(0.0)
        from mcpwatch.history.update import Update  # slow to import, and seldom needed
        from mcpwatch.sessions.store import RollupStore

        self._store = self._store or RollupStore(self.index.folder, config=self.config)
        self._store.catalog.refresh()
        update = Update(db, self._store, rules, stale)
        update.run(on_progress)
        self.unsaved |= update.failed
        if self.index.is_in_memory:
            self.unsaved.update(Path(file.key[0]) for file in stale.changed)
        return True
