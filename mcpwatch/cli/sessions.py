"""mcpwatch sessions"""

import json
from itertools import islice
from pathlib import Path

import click

from mcpwatch.cli.options import folder_option, json_option, open_store, tokenizer_option

OTHER_COLUMNS = 60  # characters


@click.command()
@click.option("--limit", "-n", type=click.IntRange(1), default=20, show_default=True, help="List this many.")
@click.option("--all", "everything", is_flag=True, help="List them all.")
@json_option
@tokenizer_option
@folder_option
def sessions(limit: int, everything: bool, as_json: bool, tokenizer: str | None, folder: Path) -> None:
    """List recordings and agent transcripts, newest first."""
    from mcpwatch.metrics.session import metrics_of
    from mcpwatch.metrics.summary import summarize
    from mcpwatch.report.notes import labels_of, project_of
    from mcpwatch.terminal import console, table
    from mcpwatch.text import UNKNOWN, date_and_time, number, one_line, percent

    store = open_store(folder, tokenizer)
    found = map(metrics_of, islice(store.recent(), None if everything else limit))
    if as_json:
        rows = [
            {key: value for key, value in summarize(each).as_json().items() if key != "tools"}
            for each in found
        ]
        click.echo(json.dumps({"format": 1, "sessions": rows}, indent=1))
        return
    listing = table("Session", "started", "what", "calls", "tokens", "first", left=3)
    terminal = console()
    for column in listing.columns:
        column.no_wrap = True
    listing.columns[2].overflow, listing.columns[2].max_width = (
        "ellipsis",
        max(12, terminal.width - OTHER_COLUMNS),
    )
    for metrics in found:
        session = metrics.session
        state = session.state.value if session.state != "complete" else ""
        what = (state, labels_of(session), project_of(session), session.client)
        listing.add_row(
            one_line(session.id if session.has_recording else session.id[:18]),
            date_and_time(session.started)[5:] if session.timed else UNKNOWN,
            one_line(" · ".join(filter(None, what))),
            number(metrics.stats.calls),
            number(metrics.stats.tokens),
            percent(metrics.first_attempt_success),
        )
    if not listing.row_count:
        click.echo(
            "No sessions yet. Run `mcpwatch wrap` to record your client's servers, or `mcpwatch demo`."
        )
        return
    listing.caption, listing.caption_justify = f"MCP tool calls; tokens: {store.tokenizer}", "left"
    terminal.print(listing)
