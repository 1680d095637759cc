"""List servers' tools through the tee, and call none."""

import anyio

from mcpwatch.experiment.client import connect
from mcpwatch.experiment.targets import Target, new_group, sessions_of_group, tee_command
from mcpwatch.model import Session
from mcpwatch.sessions.store import SessionStore
from mcpwatch.wrap.servers import Local


class Probe:
    """The servers that one probe records form one session."""

    def __init__(self, store: SessionStore, timeout: float) -> None:
        self.answered = 0
        self._store, self._timeout = store, timeout
        self._group = new_group("probe")

    def record(self, target: Target, name: str | None) -> None:
        anyio.run(self._list, tee_command(target, self._store.folder, name=name, group=self._group))

    def sessions(self) -> list[Session]:
        return sessions_of_group(self._store, self._group)

    async def _list(self, server: Local) -> None:
        async with connect(server, "mcpwatch-probe", self._timeout):
            self.answered += 1
