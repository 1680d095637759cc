"""Turn what the user names (ARM=PATH, paths, a runs CSV, a snapshot, or nothing) into arms."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from mcpwatch.compare import runs_csv
from mcpwatch.compare.runs import Arm
from mcpwatch.compare.same_calls import on_same_calls
from mcpwatch.errors import UserError
from mcpwatch.metrics.session import metrics_of
from mcpwatch.metrics.summarize import summarize
from mcpwatch.metrics.summary import CallSizes, SessionSummary, tokenizer_of
from mcpwatch.model import Session, State
from mcpwatch.report import snapshot
from mcpwatch.sessions.stamps import labels_path
from mcpwatch.sessions.store import SessionStore


class Spec(NamedTuple):
    """An argument of `compare`: a path, and the arm that it was given to, if any."""

    arm: str | None
    path: str

    @property
    def is_snapshot(self) -> bool:
        return self.path.lower().endswith(snapshot.SUFFIX)

    @property
    def is_csv(self) -> bool:
        return self.path.lower().endswith(runs_csv.SUFFIXES)


def load_arms(
    store: SessionStore, specs: Sequence[str | Spec], tokenizer: str | None = None, or_latest: bool = False
) -> list[Arm]:
    """The first arm is the baseline. A snapshot cannot be recounted, so its tokenizer counts all the rest.

    `tokenizer` is one that the user insists on. `or_latest` allows the latest session, if none has an arm.
    """
    if not specs:
        return gather(on_same_calls(store, _labelled(store, or_latest)))
    parsed = [_parse(spec) if isinstance(spec, str) else spec for spec in specs]
    saved = {spec: snapshot.read_snapshot(Path(spec.path)) for spec in parsed if spec.is_snapshot}
    if saved:
        store = store_for([run for runs in saved.values() for run in runs], store, tokenizer)
    together: dict[str | None, list[str]] = {}
    for spec in parsed:
        if not (spec.is_snapshot or spec.is_csv):
            together.setdefault(spec.arm, []).append(spec.path)
    # Files that are named together may be the servers and the transcript of one session.
    found = {arm: runs_of(store.sessions(paths)) for arm, paths in together.items()}
    by_label = all(run.arm for run in found.get(None, []))
    runs: list[SessionSummary] = []
    for spec, fallback in zip(parsed, _fallback_names(parsed), strict=True):
        if spec.is_snapshot or spec.is_csv:
            own = _chosen(saved[spec] if spec.is_snapshot else _listed_runs(store, Path(spec.path)), spec)
        elif spec.arm or by_label:
            own = found.pop(spec.arm, [])
            own = _oldest_first(own) if len(together[spec.arm]) == 1 else own
        else:
            own = _oldest_first(runs_of(store.sessions([spec.path])))
        own += [_partial_run(row, store.tokenizer) for row in runs_csv.partial_cells(Path(spec.path))]
        runs += [replace(run, arm=spec.arm or run.arm or fallback) for run in own]
    return gather(on_same_calls(store, runs))


def load_runs(
    store: SessionStore, paths: Sequence[str], tokenizer: str | None = None
) -> list[SessionSummary]:
    """The runs in these paths, which may be snapshots or runs CSVs too; with none, the latest session's."""
    saved = [path for path in paths if Spec(None, path).is_snapshot]
    runs = [run for path in saved for run in snapshot.read_snapshot(Path(path))]
    if runs:
        store = store_for(runs, store, tokenizer)
    others = [path for path in paths if path not in saved]
    return runs + (runs_of(load_sessions(store, others)) if others or not saved else [])


def load_sessions(store: SessionStore, paths: Sequence[str]) -> list[Session]:
    """The sessions in these paths, which may be runs CSVs too; with none, the latest."""
    lists = [path for path in paths if Spec(None, path).is_csv and not os.path.isdir(path)]
    others = [path for path in paths if path not in lists]
    sessions = store.sessions(others) if others or not lists else []
    for path in lists:
        complete = [rows for rows in _rows_by_run(Path(path)) if not rows[0].is_partial]
        if not complete:
            raise UserError(f"{path} lists no complete run.")
        sessions += [session for rows in complete for session in _listed_sessions(store, Path(path), rows)]
    return list({(session.id, *session.sources): session for session in sessions}.values())


def arms_of(named: Sequence[tuple[str, Session]]) -> list[Arm]:
    """Sessions with the same name are runs of one arm."""
    return gather(replace(summarize(metrics_of(session)), arm=name) for name, session in named)


def session_of(store: SessionStore, run: SessionSummary) -> Session | None:
    """The session behind a run, or None if it is not retained."""
    if run.session or not run.retained:
        return run.session
    try:
        sessions = store_for([run], store).sessions(run.sources)
    except UserError:
        return None
    return next((session for session in sessions if session.id == run.id), None)


def store_for(saved: list[SessionSummary], store: SessionStore, insisted: str | None = None) -> SessionStore:
    """A store that counts as these runs were counted."""
    tokenizer = tokenizer_of(saved)
    if insisted not in (None, tokenizer):
        raise UserError(f"The snapshot was counted with {tokenizer}, not {insisted}. Leave out --tokenizer.")
    if tokenizer == store.tokenizer:
        return store
    recounting = SessionStore(store.folder, tokenizer, store.config)
    recounting.catalog = store.catalog
    return recounting


def baseline_first(arms: list[Arm], name: str | None) -> list[Arm]:
    if name and all(arm.name != name for arm in arms):
        known = ", ".join(arm.name or "unnamed" for arm in arms)
        raise UserError(f"There is no arm called {name}. The arms are: {known}.")
    return sorted(arms, key=lambda arm: arm.name != name)


def names_sessions_alone(spec: str) -> bool:
    """Whether this is a plain path or id, with no arm's name and no runs of its own."""
    parsed = _parse(spec)
    return not (parsed.arm or parsed.is_snapshot or parsed.is_csv)


def _parse(spec: str) -> Spec:
    arm, equals, path = spec.partition("=")
    if not equals or os.path.exists(spec):
        return Spec(None, os.path.expanduser(spec))
    if not (arm.strip() and path):
        raise UserError(f"{spec} needs a name before the = and a path after it, as in base=run.jsonl.")
    return Spec(arm.strip(), os.path.expanduser(path))


def _fallback_names(specs: list[Spec]) -> list[str]:
    """For runs with no arm: the file's name, or as much of its path as tells it from the others."""
    paths = [Path(os.path.abspath(spec.path)) for spec in specs]
    stems = [path.stem if path.is_file() else path.name for path in paths]
    for names in (stems, [f"{path.parent.name}/{stem}" for path, stem in zip(paths, stems, strict=True)]):
        if len(set(names)) == len(set(paths)):
            return names
    shared = os.path.commonpath(paths) if len({path.anchor for path in paths}) == 1 else ""
    return [path.as_posix()[len(shared) :].lstrip("/") or path.name for path in paths]


def runs_of(sessions: Iterable[Session]) -> list[SessionSummary]:
    return [summarize(metrics_of(session)) for session in sessions]


def _oldest_first(runs: list[SessionSummary]) -> list[SessionSummary]:
    """So the arm that ran first is the baseline. Runs with no arm go last."""
    return sorted(runs, key=lambda run: (not run.arm, run.started or 0.0))


def gather(runs: Iterable[SessionSummary]) -> list[Arm]:
    arms: dict[str, list[SessionSummary]] = {}
    for run in runs:
        arms.setdefault(run.arm or "", []).append(run)
    return [Arm(name, own) for name, own in arms.items()]


def _chosen(runs: list[SessionSummary], spec: Spec) -> list[SessionSummary]:
    """ARM=FILE renames the file's only arm, or picks one of several."""
    names = list(dict.fromkeys(run.arm for run in runs if run.arm))
    if not spec.arm or len(names) < 2:
        return runs
    if spec.arm not in names:
        raise UserError(
            f"{spec.path} holds the arms {', '.join(names)}. Pick one, as in {names[0]}={spec.path}."
        )
    return [run for run in runs if run.arm == spec.arm]


def _listed_runs(store: SessionStore, path: Path) -> list[SessionSummary]:
    runs = []
    for rows in _rows_by_run(path):
        if rows[0].is_partial:
            runs += [_partial_run(row, store.tokenizer) for row in rows]
        else:
            runs += runs_of(_listed_sessions(store, path, rows))
    return runs


def _rows_by_run(path: Path) -> list[list[runs_csv.Listed]]:
    """Rows with the same labels and run number are the files of one run."""
    runs: dict[object, list[runs_csv.Listed]] = {}
    for row in runs_csv.read_runs_csv(path):
        runs.setdefault(tuple(row.labels.items()) if "run" in row.labels else row.line, []).append(row)
    return list(runs.values())


def _listed_sessions(store: SessionStore, path: Path, rows: list[runs_csv.Listed]) -> list[Session]:
    try:
        sessions = store.sessions([row.path for row in rows])
    except UserError as error:
        raise UserError(f"{path}, line {' or '.join(str(row.line) for row in rows)}: {error}") from error
    return [replace(session, labels=replace(session.labels, **rows[0].labels)) for session in sessions]


def _partial_run(row: runs_csv.Listed, tokenizer: str) -> SessionSummary:
    """A run with nothing measured, which a comparison leaves out and counts."""
    return SessionSummary(
        arm=row.labels["arm"],
        task=row.labels.get("task"),
        run=row.labels.get("run"),
        id=os.path.basename(row.path),
        sources=[row.path],
        tokenizer=tokenizer,
        state=State.INCOMPLETE,
        call_count=0,
        failed=0,
        result_bytes=0,
        tokens=CallSizes(0, 0),
    )


def _labelled(store: SessionStore, or_latest: bool) -> list[SessionSummary]:
    sessions = {(each.id, *each.sources): each for each in _candidates(store) if each.labels.arm}
    if not sessions and or_latest:
        return [replace(run, arm="recorded") for run in runs_of([store.session()])]
    if not sessions:
        raise UserError(
            f"No session in {store.folder} has an arm. Name the arms, as in `mcpwatch compare old=PATH "
            "new=PATH`, or label sessions with `mcpwatch mark`."
        )
    return _oldest_first(runs_of(sessions.values()))


def _candidates(store: SessionStore) -> Iterator[Session]:
    """A client may keep thousands of transcripts, so only those that were marked are read."""
    for ref in store.refs():
        if ref.recordings or labels_path(str(ref.key.path), ref.key.part, False, store.folder).exists():
            yield from store.loader(ref).load()
