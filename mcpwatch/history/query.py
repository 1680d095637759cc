"""Add the index's rows up, by any grouping and under any filters."""

import math
import os
import sqlite3
import time
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from msgspec import Struct

from mcpwatch.model import Charge
from mcpwatch.sessions.history_index import NANO, SLOT

# What is not MCP's has no server. These stand in for the tool, and name the row.
BUILTIN, OTHER = "(built-in tools)", "(everything else)"
UNNAMED = "(unknown)"
MENU_ROWS = ("(tool names)", "(instructions)")  # a server's share of the menu that is no one tool's

# Each grouping's key in SQL.
_KEYS = {
    "server": "iif(server = '', tool, server)",
    "tool": "iif(server = '', tool, server || '.' || tool)",
    "project": f"iif(project = '', '{UNNAMED}', project)",
    "day": f"date(slot * {SLOT}, 'unixepoch', 'localtime')",
    "model": f"iif(model = '', '{UNNAMED}', model)",
    "client": f"iif(client = '', '{UNNAMED}', client)",
    "session": "identity",
}
GROUPINGS = tuple(name for name in _KEYS if name != "session")
_AMOUNTS = (
    *("tokens", "cost", "menu_tokens", "menu_cost", "call_tokens", "call_cost", "waste_tokens", "waste_cost"),
    *("calls", "failed", "first_attempts", "first_attempts_ok", "size"),
)
_SUMS = ", ".join(f"sum({name})" for name in _AMOUNTS)
_FROM = "FROM sessions CROSS JOIN usage ON session = key"


@dataclass(frozen=True)
class Selection:
    """Which rows to add up. Of several patterns for one grouping, any may match."""

    since: float = 0.0
    until: float = math.inf
    patterns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by grouping; * and ? are wildcards
    exactly: Mapping[str, str] = field(default_factory=dict)  # by grouping: the key of a row

    @property
    def narrows_to_servers(self) -> bool:
        return any(self.patterns.get(name) or name in self.exactly for name in ("server", "tool"))

    def only(self, groupings: Container[str]) -> "Selection":
        """The same period, with only these filters."""
        return replace(
            self,
            patterns={name: own for name, own in self.patterns.items() if name in groupings},
            exactly={name: key for name, key in self.exactly.items() if name in groupings},
        )

    def at_any_time(self) -> "Selection":
        return replace(self, since=0.0, until=math.inf)


class Row(Struct):
    """The totals of one server, tool, project, day, model, client or session. None is not known."""

    key: str
    sessions: int = 0  # for a server or a tool: those in which the server was offered
    sessions_used: int = 0  # those with an MCP call
    total: Charge | None = None
    menu: Charge | None = None
    call_bill: Charge | None = None
    waste: Charge | None = None
    calls: int = 0
    failed: int = 0
    first_attempts: int = 0
    first_attempts_ok: int = 0
    size: int = 0  # tokens of the calls' arguments and results, each counted once
    server: str = ""  # of a tool

    @property
    def first_attempt_success(self) -> float | None:
        return self.first_attempts_ok / self.first_attempts if self.first_attempts else None

    @property
    def is_mcp(self) -> bool:
        return self.key not in (BUILTIN, OTHER)

    @property
    def is_callable(self) -> bool:
        return self.is_mcp and not self.key.endswith(MENU_ROWS)

    @property
    def mcp(self) -> Charge | None:
        if self.total is None:
            return None
        parts = [each for each in (self.menu, self.call_bill) if each]
        cost = None if self.total.cost is None else round(sum(each.cost or 0 for each in parts), 9)
        return Charge(sum(each.tokens for each in parts), cost)


class Table(Struct):
    """Rows that add up to their total."""

    by: str
    rows: list[Row]
    total: Row
    whole: Charge | None  # the bill before any filter by server or tool; shares are of this
    is_narrowed: bool  # by such a filter
    unbilled: int  # sessions with no usage per request, whose calls count but whose tokens and cost do not
    unpriced: int  # sessions with a model whose price is unknown, whose tokens count but whose cost does not
    unknown_menus: int  # sessions in which some menu is part of OTHER, because no file shows it
    kept: int  # sessions whose files are gone
    at_list_prices: bool  # as opposed to what the clients reported

    def share(self, row: Row) -> float | None:
        if row.total is None or self.whole is None or (row.total.cost is None and self.whole.cost):
            return None
        return row.total.share_of(self.whole)


class StoredSession(Struct):
    """What makes a session recognisable, and where its files are."""

    id: str
    client: str
    project: str
    title: str | None
    started: float
    ended: float
    is_live: bool
    is_kept: bool
    files: list[tuple[str, str]] = []
    transcripts: list[tuple[str, str]] = []  # those of the files that are a main thread's

    @property
    def words(self) -> str:
        return f"{self.project} {self.title or ''} {self.client} {self.id}"

    @property
    def main(self) -> tuple[str, str]:
        """The file to open it by: of those that are left, the main transcript or else a recording."""
        return min(self.files, key=lambda key: (not os.path.exists(key[0]), key not in self.transcripts))


def day_of(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(timestamp))


def where(db: sqlite3.Connection, selection: Selection) -> tuple[str, list[Any]]:
    """The selection as SQL on `sessions` and `usage`, and its parameters."""

    @cache
    def matches(grouping: str, key: str, bare: str) -> bool:
        patterns = [each.strip().casefold() for each in selection.patterns[grouping]]
        names = (key.casefold(), bare.casefold())
        return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns for name in names)

    db.create_function("matches", 3, matches, deterministic=True)
    terms: list[str] = ["1"]
    values: list[Any] = []
    if selection.since > 0:
        terms.append("slot >= ?")
        values.append(selection.since // SLOT)
    if selection.until < math.inf:
        terms.append("slot < ?")
        values.append(selection.until // SLOT)
    for name, key in _KEYS.items():
        if selection.patterns.get(name):
            terms.append(f"matches('{name}', {key}, {'tool' if name == 'tool' else key})")
        if name in selection.exactly:
            terms.append(f"{key} = ?")
            values.append(selection.exactly[name])
    return " AND ".join(terms), values


def table(db: sqlite3.Connection, by: str, selection: Selection) -> Table:
    terms, values = where(db, selection)
    counts = "count(DISTINCT identity), count(DISTINCT iif(calls, identity, NULL))"
    found = db.execute(
        f"SELECT {_KEYS[by]}, min(server), {counts}, {_SUMS} {_FROM} WHERE {terms} GROUP BY 1", values
    ).fetchall()
    rows = [_row(str(key), *figures) for key, _, *figures in found]
    if by == "tool":
        offered = _sessions_by_server(db, selection)
        for row, (_, server, *_) in zip(rows, found, strict=True):
            row.server, row.sessions = server, offered[server] if server else row.sessions
    sums = [_sum(column) for column in zip(*(each[4:] for each in found), strict=True)]
    terms, values = where(db, selection)
    sessions, used, *left_out, listed = db.execute(
        f"""SELECT count(*), sum(used), sum(NOT has_bill), sum(is_unpriced), sum(has_unknown_menu), sum(is_kept),
            max(uses_list_prices)
        FROM (SELECT max(has_bill) AS has_bill, max(has_bill AND cost_source IS NULL) AS is_unpriced,
            max(has_unknown_menu) AS has_unknown_menu, max(is_kept) AS is_kept,
            max(cost_source = 'list') AS uses_list_prices,
            max(EXISTS (SELECT 1 FROM usage WHERE session = key AND calls AND {terms})) AS used
        FROM sessions WHERE EXISTS (SELECT 1 FROM usage WHERE session = key AND {terms}) GROUP BY identity)""",
        values * 2,
    ).fetchone()
    total = _row("total", sessions, used, *sums) if found else Row("total")
    whole = total.total
    if selection.narrows_to_servers:
        terms, values = where(db, selection.only(_KEYS.keys() - {"server", "tool"}))
        whole = _charge(
            *db.execute(f"SELECT sum(tokens), sum(cost) {_FROM} WHERE {terms}", values).fetchone()
        )
    if by == "day":
        rows.sort(key=lambda row: row.key)
    else:
        rows.sort(key=lambda row: (not row.is_mcp, *_rank(row), row.key))
    unbilled, unpriced, unknown_menus, kept = (count or 0 for count in left_out)
    return Table(
        by,
        rows,
        total,
        whole,
        selection.narrows_to_servers,
        unbilled,
        unpriced,
        unknown_menus,
        kept,
        bool(listed),
    )


def stored_sessions(db: sqlite3.Connection, active_since: float = 0.0) -> dict[str, StoredSession]:
    """By their keys in a table of sessions. The live ones are always among them."""
    found: dict[str, StoredSession] = {}
    query = """SELECT identity, id, client, project, title, started, ended, is_live, is_kept, path, part,
            EXISTS (SELECT 1 FROM files f
                WHERE (f.path, f.part) = (s.path, s.part) AND f.client NOT NULL AND NOT is_subagent)
        FROM sessions CROSS JOIN sources s ON session = key WHERE ended >= ? OR is_live ORDER BY ended"""
    for (
        identity,
        id,
        client,
        project,
        title,
        started,
        ended,
        is_live,
        is_kept,
        path,
        part,
        is_main,
    ) in db.execute(query, (active_since,)):
        if (session := found.get(str(identity))) is None:
            session = StoredSession(id, client, project, title, started, ended, is_live, is_kept)
            found[str(identity)] = session
        session.ended, session.is_live = ended, bool(is_live)
        session.files.append((os.fsdecode(path), part))
        if is_main:
            session.transcripts.append(session.files[-1])
    return found


def words_by_file(db: sqlite3.Connection) -> dict[tuple[str, str], str]:
    """What a filter can find the sessions in each file by."""
    words: dict[tuple[str, str], str] = {}
    for session in stored_sessions(db).values():
        for key in session.files:
            words[key] = f"{words.get(key, '')} {session.words}"
    return words


def has_sessions(db: sqlite3.Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM sessions").fetchone())


def count_ended_before(db: sqlite3.Connection, cutoff: float) -> int:
    return int(
        db.execute("SELECT count(DISTINCT identity) FROM sessions WHERE ended < ?", (cutoff,)).fetchone()[0]
    )


def requests_by_server(db: sqlite3.Connection, selection: Selection) -> dict[str, int]:
    """How many model requests were made while each server was offered, and its menu known."""
    terms, values = where(db, selection.only(_KEYS.keys() - {"tool"}))
    terms += " AND menu_tokens NOT NULL"
    each = f"SELECT server, max(requests) AS requests {_FROM} WHERE {terms} GROUP BY session, slot, model, server"
    return dict(db.execute(f"SELECT server, sum(requests) FROM ({each}) GROUP BY 1", values))


def _sessions_by_server(db: sqlite3.Connection, selection: Selection) -> dict[str, int]:
    terms, values = where(db, selection.only(_KEYS.keys() - {"tool"}))
    return dict(
        db.execute(f"SELECT server, count(DISTINCT identity) {_FROM} WHERE {terms} GROUP BY 1", values)
    )


def _rank(row: Row) -> tuple[float, int, int]:
    total = row.total or Charge(0)
    return -(total.cost or 0), -total.tokens, -row.calls


def _sum(values: Sequence[int | None]) -> int | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _charge(tokens: int | None, nanodollars: int | None) -> Charge | None:
    if tokens is None:
        return None
    return Charge(tokens, None if nanodollars is None else nanodollars / NANO)


def _row(key: str, sessions: int, used: int, *sums: Any) -> Row:
    total, menu, calls, waste = (_charge(sums[at], sums[at + 1]) for at in range(0, 8, 2))
    return Row(key, sessions, used, total, menu, calls, waste, *sums[8:])
