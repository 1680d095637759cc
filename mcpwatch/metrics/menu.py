"""The size of a session's menu at a moment: offered, in context, and by server, tool and part."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from mcpwatch.model import Count, Listing, MenuInContext, Server, Session, Tool
from mcpwatch.tokens.claude import MENU_OVERHEAD, MENU_RATIO, family_of

PARTS = ("names", "descriptions", "schemas")


class ClaudeSize(NamedTuple):
    """The size of the menu in Claude's own tokens."""

    offered: int | None
    in_context: int | None
    estimated: bool  # from the published ratio, because ctok is not installed


@dataclass
class MenuMetrics:
    """A size is None where it is not known."""

    listings: dict[str, Listing] = field(default_factory=dict)
    tools: int | None = None
    tokens: int | None = None
    complete: bool = False  # every server's whole menu was seen
    unused: list[tuple[str, Tool]] = field(default_factory=list)
    wire_size: int | None = None
    instructions: int | None = None
    shown: MenuInContext | None = None
    in_context: int | None = None
    claude: ClaudeSize | None = None

    @property
    def by_part(self) -> dict[str, int]:
        """Adds up to `tokens`. The remainder is JSON keys, punctuation and any fixed overhead."""
        if self.tokens is None:
            return {}
        sizes = [tool.parts for listing in self.listings.values() for tool in listing.tools]
        parts = {part: sum(size[index] for size in sizes) for index, part in enumerate(PARTS)}
        return parts | {"remainder": self.tokens - sum(parts.values())}

    @property
    def definition_tokens(self) -> dict[tuple[str, str], int]:
        if self.tokens is None:
            return {}
        return {
            (name, tool.name): tool.tokens
            for name, listing in self.listings.items()
            for tool in listing.tools
        }


def menu_metrics(session: Session, timestamp: float, called: set[tuple[str, str]]) -> MenuMetrics:
    menu = MenuMetrics()
    servers = [server for server in session.servers if server.started <= timestamp]
    menu.listings = {server.name: listing for server in servers if (listing := server.listing_at(timestamp))}
    listings = menu.listings.values()
    if listings:
        menu.tools = sum(len(listing.tools) for listing in listings)
        menu.tokens = _total((listing.count for listing in listings), session.menu_overhead)
        running = {
            server.name for server in servers if not any(each.time <= timestamp for each in server.exits)
        }
        unlisted = (running | {server for server, _ in called}) - menu.listings.keys()
        menu.complete = all(listing.complete for listing in listings) and not unlisted
        menu.wire_size = sum(listing.wire_size for listing in listings)
        listed = (server for server in servers if server.name in menu.listings)
        menu.instructions = _total(server.instructions for server in listed)
        menu.unused = [
            (name, tool)
            for name, listing in menu.listings.items()
            for tool in listing.tools
            if (name, tool.name) not in called
        ]
    menu.shown = next((step for step in reversed(session.menus_in_context) if step.time <= timestamp), None)
    if menu.shown and menu.shown.counts is not None:
        menu.in_context = _total(menu.shown.counts, session.menu_overhead if menu.shown.loaded else 0)
    if session.is_claude:
        menu.claude = _claude_size(session, menu)
    return menu


def _total(counts: Iterable[Count | None], overhead: int = 0) -> int | None:
    sizes = [count.tokens if count else None for count in counts]
    if None in sizes:
        return None
    total = sum(size or 0 for size in sizes)
    return total + overhead if total else 0


def _claude_size(session: Session, menu: MenuMetrics) -> ClaudeSize:
    if session.tokenizer == "claude":
        return ClaudeSize(menu.tokens, menu.in_context, estimated=False)
    offered = [listing.claude_count for listing in menu.listings.values()]
    shown = menu.shown.claude_counts if menu.shown else None
    overhead = MENU_OVERHEAD if menu.shown and menu.shown.loaded else 0
    if any(offered) or shown:
        return ClaudeSize(
            _total(offered, MENU_OVERHEAD) if offered else None,
            _total(shown, overhead) if shown else None,
            estimated=False,
        )
    ratio = MENU_RATIO[family_of(session.model)]
    return ClaudeSize(
        None if menu.tokens is None else round(menu.tokens * ratio) + MENU_OVERHEAD * bool(menu.tokens),
        None if menu.in_context is None else round(menu.in_context * ratio) + overhead,
        estimated=True,
    )


class MenuChange(NamedTuple):
    """How a server's listing differs from the one before it."""

    time: float
    server: str
    added: list[str]
    removed: list[str]
    altered: list[str]
    reordered: bool
    tokens: int  # how much the menu grew


def compare_listings(server: str, before: Listing, after: Listing) -> MenuChange:
    old, new = ({tool.name: tool for tool in listing.tools} for listing in (before, after))
    kept = [name for name in new if name in old]
    return MenuChange(
        time=after.time,
        server=server,
        added=[name for name in new if name not in old],
        removed=[name for name in old if name not in new],
        altered=[name for name in kept if _digests(old[name]) != _digests(new[name])],
        reordered=kept != [name for name in old if name in new],
        tokens=(after.count.tokens or 0) - (before.count.tokens or 0),
    )


def _digests(tool: Tool) -> tuple[int, int]:
    return tool.description_digest, tool.schema_digest


def menu_changes(servers: list[Server], timestamp: float) -> list[MenuChange]:
    changes = [
        compare_listings(server.name, before, after)
        for server in servers
        for before, after in pairwise(listing for listing in server.listings if listing.complete)
        if after.time <= timestamp
    ]
    return sorted(each for each in changes if each.added or each.removed or each.altered or each.reordered)
