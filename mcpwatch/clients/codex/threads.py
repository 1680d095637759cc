"""How Codex threads are related: subagents, forks, and the history that they copy."""

from collections.abc import Hashable, Iterable, Iterator
from datetime import date, timedelta
from pathlib import Path

from mcpwatch.clients.codex import rows
from mcpwatch.clients.copies import Outline, copied_keys
from mcpwatch.clients.folder_index import FolderIndex
from mcpwatch.clients.rows import lines_of, readable

ROLLOUTS = "rollout-*.jsonl*"
ARCHIVE = "archived_sessions"


def is_current(path: Path) -> bool:
    """While a rollout is being compressed or restored there are two, and the plain one counts."""
    return path.suffix == ".jsonl" or (path.suffix == ".zst" and not path.with_suffix("").exists())


def is_subagent(path: Path) -> bool:
    return bool(_named(path, "parent"))


def root_thread(path: Path) -> str | None:
    """The main thread above a subagent, which older versions do not name, or the highest that is left."""
    parents: list[str] = []
    above: Path | None = path
    while above and (parent := _named(above, "parent")) and parent[0] not in parents:
        parents += parent
        above = next(_find(_all_folders(path), "thread", parent[0]), None)
    return parents[-1] if parents else None


def first_ancestor(path: Path) -> str:
    """The thread that its history began in: its own, unless it is a fork."""
    return [_thread(path), *_named(path, "ancestor")][-1]


def subagent_files(path: Path, started: float, ended: float) -> list[Path]:
    folders = [path.parent]
    if home := _home(path):
        first, last = (date.fromtimestamp(time) for time in (started, max(started, ended)))
        days = (first + timedelta(day) for day in range(-1, min((last - first).days, 3650) + 2))
        folders += [home / ARCHIVE, *(home / f"sessions/{day:%Y/%m/%d}" for day in days)]
    found = {_thread(path): path}
    threads = list(found)
    for thread in threads:
        for child in _find(folders, "parent", thread):
            if _thread(child) not in found:
                found[_thread(child)] = child
                threads.append(_thread(child))
    return sorted(list(found.values())[1:])


def row_key(payload: object) -> Hashable | None:
    """What tells a row from those of other turns, for the rows that can. A copy has new times."""
    match payload:
        case rows.TaskStarted(turn_id=key) | rows.Call(call_id=key) | rows.UserMessage(message=key):
            return key
        case rows.TokenCount(info=rows.UsageInfo(total_token_usage=total)):
            return total.input_tokens, total.output_tokens
    return None


def copied_row_keys(path: Path) -> set[Hashable]:
    """The keys of the rows that count under another thread, which still exists."""
    return copied_keys(path, _outline, sources_of(path))


def sources_of(path: Path) -> list[Path]:
    """The rollouts that hold what this one may have copied."""
    sources = []
    for ancestor in _named(path, "ancestor"):
        if source := next(_find(_all_folders(path), "thread", ancestor), None):
            sources.append(source)
            break
        # The original is gone, so its first copy stands in for it. Thread ids sort by time.
        copies = _find(_all_folders(path), "ancestor", ancestor)
        sources += [other for other in copies if _thread(other) < _thread(path) and not is_subagent(other)]
    return sources


def _home(path: Path) -> Path | None:
    folders = path.absolute().parents
    if folders[0].name == ARCHIVE:
        return folders[1]
    return folders[4] if len(folders) > 4 and folders[3].name == "sessions" else None


def _all_folders(path: Path) -> Iterator[Path]:
    yield path.parent
    if home := _home(path):
        yield from sorted(home.glob("sessions/*/*/*"), reverse=True)
        yield home / ARCHIVE


def _find(folders: Iterable[Path], relation: str, thread: str) -> Iterator[Path]:
    found = (path for folder in folders for path in _INDEX.find(folder, (relation, thread)))
    return filter(is_current, found)


def _named(path: Path, relation: str) -> list[str]:
    return [key[1] for key in _INDEX.keys(path) if isinstance(key, tuple) and key[0] == relation]


def _thread(path: Path) -> str:
    return "".join(_named(path, "thread"))


def _relations(path: Path) -> list[Hashable]:
    """A rollout's own thread, its parent, and the threads that it may have copied, the nearest first."""
    relations: list[Hashable] = []
    for _, meta in readable(lines_of(path, 100), rows.decode_row):
        if not isinstance(meta, rows.SessionMeta):
            break
        if not relations:
            relations.append(("thread", meta.id))
            if meta.parent:
                relations.append(("parent", meta.parent))
        if not (origin := meta.forked_from_id or meta.parent):
            break
        relations.append(("ancestor", origin))
    return relations


def _outline(path: Path) -> Outline:
    return Outline({key for _, each in readable(lines_of(path), rows.decode_row) if (key := row_key(each))})


_INDEX = FolderIndex(ROLLOUTS, _relations)
