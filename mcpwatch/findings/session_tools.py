"""One session's tools: which were listed, which were in context, and which were called."""

from collections import defaultdict
from functools import cached_property

from mcpwatch.clients.registry import client_of
from mcpwatch.model import END, Call, Session, Tool, ToolKey


class SessionTools:
    """Every key is a tool's name as its server lists it, where that is known."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.client = client_of(session.client)
        self.last_menu = session.menus_in_context[-1] if session.menus_in_context else None
        self.listings = {each.name: listing for each in session.servers if (listing := each.listing_at(END))}
        self.listed: dict[ToolKey, Tool] = {
            (server, tool.name): tool for server, listing in self.listings.items() for tool in listing.tools
        }
        grouped = defaultdict(list)
        for call in session.calls:
            grouped[call.server, call.listed_tool].append(call)
        self.calls: dict[ToolKey, list[Call]] = dict(grouped)

    @cached_property
    def in_context(self) -> dict[ToolKey, int | None]:
        """The size of each definition in context. A client that is not known is taken to send them all."""
        menu = self.last_menu
        if menu is None:
            return {key: tool.tokens for key, tool in self.listed.items()}
        sizes = [tool.count.tokens if tool.count else None for tool in menu.loaded]
        # Counted one by one they come to a little more than the menu, and nothing may save more than that.
        whole = menu.counts[0].tokens if menu.counts else None
        share = min(1.0, whole / max(1, sum(filter(None, sizes)))) if whole else 1.0
        return {
            self.listed_name(tool.server, tool.tool): None if size is None else int(size * share)
            for tool, size in zip(menu.loaded, sizes, strict=True)
        }

    @property
    def deferrable_builtins(self) -> int:
        """The size of the client's own definitions that deferral would take out of the context."""
        count = self.last_menu.deferrable_builtins if self.last_menu else None
        return (count.tokens or 0) if count else 0

    def listed_name(self, server: str, tool: str) -> ToolKey:
        """A tool's key, given the client's spelling of it. A tee may call its server something else."""
        key = (server, tool)
        if key in self.listed or key in self.calls:
            return key
        if server in self._servers or not self.listed:
            return self._by_spelling.get(key, key)
        return self._by_spelling.get(("", tool), key)

    @cached_property
    def _by_spelling(self) -> dict[ToolKey, ToolKey]:
        spell = self.client.tool_name
        names = {}
        for server, tool in (*self.listed, *self.calls):
            spelled = spell(tool)
            names[server, spelled] = names[spell(server), spelled] = names["", spelled] = (server, tool)
        return names

    @cached_property
    def _servers(self) -> set[str]:
        return {server for server, _ in self._by_spelling}
