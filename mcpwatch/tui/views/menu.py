"""Where the menu's tokens go: by server, by tool and by part; and what changed, and when."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mcpwatch.metrics.context import INSTRUCTIONS, NAMES, menu_sizes
from mcpwatch.metrics.menu import MenuChange, menu_changes
from mcpwatch.metrics.session import Metrics
from mcpwatch.model import Charge, ToolKey
from mcpwatch.text import UNKNOWN, clock, counted, money, number, short_number
from mcpwatch.tui.base import app_of
from mcpwatch.tui.definitions import describe_definition
from mcpwatch.tui.document import Document
from mcpwatch.tui.drawing import Cell, Line, bar
from mcpwatch.tui.views.view import View
from mcpwatch.tui.widgets.page import Block, Prose
from mcpwatch.tui.widgets.rows import Column


class _Row(NamedTuple):
    """A heading has only a name."""

    name: Cell
    in_context: int | None = None
    listed: int | None = None
    billed: Charge | None = None
    note: Cell = ""
    tool: ToolKey | None = None
    change: MenuChange | None = None

    @property
    def rank(self) -> tuple[int, int]:
        return -(self.in_context or 0), -(self.listed or 0)


def _section(title: str) -> list[_Row]:
    return [_Row(""), _Row((title, "bold"))]


def change_words(change: MenuChange) -> list[str]:
    named = (("added", change.added), ("removed", change.removed), ("changed", change.altered))
    words = [f"{verb} {', '.join(names)}" for verb, names in named if names]
    return [*words, "reordered"] if change.reordered else words


def _rows(metrics: Metrics) -> Iterator[_Row]:
    menu, bill = metrics.menu, metrics.bill
    sizes, listed = menu_sizes(menu.shown) if menu.shown else {}, menu.definition_tokens
    is_known = menu.in_context is not None
    shares = {share.key: share for share in bill.shares if share.call is None} if bill else {}
    keys = list({**listed, **sizes})
    if not keys:
        return

    def row(name: Cell, own: list[ToolKey], listed_tokens: int | None, note: Cell) -> _Row:
        found = [sizes.get(key, 0 if is_known else None) for key in own]
        in_context = None if None in found else sum(filter(None, found))
        is_billed = bill and (in_context is not None or any(key in shares for key in own))
        billed = bill.sum(shares[key] for key in own if key in shares) if bill and is_billed else None
        return _Row(name, in_context, listed_tokens, billed, note)

    yield _Row(("By server", "bold"))
    servers = []
    for server in dict.fromkeys(server for server, _ in keys):
        listing = menu.listings.get(server)
        note: Cell = ""
        if listing:
            note = (
                (counted(len(listing.tools), "tool"), "muted")
                if listing.complete
                else ("incomplete", "warning")
            )
        own = [key for key in {**dict.fromkeys(keys), **shares} if key[0] == server]
        servers.append(row(server, own, listing.count.tokens if listing else None, note))
    yield from sorted(servers, key=lambda each: each.rank)
    if changes := menu_changes(metrics.session.servers, metrics.timestamp):
        yield from _section("Changes")
        for change in changes:
            when: Line = [
                (f"{clock(change.time)} ", "muted"),
                (f"{change.server}: {'; '.join(change_words(change))}", ""),
            ]
            yield _Row(when, note=f"{change.tokens:+,} tokens", change=change)
    yield from _section("By tool")
    tools = []
    for key in keys:
        if key[1] in (NAMES, INSTRUCTIONS):
            tools.append(row([(f"{key[0]} ", "muted"), (key[1], "")], [key], None, ""))
        else:
            note = "" if key in metrics.called else ("never called", "warning")
            tools.append(
                row([(f"{key[0]}.", "muted"), (key[1], "")], [key], listed.get(key), note)._replace(tool=key)
            )
    yield from sorted(tools, key=lambda each: each.rank)
    if menu.by_part:
        yield from _section("Listed, by part")
        yield from (_Row(part, listed=tokens) for part, tokens in menu.by_part.items())


class MenuView(View):
    """Servers and tools, ranked by what the model is shown of them."""

    TITLE = "Menu"
    COLUMNS = (
        Column("sizes in tokens", share=3),
        Column("in context", 10, right=True),
        Column("listed", 7, right=True),
        Column("billed", 7, right=True),
        Column("cost", 7, right=True, min_table_width=72),
        Column(" ", min_table_width=100),
        Column("  ", 13),
    )
    _rows: Sequence[_Row] = ()
    _basis: object = None
    _largest = 1

    def fill(self) -> None:
        metrics, menu = self.metrics, self.metrics.menu
        basis = (menu.listings, menu.tokens, len(metrics.called), menu.shown, menu.in_context, metrics.bill)
        if basis != self._basis:
            self._basis, self._rows = basis, list(_rows(metrics))
            self._largest = max(map(self._bar_size, self._rows), default=0) or 1
        self.rows.columns = [
            each for each in self.COLUMNS if metrics.bill or each.title not in ("billed", "cost")
        ]
        self.rows.empty = "No menu has been listed so far."
        self.rows.show(len(self._rows))

    def _bar_size(self, row: _Row) -> int:
        return (row.listed if self.metrics.menu.shown is None else row.in_context) or 0

    def cells(self, row: int) -> Sequence[Cell]:
        own = self._rows[row]
        billed = [short_number(own.billed.tokens), money(own.billed.cost)] if own.billed else [UNKNOWN] * 2
        figures = [number(own.in_context), number(own.listed), *(billed if self.metrics.bill else ())]
        if not (own.tool or own.billed or own.in_context or own.note):  # a heading, or a part of the listing
            figures = ["" if figure == UNKNOWN else figure for figure in figures]
        elif own.change:
            figures = [""] * len(figures)
        drawn = bar(self._bar_size(own) / self._largest, self.rows.width_of(" "))
        return own.name, *figures, (drawn, "accent"), own.note

    def document(self, row: int) -> Document:
        metrics, chosen, mask = self.metrics, self._rows[row], app_of(self).masked
        if key := chosen.tool:
            return Document(
                ".".join(key),
                lambda limit: describe_definition(metrics, self.payloads, *key, mask, limit)[1:],
                chosen.listed,
            )
        if change := chosen.change:
            return Document(
                f"{change.server} at {clock(change.time)}", lambda _: [*map(Prose, change_words(change))]
            )
        return self.default_document()

    def default_document(self) -> Document:
        blocks = _overview(self.metrics)
        return Document("Size of the menu, in tokens", lambda _: blocks, blocks)


def _overview(metrics: Metrics) -> list[Block]:
    menu, shown = metrics.menu, metrics.menu.shown
    how = "unknown; it needs a transcript, or a client that mcpwatch knows"
    if shown:
        how = "what the model is shown, " + (
            "estimated from what this client does" if shown.estimated else "from the transcript"
        )
        how += (
            f"; {counted(len(shown.loaded), 'tool')} loaded, {shown.deferred:,} by name only until searched for"
            if shown.deferral
            else ""
        )
    facts = [
        ("In context", menu.in_context, how),
        (
            "Listed",
            menu.tokens,
            f"all the definitions that the servers list, in {metrics.session.tokenizer} tokens",
        ),
        (
            "Instructions",
            menu.instructions,
            "the servers' own text for the model. It is not in the two sizes above, but is in each server's row",
        ),
    ]
    if menu.claude:
        source = (
            "estimated; Python 3.12 or later counts them" if menu.claude.estimated else "counted with ctok"
        )
        facts += [
            ("Claude, in context", menu.claude.in_context, f"in Claude's own tokens, {source}"),
            ("Claude, listed", menu.claude.offered, ""),
        ]
    facts.append(("On the wire, bytes", menu.wire_size, ""))
    blocks: list[Block] = [[(f"{name:<19}", ""), (f"{number(size):>9}", "bold")] for name, size, _ in facts]
    blocks.append([])
    blocks += [Prose(f"{name}: {note}.", "muted") for name, _, note in facts if note]
    return [
        *blocks,
        Prose(
            "A tool's listed size is its name, description and schema. In context it also has its JSON keys and "
            "punctuation. Listed, those are the remainder at the foot of the table.",
            "muted",
        ),
    ]
