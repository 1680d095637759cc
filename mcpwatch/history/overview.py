"""All that the History screen shows at one time, from one state of the index."""

import sqlite3
import time
from dataclasses import dataclass, replace

from mcpwatch.history.changes import Change, changes_of
from mcpwatch.history.query import Row, Selection, StoredSession, Table, has_sessions, stored_sessions, table
from mcpwatch.history.stale import is_running
from mcpwatch.recording.format import SUFFIX
from mcpwatch.recording.liveness import QUIET_SECONDS


@dataclass(frozen=True)
class Running:
    """An agent that is at work, or has just finished a turn and may be waiting for its user."""

    session: StoredSession
    row: Row
    is_working: bool


@dataclass(frozen=True)
class Overview:
    """A table, its days, and what goes beside them."""

    selection: Selection
    table: Table
    days: list[Row]
    sessions: dict[str, StoredSession]  # by the keys of a table of sessions
    running: list[Running]
    changes: list[Change]
    has_sessions: bool  # at any time


@dataclass(frozen=True)
class Breakdown:
    """One row, by day and by what lies below it."""

    days: list[Row]
    parts: Table


def overview(db: sqlite3.Connection, by: str, selection: Selection) -> Overview:
    totals = table(db, by, selection)
    days = totals if by == "day" else table(db, "day", selection)
    return Overview(
        selection,
        totals,
        days.rows,
        stored_sessions(db, selection.since) if by == "session" else {},
        _running(db),
        changes_of(db, selection),
        has_sessions(db),
    )


def inside(selection: Selection, by: str, key: str) -> Selection:
    return replace(selection, exactly={**selection.exactly, by: key})


def grouping_below(by: str, row: Row) -> str:
    if by == "tool" or not row.is_mcp:
        return "session"
    return "tool" if by in ("server", "session") else "server"


def breakdown(db: sqlite3.Connection, by: str, row: Row, selection: Selection) -> Breakdown:
    own, below = inside(selection, by, row.key), grouping_below(by, row)
    return Breakdown(table(db, "day", own).rows, table(db, "project" if below == "session" else below, own))


def _running(db: sqlite3.Connection) -> list[Running]:
    found = []
    for key, session in reversed(stored_sessions(db, time.time() - QUIET_SECONDS).items()):
        is_working = session.is_live and is_running(session.ended, session.files)
        has_ended = session.is_kept or any(path.endswith(SUFFIX) for path, _ in session.files)
        if is_working or not (has_ended or session.is_live):
            found.append(
                Running(session, table(db, "session", Selection(exactly={"session": key})).total, is_working)
            )
    return found
