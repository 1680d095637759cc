"""The columns of calls and of tools. JSON, CSV, the report's tables, the screens, sorting and filters read these."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Generic, TypeVar

from mcpwatch.metrics.call_stats import is_enough_for
from mcpwatch.metrics.session import Metrics
from mcpwatch.metrics.summary import ToolSummary, milliseconds
from mcpwatch.model import Call, Charge
from mcpwatch.text import duration, money, number, percent, short_number

Row = TypeVar("Row")


def _from_milliseconds(value: float | None) -> str:
    return duration(None if value is None else value / 1000)


@dataclass(frozen=True)
class Column(Generic[Row]):
    """One fact about a row, and where it appears. A value of None is unknown."""

    value: Callable[[Row, Metrics], Any]
    key: str = ""  # its name in JSON and CSV
    title: str = ""  # its heading in tables and on screens, which can be sorted by it
    format: Callable[[Any], str] = number
    width: int = 0  # 0 for text, which takes the room that is left
    min_table_width: int = 0  # a narrower table leaves it out
    filter: str = ""  # its name in a filter such as tokens:>1000
    help: str = ""  # what the filter means
    is_billed: bool = False  # it comes from the bill, so tables leave it out when there is none

    def text(self, row: Row, metrics: Metrics) -> str:
        return self.format(self.value(row, metrics))


def _retry_kind(call: Call, _: Metrics) -> str | None:
    if call.retry is None:
        return None
    return "infrastructure" if call.retry.infrastructure else "corrective"


def _billed(call: Call, metrics: Metrics) -> Charge | None:
    if metrics.bill is None or (share := metrics.bill.of_call(call)) is None:
        return None
    return metrics.bill.charge(share.tokens, share.cost)


def _billed_tokens(call: Call, metrics: Metrics) -> int | None:
    share = metrics.bill.of_call(call) if metrics.bill else None
    return share.tokens if share else None


def _latency(call: Call, _: Metrics) -> float | None:
    return milliseconds(call.latency) if call.server_result and call.server_result.offset >= 0 else None


# In the order of the CSV export. Screens draw the ones with a title.
CALL_COLUMNS: Sequence[Column[Call]] = (
    Column(lambda call, _: call.n, "n"),
    Column(lambda call, _: call.server, "server"),
    Column(lambda call, _: call.listed_tool, "tool"),
    Column(lambda call, _: call.outcome, "outcome"),
    Column(
        lambda call, m: None if m.session.labels.counterfactual else call.first_attempt_ok, "first_attempt_ok"
    ),
    Column(lambda call, _: call.retry and call.retry.of, "retry_of"),
    Column(_retry_kind, "retry_kind"),
    Column(lambda call, _: call.retry and call.retry.reason, "retry_reason"),
    Column(lambda call, _: call.argument_tokens, "argument_tokens", "input", width=6, min_table_width=60),
    Column(lambda call, _: (result := call.result) and result.tokens, "result_tokens", "result", width=10),
    Column(lambda call, _: call.server_result and call.server_result.tokens, "sent_tokens"),
    Column(lambda call, _: bool((result := call.result) and result.estimated), "estimated"),
    Column(
        _latency,
        "latency_ms",
        "took",
        _from_milliseconds,
        7,
        52,
        filter="ms",
        help="milliseconds that the server took",
    ),
    Column(lambda call, _: call.on_wire, "on_wire"),
    Column(lambda call, _: call.gateway and call.tool, "inner_tool"),
    Column(lambda call, _: call.is_attempt, "is_attempt"),
    Column(lambda call, _: call.basis, "outcome_basis"),
    Column(lambda call, _: call.retry and call.retry.likely, "retry_likely"),
    Column(_billed, "billed"),
    Column(
        _billed_tokens,
        title="billed",
        format=short_number,
        width=7,
        min_table_width=46,
        filter="billed",
        help="tokens billed, over all the requests that carried the call",
        is_billed=True,
    ),
    Column(
        lambda call, m: (each := _billed(call, m)) and each.cost,
        title="cost",
        format=money,
        width=7,
        min_table_width=96,
        is_billed=True,
    ),
    Column(lambda call, _: call.tokens, filter="tokens", help="the size of arguments and result together"),
)

# JSON has every field of `ToolSummary`, so these need no key.
TOOL_COLUMNS: Sequence[Column[ToolSummary]] = (
    Column(
        lambda tool, _: tool.billed and tool.billed.tokens,
        title="billed",
        format=short_number,
        width=7,
        is_billed=True,
    ),
    Column(
        lambda tool, _: tool.billed and tool.billed.cost,
        title="cost",
        format=money,
        width=7,
        min_table_width=72,
        is_billed=True,
    ),
    Column(lambda tool, _: tool.calls, title="calls", width=6),
    Column(lambda tool, _: tool.first_attempt_success, title="1st attempt", format=percent, width=12),
    Column(lambda tool, _: tool.retries.corrective, title="retries", width=8, min_table_width=56),
    Column(lambda tool, _: tool.retries.infrastructure, title="after outage", width=13, min_table_width=114),
    Column(
        lambda tool, _: tool.argument_tokens + tool.result_tokens, title="size", width=9, min_table_width=64
    ),
    Column(lambda tool, _: tool.p50_ms, title="p50", format=_from_milliseconds, width=6, min_table_width=100),
    Column(
        lambda tool, _: tool.p95_ms if is_enough_for(0.95, tool.calls) else None,
        title="p95",
        format=_from_milliseconds,
        width=6,
        min_table_width=92,
    ),
    Column(lambda tool, _: tool.definition_tokens, title="definition", width=11, min_table_width=84),
)

CALL_KEYS = [column.key for column in CALL_COLUMNS if column.key]


def titled(columns: Sequence[Column[Row]], metrics: Metrics) -> list[Column[Row]]:
    """Those that a table of this session shows."""
    return [each for each in columns if each.title and (metrics.session.requests or not each.is_billed)]


def call_values(calls: Sequence[Call], metrics: Metrics) -> Iterator[tuple[Any, ...]]:
    """For each call, its values under `CALL_KEYS`."""
    return zip(
        *(map(column.value, calls, repeat(metrics)) for column in CALL_COLUMNS if column.key), strict=True
    )


def call_facts(calls: Sequence[Call], metrics: Metrics) -> Iterator[dict[str, Any]]:
    return (dict(zip(CALL_KEYS, values, strict=True)) for values in call_values(calls, metrics))
