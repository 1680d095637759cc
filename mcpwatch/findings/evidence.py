"""The small record that each session is reduced to, and the collection of them that the rules read."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

from msgspec import Struct

from mcpwatch.clients.base import Client
from mcpwatch.clients.registry import client_of
from mcpwatch.config import Config
from mcpwatch.findings.claude_settings import SettingsFiles
from mcpwatch.findings.costs import Billed, Causes, FirstUse, ItemCost, ItemKey
from mcpwatch.jsontext import Json
from mcpwatch.model import Call, Charge, Listing, Session, Tool, ToolKey
from mcpwatch.sessions.payloads import Payloads, retained

Value = TypeVar("Value")
CountTokens = Callable[[list[str]], list[int]]


class ToolUse(Struct, gc=False):
    """What one session did with one tool. Only the calls that a finding may be about are kept."""

    calls: int = 0
    intents: int = 0
    first_time: int = 0  # intents that worked at the first attempt
    misses: int = 0  # those that did not, other than withheld results
    wasted: list[Call] = []  # attempts that failed or were redone
    corrections: list[Call] = []
    oversize: list[Call] = []
    repeats: list[Call] = []  # the same arguments and result as before
    similar: list[tuple[Call, Call]] = []  # pairs with the same arguments and a result of about the same size


class MenuVersion(NamedTuple):
    """One server's definitions in context, from some time on."""

    time: float
    tools: tuple[tuple[str, object], ...]  # each name, and a value that changes with the definition
    tokens: int


class MenuChange(NamedTuple):
    """A change to a server's definitions in context."""

    server: str
    time: float
    tokens: int  # of the server's menu afterwards
    tools: list[str]  # those added, removed or altered; none if only the order changed
    next_call: int | None


class MenuOrder(NamedTuple):
    """Digests of a server's menu, to tell whether the next session got the same tools in another order."""

    in_order: int
    in_any_order: int
    tokens: int


class Deferral(NamedTuple):
    """What a transcript shows of deferred loading."""

    is_known: bool
    is_on: bool
    was_announced: bool  # the model was given a list of tools to search for


class SessionRecord(Struct, eq=False):
    """All that the rules need to know of one session. It does not depend on the other sessions."""

    session: Session  # without its calls, requests and menus
    has_agent: bool  # it is not a probe, a rerun or an idle start
    bill: Charge | None
    requests: int
    largest_context: int
    servers: set[str]
    call_counts: dict[ToolKey, int]  # by the tool in the menu, which may be a gateway
    used_servers: set[str]  # also for a resource or a prompt
    tools: dict[ToolKey, ToolUse]
    definitions: dict[ToolKey, int | None]  # the size of each that was in context
    is_menu_assumed: bool  # the client is not known
    is_menu_estimated: bool
    claude_ratio: float  # Claude's count of the menu over ours
    deferral: Deferral
    listings: dict[str, Listing]  # with only the tools that a finding may be about
    menu_changes: list[MenuChange]
    menu_orders: dict[str, tuple[MenuOrder, MenuOrder]]  # each server's first and last
    with_output_schema: dict[ToolKey, list[Call]]  # a sample of the calls that succeeded
    faulty_calls: list[Call]
    items: dict[ItemKey, ItemCost]
    needless_requests: dict[Causes, Billed]
    first_uses: list[FirstUse]

    @property
    def client(self) -> Client:
        return client_of(self.session.client)

    @property
    def setup(self) -> object:
        """Equal for sessions that ran with the same settings, unless those were changed in between."""
        return self.session.client, self.session.cwd, self.session.labels.arm

    @property
    def is_authors(self) -> bool:
        """A probe or an experiment is most likely run by the server's author."""
        return not self.has_agent or self.session.recorded_labels.task is not None

    def listed(self, key: ToolKey) -> Tool | None:
        listing = self.listings.get(key[0])
        return next((tool for tool in listing.tools if tool.name == key[1]), None) if listing else None

    def read_definition(self, key: ToolKey) -> Json | None:
        """The tool as its server listed it."""
        listing = self.listings.get(key[0])
        tools = retained(Payloads(self.session).tools, listing) if listing else None
        return next((tool for tool in tools or () if tool["name"] == key[1]), None)


SessionCall = tuple[SessionRecord, Call]


@dataclass
class Evidence:
    """What the rules read."""

    records: list[SessionRecord]  # oldest first
    settings: SettingsFiles
    config: Config
    count_tokens: CountTokens

    @cached_property
    def with_agent(self) -> list[SessionRecord]:
        return [record for record in self.records if record.has_agent]

    @cached_property
    def by_tool(self) -> dict[ToolKey, list[tuple[SessionRecord, ToolUse]]]:
        """What agents called. A rerun repeats their calls, and no model gets its results."""
        grouped = defaultdict(list)
        for record in self.with_agent:
            for key, use in record.tools.items():
                grouped[key].append((record, use))
        return dict(grouped)

    @cached_property
    def _newest(self) -> dict[object, SessionRecord]:
        return {each.setup: each for each in self.with_agent if each.definitions or not each.is_menu_assumed}

    def is_resolved(self, records: Iterable[SessionRecord]) -> bool:
        """Given the sessions that have a problem with the menu: whether each was followed by one that has not."""
        affected = set(records)
        return all(self._newest.get(each.setup, each) not in affected for each in affected)


def spread(items: list[Value], most: int) -> list[Value]:
    """At most this many, evenly spaced, the last one first."""
    return items[:: -max(1, -(-len(items) // most))]
