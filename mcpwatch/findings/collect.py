"""Run the findings over sessions, with the payloads and settings that they need."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

from mcpwatch.clients.claude_code.profile import ClaudeCode
from mcpwatch.findings.claude_settings import SettingsFiles
from mcpwatch.findings.evidence import Evidence, Seen
from mcpwatch.findings.finding import Finding
from mcpwatch.findings.rules import find
from mcpwatch.model import Session
from mcpwatch.sessions.payloads import Payloads
from mcpwatch.sessions.store import SessionStore

WEEK = 7 * 24 * 3600
MAX_LOOKED_AT = 20


def findings_of(store: SessionStore, sessions: Iterable[Session]) -> list[Finding]:
    """Best first."""
    ordered = sorted(sessions, key=lambda session: session.started)
    counter = store.counter(ordered[-1].model if ordered else None)
    settings = SettingsFiles()
    seen = [
        Seen(
            index,
            each,
            Payloads(each),
            settings.pinned_servers(each.cwd) if each.client == ClaudeCode.name else None,
        )
        for index, each in enumerate(ordered)
    ]
    findings = find(Evidence(seen, settings.variable, store.config, counter.count_now))
    if len({session.tokenizer_family for session in ordered}) > 1:  # Claude's families count differently
        return [replace(each, provenance=each.provenance and "estimated") for each in findings]
    return findings


def predecessors(store: SessionStore, session: Session) -> list[Session]:
    """The same setup's last few sessions, since some findings only show across sessions."""
    refs = [ref for ref in store.refs() if session.started - WEEK < ref.active < session.started]
    setup = (session.client, session.cwd, session.labels.arm)
    recent = islice(store.sessions_in(refs[:MAX_LOOKED_AT]), MAX_LOOKED_AT)
    return [
        each for each in recent if (each.client, each.cwd, each.labels.arm) == setup and each.id != session.id
    ]
