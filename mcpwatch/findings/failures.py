"""Findings about calls that fail, and servers that do not start."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from mcpwatch.findings.costs import Cause
from mcpwatch.findings.evidence import Evidence, SessionCall, SessionRecord, ToolUse
from mcpwatch.findings.finding import Draft, Fix, any_estimated, quoted, refs, whole_calls
from mcpwatch.findings.fixes import hide_server, instruction
from mcpwatch.jsontext import as_object, compact
from mcpwatch.model import JUDGED, Outcome, ToolKey
from mcpwatch.redact.text import mask
from mcpwatch.sessions.payloads import Payloads, retained
from mcpwatch.text import counted

RETRY_INTENTS = 4
RETRY_MISSES = 2  # in sessions where the tool missed more than the share below
MISSED_SHARE = 0.25
MANY_FAILURES = 5  # attempts; that many are a finding, however few the intents
ERRORS_READ = 6  # of each tool's distinct errors, the most frequent
EXAMPLE_LENGTH = 100

ONLY_REDONE = "Only attempts that were retried count as a saving on the bill."

# What differs between two errors of one kind: numbers, quoted values and paths.
_PARTICULARS = re.compile(r"""\d+|"[^"\s]*"|'[^'\s]*'|\S*/\S*""")


def retry_prone(evidence: Evidence) -> Iterator[Draft]:
    """Judged session by session, so that good sessions do not hide what the bad ones cost."""
    for key, uses in evidence.by_tool.items():
        misses = sum(use.misses for _, use in uses if use.misses > MISSED_SHARE * use.intents)
        errors = sum(call.outcome is Outcome.ERROR for _, use in uses for call in use.wasted)
        intents = sum(use.intents for _, use in uses)
        if (intents >= RETRY_INTENTS and misses >= RETRY_MISSES) or errors >= MANY_FAILURES:
            yield _retry_prone(key, uses, intents)


def _retry_prone(key: ToolKey, uses: list[tuple[SessionRecord, ToolUse]], intents: int) -> Draft:
    wasted = [(record, call) for record, use in uses for call in use.wasted if call.outcome in JUDGED]
    errors = [(record, call) for record, call in wasted if call.outcome is Outcome.ERROR]
    corrections = [(record, call) for record, use in uses for call in use.corrections]
    corrected = Counter(name for _, call in corrections if call.retry for name in call.retry.changed)
    first_time = sum(use.first_time for _, use in uses)
    said = [f"{first_time:,} of {counted(intents, 'first attempt')} worked."]
    said.append(
        f"{counted(len(errors), 'attempt')} failed." if errors else "None failed, but some were retried."
    )
    line = f"If {key[1]} ({key[0]}) fails, read its error and do not send the same call again."
    advice = f"say in the description of {key[1]} when it applies and what it needs"
    for name, times in corrected.most_common(1):
        retries = counted(len(corrections), "retry", "retries")
        said.append(f"The argument most often corrected is {name} ({times:,} of {retries}).")
        line = f"Before you call {key[1]} ({key[0]}), check its argument {name}.{_what_worked(name, corrections)}"
        advice = (
            f"describe the argument {name} of {key[1]}: its format, its allowed values (as an enum, if they "
            "are few) and an example"
        )
    how_often = "often" if first_time < (1 - MISSED_SHARE) * intents else "sometimes"
    return _failures(
        "retry-prone",
        f"{'.'.join(key)} {how_often} fails at the first attempt",
        " ".join(said) + _usual_error(errors),
        line,
        f"In the server {key[0]}, {advice}. Make its error say what to send instead.",
        Cause("error", *key),
        wasted,
        corrections,
    )


def unreliable_servers(evidence: Evidence) -> Iterator[Draft]:
    by_server: dict[str, list[SessionCall]] = defaultdict(list)
    for record in evidence.with_agent:
        for (server, _), use in record.tools.items():
            by_server[server] += [
                (record, call) for call in use.wasted if call.outcome is Outcome.INFRASTRUCTURE
            ]
    for server, failed in by_server.items():
        if len(failed) >= MANY_FAILURES:
            yield _failures(
                "unreliable-server",
                f"Calls to {server} keep failing through no fault of the agent",
                f"{counted(len(failed), 'attempt')} met a timeout or other outage.{_usual_error(failed)}",
                f"If a call to {server} times out or is unavailable, stop and tell me instead of trying again.",
                f"In the server {server}, retry what may soon succeed before you answer, since each retry by "
                "the agent costs a model request.",
                Cause("infrastructure", server),
                failed,
                [],
            )


def _failures(
    kind: str,
    title: str,
    said: str,
    line: str,
    advice: str,
    cause: Cause,
    wasted: list[SessionCall],
    corrections: list[SessionCall],
) -> Draft:
    sizes = whole_calls(wasted)
    redone = [(record, call) for record, call in wasted if call.retried_at is not None]
    if len(redone) < len(wasted) and any(record.bill for record in sizes):
        said += f" {ONLY_REDONE}"
    return Draft(
        kind,
        title,
        said,
        [instruction(list(sizes), line), Fix("author", advice)],
        list(sizes),
        refs(wasted + corrections),
        # Withheld results have a finding of their own.
        whole_calls((record, call) for record, call in redone if call.outcome is not Outcome.OVERSIZE),
        size_only=sizes,
        cause=cause,
        estimated=any_estimated(wasted),
    )


def _what_worked(name: str, corrections: list[SessionCall]) -> str:
    """The agent's own words only. A server's text is never offered for pasting into instructions."""
    for record, call in reversed(corrections):
        if (
            call.outcome is Outcome.OK
            and call.retried_at is None
            and call.retry
            and name in call.retry.changed
        ):
            arguments = as_object(retained(Payloads(record.session).tool_arguments, call))
            if name not in arguments:
                return " Leaving it out has worked." if arguments else ""
            example = compact({name: arguments[name]})
            is_fit = len(example) <= EXAMPLE_LENGTH and mask(example) == example
            return f" This has worked: {example}" if is_fit else ""
    return ""


def _usual_error(errors: list[SessionCall]) -> str:
    digests = Counter(call.result.digest for _, call in reversed(errors) if call.result)
    latest = {call.result.digest: (record, call) for record, call in errors if call.result}
    kinds: Counter[str] = Counter()
    texts: dict[str, str] = {}
    for digest, times in digests.most_common(ERRORS_READ):
        record, call = latest[digest]
        if (shown := retained(Payloads(record.session).model_content, call)) and shown.tool_text.strip():
            kind = _PARTICULARS.sub("", shown.tool_text[:300])
            kinds[kind] += times
            texts.setdefault(kind, shown.tool_text)
    return "".join(f" The usual error is {quoted(texts[kind])}." for kind, _ in kinds.most_common(1))


def servers_that_did_not_start(evidence: Evidence) -> Iterator[Draft]:
    failed = defaultdict(list)
    last_worked: dict[str, float] = {}
    for record in evidence.records:
        session = record.session
        worked = (
            record.servers | record.used_servers | {each.name for each in session.servers if each.protocol}
        )
        last_worked |= dict.fromkeys(worked, session.started)
        for name in sorted(
            {*session.missing_servers, *(each.name for each in session.servers if each.exits)}
        ):
            if name not in worked:
                failed[name].append(record)
    for name, records in failed.items():
        last, said = records[-1].session, "The client could not connect to it."
        for ended in (server.exits[-1] for server in last.servers if server.name == name and server.exits):
            stderr = retained(Payloads(last).record, ended.last_stderr) if ended.last_stderr else None
            words = f": {quoted(stderr.body[:10_000].decode(errors='replace'))}" if stderr else ""
            said = f"The last time, {ended.cause}{words}."
        lead = f"Run `mcpwatch doctor` to check {name}. Or, to switch it off"
        yield Draft(
            "server-not-started",
            f"{name} did not start",
            f"Its tools were missing from {counted(len(records), 'session')}. {said}",
            [hide_server(records, name, lead)],
            records,
            resolved=last_worked.get(name, 0.0) > last.started,
        )
