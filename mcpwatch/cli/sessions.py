"""mcpwatch sessions"""

import json
from itertools import islice
from pathlib import Path

import click

from mcpwatch.cli.options import folder_option, json_option, open_library, tokenizer_option

OTHER_COLUMNS = 60  # characters


@click.command()
@click.option("--limit", "-n", type=click.IntRange(1), default=20, show_default=True, help="List this many.")
@click.option("--all", "everything", is_flag=True, help="List them all.")
@json_option
@tokenizer_option
@folder_option
def sessions(limit: int, everything: bool, as_json: bool, tokenizer: str | None, folder: Path) -> None:
    """List recordings and agent transcripts, newest first."""
    from mcpwatch.analysis.figures import figures_of
    from mcpwatch.analysis.summary import summarize
    from mcpwatch.outputs.notes import labels_of, project_of
    from mcpwatch.outputs.terminal import console, table
    from mcpwatch.outputs.text import UNKNOWN, date_and_time, number, one_line, percent

    library = open_library(folder, tokenizer)
    found = map(figures_of, islice(library.recent(), None if everything else limit))
    if as_json:
        rows = [{key: value for key, value in summarize(each).items() if key != "tools"} for each in found]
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
    for figures in found:
        session = figures.session
        state = session.state.value if session.state != "complete" else ""
        what = (state, labels_of(session), project_of(session), session.client)
        listing.add_row(
            one_line(session.id if session.has_recording else session.id[:18]),
            date_and_time(session.started)[5:] if session.timed else UNKNOWN,
            one_line(" · ".join(filter(None, what))),
            number(figures.calls.calls),
            number(figures.calls.tokens),
            percent(figures.first_attempt_success),
        )
    if not listing.row_count:
        click.echo(
            "No sessions yet. Run `mcpwatch wrap` to record your client's servers, or `mcpwatch demo`."
        )
        return
    listing.caption, listing.caption_justify = f"MCP tool calls; tokens: {library.tokenizer}", "left"
    terminal.print(listing)
