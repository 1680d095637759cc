"""Findings about traffic that breaks the protocol. They have no price in tokens."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from mcpwatch.findings.evidence import Evidence, Seen, Sighting, ids, refs, spread
from mcpwatch.findings.finding import Draft, Finding, quoted, some
from mcpwatch.model import Fault, FaultKind, Outcome, ToolKey
from mcpwatch.sessions.payloads import retained
from mcpwatch.text import counted

# Validation is slow, so tools share these among them.
RESULTS_VALIDATED = 1_000
BYTES_VALIDATED = 2_000_000

FAULTS: dict[FaultKind, tuple[str, str, str]] = {  # title, what is counted, fix
    "stray-output": (
        "{server} writes other text to stdout",
        "stray line",
        "In the server {server}, send banners and logs to stderr. Stdout is for JSON-RPC alone.",
    ),
    "invalid-message": (
        "Invalid JSON-RPC messages on {server}",
        "invalid message",
        "Make the sender give each message a method, a result or an error, in the shape that MCP specifies.",
    ),
    "unreadable": (
        "Messages on {server} that are not valid JSON",
        "unreadable message",
        "Make the sender write each message whole, on one line, and from one thread at a time.",
    ),
    "duplicate-id": (
        "Request ids are used twice on {server}",
        "duplicate id",
        "Make the client give each request to {server} a new id.",
    ),
    "unknown-id": (
        "{server} replies to ids that no request is waiting on",
        "extra response",
        "In the server {server}, reply once to each request, with its id unchanged in value and type.",
    ),
    "unanswered": (
        "{server} leaves requests unanswered",
        "unanswered request",
        "In the server {server}, answer every request; use error -32601 for a method that it lacks.",
    ),
    "stuck-cursor": (
        "The tool listing of {server} never ends",
        "repeated cursor",
        "In the server {server}, give each page of tools/list a new nextCursor, and the last page none.",
    ),
}


def protocol_findings(evidence: Evidence) -> Iterator[Draft]:
    yield from map(Draft, (*_faults(evidence), *_input_schemas(evidence), *_output_schemas(evidence)))


def _faults(evidence: Evidence) -> Iterator[Finding]:
    grouped: dict[tuple[str, FaultKind], list[tuple[Seen, Fault]]] = defaultdict(list)
    for seen in evidence.sessions:
        for fault in seen.session.faults:
            grouped[fault.server, fault.kind].append((seen, fault))
    for (server, kind), found in grouped.items():
        title, noun, fix = FAULTS[kind]
        # The conversations of one agent process share its recordings, and so its faults.
        counts = {
            (seen.session.files[each.source].path, each.offset): fault.count
            for seen, fault in found
            for each in fault.places[:1]
        }
        last, fault = found[-1]
        record = retained(last.payloads.record, fault.places[0]) if fault.places else None
        example = f", such as {quoted(record.body[:10_000].decode(errors='replace'))}" if record else ""
        sessions = ids(seen for seen, _ in found)
        calls = []
        for seen, fault in found if kind in ("duplicate-id", "unanswered") else ():
            places = {(place.source, place.offset) for place in fault.places}
            calls += [(seen, call) for call in seen.calls if (call.source, call.offset) in places]
        yield Finding(
            "protocol",
            title.format(server=server),
            f"{counted(sum(counts.values()), noun)} in {counted(len(sessions), 'session')}{example}.",
            fix.format(server=server),
            sessions,
            refs(calls),
        )


def _input_schemas(evidence: Evidence) -> Iterator[Finding]:
    latest = {
        server: (seen, listing) for seen in evidence.sessions for server, listing in seen.listings.items()
    }
    for server, (seen, listing) in latest.items():
        if names := [tool.name for tool in listing.tools if not tool.schema_is_object]:
            yield Finding(
                "protocol",
                f"{server} lists {counted(len(names), 'tool')} whose input schema is not an object",
                f'The inputSchema of {some(names)} lacks "type": "object". Some clients then drop the tool, or '
                "the whole server.",
                f'In the server {server}, give {some(names)} an inputSchema with "type": "object".',
                ids([seen]),
                refs((seen, call) for name in names for call in seen.calls_by_tool.get((server, name), ())),
            )


def _output_schemas(evidence: Evidence) -> Iterator[Finding]:
    promised: dict[ToolKey, list[Sighting]] = defaultdict(list)
    for seen in evidence.sessions:
        for key, calls in seen.calls_by_tool.items():
            if key in seen.listed and seen.listed[key].has_output_schema:
                since = seen.listings[key[0]].time if _was_relisted(seen, key[0]) else 0.0
                promised[key] += [
                    (seen, call)
                    for call in calls
                    if call.server_result
                    and call.server_result.outcome is Outcome.OK
                    and call.started >= since
                ]
    for key, sightings in promised.items():
        checked = list(_checked(key, sightings, share=1 / len(promised)))
        if broken := [(sighting, problem) for sighting, problem in checked if problem]:
            found = sorted((sighting for sighting, _ in broken), key=lambda at: (at[0].index, at[1].n))
            yield Finding(
                "protocol",
                f"{'.'.join(key)} breaks its output schema",
                f"{len(broken):,} of {counted(len(checked), 'result')} checked: {broken[0][1]}.",
                f"In the server {key[0]}, make {key[1]} return structuredContent that fits its outputSchema, or "
                "correct the schema. Clients that validate treat these results as errors.",
                ids(seen for seen, _ in found),
                refs(found),
            )


def _was_relisted(seen: Seen, name: str) -> bool:
    """If so, calls from before the latest listing may have had another schema."""
    return any(server.name == name and len(server.listings) > 1 for server in seen.session.servers)


def _checked(key: ToolKey, sightings: list[Sighting], share: float) -> Iterator[tuple[Sighting, str | None]]:
    structured = []
    for seen, call in sightings:
        if call.server_result and call.server_result.structured:
            structured.append((seen, call))
        else:
            yield (seen, call), "there is no structuredContent"
    budget = BYTES_VALIDATED * share
    schemas: dict[Seen, Any] = {}
    for seen, call in spread(structured, max(1, int(RESULTS_VALIDATED * share))):
        if seen not in schemas:
            schemas[seen] = (seen.definition(key) or {}).get("outputSchema")
            budget -= seen.listings[key[0]].wire_size / 20  # parsing is that much quicker than validating
        reply = retained(seen.payloads.reply, call)
        if reply and call.server_result and isinstance(schemas[seen], dict):
            yield (seen, call), _problem(schemas[seen], reply["result"].get("structuredContent"))
            budget -= call.server_result.size + call.server_result.spare_size
        if budget < 0:
            return


def _problem(schema: dict[str, Any], value: Any) -> str | None:
    from jsonschema import Draft202012Validator, exceptions, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:
        # An empty registry cannot retrieve, so a remote $ref is never fetched.
        Draft202012Validator({"properties": {"$schema": {"type": "string"}}}).validate(schema)
        dialect = validators.validator_for(schema, Draft202012Validator)
        dialect.check_schema(schema)
        validator = dialect(schema, registry=Registry())
        error = next(validator.iter_errors(value), None)
    except (
        Unresolvable,
        exceptions.SchemaError,
        exceptions.ValidationError,
        re.error,
        ArithmeticError,
        RecursionError,
    ):
        return None  # the schema cannot be applied, so nothing is known about the result
    if error is None:
        return None
    # The usual message quotes the value, and without its key a secret could not be recognised.
    rule = error.message if error.validator == "required" else f"{error.validator}: {error.validator_value}"
    return f"{quoted(error.json_path)} fails {quoted(rule)}"
