"""mcpwatch status"""

import contextlib
import gc
import json
import os
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mcpwatch.cli.options import folder_option, json_option
from mcpwatch.errors import UserError

if TYPE_CHECKING:
    from mcpwatch.sessions.discovery import SessionRef
    from mcpwatch.sessions.store import SessionStore

STDIN_SECONDS = 0.3  # tmux leaves stdin open, and never writes to it


@click.command()
@click.argument("path", required=False, type=click.Path())
@json_option
@folder_option
def status(path: str | None, as_json: bool, folder: Path) -> None:
    """Print one line for a status bar: cost so far, MCP's share of it, and first-attempt success.

    It is about the session in PATH, or the one that Claude Code's JSON on stdin names, or else the latest.
    """
    gc.disable()  # the process is about to end, and nearly all that it makes is in use until then
    from mcpwatch.history.status import current_session, status_data, status_line
    from mcpwatch.metrics.session import metrics_of
    from mcpwatch.sessions.store import RollupStore

    store = RollupStore(folder)
    ref = _named(store, path) if path else _current(store)
    session = current_session(store, ref) if ref else None
    if problem := session is None and next(iter(store.catalog.problems.values()), None):
        raise UserError(problem)
    metrics = metrics_of(session) if session else None
    click.echo(json.dumps(status_data(metrics)) if as_json else status_line(metrics))


def _named(store: "SessionStore", path: str) -> "SessionRef":
    return max(store.find([path]), key=lambda ref: ref.active)


def _current(store: "SessionStore") -> "SessionRef | None":
    from mcpwatch.history.status import ref_to

    if not (text := _piped_text()):
        return next((ref for ref in store.refs() if ref.is_agents_work), None)
    try:
        given = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"The text on stdin is not Claude Code's status-line JSON: {error}.") from error
    transcript = given.get("transcript_path") if isinstance(given, dict) else None
    if not isinstance(transcript, str):
        raise UserError("The JSON on stdin has no transcript_path.")
    path = os.path.abspath(os.path.expanduser(transcript))
    return ref_to(Path(path)) if os.path.isfile(path) else None  # it is only made at the first prompt


def _piped_text() -> bytes:
    """What arrives on stdin at once. A thread reads it, since Windows cannot poll a pipe."""
    chunks: list[bytes] = []

    def read() -> None:
        with contextlib.suppress(OSError):
            while chunk := os.read(0, 1 << 16):
                chunks.append(chunk)

    if sys.stdin and not sys.stdin.isatty():
        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        reader.join(STDIN_SECONDS)
    return b"".join(chunks).strip()
