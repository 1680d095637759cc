"""Findings about what calls bring back: results that are too large, and results that come again."""

import re
from collections.abc import Iterator

from msgspec import Struct

from mcpwatch.clients.fields import as_object
from mcpwatch.findings.diffs import make_diff
from mcpwatch.findings.evidence import Evidence, Seen, Sighting, ids, refs, spread
from mcpwatch.findings.finding import Claims, Draft, Finding, some
from mcpwatch.model import Call, Outcome, ToolKey
from mcpwatch.sessions.payloads import retained
from mcpwatch.text import counted

OVERSIZE_TOKENS = 10_000
RESULT_BUDGET = 5_000  # what an oversize result is taken to shrink to
ARGUMENTS_READ = 4  # calls, to learn the arguments of a tool whose schema is not known
REPEAT_RESULT_TOKENS = 100  # a smaller result is as cheap to send again as to refer to
REPEATS = 2
REPEAT_TOKENS = 1_000  # in all the repeats of one tool
NEAR_SHARE = 0.25  # nearly the same: the diff is no longer than this share of the result
PAIRS_READ = 6  # for each tool, to see whether results of much the same size are alike
TOOLS_READ = 10
LARGEST_COMPARED = 500_000  # bytes

NARROWING = re.compile(
    r"limit|per_?page|page_?size|^max|^count$|^top|^first$|fields|^select|minimal|^head$|^tail$|depth",
    re.IGNORECASE,
)


def result_tokens(call: Call) -> int:
    result = call.model_result or call.server_result
    return (result.tokens or 0) if result else 0


def any_estimated(sightings: list[Sighting]) -> bool:
    return any(result.estimated for _, call in sightings if (result := call.result))


def oversize_results(evidence: Evidence) -> Iterator[Draft]:
    for key, sightings in evidence.calls_by_tool.items():
        found = [
            (seen, call)
            for seen, call in sightings
            if (result := call.model_result or call.server_result)
            and (result.cut or result.outcome is Outcome.OVERSIZE or (result.tokens or 0) >= OVERSIZE_TOKENS)
            and call.outcome in (Outcome.OK, Outcome.OVERSIZE)
        ]
        if found:
            yield _oversize(key, found, sightings)


def _oversize(key: ToolKey, found: list[Sighting], sightings: list[Sighting]) -> Draft:
    claims: Claims = {
        (seen.index, call.n): call.tokens
        if call.outcome is Outcome.OVERSIZE
        else max(0, result_tokens(call) - RESULT_BUDGET)
        for seen, call in found
    }
    passed = [call for _, call in found if call.outcome is Outcome.OK]
    cut = sum(bool(call.result and call.result.cut) for call in passed)
    told, stakes = [], []
    if withheld := len(found) - len(passed):
        told.append(f"the client withheld {withheld:,} and sent the model a notice instead")
        stakes.append("the calls that were withheld")
    if passed:
        largest = max(map(result_tokens, passed))
        told.append(
            f"{len(passed):,} reached the model with up to {largest:,} tokens"
            + (f", {cut:,} cut short" if cut else "")
        )
        stakes.append(f"all above {RESULT_BUDGET:,} tokens in a result")
    arguments = _narrowing_arguments(key, found[-1][0], sightings)
    finding = Finding(
        "oversize-results",
        f"{'.'.join(key)} returns too much",
        f"Of {counted(len(sightings), 'call')}, {'; '.join(told)}. At stake: {', and '.join(stakes)}.",
        f"Tell the agent, in its instructions, to narrow {key[1]} with {some(arguments)}; or make the server "
        f"default to results under {RESULT_BUDGET:,} tokens."
        if arguments
        else f"Make {key[1]} in the server {key[0]} return under {RESULT_BUDGET:,} tokens by default: a smaller "
        "page, with a cursor for the rest, and only the fields that are needed.",
        ids(seen for seen, _ in found),
        refs(found),
    )
    return Draft(finding, claims, any_estimated(found), is_cause=True)


def _narrowing_arguments(key: ToolKey, last: Seen, sightings: list[Sighting]) -> list[str]:
    """From the tool's schema, or failing that from what the agent has sent."""
    names = list(as_object(retained(last.definition, key), "inputSchema", "properties")) or [
        name
        for seen, call in spread(sightings, ARGUMENTS_READ)
        if isinstance(arguments := retained(seen.payloads.tool_arguments, call), dict)
        for name in arguments
    ]
    return [name for name in dict.fromkeys(names) if NARROWING.search(name)]


class _Pair(Struct, gc=False):
    """A call, after the same call. A long session has very many, so the collector is spared them."""

    seen: Seen
    earlier: Call
    call: Call
    tokens: int


def repeated_results(evidence: Evidence) -> Iterator[Draft]:
    pairs = {
        key: _repeats(sightings)
        for key, sightings in evidence.calls_by_tool.items()
        if not evidence.config.rule_for(*key).repeats_are_normal
    }
    heaviest = sorted(pairs, key=lambda key: -_tokens(pairs[key][1]))[:TOOLS_READ]
    for key, (same, similar) in pairs.items():
        if len(same) + len(similar) < REPEATS or _tokens(same + similar) < REPEAT_TOKENS:
            continue
        near, saved = _nearly_same(similar) if key in heaviest else ([], 0.0)
        claims: Claims = {(pair.seen.index, pair.call.n): pair.tokens for pair in same}
        claims |= {(pair.seen.index, pair.call.n): int(pair.tokens * saved) for pair in near}.items()
        if len(claims) < REPEATS or sum(claims.values()) < REPEAT_TOKENS:
            continue
        found = [each for each in evidence.calls_by_tool[key] if (each[0].index, each[1].n) in claims]
        told = [f"{len(same):,} got exactly the result before"] if same else []
        if near:
            sampled = f", judging by {len(spread(similar, PAIRS_READ))}" if len(similar) > PAIRS_READ else ""
            told.append(f"{len(near):,} got nearly the same one{sampled}")
        finding = Finding(
            "repeated-results",
            f"{'.'.join(key)} returns the same result again",
            f"Of the calls that repeated an earlier one's arguments, {' and '.join(told)}. "
            "At stake: the text that the model had already been given.",
            f"Tell the agent, in its instructions, to reuse the result of {key[1]}; or make {key[0]} answer a repeat "
            "with only what changed. `mcpwatch compare --what-if diffs` prices that.",
            ids(seen for seen, _ in found),
            refs(found),
        )
        yield Draft(finding, claims, bool(near) or any_estimated(found))


def _tokens(pairs: list[_Pair]) -> int:
    return sum(pair.tokens for pair in pairs)


def _repeats(sightings: list[Sighting]) -> tuple[list[_Pair], list[_Pair]]:
    """Repeats with an equal result, and those with one of much the same size. Subagents have their own context."""
    same: list[_Pair] = []
    similar: list[_Pair] = []
    previous: dict[object, Call] = {}
    for seen, call in sightings:
        result = call.model_result or call.server_result
        if not result or (result.tokens or 0) < REPEAT_RESULT_TOKENS or call.outcome is not Outcome.OK:
            continue
        key = (seen.index, call.agent, call.argument_digest)
        earlier, previous[key] = previous.get(key), call
        if earlier and (before := earlier.model_result or earlier.server_result):
            if before.digest == result.digest:
                same.append(_Pair(seen, earlier, call, result.tokens or 0))
            elif (
                result.size <= LARGEST_COMPARED and abs(before.size - result.size) <= NEAR_SHARE * result.size
            ):
                similar.append(_Pair(seen, earlier, call, result.tokens or 0))
    return same, similar


def _nearly_same(pairs: list[_Pair]) -> tuple[list[_Pair], float]:
    """The pairs that are alike, and the share of their text that a diff saves. A sample speaks only if it agrees."""
    sample = spread(pairs, PAIRS_READ)
    alike = []
    for pair in sample:
        before, after = (
            retained(pair.seen.payloads.model_content, each) for each in (pair.earlier, pair.call)
        )
        if before and after and after.text and before.images == after.images:
            share = len(make_diff(before.text, after.text)) / len(after.text)
            alike += [(pair, share)] if share <= NEAR_SHARE else []
    if not alike:
        return [], 0.0
    saved = 1 - sum(share for _, share in alike) / len(alike)
    return pairs if len(alike) == len(sample) else [pair for pair, _ in alike], saved
