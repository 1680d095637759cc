"""Findings about traffic that breaks the protocol. They have no price."""

from collections import defaultdict
from collections.abc import Iterator

from mcpwatch.findings.evidence import Evidence, SessionCall, SessionRecord, spread
from mcpwatch.findings.finding import Draft, Fix, quoted, refs, some
from mcpwatch.findings.validate import Job, check_all
from mcpwatch.jsontext import as_object
from mcpwatch.model import Fault, FaultKind, ToolKey
from mcpwatch.sessions.payloads import Payloads, retained
from mcpwatch.text import counted

# Validation is slow, so tools share these among them.
RESULTS_VALIDATED = 1_000
BYTES_VALIDATED = 2_000_000

FAULTS: dict[FaultKind, tuple[str, str, str]] = {  # title, what is counted, fix
    "stray-output": (
        "{server} writes other text to stdout",
        "non-MCP line",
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


def faults(evidence: Evidence) -> Iterator[Draft]:
    grouped: dict[tuple[str, FaultKind], list[tuple[SessionRecord, Fault]]] = defaultdict(list)
    for record in evidence.records:
        for fault in record.session.faults:
            grouped[fault.server, fault.kind].append((record, fault))
    for (server, kind), found in grouped.items():
        title, noun, fix = FAULTS[kind]
        # The conversations of one agent process share its recordings, and so its faults.
        counts = {
            (record.session.files[each.source].path, each.offset): fault.count
            for record, fault in found
            for each in fault.places[:1]
        }
        last, fault = found[-1]
        line = retained(Payloads(last.session).record, fault.places[0]) if fault.places else None
        example = f", such as {quoted(line.body[:10_000].decode(errors='replace'))}" if line else ""
        calls = []
        for record, fault in found if kind in ("duplicate-id", "unanswered") else ():
            places = {(place.source, place.offset) for place in fault.places}
            calls += [(record, call) for call in record.faulty_calls if (call.source, call.offset) in places]
        yield Draft(
            "protocol",
            title.format(server=server),
            f"{counted(sum(counts.values()), noun)} in {counted(len(found), 'session')}{example}.",
            [Fix("author", fix.format(server=server))],
            [record for record, _ in found],
            refs(calls),
        )


def input_schemas(evidence: Evidence) -> Iterator[Draft]:
    latest = {server: record for record in evidence.records for server in record.listings}
    for server, record in latest.items():
        if names := [tool.name for tool in record.listings[server].tools if not tool.schema_is_object]:
            yield Draft(
                "protocol",
                f"{server} lists {counted(len(names), 'tool')} whose input schema is not an object",
                f'The inputSchema of {some(names)} lacks "type": "object". Some clients then drop the tool, or '
                "the whole server.",
                [
                    Fix(
                        "author",
                        f'In the server {server}, give {some(names)} an inputSchema with "type": "object".',
                    )
                ],
                [record],
            )


def output_schemas(evidence: Evidence) -> Iterator[Draft]:
    structured: dict[ToolKey, list[SessionCall]] = defaultdict(list)
    checked: dict[ToolKey, list[tuple[SessionCall, str]]] = defaultdict(list)  # each with its problem, if any
    for record in evidence.records:
        for key, calls in record.with_output_schema.items():
            for call in calls:
                if call.server_result and call.server_result.structured:
                    structured[key].append((record, call))
                else:
                    checked[key].append(((record, call), "there is no structuredContent"))
    samples = [
        (key, *each) for key, own in structured.items() for each in _sample(key, own, 1 / len(structured))
    ]
    results = check_all([job for _, job, _ in samples]) if samples else {}
    for (job, index), violation in results.items():
        key, _, sample = samples[job]
        checked[key].append((sample[index], " fails ".join(map(quoted, violation))))
    for key, own in checked.items():
        if broken := [(each, problem) for each, problem in own if problem]:
            advice = (
                f"In the server {key[0]}, make {key[1]} return structuredContent that fits its outputSchema, or "
                "correct the schema. Clients that validate treat these results as errors."
            )
            yield Draft(
                "protocol",
                f"{'.'.join(key)} breaks its output schema",
                f"{len(broken):,} of {counted(len(own), 'result')} checked: {broken[0][1]}.",
                [Fix("author", advice)],
                sorted({record for (record, _), _ in broken}, key=lambda record: record.session.started),
                refs(each for each, _ in broken),
            )


def _sample(key: ToolKey, calls: list[SessionCall], share: float) -> list[tuple[Job, list[SessionCall]]]:
    """Read as many results as this tool's share allows, grouped by schema."""
    budget = BYTES_VALIDATED * share
    schemas: dict[SessionRecord, object] = {}
    jobs: dict[str, tuple[Job, list[SessionCall]]] = {}
    for record, call in spread(calls, max(1, int(RESULTS_VALIDATED * share))):
        if record not in schemas:
            schemas[record] = as_object(record.read_definition(key)).get("outputSchema")
            budget -= record.listings[key[0]].wire_size / 20  # parsing is that much quicker than validating
        schema, reply = schemas[record], retained(Payloads(record.session).reply, call)
        if reply and call.server_result and isinstance(schema, dict):
            (_, values), sample = jobs.setdefault(repr(schema), ((schema, []), []))
            values.append(as_object(reply, "result").get("structuredContent"))
            sample.append((record, call))
            budget -= call.server_result.size + call.server_result.other_form_size
        if budget < 0:
            break
    return list(jobs.values())
