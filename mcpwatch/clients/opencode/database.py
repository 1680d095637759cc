"""Read opencode's SQLite database while opencode may be writing to it."""

import sqlite3
from collections import deque
from contextlib import closing
from pathlib import Path
from typing import Any

from mcpwatch.clients.events import Event, Metadata, Unreadable
from mcpwatch.clients.rows import RowReader
from mcpwatch.clients.transcript import TranscriptKey

MESSAGES_PER_READ = 20
BUSY_SECONDS = 1

# A fork copies messages with their times, which are earlier than its own start.
OWN_MESSAGES = """
    SELECT m.id, m.time_updated, (SELECT count(*) || ' ' || total(time_updated) FROM part WHERE message_id = m.id)
    FROM message m JOIN session s ON s.id = m.session_id
    WHERE s.id = ? AND CASE WHEN m.time_created < s.time_created THEN NOT EXISTS (
        SELECT 1 FROM session older CROSS JOIN message o ON o.session_id = older.id
        WHERE older.time_created < s.time_created AND o.time_created = m.time_created
    ) ELSE 1 END
    ORDER BY m.time_created, m.id
"""
STAMP = """
    SELECT time_updated,
        (SELECT count(*) || ' ' || total(time_updated) FROM message WHERE session_id = s.id),
        (SELECT count(*) || ' ' || total(time_updated) FROM part WHERE session_id = s.id),
        CASE WHEN (SELECT min(time_created) FROM message WHERE session_id = s.id) < s.time_created
        THEN (SELECT count(*) FROM session WHERE time_created < s.time_created) END
    FROM session s WHERE id = ?
"""
# A message and its parts, as one JSON row.
MESSAGE = """
    SELECT CAST('{"id":' || json_quote(m.id) || ',"info":' || m.data || ',"parts":[' || coalesce((
        SELECT group_concat(data) FROM (SELECT data FROM part WHERE message_id = m.id ORDER BY id)
    ), '') || ']}' AS BLOB) FROM message m WHERE m.id = ?
"""


def connect(path: Path) -> "closing[sqlite3.Connection]":
    """Read-only. With no journal beside it nobody is writing, and `immutable` avoids creating one."""
    path = path.resolve()
    is_in_use = any(Path(f"{path}-{ending}").exists() for ending in ("wal", "journal"))
    uri = f"{path.as_uri()}?mode=ro&immutable={int(not is_in_use)}"
    connection = sqlite3.connect(uri, uri=True, timeout=BUSY_SECONDS)
    connection.text_factory = lambda text: text.decode(errors="replace")
    return closing(connection)


def query(path: Path, sql: str, *values: object) -> list[Any]:
    """No rows while the database cannot be read."""
    try:
        with connect(path) as connection:
            return connection.execute(sql, values).fetchall()
    except sqlite3.Error:
        return []


def session_stamp(key: TranscriptKey) -> object:
    return next(iter(query(key.path, STAMP, key.part)), None)


class DatabaseSource:
    """One session's messages, each read again when it changes. A record's position is its number.

    No connection stays open, so opencode is never kept from folding its journal into the database.
    """

    is_torn = False

    def __init__(self, key: TranscriptKey, reader: RowReader, metadata: Metadata) -> None:
        self._key, self._reader = key, reader
        self._unsent: list[tuple[int, Event]] = [(0, metadata)]
        self._stamp: object = None
        self._versions: dict[object, object] = {}
        self._unread: deque[tuple[int, object]] = deque()

    @property
    def progress(self) -> tuple[int, int]:
        typical_size = 4096
        total = len(self._versions) + 1
        return (total - len(self._unread) - len(self._unsent)) * typical_size, total * typical_size

    def has_more(self) -> bool:
        return bool(self._unread or self._unsent) or session_stamp(self._key) not in (self._stamp, None)

    def read(self) -> list[tuple[int, Event]]:
        events, self._unsent = self._unsent, []
        try:
            with connect(self._key.path) as connection:
                if not self._unread:
                    self._find_changes(connection)
                for _ in range(min(len(self._unread), MESSAGES_PER_READ)):
                    position, id = self._unread.popleft()
                    for (row,) in connection.execute(MESSAGE, (id,)).fetchall():
                        events += [(position, event) for event in self._reader.read(row or b"")]
        except sqlite3.Error:
            if self._key.path.exists():
                events.append((len(self._versions), Unreadable()))
            for _, id in self._unread:  # they are tried again at the next change
                del self._versions[id]
            self._unread.clear()
        return events

    def close(self) -> None:
        pass

    def _find_changes(self, connection: sqlite3.Connection) -> None:
        self._stamp = connection.execute(STAMP, (self._key.part,)).fetchone()
        messages = connection.execute(OWN_MESSAGES, (self._key.part,)).fetchall()
        for position, (id, *version) in enumerate(messages):
            if self._versions.get(id) != version:
                self._versions[id] = version
                self._unread.append((position, id))
