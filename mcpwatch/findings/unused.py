"""Findings about tools and servers that are in context but are not called."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from mcpwatch.clients.settings import SettingsScope
from mcpwatch.findings.evidence import Evidence, SessionRecord
from mcpwatch.findings.finding import Claims, Draft, Fix, some
from mcpwatch.findings.fixes import hide_server, hide_tools
from mcpwatch.metrics.context import INSTRUCTIONS, NAMES
from mcpwatch.text import counted

UNUSED_TOKENS = 1_000  # of one server's uncalled definitions, in one session
UNUSED_SESSIONS = 3  # it takes this many such sessions,
UNUSED_CALLS = 10  # or this many calls to other tools in them, to say that a tool is not needed
IDLE_SESSIONS = 5  # for a server that is never called, however small it is

ASSUMED = " What this client shows the model is not known, so it is taken to send the whole menu."

Sizes = dict[SessionRecord, dict[str, int]]  # of one server's uncalled tools, by session


def unused_tools(evidence: Evidence) -> Iterator[Draft]:
    """Each client has its own settings, so each gets its own findings."""
    by_client = defaultdict(list)
    for record in evidence.with_agent:
        by_client[record.client].append(record)
    for client, records in by_client.items():
        spell = cache(client.tool_name)
        called = {(spell(server), spell(tool)) for each in records for server, tool in each.call_counts}
        used_servers = {spell(server) for each in records for server in each.used_servers}
        for server, sizes in _uncalled(records).items():
            large = {each: own for each, own in sizes.items() if sum(own.values()) >= UNUSED_TOKENS}
            calls = sum(sum(each.call_counts.values()) for each in large)
            is_enough = len(large) >= UNUSED_SESSIONS or calls >= UNUSED_CALLS
            if spell(server) not in used_servers:
                if is_enough or len(sizes) >= IDLE_SESSIONS:
                    yield _unused_server(evidence, server, sizes, is_enough)
            elif is_enough:
                tools = {tool for own in large.values() for tool in own}
                needed = {tool for tool in tools if (spell(server), spell(tool)) in called}
                if never := _only(large, tools - needed):
                    yield _never_called(evidence, server, never)
                if sometimes := _only(large, needed):
                    yield _sometimes_called(evidence, server, sometimes)


def _uncalled(records: list[SessionRecord]) -> dict[str, Sizes]:
    """By server. Tools that the user has switched off since are left out."""
    client = records[0].client
    filter_for = cache(lambda server, cwd: cache(client.tool_filter(server, SettingsScope(cwd))))
    found: dict[str, Sizes] = defaultdict(dict)
    for record in records:
        is_shown = {server: filter_for(server, record.session.cwd) for server in sorted(record.servers)}
        for server in is_shown:
            found[server][record] = {}
        for (server, tool), size in record.definitions.items():
            if size and (server, tool) not in record.call_counts and is_shown[server](tool):
                found[server][record][tool] = size
    return found


def _only(sizes: Sizes, tools: set[str]) -> Sizes:
    kept = {
        record: {tool: size for tool, size in own.items() if tool in tools} for record, own in sizes.items()
    }
    return {record: own for record, own in kept.items() if own}


def _largest_first(sizes: Sizes) -> dict[str, int]:
    latest = {tool: size for own in sizes.values() for tool, size in own.items()}
    return dict(sorted(latest.items(), key=lambda each: -each[1]))


def _draft(
    evidence: Evidence, server: str, sizes: Sizes, kind: str, title: str, said: str, fix: Fix
) -> Draft:
    records = list(sizes)
    claims: Claims = {
        each: {(server, tool): size for tool, size in own.items()} for each, own in sizes.items()
    }
    return Draft(
        kind,
        title,
        said + (ASSUMED if records[-1].is_menu_assumed else ""),
        [fix],
        records,
        claims=claims,
        estimated=any(record.is_menu_estimated for record in records),
        resolved=evidence.is_resolved(records),
    )


def _never_called(evidence: Evidence, server: str, sizes: Sizes) -> Draft:
    tools = _largest_first(sizes)
    totals = {sum(own.values()) for own in sizes.values()}  # sessions may have had different tools
    most = f"{'up to ' if len(totals) > 1 else ''}{max(totals):,}"
    return _draft(
        evidence,
        server,
        sizes,
        "unused-tools",
        f"{counted(len(tools), 'tool')} of {server} in context, but never called",
        f"{some(tools)}: {most} tokens in each request, and no call in {counted(len(sizes), 'session')}.",
        hide_tools(evidence, list(sizes), server, sorted(tools), "To hide them"),
    )


def _sometimes_called(evidence: Evidence, server: str, sizes: Sizes) -> Draft:
    tools = _largest_first(sizes)
    return _draft(
        evidence,
        server,
        sizes,
        "occasional-tools",
        f"{counted(len(tools), 'tool')} of {server} needed in only some sessions",
        f"{some(tools)}: in context with no call in {counted(len(sizes), 'session')}, but called in others. "
        "The saving shown is the most that could be saved, by hiding each wherever it was not needed.",
        hide_tools(
            evidence, list(sizes), server, sorted(tools), "Only while you do work that needs none of them"
        ),
    )


def _unused_server(evidence: Evidence, server: str, sizes: Sizes, is_large: bool) -> Draft:
    for record, own in sizes.items():
        own |= {
            each: item.size for each in (NAMES, INSTRUCTIONS) if (item := record.items.get((server, each)))
        }
    size = sum(next(reversed(sizes.values())).values())
    return _draft(
        evidence,
        server,
        sizes,
        "unused-tools" if is_large else "unused-server",
        f"{server} is connected, but never called",
        f"No call in {counted(len(sizes), 'session')}."
        + (f" It takes {counted(size, 'token')} of each request." if size else ""),
        hide_server(list(sizes), server, "To switch it off"),
    )
