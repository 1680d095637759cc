"""Reprice a session's menu. Each function changes `copy`, whose lists are its own, and only reads `seen`."""

from collections.abc import Callable, Collection
from itertools import groupby

from msgspec.structs import replace

from mcpwatch.clients.fields import full_name
from mcpwatch.findings.evidence import Seen
from mcpwatch.jsontext import Json, compact
from mcpwatch.metrics.menu import menu_metrics
from mcpwatch.model import END, Call, Count, Listing, LoadedTool, MenuInContext, Session, ToolKey
from mcpwatch.protocol.listings import count_menu, offered_definition, price_tool
from mcpwatch.tokens.claude import MENU_RATIO, family_of
from mcpwatch.tokens.counter import Counter

SEARCH_TOOL_TOKENS = 330  # Claude Code 2.1.358's ToolSearch, in o200k_base

Rewrite = Callable[[ToolKey, Json], Json | None]  # None takes the tool off the menu


def rewrite_menu(seen: Seen, copy: Session, counter: Counter, rewrite: Rewrite) -> None:
    for server in copy.servers:
        server.listings = [_listing(seen, server.name, each, counter, rewrite) for each in server.listings]
    definitions = _loaded_definitions(seen)
    copy.menus_in_context = [_step(seen, step, definitions, counter, rewrite) for step in seen.steps]


def keep_used(seen: Seen, copy: Session, counter: Counter, used: Collection[ToolKey]) -> None:
    spelled = {(server, seen.client.tool_name(tool)) for server, tool in used}
    rewrite_menu(
        seen, copy, counter, lambda key, definition: definition if key in used or key in spelled else None
    )
    names = counter.count("\n".join(full_name(*key) for key in sorted(spelled)))
    for step in copy.menus_in_context:
        step.deferred = min(step.deferred, max(0, len(used) - len(step.loaded)))
        # Claude Code announces each deferred tool; Codex only each server.
        if step.counts and step.announced and seen.is_claude_code:
            step.counts = [step.counts[0], names]


def _listing(seen: Seen, server: str, listing: Listing, counter: Counter, rewrite: Rewrite) -> Listing:
    tools, definitions = [], []
    for tool in seen.payloads.tools(listing):
        if (new := rewrite((server, str(tool["name"])), offered_definition(tool))) is not None:
            definitions.append(new)
            rewritten = {"description": new.get("description"), "inputSchema": new["input_schema"]}
            tools.append(price_tool(tool | rewritten, counter))
    return replace(listing, tools=tools, count=count_menu(definitions, counter), claude_count=None)


def _loaded_definitions(seen: Seen) -> dict[ToolKey, Json]:
    """Each tool as the client loads it: as its transcript has it, or else made from the listing."""
    listed = {
        (server.name, str(tool["name"])): seen.client.show_definition(server.name, tool)
        for server in seen.session.servers
        for listing in server.listings
        for tool in seen.payloads.tools(listing)
    }
    return listed | {seen.own_name(*key): told for key, told in seen.payloads.definitions().items()}


def _step(
    seen: Seen, step: MenuInContext, definitions: dict[ToolKey, Json], counter: Counter, rewrite: Rewrite
) -> MenuInContext:
    loaded, kept = [], []
    for tool in step.loaded:
        key = seen.own_name(tool.server, tool.tool)
        if key not in definitions:
            loaded.append(replace(tool, count=None))
        elif (new := rewrite(key, definitions[key])) is not None:
            kept.append(new)
            loaded.append(replace(tool, count=count_menu([new], counter)))
    counts = (
        [count_menu(kept, counter), *step.counts[1:]] if step.counts and len(kept) == len(loaded) else None
    )
    return replace(step, loaded=loaded, counts=counts, claude_counts=None, estimated=True)


def defer(seen: Seen, copy: Session, counter: Counter) -> None:
    """Names and a search tool at first; then one search in each turn that needs tools which are not loaded."""
    if seen.shown and seen.shown.deferral:
        return
    known = _loaded_definitions(seen)
    definitions = {key: known[key] for key in seen.carried if key in known}
    menu = menu_metrics(seen.session, END, set())
    before = menu.in_context if seen.shown else menu.tokens
    if before is None or len(definitions) < len(seen.carried):
        return
    ratio = MENU_RATIO[family_of(copy.model)] if copy.tokenizer == "claude" else 1
    spent = [
        Count(round(SEARCH_TOOL_TOKENS * ratio)),
        counter.count("\n".join(full_name(*key) for key in definitions)),
    ]
    loaded: list[ToolKey] = []
    tools: list[LoadedTool] = []

    def step(time: float) -> MenuInContext:
        tools.extend(
            LoadedTool(*key, count_menu([definitions[key]], counter)) for key in loaded[len(tools) :]
        )
        counts = [count_menu([definitions[key] for key in loaded], counter), *spent]
        return MenuInContext(
            time, counts, list(tools), len(definitions) - len(loaded), deferral=True, estimated=True
        )

    steps = [step(copy.started)]
    first_uses = [calls[0] for key, calls in seen.calls_by_tool.items() if key in definitions]
    for _, turn in groupby(first_uses, key=lambda call: call.turn or call.n):
        calls: list[Call] = list(turn)
        loaded += [(call.server, call.listed_tool) for call in calls]
        spent.append(counter.count(_search([full_name(call.server, call.listed_tool) for call in calls])))
        steps.append(step(calls[0].started))
    copy.menus_in_context = steps
    counter.finish()
    first, last = (sum(count.tokens or 0 for count in each.counts or ()) for each in (steps[0], steps[-1]))
    if len(steps) > 1:
        per_search = (last - first) / (len(steps) - 1)
        copy.break_even_searches = max(0.0, (before - copy.menu_overhead - first) / per_search)
    if seen.shown is None:
        _offer_only(copy, loaded, last)


def _search(names: list[str]) -> str:
    """A search's arguments and its result. The definitions that it loads are counted with the menu."""
    return "\n".join([compact({"query": f"select:{','.join(names)}"}), *names])


def _offer_only(copy: Session, loaded: list[ToolKey], tokens: int) -> None:
    """A client that is not known is compared by what it is offered, so a proxy does the deferring for it."""
    listings = {server.name: listing for server in copy.servers if (listing := server.listing_at(END))}
    tools = {
        name: [tool for tool in each.tools if (name, tool.name) in loaded] for name, each in listings.items()
    }
    shares = {name: sum(tool.tokens for tool in own) for name, own in tools.items()}
    for name in list(shares)[:1]:
        shares[name] += tokens - sum(shares.values())
    for server in copy.servers:
        if listing := listings.get(server.name):
            count = Count(shares[server.name])
            server.listings = [replace(listing, tools=tools[server.name], count=count, claude_count=None)]
