"""Words about a session that the report and the screens share."""

from mcpwatch.metrics.call_stats import CallStats
from mcpwatch.model import Outcome, Session, State
from mcpwatch.redact.text import mask
from mcpwatch.sessions.payloads import NotRetained, Payloads
from mcpwatch.text import counted, one_line

KIND_TITLES = {
    "resource": "Resource reads",
    "prompt": "Prompts",
    "builtin": "Built-in tools",
    "search": "Tool searches",
}
WHY_NOT_COUNTED = {
    Outcome.INFRASTRUCTURE: "outage",
    Outcome.CANCELLED: "cancelled",
    Outcome.PENDING: "running",
    Outcome.UNKNOWN: "no known result",
}


def not_counted_words(stats: CallStats) -> str:
    """How many first attempts say nothing about the agent, and why."""
    reasons = (words for outcome, words in WHY_NOT_COUNTED.items() if outcome in stats.left_out_outcomes)
    return f"{stats.left_out:,} more not counted: {' or '.join(reasons)}"


def project_of(session: Session) -> str:
    return one_line(session.project or "")


def labels_of(session: Session, is_brief: bool = False) -> str:
    """A list of sessions has no room to say which label is which."""
    labels = session.labels
    arm, task = ("", "") if is_brief else ("arm ", "task ")
    words = (
        labels.arm and arm + labels.arm,
        labels.task and task + labels.task,
        labels.run and f"run {labels.run}",
        labels.verdict,
    )
    return one_line(" · ".join(filter(None, words)))


def words_of(session: Session) -> str:
    """What a filter can find it by."""
    return " ".join(filter(None, (session.project, session.title, session.client, session.id)))


def tokenizer_of(session: Session) -> str:
    return f"{session.tokenizer} {session.tokenizer_family or ''}".strip()


def unreadable_note(sessions: list[Session]) -> str | None:
    damaged = [session for session in sessions if session.unreadable_lines]
    if not damaged:
        return None
    lines, where = counted(sum(session.unreadable_lines for session in damaged), "line"), ""
    if len(sessions) > 1:
        more = f" and {counted(len(damaged) - 1, 'other session')}" if len(damaged) > 1 else ""
        where = f" of {one_line(damaged[0].sources[0])}{more}"
    return f"{lines}{where} could not be read, so figures may be incomplete."


def cautions(session: Session, timestamp: float) -> list[str]:
    """What a reader must know before trusting the figures."""
    notes = []
    for server in session.servers:
        for each in [each for each in server.exits if each.time <= timestamp][-1:]:
            try:
                said = Payloads(session).record(each.last_stderr).body if each.last_stderr else b""
            except NotRetained:
                said = b""
            last_words = mask(said[:2000].decode(errors="replace").strip())[:300]
            notes.append(f"{server.name}: {each.cause}" + (f": {last_words}" if last_words else "."))
    if session.missing_servers:
        notes.append(f"The client could not connect to {', '.join(session.missing_servers)}.")
    if session.state is State.INCOMPLETE:
        notes.append(
            "Incomplete: the transcript stops before the agent finished."
            if session.has_transcript
            else "Incomplete: the recording has no end. The tee was killed mid-call, or could no longer write."
        )
    if note := unreadable_note([session]):
        notes.append(note)
    if session.is_counterfactual:
        notes.append(f"Simulated ({session.labels.counterfactual}): no agent made these calls.")
    return [one_line(note) for note in notes]
