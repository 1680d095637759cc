"""What one session's bill would lose with a definition, a call or a whole request."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from mcpwatch.metrics.bill import Bill
from mcpwatch.metrics.context import Context, Item, Step
from mcpwatch.model import Outcome, ToolKey, Usage

Problem = Literal["error", "infrastructure", "withheld", "repeat", "churn"]


class Cause(NamedTuple):
    """Why a request was needless, or missed the cache."""

    problem: Problem
    server: str
    tool: str = ""


Causes = frozenset[Cause]  # a request goes only when all of its causes are fixed
Billed = tuple[float, float]  # tokens and dollars
ItemKey = ToolKey | int  # a piece of the menu, or a call's number


BUILTIN_TOOLS = ("", "(built-in tools)")  # the item for those that deferral would hide


class ItemCost(Struct, gc=False):
    """A piece of the menu or a call: its size, and what it was billed."""

    size: int
    tokens: int = 0
    cost: float = 0.0
    # For each context that held it: its tokens there, and what one token was billed in needless requests.
    in_needless: tuple[tuple[int, dict[Causes, Billed]], ...] = ()

    def without(self, removed: Collection[Causes]) -> Billed:
        """What it would have been billed without those requests."""
        tokens, cost = float(self.tokens), self.cost
        for size, per_token in self.in_needless:
            for causes, (requests, rate) in per_token.items():
                if causes in removed:
                    tokens, cost = tokens - size * requests, cost - size * rate
        return max(0.0, tokens), max(0.0, cost)


class FirstUse(Struct, gc=False):
    """A request that was its agent's first to call some tools. Had they been deferred, a search came before."""

    tools: list[ToolKey]
    earlier_requests: int
    context: int
    rate: float  # dollars for each token of that context, when it is sent again


class SessionCosts:
    """Reads a bill request by request."""

    def __init__(self, bill: Bill, causes: Mapping[int, Cause], changes: list[tuple[float, Cause]]) -> None:
        """`causes` has the calls that a fix would spare, by number. `changes` are those of the menu, with times."""
        self.needless: dict[Causes, Billed] = {}
        self.first_uses: list[FirstUse] = []
        self._bill = bill
        self._in_needless: dict[ItemKey, list[tuple[int, dict[Causes, Billed]]]] = defaultdict(list)
        self._ends: dict[Context, dict[int, list[tuple[Causes, Billed]]]] = defaultdict(dict)
        threads = defaultdict(list)
        for step in bill.layout.steps:
            if not step.request.is_side:
                threads[step.request.agent].append(step)
        for steps in threads.values():
            self._read_thread(steps, causes, changes)
        for context, ends in self._ends.items():
            per_token: dict[Causes, Billed] = {}
            for carried in range(max(ends), 0, -1):
                for own, billed in ends.get(carried, ()):
                    per_token = per_token | {own: _added(per_token.get(own), billed)}
                if (key := _key_of(item := context.items[carried - 1])) is not None:
                    self._in_needless[key].append((item.tokens, per_token))

    def item(self, key: ItemKey, size: int, tokens: int, cost: float) -> ItemCost:
        return ItemCost(size, tokens, cost, tuple(self._in_needless.get(key, ())))

    def _read_thread(
        self, steps: list[Step], causes: Mapping[int, Cause], changes: list[tuple[float, Cause]]
    ) -> None:
        used: set[ToolKey] = set()
        for index, (step, after) in enumerate(zip(steps, [*steps[1:], steps[-1]], strict=True)):
            request, usage = step.request, step.request.usage
            calls = [item.call for item in step.written if item.call]
            tools = {(call.server, call.listed_tool) for call in calls if call.kind == "tool"}
            if new := sorted(tools - used):
                used |= tools
                self.first_uses.append(FirstUse(new, index, usage.context, self._rate(after, usage.context)))
            own = [
                causes.get(call.n) if call.kind == "tool" else None
                for call in calls
                if call.outcome is not Outcome.CANCELLED
            ]
            rates = self._bill.rates_of(request)
            if own and all(own):
                # What this request wrote to the cache, the next would write in its place. So the money
                # saved is what the next one paid to send this context again.
                rate = self._rate(after, usage.context)
                text = max(0, (usage.output or 0) - sum(item.tokens for item in step.written))
                whole = (usage.context + text, usage.context * rate + text * rates.output)
                self._add(step, frozenset(filter(None, own)), whole, (1, rate))
            elif (usage.cache_read or usage.cache_write) and (
                changed := {cause for time, cause in changes if request.time < time <= after.request.time}
            ):
                rate = max(0.0, self._rate(after, usage.context) - rates.cache_read)
                self._add(step, frozenset(changed), (0, usage.context * rate), (0, rate))

    def _add(self, step: Step, causes: Causes, whole: Billed, per_token: Billed) -> None:
        self.needless[causes] = _added(self.needless.get(causes), whole)
        self._ends[step.context].setdefault(step.carried, []).append((causes, per_token))

    def _rate(self, step: Step, tokens: int) -> float:
        """What this request paid for each of its oldest tokens."""
        request, usage = step.request, step.request.usage
        read = min(tokens, usage.cache_read)
        written = min(tokens - read, usage.cache_write or 0)
        for_an_hour = request.cache_write_1h * written // (usage.cache_write or 1)
        part = replace(
            request, usage=Usage(tokens - read - written, read, written, 0), cache_write_1h=for_an_hour
        )
        return (self._bill.of_request(part).cost or 0.0) / (tokens or 1)


def _key_of(item: Item) -> ItemKey | None:
    if item.call is None:
        return item.key
    return item.call.n if item.call.kind == "tool" else None


def _added(total: Billed | None, more: Billed) -> Billed:
    return (total[0] + more[0], total[1] + more[1]) if total else more
