"""Read a hand-written list of calls, so that a workload can be committed beside a server."""

from collections import Counter
from pathlib import Path

from mcpwatch.clients.registry import identify
from mcpwatch.config import Kinds, checked_table
from mcpwatch.errors import UserError
from mcpwatch.experiment.workload import Request, Workload
from mcpwatch.files import read_json_lines
from mcpwatch.jsontext import Json, as_object
from mcpwatch.model import Call, Session
from mcpwatch.recording.reader import read_header

SUFFIXES = (".jsonl", ".ndjson", ".json")
KEYS: Kinds = {"tool": str, "name": str, "arguments": dict, "repeat": int, "restart": bool, "note": str}
MAX_REPEAT = 100_000


def is_call_list(path: Path) -> bool:
    if not (path.is_file() and path.suffix.lower() in SUFFIXES):
        return False
    try:
        return not (read_header(path) or identify(path))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def read_call_list(path: Path, server: str | None, tokenizer: str) -> Workload:
    """Its calls have no results: it has to be sent once before there is anything to compare with."""
    workload = Workload(Session(path.name, tokenizer), server or "server", [], Counter())
    launch = 0
    for line, written in read_json_lines(path):
        try:
            row = _checked(written)
        except ValueError as error:
            raise UserError(
                f"{path} is read as a list of calls, and line {line} is not one: {error}."
            ) from error
        launch += row.get("restart", False)
        for _ in range(row.get("repeat", 1) if "tool" in row else 0):
            call = Call("tool", workload.server, row["tool"], 0.0, n=len(workload.requests))
            workload.requests.append(Request(call, call, row.get("arguments", {}), launch))
    if not workload.requests:
        raise UserError(f"{path} lists no calls.")
    return workload


def _checked(written: Json) -> Json:
    if written.get("method") == "tools/call":  # pasted from a log
        written = {key: value for key, value in as_object(written.get("params")).items() if key != "_meta"}
    if isinstance(repeat := written.get("repeat"), float) and repeat.is_integer():
        written = written | {"repeat": int(repeat)}
    row = checked_table({key: value for key, value in written.items() if value is not None}, KEYS)
    if "name" in row:
        row.setdefault("tool", row.pop("name"))
    if not row.get("tool") and row.keys() - {"restart", "note"}:
        raise ValueError('write {"tool": NAME, "arguments": {...}}, or {"restart": true}')
    if not 1 <= row.get("repeat", 1) <= MAX_REPEAT:
        raise ValueError(f"repeat must be between 1 and {MAX_REPEAT:,}")
    return row
