"""History for programs: JSON, CSV and a snapshot's TOML. None of them holds a session's title."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from mcpwatch.history.query import Row, Selection, Table
from mcpwatch.jsontext import Json
from mcpwatch.model import Charge
from mcpwatch.spreadsheet import csv_line

if TYPE_CHECKING:
    from mcpwatch.history.around import Around, Side
    from mcpwatch.history.changes import Change

FORMAT_VERSION = 1
_AMOUNTS = ("menu", "calls_billed", "waste")


def table_data(table: Table, selection: Selection, tokenizer: str) -> Json:
    left_out = {
        "sessions_without_bill": table.unbilled,
        "sessions_without_price": table.unpriced,
        "sessions_without_menu": table.unknown_menus,
        "sessions_without_files": table.kept,
    }
    total = {key: value for key, value in _row(table, table.total).items() if key != "key"}
    return {
        "format": FORMAT_VERSION,
        "by": table.by,
        **_selection(selection),
        "tokenizer": tokenizer,
        "at_list_prices": table.at_list_prices,
        "total": total | left_out,
        "rows": [_row(table, row) for row in table.rows],
    }


def table_csv(table: Table) -> Iterator[bytes]:
    def flat(row: Row) -> Json:
        cells = _row(table, row)
        for name in _AMOUNTS:
            charge = cells.pop(name) or {}
            cells |= {f"{name}_{unit}": charge.get(unit) for unit in ("tokens", "cost")}
        return cells

    yield csv_line([table.by, *list(flat(table.total))[1:]])
    for row in table.rows:
        yield csv_line(flat(row).values())


def save_table(path: Path, table: Table, selection: Selection, tokenizer: str) -> None:
    from mcpwatch.report.snapshot import write_figures

    history = table_data(table, selection, tokenizer)
    del history["format"], history["tokenizer"]
    write_figures(path, tokenizer, {"history": history})


def change_data(change: "Change") -> Json:
    return asdict(change) | {"time": _time(change.time)}


def around_data(around: "Around", tokenizer: str) -> Json:
    rows = [
        {"server": pair.server, "tool": pair.tool, "before": _side(pair.before), "after": _side(pair.after)}
        for pair in around.pairs
    ]
    return {
        "format": FORMAT_VERSION,
        "around": _time(around.moment),
        **_selection(around.selection),
        "tokenizer": tokenizer,
        "basis": "observation",
        "sessions": dict(zip(("before", "after"), around.sessions, strict=True)),
        "rows": rows,
        "changes": [*map(change_data, around.changes)],
    }


def around_csv(around: "Around") -> Iterator[bytes]:
    names = ("calls", "size_per_call", "first_attempt_success", "menu_per_request")
    yield csv_line(["server", "tool", *(f"{name}_{side}" for name in names for side in ("before", "after"))])
    for pair in around.pairs:
        sides = [_side(pair.before) or {}, _side(pair.after) or {}]
        yield csv_line([pair.server, pair.tool, *(side.get(name) for name in names for side in sides)])


def _side(side: "Side | None") -> Json | None:
    if side is None:
        return None
    return {
        "calls": side.row.calls,
        "size_per_call": side.size_per_call,
        "first_attempts": side.row.first_attempts,
        "first_attempt_success": side.row.first_attempt_success,
        "requests": side.requests,
        "menu_per_request": side.menu_per_request,
    }


def _selection(selection: Selection) -> Json:
    return {
        "since": _time(selection.since),
        "until": _time(selection.until),
        "filters": {name: list(own) for name, own in selection.patterns.items() if own}
        | {name: [key] for name, key in selection.exactly.items()},
    }


def _time(timestamp: float) -> str | None:
    if not 0 < timestamp < math.inf:
        return None
    return datetime.fromtimestamp(timestamp).astimezone().isoformat(timespec="seconds")


def _charge(charge: Charge | None) -> Json | None:
    return None if charge is None else {"tokens": charge.tokens, "cost": charge.cost}


def _row(table: Table, row: Row) -> Json:
    return {
        "key": row.key,
        "sessions": row.sessions,
        "sessions_used": row.sessions_used,
        "calls": row.calls,
        "failed": row.failed,
        "first_attempts": row.first_attempts,
        "first_attempt_success": row.first_attempt_success,
        "tokens": row.total.tokens if row.total else None,
        "cost": row.total.cost if row.total else None,
        "share": table.share(row),
        **dict(zip(_AMOUNTS, map(_charge, (row.menu, row.call_bill, row.waste)), strict=True)),
        "size": row.size,
    }
