"""Reprice a session's menu. Each function changes `copy`, whose lists are its own, and only reads `original`."""

from collections.abc import Callable, Collection, Iterable
from itertools import chain, groupby

from msgspec.structs import replace

from mcpwatch.clients.claude_code.menu import SEARCH_TOOL_TOKENS
from mcpwatch.clients.fields import full_name
from mcpwatch.findings.session_tools import SessionTools
from mcpwatch.jsontext import Json, compact
from mcpwatch.metrics.menu import menu_metrics
from mcpwatch.model import END, Call, Count, Listing, LoadedTool, MenuInContext, Session, ToolKey
from mcpwatch.protocol.listings import count_menu, offered_definition, price_tool
from mcpwatch.sessions.payloads import Payloads
from mcpwatch.tokens.claude import MENU_RATIO, family_of
from mcpwatch.tokens.counter import Counter

Rewrite = Callable[[ToolKey, Json], Json | None]  # None takes the tool off the menu


class Original(SessionTools):
    """The recorded session that is being repriced, with its payloads."""

    def __init__(self, payloads: Payloads) -> None:
        super().__init__(payloads.session)
        self.payloads = payloads


def rewrite_menu(original: Original, copy: Session, counter: Counter, rewrite: Rewrite) -> None:
    for server in copy.servers:
        server.listings = [
            _listing(original, server.name, each, counter, rewrite) for each in server.listings
        ]
    definitions = _loaded_definitions(original)

    def rewritten(menus: list[MenuInContext]) -> list[MenuInContext]:
        return [_step(original, menu, definitions, counter, rewrite) for menu in menus]

    copy.menus_in_context = rewritten(copy.menus_in_context)
    copy.subagent_menus = {agent: rewritten(menus) for agent, menus in copy.subagent_menus.items()}


def keep_used(original: Original, copy: Session, counter: Counter, used: Collection[ToolKey]) -> None:
    spelled = {(server, original.client.tool_name(tool)) for server, tool in used}
    rewrite_menu(
        original, copy, counter, lambda key, definition: definition if key in used or key in spelled else None
    )
    names = counter.count("\n".join(full_name(*key) for key in sorted(spelled)))
    for step in chain(copy.menus_in_context, *copy.subagent_menus.values()):
        step.deferred = min(step.deferred, max(0, len(used) - len(step.loaded)))
        # Claude Code announces each deferred tool; Codex only each server.
        if step.counts and step.announced and original.client.name == "claude-code":
            step.counts = [step.counts[0], names]
            step.names = _names([key for key in sorted(spelled) if key[0] in step.names], counter)


def _names(keys: Iterable[ToolKey], counter: Counter) -> dict[str, list[Count]]:
    """The list of deferred tools, by server."""
    return {
        server: [counter.count("\n".join(full_name(*key) for key in own))]
        for server, own in groupby(sorted(keys), key=lambda key: key[0])
    }


def _listing(
    original: Original, server: str, listing: Listing, counter: Counter, rewrite: Rewrite
) -> Listing:
    tools, definitions = [], []
    for tool in original.payloads.tools(listing):
        if (new := rewrite((server, str(tool["name"])), offered_definition(tool))) is not None:
            definitions.append(new)
            rewritten = {"description": new.get("description"), "inputSchema": new["input_schema"]}
            tools.append(price_tool(tool | rewritten, counter))
    return replace(listing, tools=tools, count=count_menu(definitions, counter), claude_count=None)


def _loaded_definitions(original: Original) -> dict[ToolKey, Json]:
    """Each tool as the client loads it: as its transcript has it, or else made from the listing."""
    listed = {
        (server.name, str(tool["name"])): original.client.show_definition(server.name, tool)
        for server in original.session.servers
        for listing in server.listings
        for tool in original.payloads.tools(listing)
    }
    return listed | {
        original.listed_name(*key): told for key, told in original.payloads.definitions().items()
    }


def _step(
    original: Original,
    step: MenuInContext,
    definitions: dict[ToolKey, Json],
    counter: Counter,
    rewrite: Rewrite,
) -> MenuInContext:
    loaded, kept = [], []
    for tool in step.loaded:
        key = original.listed_name(tool.server, tool.tool)
        if key not in definitions:
            loaded.append(replace(tool, count=None))
        elif (new := rewrite(key, definitions[key])) is not None:
            kept.append(new)
            loaded.append(replace(tool, count=count_menu([new], counter)))
    counts = (
        [count_menu(kept, counter), *step.counts[1:]] if step.counts and len(kept) == len(loaded) else None
    )
    return replace(step, loaded=loaded, counts=counts, claude_counts=None, estimated=True)


def defer(original: Original, copy: Session, counter: Counter) -> None:
    """Names and a search tool at first; then one search in each turn that needs tools which are not loaded."""
    if original.last_menu and original.last_menu.deferral:
        return
    known = _loaded_definitions(original)
    definitions = {key: known[key] for key in original.in_context if key in known}
    menu = menu_metrics(original.session, END, set())
    before = menu.in_context if original.last_menu else menu.tokens
    if before is None or len(definitions) < len(original.in_context):
        return
    ratio = MENU_RATIO[family_of(copy.model)] if copy.tokenizer == "claude" else 1
    spent = [
        Count(round(SEARCH_TOOL_TOKENS * ratio)),
        counter.count("\n".join(full_name(*key) for key in definitions)),
    ]
    names, last_menu = _names(definitions, counter), original.last_menu
    loaded: list[ToolKey] = []
    tools: list[LoadedTool] = []

    def step(time: float) -> MenuInContext:
        tools.extend(
            LoadedTool(*key, count_menu([definitions[key]], counter)) for key in loaded[len(tools) :]
        )
        counts = [count_menu([definitions[key] for key in loaded], counter), *spent]
        return MenuInContext(
            time,
            counts,
            list(tools),
            len(definitions) - len(loaded),
            deferral=True,
            estimated=True,
            framing=last_menu.framing if last_menu else 0,
            names=names,
            instructions=last_menu.instructions if last_menu else {},
        )

    steps = [step(copy.started)]
    request_times = {request.id: request.time for request in original.session.requests}
    first_uses = [calls[0] for key, calls in original.calls.items() if key in definitions]
    for _, turn in groupby(first_uses, key=lambda call: call.turn or call.n):
        calls: list[Call] = list(turn)
        loaded += [(call.server, call.listed_tool) for call in calls]
        spent.append(counter.count(_search([full_name(call.server, call.listed_tool) for call in calls])))
        steps.append(step(request_times.get(calls[0].turn or "", calls[0].started)))
    copy.menus_in_context, copy.subagent_menus = steps, {}
    counter.finish()
    first, last = (sum(count.tokens or 0 for count in each.counts or ()) for each in (steps[0], steps[-1]))
    if len(steps) > 1:
        per_search = (last - first) / (len(steps) - 1)
        copy.break_even_searches = max(0.0, (before - copy.menu_overhead - first) / per_search)
    if original.last_menu is None:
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
