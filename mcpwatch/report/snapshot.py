"""Figures as TOML, with a row per run. Only the rows are read back; all else is derived from them again."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import tomli_w
from msgspec.structs import replace

from mcpwatch.errors import UserError
from mcpwatch.files import read_toml, short_path, write_atomically
from mcpwatch.metrics.summary import SessionSummary, tokenizer_of
from mcpwatch.overwrite import check_overwrite

FORMAT_VERSION = 1
SUFFIX = ".toml"


def write_snapshot(path: Path, runs: Iterable[SessionSummary], derived: dict[str, Any] | None = None) -> None:
    """`derived` is written before the runs, for people to read."""
    own = list(runs)
    write_figures(
        path, tokenizer_of(own), (derived or {}) | {"runs": [_row(run, path.parent) for run in own]}
    )


def write_figures(path: Path, tokenizer: str, figures: dict[str, Any]) -> None:
    if path.suffix.lower() != SUFFIX:
        raise UserError(f"A snapshot's name ends in {SUFFIX}, and {path} does not.")
    heading = {"mcpwatch": "snapshot", "format": FORMAT_VERSION, "tokenizer": tokenizer}
    save(path, tomli_w.dumps(_without_none(msgspec.to_builtins(heading | figures))))


def save(path: Path, text: str) -> None:
    check_overwrite(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, text.encode(errors="replace"))


def _row(run: SessionSummary, folder: Path) -> dict[str, Any]:
    row = replace(run, sources=[portable(source, folder) for source in run.sources]).as_data()
    # A menu may have hundreds of tools that were never called, and their zeros would bury the rest.
    unused = ("server", "tool", "definition_tokens", "billed", "arguments")
    for tool in row["tools"]:
        if tool["billed"] and not tool["billed"]["tokens"]:
            tool["billed"] = None
    row["tools"] = [tool if tool["calls"] else {key: tool[key] for key in unused} for tool in row["tools"]]
    return row


def portable(source: str, folder: Path | None = None) -> str:
    """A path that moves with the folder, or else does not name the user's home."""
    path = Path(source)
    if folder and path.is_relative_to(base := os.path.abspath(folder)):
        return path.relative_to(base).as_posix()
    return short_path(path)


def read_snapshot(path: Path) -> list[SessionSummary]:
    document = _lower_case(read_toml(path))
    version, rows = document.get("format"), document.get("runs")
    if document.get("mcpwatch") != "snapshot" or not isinstance(version, int):
        raise UserError(
            f"{path} is not an mcpwatch snapshot. Save one with `mcpwatch snapshot -o FILE.toml`."
        )
    if version > FORMAT_VERSION:
        raise UserError(f"{path} is a snapshot in format {version}. Upgrade mcpwatch to read it.")
    if not rows and "history" in document:
        raise UserError(f"{path} holds the totals of `mcpwatch history`, and no runs to compare or check.")
    if not rows:
        raise UserError(f"{path} holds no runs.")
    try:
        runs = msgspec.convert(rows, list[SessionSummary])
    except msgspec.ValidationError as error:
        raise UserError(f"{path} is damaged: {str(error).replace('`$', '`runs')}.") from error
    for run in runs:
        run.sources = [os.path.abspath(path.parent / os.path.expanduser(source)) for source in run.sources]
    return runs


def _without_none(value: Any) -> Any:
    """TOML has no null: what was not measured is absent, and so is a table with nothing measured in it."""
    if isinstance(value, dict):
        pairs = ((key, _without_none(each)) for key, each in value.items())
        return {key: each for key, each in pairs if each not in (None, {})}
    return [*map(_without_none, value)] if isinstance(value, list | tuple) else value


def _lower_case(value: Any) -> Any:
    if isinstance(value, dict):
        return {key.lower(): _lower_case(each) for key, each in value.items()}
    return [*map(_lower_case, value)] if isinstance(value, list) else value
