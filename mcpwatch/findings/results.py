"""Findings about results that are too large, and results that come again."""

import re
from collections.abc import Iterator

from mcpwatch.findings.costs import Cause
from mcpwatch.findings.diffs import make_diff
from mcpwatch.findings.evidence import Evidence, SessionCall, SessionRecord, spread
from mcpwatch.findings.finding import Draft, Fix, any_estimated, refs, whole_calls
from mcpwatch.findings.fixes import instruction
from mcpwatch.findings.record import NEAR_SHARE, words_of
from mcpwatch.jsontext import as_object
from mcpwatch.model import Call, Outcome, ToolKey
from mcpwatch.sessions.payloads import Payloads, retained
from mcpwatch.text import counted

RESULT_BUDGET = 5_000  # what an oversize result is taken to shrink to
ARGUMENTS_READ = 4  # calls of a tool, to learn its arguments and their values
REPEATS = 2
REPEAT_TOKENS = 1_000  # in all the repeats of one tool
PAIRS_READ = 6  # of one tool in one session, to see whether results of about the same size are alike
SAMPLES_READ = 20  # of that size, the largest first

# Arguments that make a result smaller, by the words of their names.
AMOUNT = re.compile(
    r"(.* )?(limit|per page|perpage|page size|pagesize|tokens|depth)|count|first|head|tail|top( [kn])?|max|size"
    r"|(max|num|n)( \w+)? (results?|items|rows|lines|count|length|chars|characters|bytes|size|entries|records)"
)
SELECTION = re.compile(r"(.* )?(fields|columns)|select|minimal( output)?")


def result_tokens(call: Call) -> int:
    return (call.result.tokens or 0) if call.result else 0


def oversize_results(evidence: Evidence) -> Iterator[Draft]:
    for key, uses in evidence.by_tool.items():
        if found := [(record, call) for record, use in uses for call in use.oversize]:
            yield _oversize(key, found, sum(use.calls for _, use in uses))


def _oversize(key: ToolKey, found: list[SessionCall], calls: int) -> Draft:
    claims = whole_calls(found)
    passed = [(record, call) for record, call in found if call.outcome is Outcome.OK]
    for record, call in passed:
        claims[record][call.n] = max(0, result_tokens(call) - RESULT_BUDGET)
    said, priced = [], []
    if withheld := len(found) - len(passed):
        said.append(f"the client withheld {withheld:,} and sent the model a notice instead")
        priced.append("the calls that were withheld")
    if passed:
        largest = max(result_tokens(call) for _, call in passed)
        cut = sum(bool(call.result and call.result.cut) for _, call in passed)
        said.append(
            f"{len(passed):,} gave the model a large result, of up to {largest:,} tokens"
            + (f", {cut:,} cut short" if cut else "")
        )
        priced.append(f"all above {RESULT_BUDGET:,} tokens in a result")
    return Draft(
        "oversize-results",
        f"{'.'.join(key)} returns too much",
        f"Of {counted(calls, 'call')}, {'; '.join(said)}. The saving counts {', and '.join(priced)}.",
        [
            instruction(list(claims), f"When you call {key[1]} ({key[0]}), {_how_to_narrow(key, found)}."),
            Fix(
                "author",
                f"In the server {key[0]}, make {key[1]} return under {RESULT_BUDGET:,} tokens by default: a "
                "smaller page, with a cursor for the rest, and only the fields that are needed.",
            ),
        ],
        list(claims),
        refs(found),
        claims,
        cause=Cause("withheld", *key),
        estimated=any_estimated(found),
        goes_first=True,
    )


def _how_to_narrow(key: ToolKey, found: list[SessionCall]) -> str:
    """By the tool's schema, and by what the agent sent in the oversize calls and in their retries."""
    names = list(as_object(found[-1][0].read_definition(key), "inputSchema", "properties"))
    limits: dict[str, int] = {}
    retries = [(each, call) for each in dict(found) for call in each.tools[key].corrections]
    for record, call in [*spread(found, ARGUMENTS_READ), *spread(retries, ARGUMENTS_READ)]:
        arguments = as_object(retained(Payloads(record.session).tool_arguments, call))
        names += arguments
        if call.outcome is Outcome.OK and not (call.result and call.result.cut):
            scale = min(1.0, RESULT_BUDGET / (result_tokens(call) or 1))
            for name, value in arguments.items():
                if type(value) is int and 0 < value < 10**9:  # the highest value known to be small enough
                    limits[name] = max(limits.get(name, 1), int(value * scale))
    amount = next((name for name in names if AMOUNT.fullmatch(words_of(name))), None)
    selection = next((name for name in names if SELECTION.fullmatch(words_of(name))), None)
    steps = []
    if amount:
        steps.append(f"set {amount} to {limits[amount]} at most" if amount in limits else f"set {amount} low")
    if selection:
        steps.append(f"use {selection} to get only what you need")
    return " and ".join(steps) or "ask for one small part at a time, since its results can be very large"


def repeated_results(evidence: Evidence) -> Iterator[Draft]:
    similar = [
        (sum(result_tokens(call) for _, call in use.similar), key, record)
        for key, uses in evidence.by_tool.items()
        for record, use in uses
        if use.similar
    ]
    similar.sort(key=lambda each: -each[0])
    alike = {(key, each): _alike(each, each.tools[key].similar) for _, key, each in similar[:SAMPLES_READ]}
    for key, uses in evidence.by_tool.items():
        same = [(record, call) for record, use in uses for call in use.repeats]
        near = [(record, *each) for record, _ in uses for each in alike.get((key, record), ())]
        claims = whole_calls(same)
        for record, call, saved in near:
            claims.setdefault(record, {})[call.n] = saved
        if (
            len(same) + len(near) < REPEATS
            or sum(sum(own.values()) for own in claims.values()) < REPEAT_TOKENS
        ):
            continue
        said = [f"{len(same):,} got exactly the result before"] if same else []
        if near:
            said.append(f"{len(near):,} got nearly the same one, judging by a sample")
        records = [record for record, _ in uses if record in claims]
        line = f"Reuse an earlier result of {key[1]} ({key[0]}) unless you have reason to think that it has changed."
        yield Draft(
            "repeated-results",
            f"{'.'.join(key)} returns the same result again",
            f"Of the calls that repeated an earlier one's arguments, {' and '.join(said)}.",
            [
                instruction(records, line),
                Fix(
                    "author",
                    f"In the server {key[0]}, answer a repeat of {key[1]} with only what changed. "
                    "`mcpwatch compare --what-if diffs` prices that.",
                ),
            ],
            records,
            refs([*same, *((record, call) for record, call, _ in near)]),
            claims,
            cause=Cause("repeat", *key),
            estimated=bool(near) or any_estimated(same),
        )


def _alike(record: SessionRecord, pairs: list[tuple[Call, Call]]) -> list[tuple[Call, int]]:
    """The later call of each pair that is nearly the same, with the tokens that a diff would save."""
    payloads, sample = Payloads(record.session), spread(pairs, PAIRS_READ)
    shares = []
    for earlier, call in sample:
        before, after = (retained(payloads.model_content, each) for each in (earlier, call))
        if before and after and after.text and before.images == after.images:
            share = len(make_diff(before.text, after.text)) / len(after.text)
            if share <= NEAR_SHARE:
                shares.append((call, share))
    if len(shares) == len(sample):  # only a sample that agrees speaks for the rest
        mean = sum(share for _, share in shares) / len(shares)
        shares = [(call, mean) for _, call in pairs]
    return [(call, int(result_tokens(call) * (1 - share))) for call, share in shares]
