"""Calls as rows: CSV for spreadsheets, JSON Lines for programs."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import asdict

from mcpwatch.jsontext import compact
from mcpwatch.metrics.columns import CALL_KEYS, call_facts
from mcpwatch.metrics.session import metrics_of
from mcpwatch.model import Session
from mcpwatch.redact.escapes import escape_json
from mcpwatch.redact.redactor import Redactor
from mcpwatch.sessions.payloads import Payloads
from mcpwatch.spreadsheet import csv_line

Row = dict[str, Any]

# Spreadsheets refer to columns by position, so these keep their places among the call's own.
_PLACED = {"session": 0, "arm": 1, "task": 2, "run": 3, "time": 5, "tokenizer": 16}
COLUMNS = list(CALL_KEYS)
for _key, _place in _PLACED.items():
    COLUMNS.insert(_place, _key)
PAYLOAD_COLUMNS = ("arguments", "result")
NAME_COLUMNS = ("arm", "task", "server", "tool", "inner_tool", "retry_reason")


def call_rows(sessions: list[Session], with_payloads: bool, redactor: Redactor | None) -> Iterator[Row]:
    """Without payloads a row holds only names and figures, and nothing that a call sent or got back."""
    for session in sessions:
        about = asdict(session.labels) | {"session": session.id, "tokenizer": session.tokenizer}
        with Payloads(session).kept_open() as payloads:
            for call, own in zip(session.calls, call_facts(session.calls, metrics_of(session)), strict=True):
                started = datetime.fromtimestamp(call.started, UTC).isoformat(timespec="milliseconds")
                facts = about | own
                facts["time"] = started if session.timed else None
                facts["billed"] = own["billed"] and asdict(own["billed"])
                row = {column: facts[column] for column in COLUMNS}
                if redactor:
                    row |= {column: redactor.name(row[column]) for column in NAME_COLUMNS if row[column]}
                if with_payloads:
                    arguments, result = payloads.arguments(call), payloads.model_content(call)
                    row["arguments"] = redactor.value(arguments) if redactor else arguments
                    row["result"] = result and (redactor.text(result.text) if redactor else result.text)
                yield row


def json_lines(rows: Iterator[Row]) -> Iterator[bytes]:
    for row in rows:
        yield escape_json(compact(row).encode(errors="backslashreplace")) + b"\n"


def csv_lines(rows: Iterator[Row], with_payloads: bool) -> Iterator[bytes]:
    plain = [column for column in COLUMNS if column != "billed"]
    yield csv_line([*plain, "billed_tokens", "billed_cost", *(PAYLOAD_COLUMNS if with_payloads else ())])
    for row in rows:
        billed = row["billed"] or {}
        payloads = (compact(row["arguments"]), row["result"]) if with_payloads else ()
        yield csv_line([*map(row.get, plain), billed.get("tokens"), billed.get("cost"), *payloads])
