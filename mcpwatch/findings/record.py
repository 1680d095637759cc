"""Reduce a session to its record of evidence, so that the session itself need not be kept."""

import re
from collections import defaultdict
from functools import cache
from itertools import groupby, pairwise
from operator import attrgetter

from msgspec.structs import replace

from mcpwatch.clients.claude_code.menu import SEARCH_TOOL_TOKENS
from mcpwatch.config import Config
from mcpwatch.findings.costs import BUILTIN_TOOLS, Cause, ItemCost, ItemKey, SessionCosts
from mcpwatch.findings.evidence import (
    Deferral,
    MenuChange,
    MenuOrder,
    MenuVersion,
    SessionRecord,
    ToolUse,
    spread,
)
from mcpwatch.findings.session_tools import SessionTools
from mcpwatch.metrics.bill import Bill
from mcpwatch.metrics.context import INSTRUCTIONS, NAMES
from mcpwatch.metrics.measure import digest_of
from mcpwatch.metrics.session import metrics_of
from mcpwatch.model import Call, Outcome, Session, ToolKey

OVERSIZE_TOKENS = 10_000
HEAVY_TOKENS = 1_000
REPEAT_RESULT_TOKENS = 100  # a smaller result is as cheap to send again as to refer to
NEAR_SHARE = 0.25  # two results are nearly the same if their diff is no longer than this share
LARGEST_COMPARED = 500_000  # bytes
CHURN_CHANGES = 2  # in one session; a change of order alone always counts
RESULTS_KEPT = 50  # of each tool that has an output schema

READING_WORDS = re.compile(
    r"\b(get|list|read|search|find|query|fetch|show|view|describe|lookup|resolve|status|snapshot|info|dump)\b"
)
ACTING_WORDS = re.compile(
    r"\b(add|create|update|delete|remove|set|write|edit|replace|send|post|upload|mark|move|execute|exec)\b"
)


def record_of(session: Session, config: Config) -> SessionRecord:
    tools, metrics = SessionTools(session), metrics_of(session)
    has_agent = bool(session.calls or session.requests) and not session.is_counterfactual
    bill = metrics.bill if has_agent else None
    uses = _tool_uses(tools, config) if has_agent else {}
    versions = _menu_versions(tools) if has_agent else {}
    changes = [change for server, own in versions.items() for change in _changes(session, server, own)]
    churn = [(change.time, Cause("churn", change.server)) for change in changes]
    costs = SessionCosts(bill, _causes(uses), churn) if bill else None
    items = _items(tools, uses, bill, costs)
    with_schema = _with_output_schema(tools)
    notable = {*with_schema, *(key for key, use in uses.items() if use.oversize)}
    places = {(place.source, place.offset) for fault in session.faults for place in fault.places}
    menus, menu = session.menus_in_context, metrics.menu
    told = [each for each in menus if each.from_transcript]
    claude_size = menu.claude.in_context if menu.claude else None
    return SessionRecord(
        session=replace(
            session,
            calls=[],
            others=[],
            requests=[],
            menus_in_context=[],
            subagent_menus={},
            servers=[replace(server, listings=[]) for server in session.servers],
        ),
        has_agent=has_agent,
        bill=bill.total if bill else None,
        requests=len(session.requests),
        largest_context=max((request.usage.context for request in session.requests), default=0),
        servers={*tools.listings, *(key[0] for key in items if isinstance(key, tuple))},
        call_counts={key: len(calls) for key, calls in tools.calls.items()},
        used_servers={server for server, _ in tools.calls}
        | {call.server for call in session.others if call.kind in ("resource", "prompt")},
        tools=uses,
        definitions=tools.in_context,
        is_menu_assumed=tools.last_menu is None,
        is_menu_estimated=tools.last_menu is None or tools.last_menu.estimated,
        claude_ratio=claude_size / menu.in_context if claude_size and menu.in_context else 1.0,
        deferral=Deferral(
            is_known=bool(menus) and menus[-1].from_transcript,
            is_on=any(each.deferral for each in told)
            or any(call.kind == "search" for call in session.others),
            was_announced=any(each.announced for each in told),
        ),
        listings={
            server: replace(
                listing,
                tools=[
                    tool
                    for tool in listing.tools
                    if (server, tool.name) in notable
                    or tool.pinned
                    or not tool.schema_is_object
                    or (tools.in_context.get((server, tool.name)) or 0) >= HEAVY_TOKENS
                ],
            )
            for server, listing in tools.listings.items()
        },
        menu_changes=changes,
        menu_orders={server: (_order(own[0]), _order(own[-1])) for server, own in versions.items() if own},
        with_output_schema=with_schema,
        faulty_calls=[call for call in session.calls if (call.source, call.offset) in places]
        if places
        else [],
        items=items | _deferrable_builtins(tools, items),
        needless_requests=costs.needless if costs else {},
        first_uses=costs.first_uses if costs else [],
    )


def words_of(name: str) -> str:
    """A name such as `perPage` or `per_page` as "per page"."""
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()


@cache
def _is_named_as_a_read(tool: str) -> bool:
    words = words_of(tool)
    return bool(READING_WORDS.search(words)) and not ACTING_WORDS.search(words)


def _tool_uses(tools: SessionTools, config: Config) -> dict[ToolKey, ToolUse]:
    uses: dict[ToolKey, ToolUse] = {}
    reusable: set[ToolKey] = set()
    previous: dict[object, Call] = {}
    compactions = [request for request in reversed(tools.session.requests) if request.after_compaction]
    for call in tools.session.calls:
        key, outcome, result = (call.server, call.tool), call.outcome, call.result
        if (use := uses.get(key)) is None:
            use = uses[key] = ToolUse()
            only_reads = (key in tools.listed and tools.listed[key].read_only) or _is_named_as_a_read(
                call.tool
            )
            if only_reads and not config.rule_for(*key).repeats_are_normal:
                reusable.add(key)
        use.calls += 1
        if (worked := call.first_attempt_ok) is not None:
            use.intents += 1
            use.first_time += worked
            use.misses += not worked and outcome is not Outcome.OVERSIZE
        if not worked and call.is_wasted:
            use.wasted.append(call)
        if call.retry and not call.retry.infrastructure and call.is_attempt:
            use.corrections.append(call)
        if result is None or outcome not in (Outcome.OK, Outcome.OVERSIZE):
            continue
        if result.cut or outcome is Outcome.OVERSIZE or (result.tokens or 0) >= OVERSIZE_TOKENS:
            use.oversize.append(call)
        while compactions and compactions[-1].time <= call.started:  # the earlier results are gone
            compactions.pop()
            previous.clear()
        if key in reusable and outcome is Outcome.OK and (result.tokens or 0) >= REPEAT_RESULT_TOKENS:
            same = (key, call.agent, call.argument_digest)
            earlier, previous[same] = previous.get(same), call
            if earlier and (before := earlier.result):
                if before.digest == result.digest:
                    use.repeats.append(call)
                elif abs(before.size - result.size) / NEAR_SHARE <= result.size <= LARGEST_COMPARED:
                    use.similar.append((earlier, call))
    return uses


def _causes(uses: dict[ToolKey, ToolUse]) -> dict[int, Cause]:
    """The calls that a fix would spare. A failure that was not tried again is not one: it would still be made."""
    causes: dict[int, Cause] = {}
    for key, use in uses.items():
        causes |= dict.fromkeys((call.n for call in use.repeats), Cause("repeat", *key))
        for call in use.wasted:
            if call.outcome is Outcome.OVERSIZE:
                causes[call.n] = Cause("withheld", *key)
            elif call.retried_at is not None:
                is_outage = call.outcome is Outcome.INFRASTRUCTURE
                causes[call.n] = Cause("infrastructure", key[0]) if is_outage else Cause("error", *key)
    return causes


def _items(
    tools: SessionTools, uses: dict[ToolKey, ToolUse], bill: Bill | None, costs: SessionCosts | None
) -> dict[ItemKey, ItemCost]:
    """The pieces of the menu and the calls that a finding may be about."""
    sizes = {key: size for key, size in tools.in_context.items() if size}
    if menu := tools.last_menu:
        for label, counts in ((NAMES, menu.names), (INSTRUCTIONS, menu.instructions)):
            sizes |= {
                (server, label): sum(each.tokens or 0 for each in own) for server, own in counts.items()
            }
    items: dict[ItemKey, ItemCost] = {key: ItemCost(size) for key, size in sizes.items()}
    if menu and menu.estimated and not bill:  # the client's config may pin what it usually defers
        items = {key: ItemCost(tool.tokens) for key, tool in tools.listed.items()} | items
    if bill and costs:
        for share in bill.shares:
            if share.call is None and (key := tools.listed_name(*share.key)) in sizes:
                items[key] = costs.item(share.key, sizes[key], share.tokens, share.cost)
    for use in uses.values():
        for call in (*use.wasted, *use.oversize, *use.repeats, *(later for _, later in use.similar)):
            own = bill.of_call(call) if bill else None
            items[call.n] = (
                costs.item(call.n, call.tokens, own.tokens, own.cost)
                if costs and own
                else ItemCost(call.tokens)
            )
    return items


def _with_output_schema(tools: SessionTools) -> dict[ToolKey, list[Call]]:
    # Calls from before a server's latest listing may have had another schema.
    since = {each.name: each.listings[-1].time for each in tools.session.servers if len(each.listings) > 1}
    found = {}
    for key, calls in tools.calls.items():
        if key in tools.listed and tools.listed[key].has_output_schema:
            by_form: dict[bool, list[Call]] = defaultdict(list)
            for call in calls:
                sent = call.server_result
                if sent and sent.outcome is Outcome.OK and call.started >= since.get(key[0], 0.0):
                    by_form[sent.structured].append(call)
            found[key] = by_form[False] + spread(by_form[True], RESULTS_KEPT)[::-1]
    return found


def _menu_versions(tools: SessionTools) -> dict[str, list[MenuVersion]]:
    """Deferred definitions are not at the head of the prompt, so they may change freely."""
    versions, last = defaultdict(list), tools.last_menu
    if last and not last.estimated:
        for menu in tools.session.menus_in_context:
            loaded = [] if menu.deferral else sorted(menu.loaded, key=lambda tool: tool.server)
            for name, own in groupby(loaded, key=lambda tool: tool.server):
                sizes = {tool.tool: (tool.count and tool.count.tokens) or 0 for tool in own}
                versions[name].append(MenuVersion(menu.time, tuple(sizes.items()), sum(sizes.values())))
    elif not (last and last.deferral):
        for server in tools.session.servers:
            versions[server.name] = [
                MenuVersion(
                    listing.time,
                    tuple(
                        (tool.name, (tool.description_digest, tool.schema_digest)) for tool in listing.tools
                    ),
                    listing.count.tokens or 0,
                )
                for listing in server.listings
                if listing.complete
            ]
    return versions


def _changes(session: Session, server: str, versions: list[MenuVersion]) -> list[MenuChange]:
    """A change costs only between two requests to the model."""
    times = [request.time for request in session.requests] or [call.started for call in session.calls]
    changes = [
        MenuChange(
            server,
            after.time,
            after.tokens,
            sorted({name for name, _ in set(before.tools) ^ set(after.tools)}),
            next((call.n for call in session.calls if call.started >= after.time), None),
        )
        for before, after in pairwise(versions)
        if before.tools != after.tools and times[0] < after.time <= times[-1]
    ]
    return [change for change in changes if len(changes) >= CHURN_CHANGES or not change.tools]


def _order(version: MenuVersion) -> MenuOrder:
    in_order, in_any_order = list(version.tools), sorted(version.tools, key=lambda tool: tool[0])
    return MenuOrder(
        digest_of(ascii(in_order).encode()), digest_of(ascii(in_any_order).encode()), version.tokens
    )


def _deferrable_builtins(tools: SessionTools, items: dict[ItemKey, ItemCost]) -> dict[ItemKey, ItemCost]:
    """They are carried just as an MCP definition is, so they are priced as one. The search tool takes their place."""
    size = tools.deferrable_builtins - SEARCH_TOOL_TOKENS
    like = max((items[key] for key in tools.in_context if key in items), key=attrgetter("size"), default=None)
    if size <= 0 or not (like and like.size):
        return {}
    scale = size / like.size
    in_needless = tuple((round(tokens * scale), per_token) for tokens, per_token in like.in_needless)
    return {BUILTIN_TOOLS: ItemCost(size, round(like.tokens * scale), like.cost * scale, in_needless)}
