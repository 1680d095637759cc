"""What the rules look at."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

from mcpwatch.clients.registry import client_of
from mcpwatch.config import Config
from mcpwatch.findings.finding import CallRef
from mcpwatch.jsontext import Json
from mcpwatch.model import END, Call, Listing, MenuInContext, Session, Tool, ToolKey
from mcpwatch.sessions.payloads import Payloads, retained

Value = TypeVar("Value")
CountTokens = Callable[[list[str]], list[int]]


class Setting(NamedTuple):
    value: str
    place: str  # in words, such as "your user settings (~/.claude/settings.json)"


Variables = Callable[[str, str | None], Setting | None]  # how one is set now for Claude Code, in a folder


class Seen:
    """One session as it stands now. It remembers what the rules ask about it."""

    def __init__(
        self, index: int, session: Session, payloads: Payloads, pins: Mapping[str, Path] | None = None
    ) -> None:
        """`pins` are the servers with alwaysLoad in the client's config, each with the file that says so."""
        self.index, self.session, self.payloads = index, session, payloads
        self.calls = session.calls
        self.steps = session.menus_in_context
        self.client = client_of(session.client)
        self.pins = {self.client.tool_name(name): (name, file) for name, file in (pins or {}).items()}
        self.shown: MenuInContext | None = self.steps[-1] if self.steps else None

    @property
    def is_claude_code(self) -> bool:
        return self.client.name == "claude-code"

    @cached_property
    def has_agent(self) -> bool:
        """Whether an agent could have called a tool: it is not a probe, a rerun or an idle start."""
        return bool(self.calls or self.session.requests) and not self.session.is_counterfactual

    @cached_property
    def calls_by_tool(self) -> dict[ToolKey, list[Call]]:
        """By the tool in the menu, which for a call through a gateway is the gateway."""
        grouped = defaultdict(list)
        for call in self.calls:
            grouped[call.server, call.listed_tool].append(call)
        return dict(grouped)

    @cached_property
    def listings(self) -> dict[str, Listing]:
        return {
            server.name: listing for server in self.session.servers if (listing := server.listing_at(END))
        }

    @cached_property
    def listed(self) -> dict[ToolKey, Tool]:
        return {
            (server, tool.name): tool for server, listing in self.listings.items() for tool in listing.tools
        }

    @cached_property
    def carried(self) -> dict[ToolKey, int | None]:
        """The definitions in context, each with its tokens. A client that is not known is taken to send all."""
        if self.shown is None:
            return {key: tool.tokens for key, tool in self.listed.items()}
        sizes = [tool.count.tokens if tool.count else None for tool in self.shown.loaded]
        # Counted one by one they come to a little more than the menu, and nothing may save more than that.
        whole = self.shown.counts[0].tokens if self.shown.counts else None
        share = min(1.0, whole / max(1, sum(filter(None, sizes)))) if whole else 1.0
        # An estimate from the client's habits knows nothing of its config.
        pinned = self.listed.items() if self.pins and self.shown.estimated else ()
        return {key: tool.tokens for key, tool in pinned if self.is_pinned(key[0])} | {
            self.own_name(tool.server, tool.tool): None if size is None else int(size * share)
            for tool, size in zip(self.shown.loaded, sizes, strict=True)
        }

    def is_pinned(self, server: str) -> bool:
        return bool(self.pins) and self.client.tool_name(server) in self.pins

    @property
    def is_menu_estimated(self) -> bool:
        return self.shown is None or self.shown.estimated

    @cached_property
    def _own_names(self) -> dict[ToolKey, ToolKey]:
        spell = self.client.tool_name
        names = {}
        for server, tool in (*self.listed, *self.calls_by_tool):
            names[server, spell(tool)] = names[spell(server), spell(tool)] = (server, tool)
            names["", spell(tool)] = (server, tool)
        return names

    @cached_property
    def _own_servers(self) -> set[str]:
        return {server for server, _ in self._own_names}

    def own_name(self, server: str, tool: str) -> ToolKey:
        """A tool as calls and listings name it, given the client's spelling. A tee may name its server otherwise."""
        if server in self._own_servers or not self.listed:
            return self._own_names.get((server, tool), (server, tool))
        return self._own_names.get(("", tool), (server, tool))

    def definition(self, key: ToolKey) -> Json | None:
        """The tool as its server listed it."""
        listing = self.listings.get(key[0])
        tools = retained(self.payloads.tools, listing) if listing else None
        return next((tool for tool in tools or () if tool["name"] == key[1]), None)


Sighting = tuple[Seen, Call]


@dataclass
class Evidence:
    sessions: list[Seen]  # oldest first
    variable: Variables
    config: Config
    count_tokens: CountTokens

    @cached_property
    def with_agent(self) -> list[Seen]:
        return [seen for seen in self.sessions if seen.has_agent]

    @cached_property
    def calls_by_tool(self) -> dict[ToolKey, list[Sighting]]:
        """What agents called. A rerun repeats their calls, and no model gets its results."""
        grouped: dict[ToolKey, list[Sighting]] = defaultdict(list)
        for seen in self.with_agent:
            for call in seen.calls:
                grouped[call.server, call.tool].append((seen, call))
        return dict(grouped)

    @cached_property
    def latest(self) -> list[Seen]:
        """The newest session of each client in each folder: the set-up as it is now, so a fix shows at once."""
        newest: dict[object, Seen] = {}
        for seen in self.sessions:
            if seen.carried or seen.shown:
                session = seen.session
                # A session with no agent, such as a probe, speaks only for its own servers.
                scope = () if seen.has_agent else tuple(seen.listings)
                newest[session.client, session.cwd, session.labels.arm, scope] = seen
        return list(newest.values())


def ids(sessions: Iterable[Seen]) -> list[str]:
    return list(dict.fromkeys(seen.session.id for seen in sessions))


def refs(sightings: Iterable[Sighting]) -> list[CallRef]:
    return [CallRef(seen.session.id, call.n) for seen, call in sightings]


def spread(items: list[Value], most: int) -> list[Value]:
    """At most this many, evenly spaced, the last one first."""
    return items[:: -max(1, -(-len(items) // most))]
