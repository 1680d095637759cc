"""mcpwatch sessions"""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mcpwatch.cli.options import folder_option, json_option, open_store, tokenizer_option

if TYPE_CHECKING:
    from mcpwatch.model import Session
    from mcpwatch.sessions.store import SessionStore

OTHER_COLUMNS = 72  # characters
NARROW = 100  # a narrower terminal goes without the tokens, to leave room for the prompt


@click.command()
@click.option("--limit", "-n", type=click.IntRange(1), default=20, show_default=True, help="List this many.")
@click.option("--all", "everything", is_flag=True, help="List them all.")
@click.option(
    "--filter",
    "words",
    metavar="WORDS",
    help="Only those with these words in the project, first prompt, client or id.",
)
@json_option
@tokenizer_option
@folder_option
def sessions(
    limit: int, everything: bool, words: str | None, as_json: bool, tokenizer: str | None, folder: Path
) -> None:
    """List recordings and agent transcripts, newest first."""
    from mcpwatch.history.columns import amount
    from mcpwatch.metrics.session import metrics_of
    from mcpwatch.metrics.summarize import summarize
    from mcpwatch.report.notes import labels_of, project_of
    from mcpwatch.terminal import console, table
    from mcpwatch.text import UNKNOWN, date_and_time, number, one_line, percent

    store = open_store(folder, tokenizer)
    listed = _matching(store, words) if words else store.recent()
    found = map(metrics_of, islice(listed, None if everything else limit))
    if as_json:
        rows = [
            {key: value for key, value in summarize(each).as_json().items() if key != "tools"}
            for each in found
        ]
        click.echo(json.dumps({"format": 1, "sessions": rows}, indent=1))
        return
    terminal = console()
    is_narrow = terminal.width < NARROW
    listing = table(
        "Session",
        "started",
        "about",
        "cost",
        "calls",
        *(() if is_narrow else ["call size"]),
        "1st attempt",
        left=3,
    )
    for column in listing.columns:
        column.no_wrap = True
    listing.columns[2].overflow = "ellipsis"
    listing.columns[2].max_width = max(12, terminal.width - OTHER_COLUMNS + (8 if is_narrow else 0))
    for metrics in found:
        session = metrics.session
        state = session.state.value if session.state != "complete" else ""
        what = (state, labels_of(session, is_brief=True), project_of(session), session.title, session.client)
        listing.add_row(
            one_line(session.id if session.has_recording else session.id[:18]),
            date_and_time(session.started)[5:] if session.timed else UNKNOWN,
            one_line(" · ".join(filter(None, what))),
            amount(metrics.bill.total if metrics.bill else None),
            number(metrics.stats.calls),
            *(() if is_narrow else [number(metrics.stats.tokens)]),
            percent(metrics.first_attempt_success),
        )
    if not listing.row_count:
        click.echo(
            "No session has these words."
            if words
            else "No sessions yet. Run `mcpwatch wrap` to record your client's servers, or `mcpwatch demo`."
        )
        return
    listing.caption = "Calls are MCP tool calls" + (
        "." if is_narrow else f", and their size is in {store.tokenizer} tokens."
    )
    listing.caption_justify = "left"
    terminal.print(listing)


def _matching(store: "SessionStore", words: str) -> "Iterator[Session]":
    """The index rules most files out, so that they need not be loaded."""
    from mcpwatch.cli.history_options import updated_history
    from mcpwatch.history.query import words_by_file
    from mcpwatch.report.notes import words_of
    from mcpwatch.text import has_words

    known = updated_history(store.folder).ask(words_by_file)
    refs = [
        ref for ref in store.refs() if has_words(known.get((str(ref.key.path), ref.key.part), words), words)
    ]
    return (each for each in store.sessions_in(refs, newest_first=True) if has_words(words_of(each), words))
