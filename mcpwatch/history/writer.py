"""Store sessions in the index so that every request and call is counted exactly once.

A session whose files all exist is replaced whenever it is read. Once one of them is gone the session is kept
as it stands, and what it counted is left out of any session that is read later: its own remaining files,
a fork that has taken over its rows, or the same transcript in a new place.
"""

import json
import os
import sqlite3
from array import array
from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import astuple

from mcpwatch import __version__
from mcpwatch.history.menus import menus_of
from mcpwatch.history.rollup import Rollup, UsageRow, digest
from mcpwatch.history.stale import File, FileKey, stored_key
from mcpwatch.metrics.measure import plain_name
from mcpwatch.model import Session, State
from mcpwatch.sessions.facts import comparable_name
from mcpwatch.sessions.history_index import SLOT, writing

_USAGE_COLUMNS = ("session", "slot", "model", "server", "tool", *UsageRow.__struct_fields__)
_ADD_USAGE = (
    f"INSERT INTO usage ({', '.join(_USAGE_COLUMNS)}) VALUES ({', '.join('?' * len(_USAGE_COLUMNS))})"
)
_READ_AGAIN = "UPDATE files SET stamp = '' WHERE path = ? AND part = ?"
_USING_FILE = (
    "SELECT key FROM sources JOIN sessions ON key = session WHERE path = ? AND part = ? AND is_kept = ?"
)


def freeze_sessions(db: sqlite3.Connection, gone: Iterable[FileKey]) -> None:
    """These files no longer exist, so the figures that came from them are final."""
    with writing(db):
        for file in map(stored_key, gone):
            for (key,) in db.execute(_USING_FILE, (*file, False)).fetchall():
                db.execute("UPDATE sessions SET is_kept = 1, is_live = 0 WHERE key = ?", (key,))
                db.execute(
                    "INSERT OR IGNORE INTO kept_digests SELECT value FROM json_each(?)",
                    (json.dumps(_digests_of(db, key)),),
                )
            db.execute("DELETE FROM files WHERE path = ? AND part = ?", file)


def store_sessions(
    db: sqlite3.Connection, files: Sequence[File], rollups: Sequence[tuple[str, Rollup]], rules: str
) -> tuple[set[FileKey], bool]:
    """Replace what these files gave before. Each rollup comes with the name of its conversation.

    Returns the other files of the replaced sessions, which must be read again, and whether the start of the
    history in these files has changed, as it does when they gain or lose rows that another file has too.
    """
    with writing(db):
        keys = {file.key for file in files}
        old = {key for each in keys for (key,) in db.execute(_USING_FILE, (*stored_key(each), False))}
        first_before = {first for key in old for first in _digests_of(db, key)[:1]}
        sources = "SELECT path, part FROM sources WHERE session = ?"
        orphans = {
            (os.fsdecode(path), part) for key in old for path, part in db.execute(sources, (key,))
        } - keys
        db.executemany("DELETE FROM sessions WHERE key = ?", [(key,) for key in old])
        db.executemany(_READ_AGAIN, map(stored_key, orphans))
        for name, rollup in rollups:
            _add_session(db, digest(name), rollup, rules)
        db.executemany(
            "REPLACE INTO files (path, part, client, is_subagent, stamp, rules, version) "
            "VALUES (?, ?, ?, ?, ?, ?, ?)",
            [
                (*stored_key(each.key), each.client, each.is_subagent, each.stamp, rules, __version__)
                for each in files
            ],
        )
    return orphans, first_before != {first for _, rollup in rollups for first in rollup.digests[:1]}


def reread_for_new_servers(db: sqlite3.Connection, names: set[str], fresh: set[FileKey]) -> set[FileKey]:
    """A server's first recording or probe tells the menu of sessions that were read without it.

    Returns their files, less the `fresh` ones, which are marked to be read again.
    """
    with writing(db):
        new = names - {name for (name,) in db.execute("SELECT name FROM listed_servers")}
        if not new:
            return set()
        db.executemany("INSERT INTO listed_servers (name) VALUES (?)", [(name,) for name in new])
        servers = [
            name
            for (name,) in db.execute("SELECT DISTINCT server FROM usage")
            if comparable_name(name) in new
        ]
        query = """SELECT path, part FROM sessions CROSS JOIN sources ON session = key WHERE NOT is_kept
            AND EXISTS (SELECT 1 FROM usage WHERE session = key AND server = ?)"""
        files = {
            (os.fsdecode(path), part) for name in servers for path, part in db.execute(query, (name,))
        } - fresh
        db.executemany(_READ_AGAIN, map(stored_key, files))
    return files


def forget_before(db: sqlite3.Connection, cutoff: float) -> None:
    """Delete the sessions that ended before then. They stay out, even where their files still exist."""
    with writing(db):
        db.execute("DELETE FROM sessions WHERE ended < ?", (cutoff,))
        db.execute("DELETE FROM menus WHERE digest NOT IN (SELECT menu FROM servers)")
        db.execute("REPLACE INTO settings VALUES ('deleted_before', ?)", (max(cutoff, _deleted_before(db)),))
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _deleted_before(db: sqlite3.Connection) -> float:
    row = db.execute("SELECT value FROM settings WHERE name = 'deleted_before'").fetchone()
    return float(row[0]) if row else 0.0


def _sources(session: Session) -> list[tuple[bytes, str]]:
    return [stored_key((file.path, file.part)) for file in session.own_files]


def _digests_of(db: sqlite3.Connection, key: int) -> list[int]:
    row = db.execute("SELECT digests FROM digests WHERE session = ?", (key,)).fetchone()
    return array("q", row[0]).tolist() if row else []


def _counted_elsewhere(db: sqlite3.Connection, identity: int, rollup: Rollup) -> set[int]:
    counted: set[int] = set()
    same = "SELECT key, is_kept, (SELECT count(*) FROM sources WHERE session = key) FROM sessions WHERE identity = ?"
    for key, is_kept, sources in db.execute(same, (identity,)).fetchall():
        digests = _digests_of(db, key)
        if is_kept and sources <= len(rollup.session.used_files) and set(digests) <= set(rollup.digests):
            # Its files were moved or restored, so it can follow them again.
            db.execute("DELETE FROM sessions WHERE key = ?", (key,))
            db.executemany("DELETE FROM kept_digests WHERE digest = ?", [(each,) for each in digests])
        else:
            counted.update(digests)
    if db.execute("SELECT 1 FROM kept_digests").fetchone():
        query = "SELECT digest FROM json_each(?) CROSS JOIN kept_digests ON digest = value"
        counted.update(each for (each,) in db.execute(query, (json.dumps(rollup.digests),)))
    return counted


def _add_session(db: sqlite3.Connection, identity: int, rollup: Rollup, rules: str) -> None:
    session, bill, sources = rollup.session, rollup.bill, _sources(rollup.session)
    if session.ended < _deleted_before(db):
        return
    counted = _counted_elsewhere(db, identity, rollup)
    if not rollup.digests and any(db.execute(_USING_FILE, (*each, True)).fetchone() for each in sources):
        return  # all that is left of a kept session
    if not (rows := rollup.rows(counted)):
        return
    facts = {
        "identity": identity,
        "id": plain_name(session.id),
        "client": session.client or "",
        "project": session.project or "",
        "title": session.title,
        "started": max(session.started, min(rows)[0] * SLOT) if counted else session.started,
        "ended": session.ended,
        "is_live": session.state is State.LIVE,
        "cost_source": bill.cost_source if bill else None,
        "has_bill": bill is not None,
        "has_unknown_menu": bool(bill and bill.layout.unknown_menus),
        "tokenizer": session.tokenizer,
        "rules": rules,
    }
    add = f"INSERT INTO sessions ({', '.join(facts)}) VALUES ({', '.join('?' * len(facts))})"
    key = db.execute(add, [*facts.values()]).lastrowid
    db.executemany(
        "INSERT INTO sources (session, path, part) VALUES (?, ?, ?)", [(key, *each) for each in sources]
    )
    own = array("q", (each for each in rollup.digests if each not in counted))
    db.execute("INSERT INTO digests (session, digests) VALUES (?, ?)", (key, own.tobytes()))
    db.executemany(
        _ADD_USAGE,
        [
            (key, *period, *tool, *astuple(row))
            for period, tools in rows.items()
            for tool, row in tools.items()
        ],
    )
    for server, time, menu in menus_of(session):
        body = msgspec.json.encode(menu, order="deterministic")
        db.execute("INSERT OR IGNORE INTO menus (digest, menu) VALUES (?, ?)", (name := digest(body), body))
        db.execute(
            "REPLACE INTO servers (session, server, time, menu) VALUES (?, ?, ?, ?)",
            (key, server, time, name),
        )
