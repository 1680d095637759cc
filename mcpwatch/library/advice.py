"""Run the findings over sessions, with the payloads and settings that they need."""

from collections.abc import Iterable

from mcpwatch.analysis.session import Session
from mcpwatch.findings.evidence import Evidence, Seen
from mcpwatch.findings.finding import Finding
from mcpwatch.findings.rules import find
from mcpwatch.library.claude_settings import SettingsFiles
from mcpwatch.library.library import Library
from mcpwatch.library.payloads import Payloads


def findings_of(library: Library, sessions: Iterable[Session]) -> list[Finding]:
    """Best first. It only reads, so a worker thread may call it on live sessions."""
    ordered = sorted(sessions, key=lambda session: session.started)
    counter = library.counter(ordered[-1].model if ordered else None)
    seen = [Seen(index, session, Payloads(session)) for index, session in enumerate(ordered)]
    return find(Evidence(seen, SettingsFiles(), library.config, counter.count_now))
