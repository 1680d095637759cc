"""Work out what was in the model's context at each request, in the provider's own tokens.

The provider reports only each context's size. The growth from one request to the next is shared among what
was added in between, by size. docs/bill.md gives the rules.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from mcpwatch.metrics.token_ratio import Ratios, added_size, argument_size, result_size, token_ratios
from mcpwatch.model import Call, MenuInContext, Request, Session, ToolKey

Part = Literal["menu", "calls", "builtin", "other"]
PARTS: tuple[Part, ...] = ("menu", "calls", "builtin", "other")
NAMES, INSTRUCTIONS = "(tool names)", "(instructions)"  # stand in for a tool in a server's share of the menu

MIN_GROWTH, MAX_GROWTH = (
    0.8,
    1.3,
)  # measured growth is believed between these multiples of what the sizes predict
MAX_GROWTH_IF_EXACT = 1.05  # the same, where the provider counts as we do
FRAMING = 20  # tokens that a provider may add around one result
LARGEST_DEFINITION = 2_000  # tokens that a search may be charged for a definition that no file holds
MAX_MENU_SHARE = 0.95  # of a first request, which also holds a prompt


class Item(Struct, gc=False):
    """Something in a context: a piece of the menu, or a call with its result."""

    part: Part
    key: ToolKey
    tokens: int
    call: Call | None = None  # None for a piece of the menu
    start: int = 0  # its place in the context


class Context:
    """The items that one agent carries, oldest first, until it is compacted or its menu loses a tool."""

    def __init__(self) -> None:
        self.items: list[Item] = []
        self.ends: list[int] = []
        self.sizes: dict[Part, int] = dict.fromkeys(PARTS, 0)
        self.dropped = (
            0  # tokens of reasoning that were removed; places are counted as if they were still there
        )

    def add(self, item: Item, start: int) -> None:
        item.start = max(start, self.ends[-1]) if self.ends else start
        self.items.append(item)
        self.ends.append(item.start + item.tokens)
        self.sizes[item.part] += item.tokens


class Step(Struct):
    """One request: what it carried, what was new in it, and the calls that it wrote."""

    request: Request
    context: Context
    carried: int  # how many of the context's items
    new: list[Item]
    sizes: tuple[int, int, int]  # of the menu, calls and built-in parts; the rest is `other`
    dropped: int
    growth: int | None  # None for an agent's first request and for a side request
    restarted: bool  # the earlier calls are no longer carried
    written: list[Item]


class Layout(Struct):
    """Every request of a session, in order."""

    steps: list[Step]
    unknown_menus: list[str]  # servers whose definitions were in context, but are in no file


def lay_out(session: Session, requests: Sequence[Request], calls: Sequence[Call]) -> Layout:
    by_turn: dict[str | None, list[Call]] = defaultdict(list)
    for call in calls:
        by_turn[call.turn].append(call)
    ratios = token_ratios(session, requests, by_turn)
    threads: dict[str, _Thread] = {}
    unknown: set[str] = set()
    steps = []
    for index, request in enumerate(requests):
        if request.is_side:
            context = Context()
            if request.resends_context and (thread := threads.get(request.agent)):
                with_last_calls = _summarizes_last_calls(requests, index)
                context = thread.resend(request.usage.context, with_last_calls, ratios[request.model])
            steps.append(_step_over(context, request))
            continue
        if request.agent not in threads:
            threads[request.agent] = _Thread(_menus_of(session, request), unknown)
        own = by_turn.get(request.id, [])
        steps.append(threads[request.agent].step(request, own, ratios[request.model]))
    known = {item.key[0] for step in steps for item in step.new if item.call is None}
    unlisted = {call.server for call in calls if call.kind == "tool"} - known
    return Layout(steps, sorted(unknown | unlisted))


def _step_over(context: Context, request: Request) -> Step:
    """A request that carries this context, and adds nothing to it."""
    sizes = (context.sizes["menu"], context.sizes["calls"], context.sizes["builtin"])
    return Step(request, context, len(context.items), [], sizes, context.dropped, None, False, [])


def _summarizes_last_calls(requests: Sequence[Request], index: int) -> bool:
    """A compaction either sends the latest calls to be summarized, or keeps them for the next request."""
    later = (requests[at] for at in range(index + 1, len(requests)))
    following = next(
        (each for each in later if each.agent == requests[index].agent and not each.is_side), None
    )
    return following is not None and following.after_compaction and not following.keeps_last_calls


def _menus_of(session: Session, first: Request) -> list[MenuInContext]:
    """A subagent whose transcript shows no menu gets its parent's, less what the parent's searches loaded."""
    main = session.menus_in_context
    if not first.agent or not main:
        return main
    if own := session.subagent_menus.get(first.agent):
        return own
    current = main[max(0, bisect_right(main, first.time, key=_time) - 1)]
    return [replace(current, loaded=main[0].loaded) if current.deferral else current]


_time = attrgetter("time")


def menu_sizes(menu: MenuInContext) -> dict[ToolKey, int | None]:
    """Each piece of the menu in our own tokens; None for a definition that no file holds."""
    sizes: dict[ToolKey, int | None] = {
        (tool.server, tool.tool): (tool.count.tokens or 0) + menu.framing if tool.count else None
        for tool in menu.loaded
    }
    for label, counts in ((NAMES, menu.names), (INSTRUCTIONS, menu.instructions)):
        sizes |= {(server, label): sum(each.tokens or 0 for each in own) for server, own in counts.items()}
    return sizes


def _part_of(call: Call) -> Part:
    if call.is_lookup:  # a gateway's way of showing its menu
        return "menu"
    return "builtin" if call.kind in ("builtin", "search") else "calls"


class _Thread:
    """The main agent or one subagent, from request to request."""

    def __init__(self, menus: list[MenuInContext], unknown: set[str]) -> None:
        self._menus, self._unknown = menus, unknown
        self._menu: MenuInContext | None = None
        self._placed: dict[ToolKey, int | None] = {}  # the sizes of the menu's pieces that are in the context
        self._waiting: dict[ToolKey, int | None] = {}  # those that are announced but have not shown up yet
        self._context = Context()
        self._previous: Step | None = None
        self._size = 0  # of the context at the previous request
        self._reasoning = 0  # output that is not calls, and so may be dropped from the context later

    def step(self, request: Request, calls: list[Call], ratios: Ratios) -> Step:
        size, previous = request.usage.context, self._previous
        growth = None if previous is None else size - previous.request.usage.context
        self._follow_menu(request.time)
        fall = self._size - size
        restarted = previous is not None and (request.after_compaction or fall > self._reasoning)
        new: list[Item] = []
        if previous is None or restarted:
            new = self._start(size, ratios)
            if previous and request.keeps_last_calls:
                room = size - sum(self._context.sizes.values())
                new += self._place(_fitted(self._last_calls(previous, ratios.text), room), size)
        elif fall > 0:
            self._context.dropped += fall
            self._reasoning -= fall
        else:
            new = self._place(self._share_growth(previous, request, calls, -fall, ratios), size)
        written = [Item(_part_of(call), (call.server, call.tool), 0, call) for call in calls]
        for item, call in zip(written, calls, strict=True):
            item.tokens = round(argument_size(call) * ratios.text)
        if request.usage.output is not None:
            written = _fitted(written, request.usage.output)
        context, sizes = self._context, self._context.sizes
        parts = (sizes["menu"], sizes["calls"], sizes["builtin"])
        self._size = size
        self._previous = Step(
            request, context, len(context.items), new, parts, context.dropped, growth, restarted, written
        )
        return self._previous

    def resend(self, size: int, with_last_calls: bool, ratios: Ratios) -> Context:
        """A copy of as much of the context as a request of this size can hold."""
        copy, items = Context(), self._context.items
        copy.dropped = self._context.dropped
        if with_last_calls and self._previous:
            last = self._last_calls(self._previous, ratios.text)
            items = items + [replace(item, start=self._size + copy.dropped) for item in last]
        for item in items:
            if sum(copy.sizes.values()) + item.tokens > size or item.start > size + copy.dropped:
                break
            copy.add(replace(item), item.start)
        return copy

    def _follow_menu(self, time: float) -> None:
        menu = self._menus[at - 1] if (at := bisect_right(self._menus, time, key=_time)) else None
        if menu is self._menu or menu is None or (menu.counts is None and not (menu.loaded or menu.names)):
            return
        self._menu, sizes = menu, menu_sizes(menu)
        gone = {
            key for key, old in self._placed.items() if key not in sizes or (sizes[key] or 0) < (old or 0)
        }
        if gone:
            self._remove(gone)
        self._waiting = {}
        for key, size in sizes.items():
            if key not in self._placed:
                self._waiting[key] = size
            elif size and (old := self._placed[key]) and size > old:
                self._waiting[key] = size - old

    def _remove(self, keys: set[ToolKey]) -> None:
        old, self._context, removed = self._context, Context(), 0
        for item in old.items:
            if item.call is None and item.key in keys:
                removed += item.tokens
            else:
                self._context.add(replace(item), item.start - removed)
        self._context.dropped = old.dropped
        self._size -= removed
        self._placed = {key: size for key, size in self._placed.items() if key not in keys}

    def _start(self, size: int, ratios: Ratios) -> list[Item]:
        """A new context holds the menu, at its very start, and nothing else that can be told apart."""
        self._context, self._reasoning, self._placed = Context(), 0, {}
        self._waiting = menu_sizes(self._menu) if self._menu else {}
        items = _fitted(self._take_menu(ratios.menu), int(size * MAX_MENU_SHARE))
        if not (self._previous and self._menu and self._menu.deferral):
            self._unknown.update(server for server, _ in self._waiting)
        self._placed |= self._waiting
        self._waiting = {}
        for item in items:
            self._context.add(item, 0)
        return items

    def _take_menu(self, ratio: float) -> list[Item]:
        """The waiting pieces whose sizes are known."""
        known = {key: size for key, size in self._waiting.items() if size is not None}
        self._waiting = {key: None for key in self._waiting if key not in known}
        for key, size in known.items():
            self._placed[key] = (self._placed.get(key) or 0) + size
        return [Item("menu", key, round(size * ratio)) for key, size in known.items() if size]

    def _last_calls(self, previous: Step, ratio: float) -> list[Item]:
        return [
            replace(item, tokens=item.tokens + round(result_size(item.call) * ratio))
            for item in previous.written
            if item.call
        ]

    def _share_growth(
        self, previous: Step, request: Request, next_calls: list[Call], growth: int, ratios: Ratios
    ) -> list[Item]:
        written = previous.written
        arguments = sum(item.tokens for item in written)
        output = previous.request.usage.output or 0
        room = growth - max(output, arguments) - round(request.prompt_size * ratios.text)
        results = [added_size(item.call) * ratios.text if item.call else 0 for item in written]
        search = next((item.call for item in written if item.call and item.call.kind == "search"), None)
        loaded: list[Item] = []
        if self._waiting or search:
            # A request's time can be later than the search that it asked for, so the menu waits for growth.
            expected = sum(filter(None, self._waiting.values())) * ratios.menu
            if growth - arguments - sum(results) >= expected / 2:
                loaded = self._take_menu(ratios.menu)
            if search:
                loaded = self._searched(search, loaded, next_calls, room - sum(results), ratios)
        expected = sum(results) + sum(item.tokens for item in loaded)
        scale = 1.0
        is_exact = ratios.is_same_tokenizer and all(item.part == "calls" for item in written)
        most = MAX_GROWTH_IF_EXACT if is_exact else MAX_GROWTH
        if expected and MIN_GROWTH * expected <= room <= most * expected + FRAMING * len(written):
            scale = room / expected
        items = [
            Item(item.part, item.key, item.tokens + round(size * scale), item.call)
            for item, size in zip(written, results, strict=True)
        ]
        items = _fitted(items + [replace(item, tokens=round(item.tokens * scale)) for item in loaded], growth)
        self._reasoning += max(0, min(output - arguments, growth - sum(item.tokens for item in items)))
        return items

    def _searched(
        self, search: Call, loaded: list[Item], next_calls: list[Call], room: float, ratios: Ratios
    ) -> list[Item]:
        """What a tool search added to the menu: the definitions that it loaded, or else the text of its result."""
        known, printed = sum(item.tokens for item in loaded), round(result_size(search) * ratios.menu)
        unsized = [key for key, size in self._waiting.items() if size is None]
        if not (loaded or unsized):  # only the call that follows tells what it found
            unsized = [(call.server, call.tool) for call in next_calls if call.kind == "tool"]
            if not unsized:
                return [Item("builtin", (search.server, search.tool), printed, search)]
        if not unsized:
            return loaded + ([replace(loaded[-1], tokens=printed - known)] if printed > known else [])
        each = int(min(max(room - known, 0) / len(unsized), max(LARGEST_DEFINITION, printed)))
        for key in unsized:
            if self._waiting.pop(key, 0) is None:
                self._placed[key] = None
        return loaded + [Item("menu", key, each) for key in unsized]

    def _place(self, items: list[Item], size: int) -> list[Item]:
        """New items are the newest in the context."""
        start = size + self._context.dropped - sum(item.tokens for item in items)
        for item in items:
            self._context.add(item, start)
        return items


def _fitted(items: list[Item], room: int) -> list[Item]:
    """The items, made smaller in proportion if they do not fit."""
    total = sum(item.tokens for item in items)
    if total > room:
        for item in items:
            item.tokens = item.tokens * max(0, room) // (total or 1)
    return items
