"""mcpwatch export"""

import re
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mcpwatch.cli.options import folder_option, open_store, paths_argument, tokenizer_option
from mcpwatch.cli.signals import treat_termination_as_ctrl_c
from mcpwatch.errors import UserError
from mcpwatch.overwrite import CALLS, FileKind, check_overwrite
from mcpwatch.recording.format import SUFFIX
from mcpwatch.text import counted

if TYPE_CHECKING:
    from mcpwatch.model import Session
    from mcpwatch.redact.redactor import Redactor
    from mcpwatch.sessions.store import SessionStore

FORMATS = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", SUFFIX: "recording"}
READ_FIRST = "It holds arguments and results: read it before you share it."

say = partial(click.echo, err=True)


def regular_expression(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise click.BadParameter(f"{text!r} is not a regular expression: {error}.") from error


@click.command()
@paths_argument
@click.option("--output", "-o", type=click.Path(path_type=Path), help="Write here. Default: stdout.")
@click.option(
    "--format",
    "kind",
    type=click.Choice(["csv", "jsonl", "recording"], case_sensitive=False),
    help="Default: by the output's extension, or csv on stdout.",
)
@click.option(
    "--payloads/--no-payloads",
    help="Include arguments and results, masked. A recording needs this. Default: leave them out.",
)
@click.option(
    "--redact-key", "keys", multiple=True, metavar="NAME", help="Also hide the values of this field."
)
@click.option(
    "--redact-pattern",
    "patterns",
    multiple=True,
    type=regular_expression,
    metavar="REGEX",
    help="Also hide text that matches this.",
)
@click.option("--no-redact", is_flag=True, help="Do not mask secrets.")
@click.option("--otlp", "url", metavar="URL", help="Send a span per call to this OTLP/HTTP collector.")
@click.option("--follow", is_flag=True, help="With --otlp, go on sending calls as they finish.")
@tokenizer_option
@folder_option
def export(
    paths: tuple[str, ...],
    output: Path | None,
    kind: str | None,
    payloads: bool,
    keys: tuple[str, ...],
    patterns: tuple[re.Pattern[str], ...],
    no_redact: bool,
    url: str | None,
    follow: bool,
    tokenizer: str | None,
    folder: Path,
) -> None:
    """Write calls as CSV or JSON Lines, copy a recording to share, or send spans.

    Arguments and results are left out unless you give --payloads, since masking cannot know every secret.

    A PATH is a recording, an agent transcript, a folder of them, a session id or a runs CSV. With none,
    the latest session is used.
    """
    from mcpwatch.compare.arms import load_sessions
    from mcpwatch.export.recording import check_line_lengths
    from mcpwatch.redact.redactor import Redactor
    from mcpwatch.report.notes import unreadable_note

    if no_redact and (keys or patterns):
        raise click.UsageError("--no-redact cannot go with --redact-key or --redact-pattern.")
    if url is not None and (output or kind):
        raise click.UsageError("--otlp writes no file, so it cannot go with --output or --format.")
    if url is not None and payloads:
        raise click.UsageError("Spans never hold arguments or results, so --otlp cannot go with --payloads.")
    if follow and url is None:
        raise click.UsageError("--follow needs --otlp.")
    redactor = None if no_redact else Redactor(keys, patterns)
    store = open_store(folder, tokenizer)
    if url is not None:
        _send(store, paths, url, follow, redactor)
        return
    output = None if output == Path("-") else output
    kind = kind or (FORMATS.get(output.suffix.lower()) if output else "csv")
    if kind is None:
        raise click.UsageError(f"{output} does not end in .csv, .jsonl or {SUFFIX}. Choose with --format.")
    if kind == "recording" and not payloads:
        raise click.UsageError(
            "A recording holds every argument and result, and masking cannot know every secret. "
            "Add --payloads to export it all the same, or export csv or jsonl, which leave them out."
        )
    sessions = load_sessions(store, paths)
    if note := unreadable_note(sessions):
        say(note)
    if payloads:
        for path in {file.path for session in sessions for file in session.files if not file.client}:
            check_line_lengths(Path(path))
    try:
        if kind == "recording":
            _write_recordings(store, sessions, output, redactor)
        else:
            _write_calls(sessions, kind, payloads, output, redactor)
    except MemoryError:
        raise UserError(
            "There is not enough memory to export these payloads. Export csv or jsonl without --payloads."
        ) from None


def _write_calls(
    sessions: "list[Session]", kind: str, payloads: bool, output: Path | None, redactor: "Redactor | None"
) -> None:
    from mcpwatch.export.calls import call_rows, csv_lines, json_lines

    _check_output(output, CALLS, sessions)
    rows = call_rows(sessions, payloads, redactor)
    _write(csv_lines(rows, payloads) if kind == "csv" else json_lines(rows), output)
    if output:
        calls = counted(sum(len(session.calls) for session in sessions), "call")
        say(f"Wrote {calls} to {output}. {READ_FIRST if payloads else 'Arguments and results are left out.'}")


def _write_recordings(
    store: "SessionStore", sessions: "list[Session]", output: Path | None, redactor: "Redactor | None"
) -> None:
    from mcpwatch.export.recording import recording_lines, shared_recordings

    recordings = shared_recordings(store, sessions)
    folder = output if output and (output.is_dir() or output.suffix.lower() != SUFFIX) else None
    if len(recordings) > 1 and not folder:
        raise UserError(
            f"There are {len(recordings)} recordings, one for each server started. "
            "Name a folder for them: --format recording -o FOLDER."
        )
    if folder and folder.is_file():
        raise UserError(f"{folder} is a file. Name a folder, or a file that ends in {SUFFIX}.")
    targets = [(recording, folder / recording.path.name if folder else output) for recording in recordings]
    for recording, target in targets:
        _check_output(target, recording.earlier_copy(), sessions)
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    for recording, target in targets:
        _write(recording_lines(recording, redactor), target)
    if output:
        say(f"Wrote {counted(len(recordings), 'recording')} to {output}. {READ_FIRST}")


def _check_output(output: Path | None, kind: FileKind, sessions: "list[Session]") -> None:
    if output and output.exists():
        if any(output.samefile(file.path) for session in sessions for file in session.files):
            raise UserError(f"{output} is what is being exported. Choose another place.")
        check_overwrite(output, kind)


def _write(lines: Iterator[bytes], output: Path | None) -> None:
    from mcpwatch.files import write_atomically

    if output:
        write_atomically(output, b"".join(lines), new_mode=0o600)
    else:
        sys.stdout.buffer.writelines(lines)
        sys.stdout.buffer.flush()


def _send(
    store: "SessionStore", paths: tuple[str, ...], url: str, follow: bool, redactor: "Redactor | None"
) -> None:
    try:
        from mcpwatch.export import otlp
    except ImportError as error:
        raise UserError(
            "--otlp needs the OpenTelemetry SDK: in mcpwatch's clone, run pip install '.[otlp]'."
        ) from error

    from mcpwatch.compare.arms import load_sessions

    sender = otlp.Sender(url, redactor)
    if follow:
        treat_termination_as_ctrl_c()
        say("Sending calls as they finish. Press Ctrl+C to stop.")
        otlp.follow(store, paths, sender, say)
    else:
        for session in load_sessions(store, paths):
            sender.send(session)
    say(sender.summary)
