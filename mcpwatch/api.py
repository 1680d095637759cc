"""Record a program's own MCP client, load a session's figures, and compare arms.

    async with Client(record(stdio_client(server), arm="compact", task="triage")) as client: ...
    print(load().first_attempt_success)
    print(compare().arms[1].judgement.verdict)

Input that cannot be used raises `UserError`, whose message names the cause.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from mcpwatch.capture.tap import RecordedTransport, record
from mcpwatch.compare import comparison
from mcpwatch.compare.arms import Spec, baseline_first, load_arms, load_runs
from mcpwatch.compare.comparison import ArmResult, Comparison
from mcpwatch.compare.render.files import write_comparison
from mcpwatch.compare.verdicts import Verdict
from mcpwatch.errors import UserError
from mcpwatch.experiment.recorder import Recorder, write_usage
from mcpwatch.metrics.summary import SessionSummary as Run
from mcpwatch.report.snapshot import write_snapshot
from mcpwatch.sessions.store import SessionStore

__all__ = [
    "ArmResult",
    "Comparison",
    "RecordedTransport",
    "Recorder",
    "Run",
    "UserError",
    "Verdict",
    "compare",
    "load",
    "load_all",
    "record",
    "save",
    "write_usage",
]

StrPath = str | os.PathLike[str]


def load(path: StrPath | None = None, *, tokenizer: str | None = None, folder: StrPath | None = None) -> Run:
    """The figures of one session: a recording, a transcript, a folder, an id or a snapshot; by default, the latest."""
    runs = load_all(*([] if path is None else [path]), tokenizer=tokenizer, folder=folder)
    if len(runs) > 1:
        raise UserError(f"{path} holds {len(runs)} sessions. Name one of them, or use load_all().")
    return runs[0]


def load_all(*paths: StrPath, tokenizer: str | None = None, folder: StrPath | None = None) -> list[Run]:
    """The figures of every session in these paths."""
    return load_runs(_store(folder, tokenizer), [os.fspath(path) for path in paths], tokenizer)


def compare(
    arms: Mapping[str, StrPath | Iterable[StrPath]] | StrPath | None = None,
    *,
    baseline: str | None = None,
    tokenizer: str | None = None,
    folder: StrPath | None = None,
) -> Comparison:
    """Compare arms with the first, or with `baseline`.

    `arms` maps each name to its paths, or is one path whose runs are labelled: a folder, a runs CSV or
    a snapshot. By default, every labelled session in the data folder is compared.
    """
    specs = [] if arms is None or isinstance(arms, Mapping) else [Spec(None, os.fspath(arms))]
    if isinstance(arms, Mapping):
        for name, paths in arms.items():
            specs += [
                Spec(name, os.fspath(path))
                for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)
            ]
        if not arms or arms.keys() - {spec.arm for spec in specs}:
            raise UserError("Every arm needs at least one path.")
    return comparison.compare(
        baseline_first(load_arms(_store(folder, tokenizer), specs, tokenizer), baseline)
    )


def save(figures: Comparison | Run | Iterable[Run], path: StrPath) -> None:
    """Save runs as a .toml snapshot, or a comparison as .html, .md, .json or .toml."""
    if isinstance(figures, Comparison):
        write_comparison(Path(path), figures)
    else:
        write_snapshot(Path(path), [figures] if isinstance(figures, Run) else figures)


def _store(folder: StrPath | None, tokenizer: str | None) -> SessionStore:
    return SessionStore(None if folder is None else Path(folder), tokenizer)
