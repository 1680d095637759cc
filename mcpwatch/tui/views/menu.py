"""Where the menu's tokens go: by server, by part and by tool; and what changed, and when."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mcpwatch.metrics.menu import MenuChange, menu_changes
from mcpwatch.metrics.session import Metrics
from mcpwatch.model import Tool
from mcpwatch.text import clock, counted, number, percent
from mcpwatch.tui.base import app_of
from mcpwatch.tui.definitions import describe_definition
from mcpwatch.tui.drawing import Cell, Line, bar
from mcpwatch.tui.subject import Subject
from mcpwatch.tui.views.view import View
from mcpwatch.tui.widgets.page import Block, Prose
from mcpwatch.tui.widgets.rows import Column

PART_MARKS = {"names": ("▒", "accent"), "descriptions": ("█", "primary"), "schemas": ("▓", "success")}


class _Row(NamedTuple):
    name: Cell
    tokens: int | None = None
    note: Cell = ""
    mark: tuple[str, str] = ("█", "muted")
    tool: tuple[str, Tool] | None = None
    change: MenuChange | None = None


def _section(title: str) -> list[_Row]:
    return [_Row(""), _Row((title, "bold"))]


def change_words(change: MenuChange) -> list[str]:
    named = (("added", change.added), ("removed", change.removed), ("changed", change.altered))
    return [f"{verb} {', '.join(names)}" for verb, names in named if names] + ["reordered"] * change.reordered


def _rows(metrics: Metrics) -> Iterator[_Row]:
    menu, session = metrics.menu, metrics.session
    loaded = {(each.server, each.tool): each for each in menu.shown.loaded} if menu.shown else {}
    if menu.tokens is None:
        yield from [_Row(("Loaded into context", "bold"))] * bool(loaded)
        yield from (
            _Row(".".join(key), each.count.tokens if each.count else None) for key, each in loaded.items()
        )
        return
    yield _Row(("By server", "bold"))
    for name, listing in sorted(menu.listings.items(), key=lambda item: -(item[1].count.tokens or 0)):
        note = counted(len(listing.tools), "tool") if listing.complete else "incomplete"
        yield _Row(name, listing.count.tokens, (note, "muted" if listing.complete else "warning"))
    if overhead := menu.tokens - sum(listing.count.tokens or 0 for listing in menu.listings.values()):
        yield _Row(("fixed overhead", "muted"), overhead)
    yield from _section("By part")
    for part, tokens in menu.by_part.items():
        yield _Row(part, tokens, mark=PART_MARKS.get(part, ("█", "muted")))
    if changes := menu_changes(session.servers, metrics.timestamp):
        yield from _section("Changes")
        for change in changes:
            words = f"{change.server}: {'; '.join(change_words(change))}"
            when: Line = [(f"{clock(change.time)} ", "muted"), (words, "")]
            yield _Row(when, note=f"{change.tokens:+,} tokens", change=change)
    yield from _section("By tool")
    tools = [(server, tool) for server, listing in menu.listings.items() for tool in listing.tools]
    for server, tool in sorted(tools, key=lambda pair: -pair[1].tokens):
        key = (server, tool.name)
        usage = ("", "") if key in metrics.called else ("never called", "warning")
        if key in loaded and key in metrics.called and menu.shown and menu.shown.deferral:
            usage = ("loaded", "muted")
        yield _Row([(f"{server}.", "muted"), (tool.name, "")], tool.tokens, usage, tool=(server, tool))
    yield _Row(("remainder", "muted"), menu.by_part["remainder"])


class MenuView(View):
    TITLE = "Menu"
    COLUMNS = (
        Column("", share=3),
        Column("tokens", 8, right=True),
        Column("share", 5, right=True),
        Column(" ", share=2),
        Column("  ", 13),
    )
    _rows: Sequence[_Row] = ()
    _basis: object = None
    _largest_tool = 1

    def fill(self) -> None:
        menu = self.metrics.menu
        basis = (menu.listings, menu.tokens, len(self.metrics.called), menu.shown, menu.in_context)
        if basis != self._basis:
            self._basis, self._rows = basis, list(_rows(self.metrics))
            self._largest_tool = max((row.tokens or 0 for row in self._rows if row.tool), default=0) or 1
        self.rows.empty = "No menu has been listed so far."
        self.rows.show(len(self._rows))

    def cells(self, row: int) -> Sequence[Cell]:
        name, tokens, note, (mark, style), tool, _ = self._rows[row]
        if tokens is None:
            return name, "", "", "", note
        total, width = self.metrics.menu.tokens or self.metrics.menu.in_context, self.rows.width_of(" ")
        share = tokens / total if total else None
        drawn: Line = [(bar(share or 0, width).replace("█", mark), style)]
        if tool:
            lengths = (round(part / self._largest_tool * width) for part in tool[1].parts)
            drawn = [
                (mark * length, style)
                for (mark, style), length in zip(PART_MARKS.values(), lengths, strict=True)
            ]
        return name, number(tokens), (percent(share), "muted"), drawn, note

    def subject(self, row: int) -> Subject:
        metrics, chosen, mask = self.metrics, self._rows[row], app_of(self).masked
        if chosen.tool:
            server, tool = chosen.tool
            return Subject(
                f"{server}.{tool.name}",
                lambda limit: describe_definition(metrics, self.payloads, server, tool.name, mask, limit)[1:],
                tool,
            )
        if change := chosen.change:
            return Subject(
                f"{change.server} at {clock(change.time)}", lambda _: [*map(Prose, change_words(change))]
            )
        return self.subject_of_nothing()

    def subject_of_nothing(self) -> Subject:
        blocks = _overview(self.metrics)
        return Subject("Offered and in context", lambda _: blocks, blocks)


def _overview(metrics: Metrics) -> list[Block]:
    menu = metrics.menu
    shown = menu.shown
    how = "needs a transcript, or a client that mcpwatch knows"
    if shown:
        how = "estimated from what this client does" if shown.estimated else "from the transcript"
        how = f"{len(shown.loaded):,} loaded, {shown.deferred:,} deferred; {how}" if shown.deferral else how
    facts = [("Offered", menu.tokens, metrics.session.tokenizer), ("In context", menu.in_context, how)]
    if menu.claude:
        source = "estimated by ratio; Python 3.12 counts it" if menu.claude.estimated else "claude tokenizer"
        facts += [
            ("Claude, offered", menu.claude.offered, source),
            ("Claude, in context", menu.claude.in_context, ""),
        ]
    facts += [
        ("Instructions", menu.instructions, "not part of the menu"),
        ("On the wire", menu.wire_size, "bytes"),
    ]
    blocks: list[Block] = [[(f"{name:<19}", ""), (f"{number(size):>9}", "bold")] for name, size, _ in facts]
    blocks.append([])
    blocks += [Prose(f"{name}: {note}.", "muted") for name, _, note in facts if note]
    return [*blocks, Prose("Remainder: JSON keys, punctuation and any fixed overhead.", "muted")]
