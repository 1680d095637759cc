"""Give a repriced session the requests that it would have made, so that it has a bill like any other."""

from bisect import bisect_right
from collections import defaultdict
from itertools import accumulate

from msgspec.structs import replace

from mcpwatch.clients.claude_code.menu import SEARCH_TOOL_TOKENS
from mcpwatch.findings.session_tools import SessionTools
from mcpwatch.metrics.bill import Bill
from mcpwatch.metrics.context import NAMES, Context, Item, Step, menu_sizes
from mcpwatch.metrics.session import metrics_of
from mcpwatch.model import Call, Request, Session, ToolKey, Usage

SEARCH_TOKENS = 15  # that the model writes to search for one tool


def reprice_bill(original: SessionTools, copy: Session) -> None:
    """Each request grows or shrinks with what it carried. Tokens that were cached stay cached."""
    if (bill := metrics_of(original.session).bill) is None:
        return
    before, after = _sizes(original, original.session), _sizes(original, copy)
    last = copy.menus_in_context[-1] if copy.menus_in_context else None
    is_deferred = bool(last and last.deferral and not (original.last_menu and original.last_menu.deferral))
    deferral = _Deferral(original, bill, before, after) if is_deferred else None

    def change(item: Item) -> float:
        if item.call is None:
            key = original.listed_name(*item.key)
            if deferral and key in original.in_context:
                return -item.tokens
            return item.tokens * (after.get(key, 0) / before[key] - 1) if before.get(key) else 0
        if item.call.kind != "tool" or not item.call.tokens:
            return 0
        return item.tokens * (copy.calls[item.call.n].tokens / item.call.tokens - 1)

    changes: dict[Context, list[float]] = {}  # running totals, item by item
    added_cost = 0.0
    for step in bill.layout.steps:
        if step.context not in changes:
            changes[step.context] = [0.0, *accumulate(map(change, step.context.items))]
        usage = _resized(step, changes[step.context])
        usages = deferral.requests(step, usage) if deferral and not step.request.is_side else [usage]
        requests = [_priced(bill, step.request, each) for each in usages]
        added_cost += sum(bill.of_request(each).cost or 0.0 for each in requests)
        added_cost -= bill.of_request(step.request).cost or 0.0
        if len(requests) > 1:
            search = requests[0] = replace(
                requests[0], id=f"{step.request.id}+search", time=step.request.time - 1e-3
            )
            requests[1] = replace(requests[1], prompt_size=0, after_compaction=False)
            call = Call(
                "search", "", "ToolSearch", search.time, use_id=search.id, turn=search.id, agent=search.agent
            )
            copy.others.append(replace(call, argument_tokens=SEARCH_TOKENS))
        copy.requests += requests
    copy.others.sort(key=lambda call: call.started)
    if totals := original.session.totals:
        copy.totals = replace(
            totals,
            usage=totals.usage and _new_total(totals.usage, original.session.requests, copy.requests),
            cost=totals.cost and max(0.0, totals.cost + added_cost),
        )


def _sizes(original: SessionTools, session: Session) -> dict[ToolKey, int]:
    """The last size of each piece of the menu that was ever in context."""
    menus = [*(menu for own in session.subagent_menus.values() for menu in own), *session.menus_in_context]
    return {
        original.listed_name(*key): size for menu in menus for key, size in menu_sizes(menu).items() if size
    }


def _resized(step: Step, changes: list[float]) -> Usage:
    """The oldest tokens are read from the cache, the next are written to it, and the rest are fresh."""
    usage, context = step.request.usage, step.context

    def moved(edge: int) -> int:
        place = edge + step.dropped
        whole = bisect_right(context.ends, place, hi=step.carried)
        change = changes[whole]
        if whole < step.carried and (item := context.items[whole]).start < place:
            change += (changes[whole + 1] - change) * (place - item.start) / item.tokens
        return max(0, round(edge + change)) if edge else 0

    total = max(0, round(usage.context + changes[step.carried]))
    read = min(total, moved(usage.cache_read))
    written = max(0, min(total, moved(usage.cache_read + (usage.cache_write or 0))) - read)
    return Usage(total - read - written, read, usage.cache_write and written, usage.output)


class _Deferral:
    """Swaps definitions for names and the search tool in each request, and adds a request for each search."""

    def __init__(
        self, original: SessionTools, bill: Bill, before: dict[ToolKey, int], after: dict[ToolKey, int]
    ) -> None:
        pieces = [
            (share.size, size)
            for share in bill.shares
            if share.call is None and (size := before.get(original.listed_name(*share.key)))
        ]
        # The provider's tokens for each of ours.
        ratio = sum(billed for billed, _ in pieces) / sum(size for _, size in pieces) if pieces else 1.0
        names = sum(size for key, size in after.items() if key[1] == NAMES)
        self._fixed = round((names + SEARCH_TOOL_TOKENS - original.deferrable_builtins) * ratio)
        self._definitions = {key: round(after.get(key, 0) * ratio) for key in original.in_context}
        self._loaded: dict[str, dict[ToolKey, int]] = defaultdict(dict)  # by agent
        self._reads_cache = any(request.usage.cache_read for request in original.session.requests)

    def requests(self, step: Step, usage: Usage) -> list[Usage]:
        """The request's usage, after that of a search if it calls a tool that is not loaded."""
        loaded = self._loaded[step.request.agent]
        usage = _grown(usage, self._fixed + sum(loaded.values()))
        called = {(item.call.server, item.call.listed_tool) for item in step.written if item.call}
        new = {
            key: self._definitions[key] + SEARCH_TOKENS
            for key in called & self._definitions.keys() - loaded.keys()
        }
        if not new:
            return [usage]
        loaded |= new
        search = replace(usage, output=usage.output and SEARCH_TOKENS * len(new))
        added = sum(new.values())
        if not self._reads_cache:
            return [search, _grown(usage, added)]
        if usage.cache_write:
            return [search, replace(usage, cache_read=usage.context - usage.input, cache_write=added)]
        return [search, replace(usage, cache_read=usage.context, input=added)]


def _grown(usage: Usage, tokens: int) -> Usage:
    """With more tokens, or fewer, near the start of the context."""
    name = "cache_read" if usage.cache_read else "cache_write" if usage.cache_write else "input"
    return replace(usage, **{name: max(0, getattr(usage, name) + tokens)})


def _priced(bill: Bill, request: Request, usage: Usage) -> Request:
    for_an_hour = request.cache_write_1h * (usage.cache_write or 0) // (request.usage.cache_write or 1)
    new = replace(request, usage=usage, cache_write_1h=for_an_hour)
    return replace(new, cost=request.cost and bill.of_request(new).cost)


def _new_total(total: Usage, before: list[Request], after: list[Request]) -> Usage:
    """The client's total, which may hold usage that has no request, moved by as much as the requests."""

    def moved(name: str) -> int:
        old, new = (sum(getattr(each.usage, name) or 0 for each in requests) for requests in (before, after))
        return max(0, (getattr(total, name) or 0) + new - old)

    return Usage(*map(moved, Usage.__struct_fields__))
