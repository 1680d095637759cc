"""The bill: the provider's measured usage, shared out by cause. docs/bill.md defines it."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Literal, TypeVar

from msgspec import Struct

from mcpwatch.metrics.context import PARTS, Context, Item, Layout, Part, Step
from mcpwatch.model import Call, Charge, Outcome, Rates, Request, Session, ToolKey, Totals, Usage

CostSource = Literal["reported", "list"]
Key = TypeVar("Key")

# Only for sharing out a reported cost where a model's prices are not known. No cost is ever made from them.
TYPICAL_RATES = Rates(input=1.0, cache_read=0.1, cache_write=1.25, cache_write_1h=2.0, output=5.0).scaled(
    3e-6
)
_FREE = Rates(0.0, 0.0, 0.0, 0.0, 0.0)


class BillShare(Struct, gc=False):
    """What one call, or one piece of the menu, was billed."""

    part: Part
    key: ToolKey
    call: Call | None
    size: int = 0  # in the provider's tokens
    requests: int = 0  # that carried it
    tokens: int = 0
    cost: float = 0.0
    # A wasted call's own carrying, and its part of a request that did nothing else.
    wasted_tokens: int = 0
    wasted_cost: float = 0.0


class Bill:
    """The total is measured and the shares are estimated. The parts add up to the total exactly."""

    def __init__(self, session: Session, layout: Layout, totals: Totals | None) -> None:
        self.session, self.layout, self._totals = session, layout, totals
        steps = self._steps = layout.steps
        models = {step.request.model for step in steps}
        self.unknown_models = sorted({each or "unknown" for each in models if each not in session.prices})
        self._rates, self._rest, self.cost_source = self._price(steps)
        self._has_output = all(step.request.usage.output is not None for step in steps)
        self._has_waste = any(_is_wasted(item.call) for step in steps for item in step.written)

    def split(self, key: Callable[[Request], Key]) -> dict[Key, "Bill"]:
        """The bill of each group of requests, such as each day's. These add up to the whole.

        Usage that has no request goes with the last one.
        """
        groups: dict[Key, list[Step]] = defaultdict(list)
        for step in self._steps:
            groups[key(step.request)].append(step)
        return {name: self._of(steps) for name, steps in groups.items()}

    def _of(self, steps: list[Step]) -> "Bill":
        part = object.__new__(Bill)
        # Copy everything but the cached properties, which were worked out from all the steps.
        vars(part).update({name: value for name, value in vars(self).items() if name not in vars(Bill)})
        part._steps = steps
        return part

    @property
    def request_count(self) -> int:
        return len(self._steps)

    @property
    def _has_last_request(self) -> bool:
        return bool(self._steps) and self._steps[-1] is self.layout.steps[-1]

    @cached_property
    def total(self) -> Charge:
        tokens = sum(step.request.usage.total for step in self._steps)
        cost = sum(_cost(step.request, self._rates[step.request.id]) for step in self._steps)
        if self._has_last_request:
            tokens, cost = tokens + self._rest.tokens, cost + (self._rest.cost or 0.0)
        return self.charge(tokens, cost)

    def charge(self, tokens: int, cost: float) -> Charge:
        return Charge(tokens, round(max(0.0, cost), 9) if self.cost_source else None)

    def sum(self, shares: Iterable[BillShare]) -> Charge:
        tokens, cost = 0, 0.0
        for each in shares:
            tokens, cost = tokens + each.tokens, cost + each.cost
        return self.charge(tokens, cost)

    def sum_wasted(self, shares: Iterable[BillShare]) -> Charge:
        tokens, cost = 0, 0.0
        for each in shares:
            tokens, cost = tokens + each.wasted_tokens, cost + each.wasted_cost
        return self.charge(tokens, cost)

    @cached_property
    def shares(self) -> list[BillShare]:
        return list(self._shares.values())

    @cached_property
    def parts(self) -> dict[Part, Charge]:
        parts = {part: self.sum(each for each in self.shares if each.part == part) for part in PARTS[:-1]}
        tokens, cost = (
            sum(getattr(each, name) or 0 for each in parts.values()) for name in ("tokens", "cost")
        )
        return parts | {"other": self.charge(self.total.tokens - tokens, (self.total.cost or 0.0) - cost)}

    @property
    def is_menu_unknown(self) -> bool:
        """Whether the menu's part is 0 only because no file holds the menu."""
        return bool(self.layout.unknown_menus) and not self.parts["menu"].tokens

    @property
    def unlisted(self) -> Charge:
        """The input that is in the client's total but in none of its requests. It is a part of `other`."""
        requests, usage = [step.request for step in self.layout.steps], self._totals and self._totals.usage
        rest = _usage_beyond(usage, requests) if usage and self._has_last_request else None
        if not rest:
            return self.charge(0, 0.0)
        rates = self._rates[requests[0].id]
        whole = _cost(Request(0.0, "", "", rest), rates)
        input_share = 1 - (rest.output or 0) * rates.output / whole if whole else 0.0
        return self.charge(rest.context, (self._rest.cost or 0.0) * input_share)

    @cached_property
    def mcp(self) -> Charge:
        """The menu and the calls together."""
        return self.sum(each for each in self.shares if each.part != "builtin")

    @property
    def mcp_share(self) -> float | None:
        """Of the cost, or of the tokens where the cost is unknown."""
        return self.mcp.share_of(self.total)

    @property
    def is_mcp_partial(self) -> bool:
        """Whether some of what MCP cost is known to be in `other`."""
        return bool(self.layout.unknown_menus) or self.session.has_copied_calls

    @cached_property
    def waste(self) -> Charge:
        return self.sum_wasted(self.shares)

    @cached_property
    def by_tool(self) -> dict[ToolKey, list[BillShare]]:
        """MCP's shares. A server's names and instructions are under `context.NAMES` and `INSTRUCTIONS`."""
        grouped = defaultdict(list)
        for share in self.shares:
            if share.part != "builtin":
                grouped[share.key].append(share)
        return dict(grouped)

    @cached_property
    def by_server(self) -> dict[str, list[BillShare]]:
        grouped: dict[str, list[BillShare]] = defaultdict(list)
        for (server, _), shares in self.by_tool.items():
            grouped[server] += shares
        return dict(grouped)

    def of_call(self, call: Call) -> BillShare | None:
        """None for a call that no request with usage is known to have written."""
        return self._shares.get(_identity(call))

    def of_request(self, request: Request) -> Charge:
        return self.charge(request.usage.total, _cost(request, self._rates[request.id]))

    def rates_of(self, request: Request) -> Rates:
        """Dollars per token, scaled to the reported cost if there is one."""
        return self._rates[request.id]

    def _list(self, request: Request) -> Rates | None:
        prices = self.session.prices.get(request.model or "")
        return prices.rates(request.time, request.usage.context) if prices else None

    def _price(self, steps: list[Step]) -> tuple[dict[str, Rates], Charge, CostSource | None]:
        """Each request's rates, the usage that has no request, and where the money comes from."""
        requests = [step.request for step in steps]
        rates = {each.id: self._list(each) or TYPICAL_RATES for each in requests}
        totals, main = self._totals, next((each for each in requests if not each.agent), requests[0])
        rest = _usage_beyond(totals.usage, requests) if totals and totals.usage else None
        rest_tokens = rest.total if rest else 0
        rest_cost = _cost(Request(0.0, "", "", rest), rates[main.id]) if rest else 0.0
        if totals and totals.cost and (rest or not totals.usage):
            listed = sum(_cost(each, rates[each.id]) for each in requests)
            # Usage with no request may be a cheaper model's, so it takes up any shortfall first.
            whole = listed + rest_cost
            is_short = rest and rest.context and listed <= totals.cost <= whole and not self.unknown_models
            scale = 1.0 if is_short else totals.cost / whole if whole else 0.0
            rates = {key: each.scaled(scale) for key, each in rates.items()}
            return rates, Charge(rest_tokens, totals.cost - listed * scale), "reported"
        for each in requests:
            if each.cost and (listed := _cost(each, rates[each.id])):
                rates[each.id] = rates[each.id].scaled(each.cost / listed)
        if all(each.cost or not each.usage.total for each in requests) and any(
            each.cost for each in requests
        ):
            self.unknown_models = []
            return rates, Charge(rest_tokens, 0.0), "reported"
        if self.unknown_models:
            return dict.fromkeys(rates, _FREE), Charge(rest_tokens, 0.0), None
        return rates, Charge(rest_tokens, rest_cost), "list"

    @cached_property
    def _shares(self) -> dict[object, BillShare]:
        """A call's by its identity, the menu's by key.

        Each request adds its rates to a range of items, so the work grows with requests plus items.
        """
        shares: dict[object, BillShare] = {}
        carried: dict[Context, _Carrying] = {}
        has_waste = self._has_waste
        spare_output = self._rest.tokens if self._has_last_request and not self._has_output else 0
        for step in self._steps:
            request, rates = step.request, self._rates[step.request.id]
            is_wasted = has_waste and _did_nothing_else(step)
            if step.carried:
                if step.context not in carried:
                    carried[step.context] = _Carrying(step.context)
                carried[step.context].add(step, rates, counts_as_waste=has_waste and not is_wasted)
            wasted = [item for item in step.written if _is_wasted(item.call)] if is_wasted else []
            for item in step.written:
                share, tokens = _share_of(item, shares), item.tokens
                if request.usage.output is None:  # a stream reports output only in its totals
                    tokens = min(tokens, spare_output)
                    spare_output -= tokens
                share.tokens += tokens
                share.cost += tokens * rates.output
            for index, item in enumerate(wasted):
                share = _share_of(item, shares)
                share.wasted_tokens += (request.usage.total + index) // len(wasted)
                share.wasted_cost += _cost(request, rates) / len(wasted)
        for carrying in carried.values():
            seen: dict[object, int] = {}
            for item, requests, cost, useful_requests, useful_cost in carrying.items():
                share = _share_of(item, shares)
                share.tokens += item.tokens * requests
                share.cost += cost
                share.requests += max(0, requests - seen.get(id(share), 0))
                share.size = share.size + item.tokens if id(share) in seen else item.tokens
                seen[id(share)] = max(requests, seen.get(id(share), 0))
                if _is_wasted(item.call):
                    share.wasted_tokens += item.tokens * useful_requests
                    share.wasted_cost += useful_cost
        return shares


def _share_of(item: Item, shares: dict[object, BillShare]) -> BillShare:
    key = _identity(item.call) if item.call else item.key
    if (share := shares.get(key)) is None:
        share = shares[key] = BillShare(item.part, item.key, item.call)
    return share


class _Carrying:
    """How often each item of a context was sent, and at what cost.

    Two ledgers are kept: one of all requests, and one of those that were not entirely wasted.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        slots = len(context.items) + 1
        # An entry at index i applies to all items before i.
        self._requests = [[0] * slots, [0] * slots]
        self._rates = [[0.0] * slots, [0.0] * slots]
        self._extra = [[0.0] * slots, [0.0] * slots]  # for an item that the edge of the cache runs through

    def add(self, step: Step, rates: Rates, counts_as_waste: bool) -> None:
        """The oldest tokens are read from the cache, the next are written to it, and the rest are fresh."""
        usage, ends, items = step.request.usage, self._context.ends, self._context.items
        write_rate = _write_rate(step.request, rates)
        read_until = usage.cache_read + step.dropped
        edges = (
            (read_until, rates.cache_read - write_rate),
            (read_until + (usage.cache_write or 0), write_rate - rates.input),
        )
        for ledger in (0, 1) if counts_as_waste else (0,):
            self._requests[ledger][step.carried] += 1
            self._rates[ledger][step.carried] += rates.input
            for edge, difference in edges:
                whole = bisect_right(ends, edge, hi=step.carried)
                self._rates[ledger][whole] += difference
                if whole < step.carried and items[whole].start < edge:
                    self._extra[ledger][whole] += difference * (edge - items[whole].start)

    def items(self) -> Iterator[tuple[Item, int, float, int, float]]:
        """Each item that was sent, newest first, with its requests and cost in both ledgers."""
        requests, useful, rate, useful_rate = 0, 0, 0.0, 0.0
        for index in range(len(self._context.items), 0, -1):
            requests, useful = requests + self._requests[0][index], useful + self._requests[1][index]
            rate, useful_rate = rate + self._rates[0][index], useful_rate + self._rates[1][index]
            if requests:
                item = self._context.items[index - 1]
                cost = item.tokens * rate + self._extra[0][index - 1]
                yield item, requests, cost, useful, item.tokens * useful_rate + self._extra[1][index - 1]


def _identity(call: Call) -> object:
    """The same in every snapshot of a session."""
    return call.source, call.offset, call.item, call.use_id


def _is_wasted(call: Call | None) -> bool:
    return call is not None and call.kind == "tool" and call.is_wasted


def _did_nothing_else(step: Step) -> bool:
    """Whether every attempt of this request failed or was redone. A call that was cancelled is no attempt."""
    calls = [item.call for item in step.written if item.call]
    return any(map(_is_wasted, calls)) and all(
        _is_wasted(call) or (call.kind == "tool" and call.outcome is Outcome.CANCELLED) for call in calls
    )


def _write_rate(request: Request, rates: Rates) -> float:
    if not (request.cache_write_1h and request.usage.cache_write):
        return rates.cache_write
    share = request.cache_write_1h / request.usage.cache_write
    return rates.cache_write_1h * share + rates.cache_write * (1 - share)


def _cost(request: Request, rates: Rates) -> float:
    usage = request.usage
    cached = usage.cache_read * rates.cache_read + (usage.cache_write or 0) * _write_rate(request, rates)
    return cached + usage.input * rates.input + (usage.output or 0) * rates.output


def _usage_beyond(total: Usage, requests: list[Request]) -> Usage | None:
    """What the client's total holds beyond its requests. None if it holds less."""
    names = Usage.__struct_fields__
    rest = [
        (getattr(total, name) or 0) - sum(getattr(each.usage, name) or 0 for each in requests)
        for name in names
    ]
    if sum(rest) < 0:
        return None
    return Usage(*rest) if min(rest) >= 0 else Usage(sum(rest), 0, 0, 0)
