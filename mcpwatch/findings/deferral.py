"""Findings about Claude Code's deferred loading: off, set too high, or overridden by a pin."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from mcpwatch.clients.claude_code.menu import FIRST_DEFERRING_VERSION
from mcpwatch.clients.fields import full_name
from mcpwatch.findings.claude_settings import Setting
from mcpwatch.findings.costs import BUILTIN_TOOLS, Billed
from mcpwatch.findings.evidence import Evidence, SessionRecord
from mcpwatch.findings.finding import Draft, Fix, some
from mcpwatch.findings.fixes import hide_tools
from mcpwatch.findings.ranking import gross_saving
from mcpwatch.metrics.context import INSTRUCTIONS, NAMES
from mcpwatch.model import ToolKey
from mcpwatch.sessions.servers import host_of
from mcpwatch.text import counted

DEFERRAL_OFF_SESSIONS = 2
IDLE_SESSIONS = 5  # with no call to what is pinned
FIRST_PINNING_VERSION = (2, 1, 121)
AUTO_PERCENT = 10
AUTO_MENU_TOKENS = 5_000
WINDOWS = (200_000, 1_000_000)  # of Claude's models; a saved transcript does not say which

SWITCH = "ENABLE_TOOL_SEARCH"
AUTO = re.compile(r"auto(?::(\d{1,9}))?")
OFF = ("false", "0", "no", "off")
ON = ("true", "1", "yes", "on")
SWITCH_ON = "add this to ~/.claude/settings.json:"
SWITCH_ON_PASTE = f'{{"env": {{"{SWITCH}": "true"}}}}'
PRICED = (
    "The saving counts the definitions that a session did not need, less their names and, on the bill, "
    "less a further request for each search."
)

Deferrable = dict[SessionRecord, list[ToolKey]]  # the tools that a fix would defer, by session


def deferral_findings(evidence: Evidence) -> Iterator[Draft]:
    records = [record for record in evidence.with_agent if record.client.name == "claude-code"]
    up_front = {
        record: tools
        for record in records
        if record.deferral.is_known and not record.deferral.is_on and (tools := _unpinned(evidence, record))
    }
    auto = {record: tools for record, tools in up_front.items() if _is_auto(evidence, record)}
    yield from _defer_threshold(evidence, auto)
    off = {record: tools for record, tools in up_front.items() if record not in auto}
    if len(off) >= DEFERRAL_OFF_SESSIONS:
        deferring = [each for each in records if each.deferral.is_on or each.deferral.was_announced]
        draft = _deferral_off(evidence, off)
        if draft.claims or not deferring:  # calls with no search before them are weak evidence
            started = draft.records[-1].session.started
            yield replace(draft, resolved=any(each.session.started > started for each in deferring))
    # Where nothing is deferred, a pin changes nothing.
    pinnable = [
        each for each in records if each not in up_front and not _is_before(each, FIRST_PINNING_VERSION)
    ]
    for draft in (*_idle_servers(evidence, pinnable), *_idle_tools(evidence, pinnable)):
        tokens, cost = gross_saving(draft)
        if not tokens or (cost > draft.added[1] if cost else tokens > draft.added[0]):  # else the pin pays
            yield draft


def _is_before(record: SessionRecord, version: tuple[int, ...]) -> bool:
    numbers = tuple(map(int, re.findall(r"\d{1,9}", record.session.client_version or "")))
    return bool(numbers) and numbers < version


def _word(setting: Setting | None) -> str:
    return setting.value.strip().lower() if setting else ""


def _pinned_tools(record: SessionRecord) -> list[ToolKey]:
    return [
        (server, tool.name) for server, own in record.listings.items() for tool in own.tools if tool.pinned
    ]


def _unpinned(evidence: Evidence, record: SessionRecord) -> list[ToolKey]:
    """The tools that were in context with no pin to explain it. Calls tell, where the menu is not known."""
    spell, pinned = record.client.tool_name, set(_pinned_tools(record))
    pins = set(map(spell, evidence.settings.pinned_servers(record.session.cwd)))
    keys = record.definitions or record.call_counts
    return [key for key in keys if key not in pinned and not (pins and spell(key[0]) in pins)]


def _is_auto(evidence: Evidence, record: SessionRecord) -> bool:
    """Below its threshold, `auto` announces tools to search for and then loads them all."""
    is_set = AUTO.fullmatch(_word(evidence.settings.variable(SWITCH, record.session.cwd))) is not None
    return record.deferral.was_announced or (is_set and not _is_before(record, FIRST_DEFERRING_VERSION))


def _size_of(record: SessionRecord, keys: list[ToolKey]) -> int:
    return sum(record.items[key].size for key in keys if key in record.items)


def _draft(evidence: Evidence, tools: Deferrable, kind: str, title: str, said: str, *fixes: Fix) -> Draft:
    """Deferral keeps a tool's name in context, and loads the tools that are called."""
    distinct = list({key for keys in tools.values() for key in keys})
    names = dict(
        zip(distinct, evidence.count_tokens([full_name(*key) + "\n" for key in distinct]), strict=True)
    )
    draft = Draft(kind, title, said, list(fixes), list(tools), goes_first=True)
    for record, keys in tools.items():
        if sizes := {key: max(0, record.items[key].size - names[key]) for key in keys if key in record.items}:
            draft.claims[record] = {key: size for key, size in sizes.items() if key not in record.call_counts}
            tokens, cost = _searches(record, sizes)
            draft.added = (draft.added[0] + tokens, draft.added[1] + cost)
            draft.estimated |= record.is_menu_estimated
    return draft


def _searches(record: SessionRecord, sizes: dict[ToolKey, int]) -> Billed:
    """What the searches would be billed, less the requests that a tool is not carried by before its search."""
    per_request = {
        key: size / item.size * item.tokens / record.requests
        for key, size in sizes.items()
        if (item := record.items[key]).tokens and item.size
    }
    deferred, tokens, cost = sum(per_request.values()), 0.0, 0.0
    for use in record.first_uses:
        if loaded := sum(per_request.pop(key, 0.0) for key in use.tools):
            more = use.context - deferred - loaded * use.earlier_requests
            tokens, cost, deferred = tokens + more, cost + more * use.rate, deferred - loaded
    return tokens, cost


def _deferral_off(evidence: Evidence, tools: Deferrable) -> Draft:
    cause, advice = _cause(evidence, list(tools))
    price = "Their size is not in the transcripts; `mcpwatch wrap` records it."
    if sizes := [size for record, keys in tools.items() if (size := _size_of(record, keys))]:
        price = f"They came to {sizes[-1]:,} tokens in each request of the latest. {PRICED} "
        if any(BUILTIN_TOOLS in record.items for record in tools):
            price += "It includes the built-in tools that Claude Code would defer too."
        else:
            price += "Claude Code would also defer some of its own tools, which is not counted."
    servers = sorted({server for keys in tools.values() for server, _ in keys})
    return _draft(
        evidence,
        {record: [*keys, BUILTIN_TOOLS] for record, keys in tools.items()},
        "deferral-off",
        "Claude Code loads every MCP definition up front",
        f"{counted(len(tools), 'session')} carried the tools of {some(servers)} from the start, with no "
        f"ToolSearch call and no list of deferred tools. {cause} {price}",
        Fix("user", advice, SWITCH_ON_PASTE if advice.endswith(SWITCH_ON) else None),
    )


def _cause(evidence: Evidence, records: list[SessionRecord]) -> tuple[str, str]:
    """Why deferral is off, and what to do about it."""
    folders = list(dict.fromkeys(record.session.cwd for record in reversed(records)))
    provider = records[-1].session.provider

    def found(name: str, values: tuple[str, ...] | None = None) -> Setting | None:
        settings = (evidence.settings.variable(name, folder) for folder in folders)
        return next(
            (each for each in settings if _word(each) and (not values or _word(each) in values)), None
        )

    if switch := found(SWITCH, OFF):
        return (
            f"Cause: {SWITCH}={_word(switch)} in {switch.place}.",
            f"Remove {SWITCH}={_word(switch)} from {switch.place}, or set it to true, and restart Claude Code.",
        )
    if all(_is_before(record, FIRST_DEFERRING_VERSION) for record in records):
        versions = sorted({record.session.client_version or "" for record in records})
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
            f"With a model that supports tool search on Vertex AI, {SWITCH_ON}",
        )
    base = found("ANTHROPIC_BASE_URL")
    host = host_of(base.value.strip()) if base else None
    if base and host != "api.anthropic.com":
        return (
            f"Possible cause: ANTHROPIC_BASE_URL in {base.place} points to {host or 'another host'}, not to "
            "Anthropic. Some versions do not defer behind a proxy; current ones do. Nothing is known about this one.",
            "Update Claude Code, or try this setting, and take it out again if requests fail because the proxy "
            f"does not pass tool_reference blocks. To try it, {SWITCH_ON}",
        )
    return (
        "Cause unknown: nothing in your settings, shell profiles or environment turns it off.",
        f"Look for {SWITCH} in whatever starts Claude Code, and in managed settings. Otherwise {SWITCH_ON}",
    )


def _defer_threshold(evidence: Evidence, tools: Deferrable) -> Iterator[Draft]:
    by_setting: dict[Setting | None, Deferrable] = defaultdict(dict)
    for record, keys in tools.items():
        if _size_of(record, keys) >= AUTO_MENU_TOKENS:
            setting = evidence.settings.variable(SWITCH, record.session.cwd)
            by_setting[setting if AUTO.fullmatch(_word(setting)) else None][record] = keys
    for setting, group in by_setting.items():
        if draft := _threshold_draft(evidence, setting, group):
            yield replace(draft, resolved=evidence.is_resolved(group))


def _threshold_draft(evidence: Evidence, setting: Setting | None, tools: Deferrable) -> Draft | None:
    last, keys = next(reversed(tools.items()))
    size = _size_of(last, keys)
    claude_size = round(
        size * last.claude_ratio
    )  # Claude Code holds the threshold against Claude's own count
    match = AUTO.fullmatch(_word(setting))
    percent = int(match[1] or AUTO_PERCENT) if match else None
    known = last.session.window or evidence.config.context_window
    windows = (
        [known] if known else [each for each in WINDOWS if each >= min(last.largest_context, WINDOWS[-1])]
    )
    largest = {window: min(99, math.floor(100 * claude_size / window)) for window in windows}
    largest = {window: n for window, n in largest.items() if percent is None or n < percent}
    if not largest:
        return None  # the setting is low enough now
    place = setting.place if setting else "whatever starts Claude Code"
    share = f"{percent}% of the context window" if percent is not None else "a share of the context window"
    said = f"Claude Code acts as with {SWITCH}=auto, which"
    if setting:
        said = f"{SWITCH}={_word(setting)} in {place}"
    (window, n), *smaller = sorted(largest.items(), reverse=True)
    return _draft(
        evidence,
        tools,
        "defer-threshold",
        "The menu never reaches the threshold for deferring it",
        f"{said} defers tools only when they fill {share}. The menu is {size:,} tokens (about {claude_size:,} "
        f"as Claude counts), so {counted(len(tools), 'session')} carried it up front. {PRICED}",
        Fix(
            "user",
            f"Set {SWITCH}=auto:{n} in {place}, the largest value that defers this menu in a window of "
            f"{window:,} tokens"
            + "".join(f" (auto:{other} if yours is {size:,})" for size, other in smaller)
            + f". Or, to defer always, {SWITCH_ON}",
            SWITCH_ON_PASTE,
        ),
    )


def _idle_servers(evidence: Evidence, records: list[SessionRecord]) -> Iterator[Draft]:
    pins: dict[tuple[str, object], Deferrable] = defaultdict(dict)
    for record in records:
        for name, file in evidence.settings.pinned_servers(record.session.cwd).items():
            spellings = (name, record.client.tool_name(name))
            keys = [key for key in record.definitions if key[0] in spellings]
            if record.is_menu_estimated:  # from the client's habits, which know nothing of the pin
                keys = [key for key in record.items if isinstance(key, tuple) and key[0] in spellings]
                keys = [key for key in keys if key[1] not in (NAMES, INSTRUCTIONS)]
            # A recorded request that lacks the server's tools was made before the pin.
            if keys or record.is_menu_estimated:
                pins[name, file][record] = keys
    for (name, place), tools in pins.items():
        idle = sum(each.used_servers.isdisjoint((name, each.client.tool_name(name))) for each in tools)
        if idle >= IDLE_SESSIONS:
            yield _draft(
                evidence,
                tools,
                "alwaysload-idle",
                f"{name} is pinned with alwaysLoad, but often not used",
                f"No call in {idle:,} of {counted(len(tools), 'session')}. The pin keeps its definitions in "
                f"every request, and holds start-up for up to 5 s while the server connects. {PRICED}",
                Fix("user", f'Replace "alwaysLoad": true of {name} in {place} with:', '"alwaysLoad": false'),
            )


def _idle_tools(evidence: Evidence, records: list[SessionRecord]) -> Iterator[Draft]:
    pins = defaultdict(list)
    for record in records:
        for key in _pinned_tools(record):
            pins[key].append(record)
    by_server: dict[str, Deferrable] = defaultdict(dict)
    for key, group in pins.items():
        if sum(key not in record.call_counts for record in group) >= IDLE_SESSIONS:
            for record in group:
                by_server[key[0]].setdefault(record, []).append(key)
    for server, tools in by_server.items():
        names = sorted({tool for keys in tools.values() for _, tool in keys})
        calls = sum(record.call_counts.get(key, 0) for record, keys in tools.items() for key in keys)
        draft = _draft(
            evidence,
            tools,
            "alwaysload-idle",
            f"{server} pins {counted(len(names), 'idle tool')} in context",
            f'{some(names)}: pinned by _meta["anthropic/alwaysLoad"], with {counted(calls, "call")} in '
            f"{counted(len(tools), 'session')}. {PRICED}",
            hide_tools(evidence, list(tools), server, names, "If you can do without them"),
            Fix(
                "author",
                f'In the server {server}, remove "anthropic/alwaysLoad" from the _meta of {some(names)}.',
            ),
        )
        yield replace(draft, resolved=evidence.is_resolved(tools))
