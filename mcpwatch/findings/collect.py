"""Run every rule over the records of some sessions."""

from collections.abc import Iterable
from itertools import islice

from msgspec.structs import replace

from mcpwatch.findings.claude_settings import SettingsFiles
from mcpwatch.findings.deferral import deferral_findings
from mcpwatch.findings.evidence import Evidence, SessionRecord
from mcpwatch.findings.failures import retry_prone, servers_that_did_not_start, unreliable_servers
from mcpwatch.findings.finding import Finding
from mcpwatch.findings.menus import heavy_definitions, menu_churn
from mcpwatch.findings.protocol import faults, input_schemas, output_schemas
from mcpwatch.findings.ranking import ranked
from mcpwatch.findings.record import record_of
from mcpwatch.findings.results import oversize_results, repeated_results
from mcpwatch.findings.unused import unused_tools
from mcpwatch.model import Session
from mcpwatch.sessions.store import SessionStore

WEEK = 7 * 24 * 3600
MAX_PREDECESSORS = 20

RULES = (
    servers_that_did_not_start,
    deferral_findings,
    unused_tools,
    heavy_definitions,
    menu_churn,
    oversize_results,
    retry_prone,
    unreliable_servers,
    repeated_results,
    faults,
    input_schemas,
    output_schemas,
)


def findings_of(store: SessionStore, records: Iterable[SessionRecord]) -> list[Finding]:
    """The largest saving first."""
    ordered = sorted(records, key=lambda record: record.session.started)
    counter = store.counter(ordered[-1].session.model if ordered else None)
    evidence = Evidence(ordered, SettingsFiles(), store.config, counter.count_now)
    findings = ranked([draft for rule in RULES for draft in rule(evidence)])
    if len({each.session.tokenizer_family for each in ordered}) > 1:  # Claude's families count differently
        return [replace(each, provenance=each.provenance and "estimated") for each in findings]
    return findings


def predecessors(store: SessionStore, session: Session) -> list[SessionRecord]:
    """The last few sessions of the same client in the same folder, since some findings need several."""
    refs = [ref for ref in store.refs() if session.started - WEEK < ref.active < session.started]
    setup = (session.client, session.cwd, session.labels.arm)
    return [
        record_of(each, store.config)
        for each in islice(store.sessions_in(refs[:MAX_PREDECESSORS]), MAX_PREDECESSORS)
        if (each.client, each.cwd, each.labels.arm) == setup and each.id != session.id
    ]
