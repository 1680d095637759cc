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
from mcpwatch.recording.format import SUFFIX
from mcpwatch.text import counted

if TYPE_CHECKING:
    from mcpwatch.model import Session
    from mcpwatch.redact.redactor import Redactor
    from mcpwatch.sessions.store import SessionStore

FORMATS = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", SUFFIX: "recording"}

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
@click.option("--no-payloads", is_flag=True, help="Leave arguments and results out of csv and jsonl.")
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
@click.option("--no-redact", is_flag=True, help="Keep secrets in.")
@click.option("--otlp", "url", metavar="URL", help="Send a span per call to this OTLP/HTTP collector.")
@click.option("--follow", is_flag=True, help="With --otlp, go on sending calls as they finish.")
@tokenizer_option
@folder_option
def export(
    paths: tuple[str, ...],
    output: Path | None,
    kind: str | None,
    no_payloads: bool,
    keys: tuple[str, ...],
    patterns: tuple[re.Pattern[str], ...],
    no_redact: bool,
    url: str | None,
    follow: bool,
    tokenizer: str | None,
    folder: Path,
) -> None:
    """Write calls as CSV or JSON Lines, copy a recording to share, or send spans. Secrets are masked.

    A PATH is a recording, an agent transcript, a folder of them, or a session id. With none, the
    latest session is used.
    """
    from mcpwatch.export.calls import call_rows, csv_lines, json_lines
    from mcpwatch.redact.redactor import Redactor

    if no_redact and (keys or patterns):
        raise click.UsageError("--no-redact cannot go with --redact-key or --redact-pattern.")
    if url is not None and (output or kind):
        raise click.UsageError("--otlp writes no file, so it cannot go with --output or --format.")
    if follow and url is None:
        raise click.UsageError("--follow needs --otlp.")
    redactor = None if no_redact else Redactor(keys, patterns)
    library = open_store(folder, tokenizer)
    if url is not None:
        _send(library, paths, url, follow, redactor)
        return
    output = None if output == Path("-") else output
    kind = kind or (FORMATS.get(output.suffix.lower()) if output else "csv")
    if kind is None:
        raise click.UsageError(f"{output} does not end in .csv, .jsonl or {SUFFIX}. Choose with --format.")
    if kind == "recording" and no_payloads:
        raise click.UsageError("A recording is made of payloads. Use --no-payloads with csv or jsonl.")
    sessions = library.sessions(paths)
    if kind == "recording":
        _share(library, sessions, output, redactor)
        return
    rows = call_rows(sessions, not no_payloads, redactor)
    _write(csv_lines(rows, not no_payloads) if kind == "csv" else json_lines(rows), output, sessions)
    if output:
        say(f"Wrote {counted(sum(len(session.calls) for session in sessions), 'call')} to {output}.")


def _write(lines: Iterator[bytes], output: Path | None, sessions: "list[Session]") -> None:
    from mcpwatch.files import write_atomically

    if output is None:
        sys.stdout.buffer.writelines(lines)
        sys.stdout.buffer.flush()
        return
    if output.exists():
        if not output.is_file():
            raise UserError(f"{output} is not a regular file. Name a file, or leave --output out for stdout.")
        if any(output.samefile(file.path) for session in sessions for file in session.files):
            raise UserError(f"{output} is what is being exported. Choose another place.")
    write_atomically(output, b"".join(lines), new_mode=0o600)


def _share(
    library: "SessionStore", sessions: "list[Session]", output: Path | None, redactor: "Redactor | None"
) -> None:
    from mcpwatch.export.recording import recording_lines, shared_recordings

    recordings = shared_recordings(library, sessions)
    is_folder = output is not None and (output.is_dir() or output.suffix.lower() != SUFFIX)
    if len(recordings) > 1 and not is_folder:
        raise UserError(
            f"There are {len(recordings)} recordings, one for each server started. "
            "Name a folder for them: --format recording -o FOLDER."
        )
    if output and is_folder:
        output.mkdir(parents=True, exist_ok=True)
    for recording in recordings:
        target = output / recording.path.name if output and is_folder else output
        _write(recording_lines(recording, redactor), target, sessions)
    if output:
        say(
            f"Wrote {counted(len(recordings), 'recording')} to {output}. Payloads are in it: read it before you share."
        )


def _send(
    library: "SessionStore", paths: tuple[str, ...], url: str, follow: bool, redactor: "Redactor | None"
) -> None:
    try:
        from mcpwatch.export import otlp
    except ImportError as error:
        raise UserError(
            "--otlp needs the OpenTelemetry SDK: in mcpwatch's clone, run pip install '.[otlp]'."
        ) from error

    sender = otlp.Sender(url, redactor)
    if follow:
        treat_termination_as_ctrl_c()
        say("Sending calls as they finish. Press Ctrl+C to stop.")
        otlp.follow(library, paths, sender, say)
    else:
        for session in library.sessions(paths):
            sender.send(session)
    say(sender.summary)
