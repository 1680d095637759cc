"""Keep the history index up to date in a thread, while a screen reads it."""

import sqlite3
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from mcpwatch.errors import UserError
from mcpwatch.history.history import History
from mcpwatch.tui.base import BaseApp, in_thread

Result = TypeVar("Result")

KEY_GRACE = 0.1  # seconds after a key in which nothing is read


class _StoppedError(Exception):
    """Ends an update between two sessions."""


class Indexer:
    """Has one connection for updates and another for queries, which go first."""

    def __init__(self, app: BaseApp) -> None:
        self.progress: float | None = None  # of the update under way, if it has found work to do
        self._app = app
        self._writer, self._reader = (History(app.store.folder, app.store.config) for _ in range(2))
        self._turn = threading.Lock()
        self._is_stopped = False
        self._told: set[str] = set()

    async def update(self) -> bool:
        """Returns whether anything changed. Each problem is shown once."""
        is_changed, problems = False, []
        try:
            is_changed = await in_thread(lambda: self._writer.update(self._on_progress))
        except (UserError, OSError) as error:
            problems.append(str(error))
        self.progress = None
        for problem in (*problems, *self._writer.new_problems(), *self._reader.new_problems()):
            if problem not in self._told:
                self._told.add(problem)
                self._app.notify_error(problem)
        return is_changed

    def ask(self, query: Callable[[sqlite3.Connection], Result]) -> Result:
        """Call it off the screen's thread."""
        with self._turn:
            if self._writer.index.is_in_memory:  # which no other connection can see
                self._reader.update()
            return self._reader.ask(query)

    def stop(self) -> None:
        self._is_stopped = True

    def _on_progress(self, share: float) -> None:
        self.progress = share
        while time.monotonic() - self._app.last_key_time < KEY_GRACE:
            time.sleep(KEY_GRACE / 4)
        with self._turn:
            if self._is_stopped:
                raise _StoppedError
