"""mcpwatch prune."""

import contextlib
import time
from pathlib import Path

import click

from mcpwatch.cli.dialogue import confirm, say
from mcpwatch.cli.history_options import updated_history
from mcpwatch.cli.options import age_in_seconds, folder_option, yes_option
from mcpwatch.errors import UserError
from mcpwatch.files import short_path
from mcpwatch.recording import format
from mcpwatch.recording.liveness import is_live
from mcpwatch.text import counted, date_and_time, size

LISTED = 10
# By name, since --dir may be a folder whose `cache` belongs to something else.
CACHE_FILES = ("cache/*.sessions", "cache/claude-*.counts", "cache/prices-*.json", "cache/*.checkpoint")


@click.command()
@click.option(
    "--older-than",
    "age",
    required=True,
    metavar="AGE",
    type=age_in_seconds,
    help="The time since a recording was last written: 90m, 12h, 30d, 8w.",
)
@click.option(
    "--history",
    is_flag=True,
    help="Also delete the sessions of that age from the history. It cannot be undone.",
)
@click.option("--dry-run", is_flag=True, help="List what would be deleted, and delete nothing.")
@yes_option
@folder_option
def prune(age: float, history: bool, dry_run: bool, yes: bool, folder: Path) -> None:
    """Delete old recordings, with their labels, and old cache entries.

    A session is deleted whole or not at all, so one that is live or was active lately keeps all its recordings.
    Its figures stay in the history. Backups, logins and clients' transcripts are never deleted.
    """
    cutoff = time.time() - age
    _prune_files(folder, cutoff, dry_run, yes, needs_figures=not history)
    if history:
        _prune_history(folder, cutoff, dry_run, yes)


def _prune_history(folder: Path, cutoff: float, dry_run: bool, yes: bool) -> None:
    from mcpwatch.history.query import count_ended_before
    from mcpwatch.history.writer import forget_before

    history = updated_history(folder)
    count = history.ask(lambda db: count_ended_before(db, cutoff))
    summary = f"the figures of {counted(count, 'session')} that ended before {date_and_time(cutoff)}"
    if not count:
        say("No session in the history is that old.")
    elif dry_run:
        say(f"Would delete {summary}.")
    elif yes or confirm(f"Delete {summary}? They will not be counted again."):
        history.index.run(lambda db: forget_before(db, cutoff))
        if history.index.is_in_memory:
            raise UserError("The history could not be changed.")
        say(f"Deleted {summary}.")
    else:
        say("The history was left as it is.")


def _save_figures(folder: Path) -> set[Path]:
    """Bring the history up to date. Returns the files whose figures could not be saved in it."""
    history = updated_history(folder)
    history.index.flush()
    return history.unsaved


def _prune_files(folder: Path, cutoff: float, dry_run: bool, yes: bool, needs_figures: bool) -> None:
    old = _older(folder, f"{format.SUBFOLDER}/*{format.SUFFIX}", cutoff)
    recordings = _whole_sessions(folder, cutoff) if old else []
    cached = [path for pattern in CACHE_FILES for path in _older(folder, pattern, cutoff)]
    if len(old) > len(recordings):
        say(f"Keeping {counted(len(old) - len(recordings), 'old recording')} of live or recent sessions.")
    if not (recordings or cached):
        say(f"Nothing to delete in {short_path(folder)}.")
        return

    for path in recordings if dry_run else recordings[:LISTED]:
        written = date_and_time(path.stat().st_mtime)
        say(f"  {written}  {size(path.stat().st_size):>8}  {path.name}")
    if not dry_run and len(recordings) > LISTED:
        say(f"  and {len(recordings) - LISTED:,} more; --dry-run lists them all", "dim")
    summary = _summary(recordings, cached)
    if dry_run:
        say(f"Would delete {summary}.")
    elif yes or confirm(f"Delete {summary}?"):
        # The question may have been on the screen for a long time.
        recordings = sorted(set(recordings).intersection(_whole_sessions(folder, cutoff)))
        unsaved = _save_figures(folder).intersection(recordings) if recordings else set()
        if unsaved and needs_figures:
            say(
                f"Keeping {counted(len(unsaved), 'recording')} whose figures could not be saved in the history. "
                "With --history they are deleted all the same."
            )
            recordings = [path for path in recordings if path not in unsaved]
        summary = _summary(recordings, cached)
        for path in (*recordings, *(path.with_suffix(format.LABELS_SUFFIX) for path in recordings), *cached):
            path.unlink(missing_ok=True)
        say(f"Deleted {summary}.")
    else:
        say("Nothing was deleted.")


def _whole_sessions(folder: Path, cutoff: float) -> list[Path]:
    """The old recordings and Python API transcripts, less those that share a session with a file in use."""
    from mcpwatch.clients.own_agent.profile import stored_transcripts
    from mcpwatch.clients.registry import client_of
    from mcpwatch.sessions.discovery import Catalog, process_refs

    old = {
        path for path in _older(folder, f"{format.SUBFOLDER}/*{format.SUFFIX}", cutoff) if not is_live(path)
    }
    own = {key.path for key, written in stored_transcripts(folder) if written < cutoff}
    catalog = Catalog(folder)
    for ref in process_refs(catalog.stored):
        if any(file.path in old for file in ref.recordings) and (files := catalog.files_of(ref)):
            paths = {file.path for file in files.recordings}
            is_resumed = any(client_of(each.client).last_active(each) >= cutoff for each in files.transcripts)
            if is_resumed or not paths <= old:
                old -= paths
                own -= {each.key.path for each in files.transcripts}
    return sorted(old | own)


def _older(folder: Path, pattern: str, cutoff: float) -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if _is_older(path, cutoff))


def _is_older(path: Path, cutoff: float) -> bool:
    return path.is_file() and path.stat().st_mtime < cutoff


def _summary(recordings: list[Path], cached: list[Path]) -> str:
    total = 0
    for path in (*recordings, *cached):
        with contextlib.suppress(FileNotFoundError):
            total += path.lstat().st_size
    cache = f" and {counted(len(cached), 'cache file')}" if cached else ""
    return f"{counted(len(recordings), 'recording')}{cache} ({size(total)})"
