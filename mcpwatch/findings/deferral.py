"""Findings about Claude Code's deferred loading: off, set too high, or overridden by a pin."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator

from mcpwatch.clients.claude_code.menu import FIRST_DEFERRING_VERSION
from mcpwatch.clients.fields import full_name
from mcpwatch.findings.evidence import Evidence, Seen, Setting, ids, refs
from mcpwatch.findings.finding import Claims, Draft, Finding, some
from mcpwatch.metrics.menu import menu_metrics
from mcpwatch.model import END, ToolKey
from mcpwatch.sessions.servers import host_of
from mcpwatch.text import counted

DEFERRAL_OFF_SESSIONS = 2
SESSIONS_PER_CALL = 5  # a pin is idle below one call in this many sessions
FIRST_PINNING_VERSION = (2, 1, 121)
AUTO_PERCENT = 10
AUTO_MENU_TOKENS = 5_000
WINDOWS = (200_000, 1_000_000)  # of Claude's models; a saved transcript does not say which

SWITCH = "ENABLE_TOOL_SEARCH"
AUTO = re.compile(r"auto(?::(\d{1,9}))?")
OFF = ("false", "0", "no", "off")
ON = ("true", "1", "yes", "on")
SWITCH_ON = f'add "{SWITCH}": "true" to "env" in ~/.claude/settings.json'


def deferral_findings(evidence: Evidence) -> Iterator[Draft]:
    sessions = [seen for seen in evidence.with_agent if seen.is_claude_code]
    up_front = [seen for seen in sessions if _is_up_front(seen)]
    yield from _defer_threshold(evidence, [seen for seen in up_front if _is_auto(evidence, seen)])
    off = [seen for seen in up_front if not _is_auto(evidence, seen)]
    if len(off) >= DEFERRAL_OFF_SESSIONS and not any(map(_shows_deferral, sessions)):
        yield _deferral_off(evidence, off)
    # Where nothing is deferred, a pin changes nothing.
    deferring = set(sessions) - set(up_front)
    pinnable = [
        seen for seen in sessions if seen in deferring and not _is_before(seen, FIRST_PINNING_VERSION)
    ]
    yield from _idle_servers(evidence, pinnable)
    yield from _idle_tools(evidence, pinnable)


def _is_before(seen: Seen, version: tuple[int, ...]) -> bool:
    numbers = tuple(map(int, re.findall(r"\d{1,9}", seen.session.client_version or "")))
    return bool(numbers) and numbers < version


def _word(setting: Setting | None) -> str:
    return setting.value.strip().lower() if setting else ""


def _defers(seen: Seen) -> bool:
    searched = any(call.kind == "search" for call in list(seen.session.others))
    return searched or any(step.from_transcript and step.deferral for step in seen.steps)


def _shows_deferral(seen: Seen) -> bool:
    return _defers(seen) or any(step.from_transcript and step.announced for step in seen.steps)


def _unpinned(seen: Seen) -> list[ToolKey]:
    """The tools that were in context with no pin to explain it. Calls tell, where the menu is not known."""
    return [
        key
        for key in seen.carried or seen.calls_by_tool
        if not seen.is_pinned(key[0]) and not (key in seen.listed and seen.listed[key].pinned)
    ]


def _is_up_front(seen: Seen) -> bool:
    return bool(seen.shown and seen.shown.from_transcript and not _defers(seen) and _unpinned(seen))


def _is_auto(evidence: Evidence, seen: Seen) -> bool:
    """Below its threshold, `auto` announces tools to search for and then loads them all."""
    setting = evidence.variable(SWITCH, seen.session.cwd)
    is_set = AUTO.fullmatch(_word(setting)) is not None
    return _shows_deferral(seen) or (is_set and not _is_before(seen, FIRST_DEFERRING_VERSION))


def _deferrable(evidence: Evidence, keys: dict[Seen, list[ToolKey]]) -> Claims:
    """Deferral keeps a tool's name in context, and loads the tools that are called."""
    idle = [
        (seen, key, size)
        for seen, tools in keys.items()
        for key in tools
        if (size := seen.carried.get(key)) and key not in seen.calls_by_tool
    ]
    distinct = list({key for _, key, _ in idle})
    lines = evidence.count_tokens([full_name(*key) + "\n" for key in distinct])
    names = dict(zip(distinct, lines, strict=True))
    return {(seen.index, key): max(0, size - names[key]) for seen, key, size in idle}


def _size_of(seen: Seen, keys: list[ToolKey]) -> int:
    return sum(seen.carried.get(key) or 0 for key in keys)


def _priced(evidence: Evidence, finding: Finding, keys: dict[Seen, list[ToolKey]]) -> Draft:
    return Draft(
        finding, _deferrable(evidence, keys), any(seen.is_menu_estimated for seen in keys), is_cause=True
    )


def _deferral_off(evidence: Evidence, sessions: list[Seen]) -> Draft:
    keys = {seen: _unpinned(seen) for seen in sessions}
    sized = [seen for seen in sessions if _size_of(seen, keys[seen])]
    cause, fix = _cause(evidence, sessions)
    price = "Their size is not in the transcripts; `mcpwatch wrap` records it."
    if sized:
        price = (
            f"They came to {_size_of(sized[-1], keys[sized[-1]]):,} tokens in each request of the latest. "
            "At stake: those that a session never called, less their names, before the cost of searches."
        )
    servers = sorted({server for tools in keys.values() for server, _ in tools})
    finding = Finding(
        "deferral-off",
        "Claude Code loads every MCP definition up front",
        f"{counted(len(sessions), 'session')} carried the tools of {some(servers)} from the start, with no "
        f"ToolSearch call and no list of deferred tools. {price} {cause}",
        fix,
        ids(sessions),
    )
    return _priced(evidence, finding, keys)


def _cause(evidence: Evidence, sessions: list[Seen]) -> tuple[str, str]:
    """Why deferral is off, and what to do about it."""
    folders = list(dict.fromkeys(seen.session.cwd for seen in reversed(sessions)))
    provider = sessions[-1].session.provider

    def found(name: str, values: tuple[str, ...] | None = None) -> Setting | None:
        settings = (evidence.variable(name, folder) for folder in folders)
        return next(
            (each for each in settings if _word(each) and (not values or _word(each) in values)), None
        )

    if switch := found(SWITCH, OFF):
        return (
            f"Cause: {SWITCH}={_word(switch)} in {switch.place}.",
            f"Remove {SWITCH}={_word(switch)} from {switch.place}, or set it to true, and restart Claude Code.",
        )
    if all(_is_before(seen, FIRST_DEFERRING_VERSION) for seen in sessions):
        versions = sorted({seen.session.client_version or "" for seen in sessions})
        return (
            f"Cause: every version seen ({some(versions)}) is older than 2.1.7, the first that defers tools.",
            "Run `claude update` to get 2.1.7 or later.",
        )
    if betas := found("CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS", ON):
        return (
            f"Cause: CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS in {betas.place} turns tool search off.",
            f"Remove CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS from {betas.place}, and restart Claude Code.",
        )
    if switch := found(SWITCH, ON):
        return (
            f"Cause unknown: {SWITCH} is now on, in {switch.place}.",
            "Start a new session. If that still loads everything, check that your model supports tool search "
            "and that no permission rule denies ToolSearch.",
        )
    if (vertex := found("CLAUDE_CODE_USE_VERTEX", ON)) or provider == "vertex":
        where = f" (CLAUDE_CODE_USE_VERTEX in {vertex.place})" if vertex else ""
        return (
            f"Cause: on Vertex AI{where}, tool search is off unless it is asked for.",
            f"With a model that supports tool search on Vertex AI, {SWITCH_ON}.",
        )
    base = found("ANTHROPIC_BASE_URL")
    host = host_of(base.value.strip()) if base else None
    if base and host != "api.anthropic.com":
        return (
            f"Possible cause: ANTHROPIC_BASE_URL in {base.place} points to {host or 'another host'}, not to "
            "Anthropic. Some versions do not defer behind a proxy; current ones do. Nothing is known about this one.",
            f"Update Claude Code, or {SWITCH_ON}. If requests then fail, the proxy does not pass "
            "tool_reference blocks: take the setting out again.",
        )
    return (
        "Cause unknown: nothing in your settings, shell profiles or environment turns it off.",
        f"Look for {SWITCH} in whatever starts Claude Code, and in managed settings. Otherwise {SWITCH_ON}.",
    )


def _defer_threshold(evidence: Evidence, sessions: list[Seen]) -> Iterator[Draft]:
    by_setting = defaultdict(list)
    for seen in sessions:
        if _size_of(seen, _unpinned(seen)) >= AUTO_MENU_TOKENS:
            setting = evidence.variable(SWITCH, seen.session.cwd)
            by_setting[setting if AUTO.fullmatch(_word(setting)) else None].append(seen)
    for setting, group in by_setting.items():
        current = [seen for seen in group if seen in evidence.latest]
        if current and (draft := _threshold_draft(evidence, setting, group, current[-1])):
            yield draft


def _threshold_draft(
    evidence: Evidence, setting: Setting | None, group: list[Seen], last: Seen
) -> Draft | None:
    keys = {seen: _unpinned(seen) for seen in group}
    size = _size_of(last, keys[last])
    # Claude Code holds the threshold against Claude's own count.
    menu = menu_metrics(last.session, END, set())
    ratio = (
        menu.claude.in_context / menu.in_context
        if menu.claude and menu.claude.in_context and menu.in_context
        else 1
    )
    claude_size = round(size * ratio)
    match = AUTO.fullmatch(_word(setting))
    percent = int(match[1] or AUTO_PERCENT) if match else None
    known = last.session.window or evidence.config.context_window
    context = max((request.usage.context for request in last.session.requests), default=0)
    windows = [known] if known else [window for window in WINDOWS if window >= min(context, WINDOWS[-1])]
    largest = {window: min(99, math.floor(100 * claude_size / window)) for window in windows}
    largest = {window: n for window, n in largest.items() if percent is None or n < percent}
    if not largest:
        return None  # the setting is low enough now
    place = setting.place if setting else "whatever starts Claude Code"
    share = f"{percent}% of the context window" if percent is not None else "a share of the context window"
    said = (
        f"{SWITCH}={_word(setting)} in {place}"
        if setting
        else f"Claude Code acts as with {SWITCH}=auto, which"
    )
    (window, n), *smaller = sorted(largest.items(), reverse=True)
    finding = Finding(
        "defer-threshold",
        "The menu never reaches the threshold for deferring it",
        f"{said} defers tools only when they fill {share}. The menu is {size:,} tokens (about {claude_size:,} "
        f"as Claude counts), so {counted(len(group), 'session')} carried it up front.",
        f"Set {SWITCH}=auto:{n} in {place}, the largest value that defers this menu in a window of {window:,} tokens"
        + "".join(f" (auto:{other} if yours is {size:,})" for size, other in smaller)
        + f". {SWITCH}=true always defers.",
        ids(group),
    )
    return _priced(evidence, finding, keys)


def _is_idle(calls: int, sessions: int) -> bool:
    return sessions >= SESSIONS_PER_CALL and calls * SESSIONS_PER_CALL < sessions


def _idle_servers(evidence: Evidence, sessions: list[Seen]) -> Iterator[Draft]:
    pins = defaultdict(list)
    for seen in sessions:
        servers = {seen.client.tool_name(server) for server, _ in seen.carried} if seen.pins else set()
        for spelled, pin in seen.pins.items():
            # A recorded request that lacks the server's tools was made before the pin.
            if seen.is_menu_estimated or spelled in servers:
                pins[pin].append(seen)
    for (name, file), group in pins.items():
        spellings = (name, group[0].client.tool_name(name))
        calls = [(seen, call) for seen in group for call in seen.calls if call.server in spellings]
        if not _is_idle(len(calls), len(group)):
            continue
        finding = Finding(
            "alwaysload-idle",
            f"{name} is pinned with alwaysLoad, but hardly used",
            f"{counted(len(calls), 'call')} in {counted(len(group), 'session')}. The pin keeps its definitions "
            "in every request, and holds start-up for up to 5 s while the server connects.",
            f'Remove "alwaysLoad": true from {name} in {file}. ToolSearch will load its tools when they are needed.',
            ids(group),
            refs(calls),
        )
        keys = {seen: [key for key in seen.carried if key[0] in spellings] for seen in group}
        yield _priced(evidence, finding, keys)


def _idle_tools(evidence: Evidence, sessions: list[Seen]) -> Iterator[Draft]:
    pins = defaultdict(list)
    for seen in sessions:
        for key, tool in seen.listed.items():
            if tool.pinned:
                pins[key].append(seen)
    by_server: dict[str, dict[ToolKey, list[Seen]]] = defaultdict(dict)
    for key, group in pins.items():
        calls = sum(len(seen.calls_by_tool.get(key, ())) for seen in group)
        if _is_idle(calls, len(group)) and any(seen in group for seen in evidence.latest):
            by_server[key[0]][key] = group
    for server, idle in by_server.items():
        keys = defaultdict(list)
        for key, group in idle.items():
            for seen in group:
                keys[seen].append(key)
        used = [
            (seen, call) for seen in keys for key in keys[seen] for call in seen.calls_by_tool.get(key, ())
        ]
        tools = some(tool for _, tool in idle)
        finding = Finding(
            "alwaysload-idle",
            f"{server} pins {counted(len(idle), 'idle tool')} in context",
            f'{tools}: pinned by _meta["anthropic/alwaysLoad"], with {counted(len(used), "call")} in '
            f"{counted(len(keys), 'session')}.",
            f'In the server {server}, remove "anthropic/alwaysLoad" from the _meta of {tools}.',
            ids(keys),
            refs(used),
        )
        yield _priced(evidence, finding, keys)
