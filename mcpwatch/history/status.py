"""One line about a session that may be running, quickly enough for a status line."""

from pathlib import Path

from mcpwatch.clients.registry import client_of
from mcpwatch.clients.rows import file_stamp
from mcpwatch.clients.transcript import TranscriptKey
from mcpwatch.files import modified
from mcpwatch.history.columns import amount
from mcpwatch.jsontext import Json
from mcpwatch.metrics.session import Metrics
from mcpwatch.model import Session
from mcpwatch.sessions.checkpoint import Checkpoint, Reading
from mcpwatch.sessions.discovery import SessionRef, keys_of
from mcpwatch.sessions.loader import SessionLoader
from mcpwatch.sessions.matching import SessionFiles
from mcpwatch.sessions.store import RollupStore, is_wanted
from mcpwatch.text import counted, percent, short_number

# Loading the tokenizer takes longer than all the rest. So until the files have grown by this share, the
# bill sizes their newest texts by bytes, as it does on a screen that is still counting.
UNCOUNTED_SHARE = 0.02


def current_session(store: RollupStore, ref: SessionRef) -> Session | None:
    checkpoint = Checkpoint(store, ref.key)
    reading, files = checkpoint.load(), None
    # A process may have gone on to a new transcript, which only matching would find.
    if reading and ref.transcript and reading.recordings_changed == checkpoint.recordings_changed:
        known = _with_new_subagents(reading.files)
        files = known if _grew_little(reading, known) else None
    is_quick = files is not None
    if (files := files or store.catalog.files_of(ref)) is None:
        return None
    merger = checkpoint.merger_for(files, reading)
    is_quick &= reading is not None and merger is reading.merger
    merger.measurer.counter.is_paused = is_quick
    loader = SessionLoader(store, lambda: files, lambda session: is_wanted(ref, session), merger=merger)
    loader.load()
    if not is_quick:
        checkpoint.save(files, merger)
    return loader.session


def _with_new_subagents(files: SessionFiles) -> SessionFiles:
    known = {each.key for each in files.transcripts}
    mains = (each for each in files.transcripts if not each.is_subagent)
    new = [each for main in mains for each in client_of(main.client).subagents(main) if each.key not in known]
    return files._replace(transcripts=[*files.transcripts, *new])


def _grew_little(reading: Reading, files: SessionFiles) -> bool:
    keys = keys_of(files)
    if any(key.part for key in keys):  # a database's size says nothing of one session
        return False
    size = sum((file_stamp(key.path) or (0, 0))[0] for key in keys)
    return size <= sum(before for before, _ in reading.sizes.values()) * (1 + UNCOUNTED_SHARE)


def ref_to(transcript: Path) -> SessionRef:
    """Without opening it, or any other file."""
    return SessionRef(modified(transcript), [], TranscriptKey(transcript))


def status_line(metrics: Metrics | None) -> str:
    if metrics is None:
        return "no session yet"
    bill, stats = metrics.bill, metrics.stats
    if bill is None:
        parts = [counted(stats.calls, "MCP call")]
    else:
        total = amount(bill.total) if bill.cost_source else f"{short_number(bill.total.tokens)} tokens"
        parts = [total, f"MCP {'≥' if bill.is_mcp_partial else '~'}{percent(bill.mcp_share)}"]
    return " · ".join([*parts, f"first attempt {percent(metrics.first_attempt_success)}"])


def status_data(metrics: Metrics | None) -> Json:
    bill = metrics.bill if metrics else None
    return {
        "session": metrics.session.id if metrics else None,
        "tokens": bill.total.tokens if bill else None,
        "cost": bill.total.cost if bill else None,
        "mcp_share": bill.mcp_share if bill else None,
        "calls": metrics.stats.calls if metrics else None,
        "first_attempt_success": metrics.first_attempt_success if metrics else None,
    }
