"""Set the periods before and after a moment side by side, per tool. It is observation, not an experiment."""

import sqlite3
from collections import Counter
from dataclasses import dataclass, replace

from mcpwatch.history.changes import Change, changes_of
from mcpwatch.history.query import Row, Selection, requests_by_server, table
from mcpwatch.model import DAY

REACH = 14 * DAY  # of each period, unless the user sets it
CAUTION = (
    "This is observation, not an experiment: the work differed too, and may explain any difference. "
    "`mcpwatch run` compares two set-ups on the same tasks."
)


@dataclass(frozen=True)
class Side:
    """A server or a tool during one of the periods."""

    row: Row
    requests: int  # model requests that were made while its server was offered, and its menu known

    @property
    def size_per_call(self) -> float | None:
        return self.row.size / self.row.calls if self.row.calls else None

    @property
    def menu_per_request(self) -> float | None:
        return self.row.menu.tokens / self.requests if self.row.menu and self.requests else None


@dataclass(frozen=True)
class Pair:
    """A server, or one of its tools. A side is None if that period did not have it."""

    server: str
    tool: str | None
    before: Side | None
    after: Side | None


@dataclass(frozen=True)
class Around:
    """The two periods."""

    moment: float
    selection: Selection
    sessions: tuple[int, int]
    pairs: list[Pair]  # each server, followed by its tools
    changes: list[Change]


def around(db: sqlite3.Connection, moment: float, selection: Selection) -> Around:
    sides: list[dict[tuple[str, str | None], Side]] = []
    sessions = []
    for period in (replace(selection, until=moment), replace(selection, since=moment)):
        requests, servers = requests_by_server(db, period), table(db, "server", period)
        sessions.append(servers.total.sessions)
        side: dict[tuple[str, str | None], Side] = {}
        for row in servers.rows:
            if row.is_mcp:
                side[row.key, None] = Side(row, requests.get(row.key, 0))
        for row in table(db, "tool", period).rows:
            if row.is_mcp:
                side[row.server, row.key.removeprefix(f"{row.server}.")] = Side(
                    row, requests.get(row.server, 0)
                )
        sides.append(side)
    before, after = sides
    calls = Counter(
        {key: sum(side[key].row.calls for side in sides if key in side) for key in before | after}
    )
    order = sorted(calls, key=lambda key: (-calls[key[0], None], key[0], bool(key[1]), -calls[key], key[1]))
    pairs = [Pair(*key, before.get(key), after.get(key)) for key in order]
    return Around(moment, selection, (sessions[0], sessions[1]), pairs, changes_of(db, selection))
