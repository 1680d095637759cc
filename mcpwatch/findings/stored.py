"""The records of the stored sessions. Those of finished sessions are cached, since working out a bill takes time."""

from collections.abc import Iterator

from mcpwatch.clients.transcript import TranscriptKey
from mcpwatch.findings.evidence import SessionRecord
from mcpwatch.findings.record import record_of
from mcpwatch.metrics.prices import package_stamp
from mcpwatch.model import State
from mcpwatch.sessions.cache import without_payloads
from mcpwatch.sessions.discovery import keys_of
from mcpwatch.sessions.loader import SessionLoader
from mcpwatch.sessions.matching import SessionFiles
from mcpwatch.sessions.stamps import code_stamp, file_stamp, labels_path
from mcpwatch.sessions.store import SessionStore, is_wanted

_RECORD_CODE = tuple(f"findings/{name}.py" for name in ("record", "evidence", "costs", "session_tools"))


def recent_records(store: SessionStore, since: float) -> Iterator[SessionRecord]:
    """A record for each session that `store.recent` gives."""
    unused: dict[TranscriptKey, list[SessionRecord]] = {}  # one list for all the files that are read together
    for ref in store.refs():
        if ref.active < since:
            break
        if ref.key not in unused and (files := store.catalog.files_of(ref)):
            unused |= dict.fromkeys(keys_of(files), _records_in(store, files))
        records = unused.get(ref.key, [])
        for record in [each for each in records if is_wanted(ref, each.session)]:
            records.remove(record)
            yield record


def _records_in(store: SessionStore, files: SessionFiles) -> list[SessionRecord]:
    recordings = {file.path for file in files.recordings}
    labels = [
        file_stamp(labels_path(str(key.path), key.part, key.path in recordings, store.folder))
        for key in keys_of(files)
    ]
    entry = store.cache_entry(files)
    assert entry
    entry = entry.derived(
        "records", (labels, store.config.prices, package_stamp(), code_stamp(*_RECORD_CODE))
    )
    if (records := entry.read(list[SessionRecord])) is None:
        sessions = SessionLoader(store, lambda: files).load()
        records = [record_of(without_payloads(session), store.config) for session in sessions]
        if not any(session.state is State.LIVE for session in sessions):
            entry.write(records)
    return records
