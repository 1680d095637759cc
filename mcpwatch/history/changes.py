"""Find when a server's version or menu changed, from what ordinary sessions saw of it."""

import sqlite3
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from mcpwatch.history.menus import Definition, Menu
from mcpwatch.history.query import Selection, where
from mcpwatch.metrics.definitions import DefinitionChange, diff_definitions
from mcpwatch.metrics.summary import ToolSummary
from mcpwatch.text import counted


@dataclass(frozen=True)
class ToolChange:
    """What happened to one tool. A size is None where no session saw its definition."""

    tool: str
    status: str  # added, removed or changed
    description: str
    tokens_before: int | None
    tokens_after: int | None


@dataclass
class Change:
    """A server that was not as the previous session of the same project and client saw it."""

    time: float
    server: str
    version_before: str | None  # both None unless the version changed
    version_after: str | None
    tools: list[ToolChange] = field(default_factory=list)

    @property
    def title(self) -> str:
        if self.version_after:
            return f"{self.server} {self.version_before} → {self.version_after}"
        return f"{self.server}: {self.tool_counts}"

    @property
    def tool_counts(self) -> str:
        statuses = [tool.status for tool in self.tools]
        return ", ".join(
            f"{counted(statuses.count(status), 'tool')} {status}"
            for status in ("added", "removed", "changed")
            if status in statuses
        )


def changes_of(db: sqlite3.Connection, selection: Selection) -> list[Change]:
    """Oldest first. A change that reaches several projects is given once, when the first one saw it."""
    about = {"server", "project", "client"}
    terms, values = where(db, selection.only(about).at_any_time())
    sightings = db.execute(
        f"""SELECT server, project, client, tokenizer, time, menu
        FROM (SELECT *, '' AS tool FROM servers) JOIN sessions ON session = key WHERE {terms} ORDER BY time""",
        values,
    ).fetchall()
    menus: dict[int, Menu] = {}
    known: dict[tuple[object, ...], Menu] = {}
    latest: dict[str, list[tuple[Change, set[tuple[object, ...]]]]] = {}
    changes = []
    for server, project, client, tokenizer, time, digest in sightings:
        if digest not in menus:
            (body,) = db.execute("SELECT menu FROM menus WHERE digest = ?", (digest,)).fetchone()
            menus[digest] = msgspec.json.decode(body, type=Menu)
        menu = menus[digest]
        # Two projects may run two versions side by side, and neither has changed.
        place = (server, project, client, tokenizer, menu.is_listed)
        before, known[place] = known.get(place), _merged(known.get(place), menu)
        if before is None or (change := _change(time, server, before, menu)) is None:
            continue
        earlier = latest.setdefault(server, [])
        places = next((seen for each, seen in reversed(earlier) if _is_same(each, change)), None)
        if places is None or place in places:
            earlier.append((change, {place}))
            changes.append(change)
        else:
            places.add(place)
    return [change for change in changes if selection.since <= change.time < selection.until]


def _is_same(one: Change, other: Change) -> bool:
    def outline(change: Change) -> object:
        return change.version_after or sorted((tool.tool, tool.status) for tool in change.tools)

    return outline(one) == outline(other)


def _merged(before: Menu | None, now: Menu) -> Menu:
    """A session that defers its tools sees only a few definitions, so the others stay as last seen."""
    if before is None:
        return now
    names = now.names or before.names
    definitions = before.definitions | now.definitions
    if now.names:
        definitions = {name: definitions[name] for name in definitions.keys() & now.names}
    return replace(now, version=now.version or before.version, names=names, definitions=definitions)


def _change(time: float, server: str, before: Menu, after: Menu) -> Change | None:
    tools = []
    if before.names and after.names and before.names != after.names:
        for name in sorted(set(before.names) - set(after.names)):
            tools.append(ToolChange(name, "removed", "removed", _tokens(before, name), None))
        for name in sorted(set(after.names) - set(before.names)):
            tools.append(ToolChange(name, "added", "added", None, _tokens(after, name)))
    for name, new in after.definitions.items():
        if (old := before.definitions.get(name)) and old != new:
            words = next((each.description for each in _diff(name, old, new)), "reworded")
            tools.append(ToolChange(name, "changed", words, old.tokens, new.tokens))
    if before.version and after.version and before.version != after.version:
        return Change(time, server, before.version, after.version, tools)
    return Change(time, server, None, None, tools) if tools else None


def _tokens(menu: Menu, tool: str) -> int | None:
    return menu.definitions[tool].tokens if tool in menu.definitions else None


def _diff(name: str, old: Definition, new: Definition) -> list[DefinitionChange]:
    before, after = (
        {name: ToolSummary("", name, definition_tokens=each.tokens, arguments=each.arguments)}
        for each in (old, new)
    )
    return diff_definitions(before, after)
