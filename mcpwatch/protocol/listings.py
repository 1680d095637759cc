"""Assemble a server's listings from the pages of `tools/list`, and price them."""

import json

from mcpwatch.jsontext import Json, as_object, compact
from mcpwatch.metrics.measure import Measurer, digest_of, plain_name
from mcpwatch.model import Count, Listing, Location, Tool
from mcpwatch.protocol.messages import ToolsPage
from mcpwatch.protocol.schemas import arguments_of
from mcpwatch.tokens.counter import Counter

_MISSING_START = object()  # among the cursors of a listing whose first page was not seen


def offered_definition(tool: Json) -> Json:
    return {
        "name": tool["name"],
        "description": tool.get("description") or "",
        "input_schema": tool.get("inputSchema") or {},
    }


def menu_text(definitions: list[Json], tokenizer: str) -> str:
    """Definitions as the named tokenizer counts them."""
    if tokenizer == "claude":
        return "\n".join(json.dumps(definition, ensure_ascii=False) for definition in definitions)
    return compact(definitions) if definitions else ""


def count_menu(definitions: list[Json], counter: Counter) -> Count:
    return counter.count(menu_text(definitions, counter.tokenizer.name))


def price_tool(tool: Json, counter: Counter) -> Tool:
    name, description, schema = offered_definition(tool).values()
    spaced = counter.tokenizer.name == "claude"
    description_text = compact(description)[1:-1]
    return Tool(
        name=plain_name(name),
        name_count=counter.count(str(name)),
        description_count=counter.count(description_text),
        schema_count=counter.count(json.dumps(schema, ensure_ascii=False) if spaced else compact(schema)),
        description_digest=digest_of(description_text.encode(errors="replace")),
        schema_digest=digest_of(json.dumps(schema, sort_keys=True).encode()),
        read_only=as_object(tool.get("annotations")).get("readOnlyHint") is True,
        pinned=as_object(tool.get("_meta")).get("anthropic/alwaysLoad") is True,
        has_output_schema="outputSchema" in tool,
        schema_is_object=as_object(schema).get("type") == "object",
        arguments=arguments_of(schema),
    )


class ListingTracker:
    """The listings of one connection: the finished ones, and the one whose pages are still coming."""

    def __init__(self, measurer: Measurer) -> None:
        self._measurer = measurer
        self._finished: list[tuple[Listing, list[Json]]] = []
        self._unfinished: tuple[Listing, list[Json]] | None = None
        self.known: dict[str, Json] = {}  # every tool ever listed
        self._start()

    def _start(self) -> None:
        self._tools: dict[str, Json] = {}
        self._pages: list[Location] = []
        self._wire_size = 0
        self._time = 0.0
        self._cursors: set[object] = set()
        self._next: object = None

    def add_page(self, cursor: object, page: ToolsPage, time: float, place: Location, wire_size: int) -> bool:
        """Returns whether the page leads to a cursor that this listing has already followed."""
        tools = page.by_name
        self.known |= tools
        if cursor is None:
            self._start()
        elif cursor != self._next:
            if self._finished or self._pages:
                return False  # a page fetched alone
            self._cursors.add(_MISSING_START)
        elif cursor in self._cursors:
            return True
        self._cursors.add(cursor)
        self._tools |= tools
        self._pages.append(place)
        self._wire_size += wire_size
        self._time, self._next, self._unfinished = time, page.next_cursor, None
        if self._next is not None:
            return self._next in self._cursors
        if _MISSING_START not in self._cursors:
            if not self._finished or self._finished[-1][1] != list(self._tools.values()):
                self._finished.append(self._listing(complete=True))
            self._start()
        return False

    def listings(self) -> list[tuple[Listing, list[Json]]]:
        """Each listing with its tools as they were listed."""
        if self._finished or not self._pages:
            return self._finished
        # Priced only when asked for, or a menu of many pages would be counted once per page.
        self._unfinished = self._unfinished or self._listing(complete=False)
        return [self._unfinished]

    def _listing(self, complete: bool) -> tuple[Listing, list[Json]]:
        counter, second = self._measurer.counter, self._measurer.claude_counter
        tools = list(self._tools.values())
        definitions = [offered_definition(tool) for tool in tools]
        listing = Listing(
            time=self._time,
            tools=[price_tool(tool, counter) for tool in tools],
            count=count_menu(definitions, counter),
            complete=complete,
            wire_size=self._wire_size,
            pages=list(self._pages),
            claude_count=count_menu(definitions, second) if second else None,
        )
        return listing, tools
