"""Turn a session into the index's rows: its bill and its calls by quarter of an hour, model, server and tool."""

from collections import defaultdict
from collections.abc import Container, Iterator
from hashlib import blake2b

from msgspec import Struct

from mcpwatch.errors import UserError
from mcpwatch.history.query import BUILTIN, OTHER
from mcpwatch.metrics.bill import Bill
from mcpwatch.metrics.call_stats import stats_of
from mcpwatch.metrics.context import NAMES
from mcpwatch.metrics.session import metrics_of
from mcpwatch.metrics.summarize import billed
from mcpwatch.model import Call, Charge, Session, ToolKey
from mcpwatch.sessions.history_index import NANO, SLOT

# Of one session. Beyond these a file is damaged, and would overflow the sums of all the others.
MAX_TOKENS, MAX_DOLLARS = 10**13, 10**7

Period = tuple[int, str]  # a slot and a model


class UsageRow(Struct, gc=False):
    """A row of the `usage` table, less its key. An amount is None where there is no bill or no price."""

    requests: int = 0  # all those of this slot and model
    tokens: int | None = None
    cost: int | None = None
    menu_tokens: int | None = None
    menu_cost: int | None = None
    call_tokens: int | None = None
    call_cost: int | None = None
    waste_tokens: int | None = None
    waste_cost: int | None = None
    calls: int = 0
    failed: int = 0
    first_attempts: int = 0
    first_attempts_ok: int = 0
    size: int = 0


def digest(*values: object) -> int:
    return int.from_bytes(blake2b(repr(values).encode(), digest_size=8).digest(), signed=True)


class Rollup:
    """One session's figures. Its requests and calls have digests, by which a second copy of them is known."""

    def __init__(self, session: Session, family: str | None) -> None:
        """Transcripts of one `family` copy requests under new ids and times, so those are known by usage."""
        self.session = session
        self.bill = metrics_of(session).bill
        if self.bill and (self.bill.total.tokens > MAX_TOKENS or (self.bill.total.cost or 0) > MAX_DOLLARS):
            raise UserError(f"{session.sources[-1]} reports more usage than any session can have.")
        self._requests = {
            each.id: digest(family, each.usage) if family else digest(each.id, each.time)
            for each in session.requests
        }
        self._calls = [
            digest(call.started, call.argument_digest, call.offset if call.on_wire else call.use_id)
            for call in session.calls
        ]
        self.digests = [*self._requests.values(), *self._calls]

    def rows(self, counted: Container[int]) -> dict[Period, dict[ToolKey, UsageRow]]:
        """What is `counted` under another session is left out."""
        session, rows = self.session, {}
        periods = {
            each.id: (int(each.time // SLOT), each.model or session.model or "")
            for each in session.requests
            if self._requests[each.id] not in counted
        }
        if self.bill:
            for period, bill in self.bill.split(lambda request: periods.get(request.id)).items():
                if period:
                    rows[period] = dict(_billed_rows(bill))
        calls: dict[tuple[Period, ToolKey], list[Call]] = defaultdict(list)
        for call, own in zip(session.calls, self._calls, strict=True):
            if own not in counted and (call.turn in periods or call.turn not in self._requests):
                period = periods.get(call.turn or "") or (int(call.started // SLOT), session.model or "")
                calls[period, (call.server, call.tool)].append(call)
        for (period, key), group in calls.items():
            tools, stats = rows.setdefault(period, {}), stats_of(group)
            row = tools.setdefault(key, self._empty_row(tools))
            row.calls, row.failed, row.size = stats.calls, stats.failed, stats.tokens
            row.first_attempts, row.first_attempts_ok = stats.intents, stats.first_time
        if not rows and not any(each in counted for each in self.digests):
            period = (int(session.started // SLOT), session.model or "")
            rows[period] = {} if session.servers else {("", OTHER): UsageRow()}
        available = self._available_since()
        for (slot, _), tools in rows.items():
            present = {server for server, _ in tools}
            for server, since in available.items():
                if server not in present and since // SLOT <= slot:
                    tools[server, NAMES] = self._empty_row(tools)
        return rows

    def _available_since(self) -> dict[str, float]:
        session = self.session
        since = {server.name: 0.0 for server in session.servers}
        for menu in session.menus_in_context:
            for server in (*menu.names, *menu.instructions, *{tool.server for tool in menu.loaded}):
                since.setdefault(server, menu.time)
        return since

    def _empty_row(self, neighbours: dict[ToolKey, UsageRow]) -> UsageRow:
        """A server with nothing on the bill. Its menu may be in `other`, so its share is unknown, not 0."""
        other = neighbours.get(("", OTHER))
        return UsageRow(other.requests if other else 0)


def _amount(charge: Charge) -> tuple[int, int | None]:
    return charge.tokens, None if charge.cost is None else round(charge.cost * NANO)


def _billed_rows(bill: Bill) -> Iterator[tuple[ToolKey, UsageRow]]:
    """They add up to the bill's total exactly."""
    tokens, cost = _amount(bill.total)
    requests = bill.request_count
    rows = {}
    for key, shares in bill.by_tool.items():
        own = billed(bill, shares)
        rows[key] = UsageRow(
            requests, *_amount(own.total), *_amount(own.menu), *_amount(own.calls), *_amount(own.waste)
        )
        if not own.menu.tokens and key[0] in bill.layout.unknown_menus:
            rows[key].menu_tokens = rows[key].menu_cost = None
    builtin = bill.sum(each for each in bill.shares if each.part == "builtin")
    if builtin.tokens:
        rows["", BUILTIN] = UsageRow(requests, *_amount(builtin))
    yield from rows.items()
    tokens -= sum(row.tokens or 0 for row in rows.values())
    if cost is not None:
        cost -= sum(row.cost or 0 for row in rows.values())
    yield ("", OTHER), UsageRow(requests, tokens, cost)
