"""The finding about a tool that often fails at the first attempt."""

import re
from collections import Counter
from collections.abc import Iterator

from mcpwatch.findings.evidence import Evidence, Sighting, ids, refs
from mcpwatch.findings.finding import Claims, Draft, Finding, quoted
from mcpwatch.findings.results import any_estimated
from mcpwatch.model import JUDGED, Outcome, ToolKey
from mcpwatch.sessions.payloads import retained
from mcpwatch.text import counted

RETRY_INTENTS = 4
RETRY_MISSES = 2
RETRY_SUCCESS = 0.75  # a tool is retry-prone below this first-attempt success
ERRORS_READ = 12  # of each tool's distinct errors, the most frequent

# What differs between two errors of one kind: numbers, quoted values and paths.
_PARTICULARS = re.compile(r"""\d+|"[^"\s]*"|'[^'\s]*'|\S*/\S*""")


def retry_prone(evidence: Evidence) -> Iterator[Draft]:
    for key, calls in evidence.calls_by_tool.items():
        sightings = [(seen, call) for seen, call in calls if call.is_attempt]
        # Most calls plainly worked, and are not worth judging one by one.
        doubtful = [
            call for _, call in sightings if call.retry or call.retried_at or call.outcome is not Outcome.OK
        ]
        missed = [call for call in doubtful if call.first_attempt_ok is False]
        first_time = len(sightings) - len(doubtful)
        intents = first_time + len(missed)
        # Withheld results have a finding of their own.
        misses = sum(call.outcome is not Outcome.OVERSIZE for call in missed)
        if intents >= RETRY_INTENTS and misses >= RETRY_MISSES and intents - misses < RETRY_SUCCESS * intents:
            yield _retry_prone(key, sightings, first_time, intents)


def _retry_prone(key: ToolKey, sightings: list[Sighting], first_time: int, intents: int) -> Draft:
    wasted = [
        (seen, call)
        for seen, call in sightings
        if call.outcome in JUDGED and (call.outcome is not Outcome.OK or call.retried_at is not None)
    ]
    corrections = [(seen, call) for seen, call in sightings if call.retry and not call.retry.infrastructure]
    corrected = Counter(name for _, call in corrections if call.retry for name in call.retry.changed)
    told = [f"{first_time:,} of {counted(intents, 'intent')} worked first time."]
    fix = f"In the server {key[0]}, say in the description of {key[1]} when it applies and what it needs"
    for name, times in corrected.most_common(1):
        retries = counted(len(corrections), "retry", "retries")
        told.append(f"The argument most often corrected is {name} ({times:,} of {retries}).")
        fix = (
            f"In the server {key[0]}, describe the argument {name} of {key[1]}: its format, its allowed values "
            "(as an enum, if they are few) and an example"
        )
    errors = [(seen, call) for seen, call in wasted if call.outcome is Outcome.ERROR]
    fix += ". Make its error say what to send instead."
    if usual := _usual_error(errors):
        told.append(f"The usual error is {usual}.")
    elif not errors:
        told.append("The first attempts did not fail, but were redone.")
    behind = sorted({(seen.index, call.n): (seen, call) for seen, call in wasted + corrections}.items())
    finding = Finding(
        "retry-prone",
        f"{'.'.join(key)} often fails at the first attempt",
        " ".join([*told, "At stake: the attempts that failed or were redone."]),
        fix,
        ids(seen for seen, _ in wasted),
        refs(sighting for _, sighting in behind),
    )
    claims: Claims = {(seen.index, call.n): call.tokens for seen, call in wasted}
    return Draft(finding, claims, any_estimated(wasted))


def _usual_error(errors: list[Sighting]) -> str | None:
    latest_first = [(result.digest, seen, call) for seen, call in reversed(errors) if (result := call.result)]
    examples = {digest: (seen, call) for digest, seen, call in reversed(latest_first)}
    kinds: Counter[str] = Counter()
    texts: dict[str, str] = {}
    for digest, times in Counter(digest for digest, _, _ in latest_first).most_common(ERRORS_READ):
        seen, call = examples[digest]
        if (shown := retained(seen.payloads.model_content, call)) and shown.tool_text.strip():
            kind = _PARTICULARS.sub("", shown.tool_text[:300])
            kinds[kind] += times
            texts.setdefault(kind, shown.tool_text)
    return next((quoted(texts[kind]) for kind, _ in kinds.most_common(1)), None)
