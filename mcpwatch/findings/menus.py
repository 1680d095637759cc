"""Findings about what is on the menu: tools that go unused, heavy definitions, and a menu that keeps changing."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from mcpwatch.clients.settings import SettingsScope
from mcpwatch.findings.evidence import Evidence, Seen, ids, refs
from mcpwatch.findings.finding import Claims, Draft, Finding, some
from mcpwatch.model import ToolKey
from mcpwatch.text import counted

UNUSED_TOKENS = 1_000  # of one server's unused definitions, in one session
UNUSED_SESSIONS = 3  # it takes this many sessions,
UNUSED_CALLS = 10  # or this many calls to other tools, to say that a tool is not needed
HEAVY_TOKENS = 1_000
TRIMMED_TOKENS = 500  # what a heavy definition is taken to shrink to
CHURN_CHANGES = 2  # in one session; a change of order alone always counts
CACHE_SECONDS = 3_600  # the longest that a prompt cache lasts between sessions

ASSUMED = " What this client shows the model is not known, so it is taken to send the whole menu."
HOW_TO_DROP = {
    "claude-code": 'list them as "mcp__{server}__TOOL" under permissions.deny in .claude/settings.json',
    "codex": "list them in disabled_tools under [mcp_servers.{server}] in ~/.codex/config.toml",
    "copilot-cli": 'name only the others in "tools" of {server} in ~/.copilot/mcp-config.json',
    "opencode": 'set "{server}_TOOL" to false under "tools" in opencode.json',
    "gemini-cli": 'list them in "excludeTools" of {server} in ~/.gemini/settings.json',
}


def unused_tools(evidence: Evidence) -> Iterator[Draft]:
    sessions = evidence.with_agent
    listed = {key for seen in sessions for key in seen.calls_by_tool}
    called = listed | {
        (seen.client.tool_name(server), seen.client.tool_name(tool))
        for seen in sessions
        for server, tool in seen.calls_by_tool
    }
    unused: dict[str, dict[str, int]] = defaultdict(dict)
    for seen in evidence.latest:
        now = SettingsScope(seen.session.cwd)  # the user may have switched a tool off since
        is_shown = {
            server: seen.client.tool_filter(server, now) for server in {key[0] for key in seen.carried}
        }
        for (server, tool), size in seen.carried.items():
            if size and seen.has_agent and (server, tool) not in called and is_shown[server](tool):
                unused[server][tool] = size
    for server, sizes in unused.items():
        if sum(sizes.values()) < UNUSED_TOKENS:
            continue
        keys = [(server, tool) for tool in sizes]
        claims: Claims = {}
        group = []
        for seen in sessions:
            if own := {(seen.index, key): size for key in keys if (size := seen.carried.get(key))}:
                claims.update(own.items())
                group.append(seen)
        calls = sum(len(seen.calls) for seen in group)
        if len(group) < UNUSED_SESSIONS and calls < UNUSED_CALLS:
            continue
        used = sorted(tool for name, tool in listed if name == server)
        how = HOW_TO_DROP.get(
            group[-1].client.name, "switch them off in your client or in the server's options"
        )
        names = sorted(sizes, key=lambda tool: -sizes[tool])
        finding = Finding(
            "unused-tools",
            f"{counted(len(sizes), 'tool')} of {server} in context, but never called",
            f"{some(names)}: {sum(sizes.values()):,} tokens in each request, and no call in "
            f"{counted(len(group), 'session')}." + (ASSUMED if group[-1].shown is None else ""),
            f"Keep {', '.join(used)}. To drop the rest, {how.format(server=server)}."
            if used
            else f"Remove {server} from your client's config, or enable it only in the projects that need it.",
            ids(group),
        )
        yield Draft(finding, claims, any(seen.is_menu_estimated for seen in group))


def heavy_definitions(evidence: Evidence) -> Iterator[Draft]:
    heavy = {
        key: (seen, size)
        for seen in evidence.latest
        for key, size in seen.carried.items()
        if size and size >= HEAVY_TOKENS
    }
    for key, (last, size) in heavy.items():
        sizes = {
            seen: own for seen in evidence.with_agent if (own := seen.carried.get(key) or 0) >= HEAVY_TOKENS
        } or {last: size}  # probes and idle starts put nothing in context, so they stand for one session
        parts, advice = _heaviest_part(last, key)
        finding = Finding(
            "heavy-definition",
            f"The definition of {'.'.join(key)} takes {size:,} tokens",
            f"It was in context in {counted(len(sizes), 'session')}{parts}. At stake: all above "
            f"{TRIMMED_TOKENS} tokens." + (ASSUMED if last.shown is None else ""),
            f"In the server {key[0]}, bring {key[1]} under {TRIMMED_TOKENS} tokens: {advice}. "
            "Then check with `mcpwatch compare` that it still works first time.",
            ids(sizes),
            refs(evidence.calls_by_tool.get(key, ())),
        )
        claims: Claims = {(seen.index, key): own - TRIMMED_TOKENS for seen, own in sizes.items()}
        yield Draft(finding, claims, any(seen.is_menu_estimated for seen in sizes))


def _heaviest_part(seen: Seen, key: ToolKey) -> tuple[str, str]:
    if key not in seen.listed:
        return "", "shorten its description and its input schema"
    _, description, schema = seen.listed[key].parts
    parts = f"; as listed, its description is {description:,} tokens and its schema {schema:,}"
    if description > schema:
        return parts, "move examples and reference text from its description into a resource or its errors"
    return parts, "drop rare arguments and long enums from its schema, or split the tool"


class _Version(NamedTuple):
    """One server's definitions in context, from a moment on."""

    time: float
    tools: list[tuple[str, object]]  # each name, and something that changes with the definition
    tokens: int


def _versions(seen: Seen) -> dict[str, list[_Version]]:
    """Deferred definitions are not at the head of the prompt, so they may change freely."""
    versions = defaultdict(list)
    if not seen.is_menu_estimated:
        for step in seen.steps:
            loaded = [] if step.deferral else sorted(step.loaded, key=lambda tool: tool.server)
            for name, tools in groupby(loaded, key=lambda tool: tool.server):
                sizes = {tool.tool: (tool.count and tool.count.tokens) or 0 for tool in tools}
                versions[name].append(_Version(step.time, [*sizes.items()], sum(sizes.values())))
    elif not (seen.shown and seen.shown.deferral):
        for server in seen.session.servers:
            versions[server.name] = [
                _Version(
                    listing.time,
                    [(tool.name, (tool.description_digest, tool.schema_digest)) for tool in listing.tools],
                    listing.count.tokens or 0,
                )
                for listing in server.listings
                if listing.complete
            ]
    return versions


class _Change(NamedTuple):
    seen: Seen
    after: _Version
    tools: list[str]  # those added, removed or altered; none if only the order changed


def _change(seen: Seen, before: _Version, after: _Version) -> _Change:
    return _Change(seen, after, sorted({name for name, _ in set(before.tools) ^ set(after.tools)}))


def menu_churn(evidence: Evidence) -> Iterator[Draft]:
    changes: dict[str, list[_Change]] = defaultdict(list)
    previous: dict[object, tuple[Seen, _Version]] = {}
    for seen in evidence.with_agent:
        # A change costs only between two requests to the model.
        timestamps = [request.time for request in seen.session.requests] or [
            call.started for call in seen.calls
        ]
        for server, versions in _versions(seen).items():
            own = [
                _change(seen, before, after)
                for before, after in pairwise(versions)
                if before.tools != after.tools and timestamps[0] < after.time <= timestamps[-1]
            ]
            changes[server] += [change for change in own if len(own) >= CHURN_CHANGES or not change.tools]
            scope = (server, seen.session.client, seen.session.cwd, seen.session.labels.arm)
            if versions and scope in previous:
                earlier, before = previous[scope]
                is_warm = seen.session.started - earlier.session.ended < CACHE_SECONDS
                if (
                    is_warm
                    and before.tools != versions[0].tools
                    and set(before.tools) == set(versions[0].tools)
                ):
                    changes[server].append(_Change(seen, versions[0], []))
            if versions:
                previous[scope] = (seen, versions[-1])
    yield from (_churn(server, own) for server, own in changes.items() if own)


def _churn(server: str, changes: list[_Change]) -> Draft:
    reorders = sum(not change.tools for change in changes)
    touched = list(dict.fromkeys(tool for change in changes for tool in change.tools))
    told, fixes = [], []
    if reorders:
        told.append(f"the same tools came in another order {counted(reorders, 'time')}")
        fixes.append("sort the tools by name in tools/list")
    if touched:
        told.append(f"{counted(len(changes) - reorders, 'listing')} in mid-session changed {some(touched)}")
        fixes.append(
            "list every tool from the start, and keep changing text, such as times, out of definitions"
        )
    next_calls = (
        (change.seen, next((call for call in change.seen.calls if call.started >= change.after.time), None))
        for change in changes
    )
    finding = Finding(
        "menu-churn",
        f"The menu of {server} keeps changing, which defeats the prompt cache",
        f"In {counted(len(ids(change.seen for change in changes)), 'session')}, {' and '.join(told)}. "
        "At stake: at least this menu, cached again each time; all that follows it in the prompt is too.",
        f"In the server {server}, {'; '.join(fixes)}.",
        ids(change.seen for change in changes),
        list(dict.fromkeys(refs((seen, call) for seen, call in next_calls if call))),
    )
    claims: Claims = {("cache", server, index): change.after.tokens for index, change in enumerate(changes)}
    return Draft(finding, claims, estimated=True)
