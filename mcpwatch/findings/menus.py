"""Findings about heavy definitions, and about a menu that keeps changing."""

from collections import defaultdict
from collections.abc import Iterator

from mcpwatch.findings.costs import Cause
from mcpwatch.findings.evidence import Evidence, MenuChange, SessionRecord
from mcpwatch.findings.finding import CallRef, Claims, Draft, Fix, some
from mcpwatch.findings.fixes import hide_tools
from mcpwatch.findings.record import HEAVY_TOKENS
from mcpwatch.findings.unused import ASSUMED
from mcpwatch.model import ToolKey
from mcpwatch.text import counted

TRIMMED_TOKENS = 500  # what a heavy definition is taken to shrink to
CACHE_SECONDS = 3_600  # the longest that a prompt cache lasts between sessions


def heavy_definitions(evidence: Evidence) -> Iterator[Draft]:
    heavy: dict[ToolKey, dict[SessionRecord, int]] = defaultdict(dict)
    newest: dict[str, SessionRecord] = {}
    for record in evidence.records:
        newest |= dict.fromkeys(record.listings, record)
        for key, size in record.definitions.items():
            if size and size >= HEAVY_TOKENS:
                heavy[key][record] = size
    for key, found in heavy.items():
        last, size = next(reversed(found.items()))
        # Probes and idle starts put nothing in context, so together they stand for one session.
        sizes = {record: own for record, own in found.items() if record.has_agent} or {last: size}
        parts, advice = _heaviest_part(last, key)
        yield Draft(
            "heavy-definition",
            f"The definition of {'.'.join(key)} takes {size:,} tokens",
            f"It was in context in {counted(len(sizes), 'session')}{parts}. The saving counts all above "
            f"{TRIMMED_TOKENS} tokens." + (ASSUMED if last.is_menu_assumed else ""),
            [
                hide_tools(evidence, list(sizes), key[0], [key[1]], "If you can do without it"),
                Fix(
                    "author",
                    f"In the server {key[0]}, bring {key[1]} under {TRIMMED_TOKENS} tokens: {advice}. "
                    "Then check with `mcpwatch compare` that it still works first time.",
                ),
            ],
            list(sizes),
            claims={record: {key: own - TRIMMED_TOKENS} for record, own in sizes.items()},
            estimated=any(record.is_menu_estimated for record in sizes),
            resolved=evidence.is_resolved(sizes)
            if any(each.has_agent for each in sizes)
            else newest.get(key[0], last) is not last,
        )


def _heaviest_part(record: SessionRecord, key: ToolKey) -> tuple[str, str]:
    if (tool := record.listed(key)) is None:
        return "", "shorten its description and its input schema"
    _, description, schema = tool.parts
    parts = f"; as listed, its description is {description:,} tokens and its schema {schema:,}"
    if description > schema:
        return parts, "move examples and reference text from its description into a resource or its errors"
    return parts, "drop rare arguments and long enums from its schema, or split the tool"


def menu_churn(evidence: Evidence) -> Iterator[Draft]:
    changes: dict[str, list[tuple[SessionRecord, MenuChange]]] = defaultdict(list)
    previous: dict[object, SessionRecord] = {}
    for record in evidence.with_agent:
        for server, (first, _) in record.menu_orders.items():
            earlier, previous[server, record.setup] = previous.get((server, record.setup)), record
            if earlier and record.session.started - earlier.session.ended < CACHE_SECONDS:
                before = earlier.menu_orders[server][1]
                if before.in_order != first.in_order and before.in_any_order == first.in_any_order:
                    changes[server].append((record, MenuChange(server, 0.0, first.tokens, [], None)))
        for change in record.menu_changes:
            changes[change.server].append((record, change))
    yield from (_churn(evidence, server, own) for server, own in changes.items())


def _churn(evidence: Evidence, server: str, changes: list[tuple[SessionRecord, MenuChange]]) -> Draft:
    records = list(dict.fromkeys(record for record, _ in changes))
    reorders = sum(not change.tools for _, change in changes)
    changed = list(dict.fromkeys(tool for _, change in changes for tool in change.tools))
    said, advice, fixes = [], [], []
    if reorders:
        said.append(f"the same tools came in another order {counted(reorders, 'time')}")
        advice.append("sort the tools by name in tools/list")
    if changed:
        said.append(f"{counted(len(changes) - reorders, 'listing')} in mid-session changed {some(changed)}")
        advice.append(
            "list every tool from the start, and keep changing text, such as times, out of definitions"
        )
        fixes.append(
            hide_tools(evidence, records, server, changed, "If you can do without the tools that change")
        )
    sizes: Claims = {record: {} for record in records}
    for index, (record, change) in enumerate(changes):
        sizes[record][server, f"(change {index})"] = change.tokens
    next_calls = (
        CallRef(each.session.id, n) for each, change in changes if (n := change.next_call) is not None
    )
    return Draft(
        "menu-churn",
        f"The menu of {server} keeps changing, which defeats the prompt cache",
        f"In {counted(len(records), 'session')}, {' and '.join(said)}. Each time, the menu and all that "
        "follows it in the prompt is paid for at the uncached price.",
        [*fixes, Fix("author", f"In the server {server}, {'; '.join(advice)}.")],
        records,
        list(dict.fromkeys(next_calls)),
        size_only=sizes,
        cause=Cause("churn", server),
        estimated=True,
    )
