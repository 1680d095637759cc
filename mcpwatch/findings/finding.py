"""A finding as a rule drafts it, and as it is shown."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from mcpwatch.findings.costs import Billed, Cause, ItemKey
from mcpwatch.findings.evidence import SessionCall, SessionRecord
from mcpwatch.model import Charge
from mcpwatch.redact.text import mask

Provenance = Literal["computed", "estimated"]
Claims = dict[SessionRecord, dict[ItemKey, int]]  # how many tokens of each item's size a fix would remove

NAMES_SHOWN = 5
QUOTE_LENGTH = 160


class CallRef(Struct, frozen=True, gc=False):
    """A call, by its session's id and its number."""

    session: str
    n: int


class Fix(Struct, frozen=True):
    """Something to do, for the agent's user or for the server's author."""

    audience: Literal["user", "author"]
    text: str
    paste: str | None = None  # a setting or an instruction; `text` says where it goes


class Finding(Struct, frozen=True):
    """Its words are single lines of printable text, with secrets masked."""

    kind: str
    title: str
    evidence: str
    fix: str  # the first of `fixes`, whole
    sessions: list[str]
    calls: list[CallRef]
    tokens: int | None  # a size, over all its sessions, less `shared`; None where not known
    shared: int  # the size that another finding counts
    provenance: Provenance | None  # of the sizes; a saving on the bill is always estimated
    fixes: list[Fix]
    saving: Charge | None  # on the bill, less what other findings count; None with no bill
    saving_alone: Charge | None  # if no other finding were fixed
    size_without_bill: int  # the part of `tokens` from sessions that have no bill
    resolved: bool  # the newest sessions are free of it


@dataclass
class Draft:
    """A finding before it is priced. With no claims and no cause, it has no price."""

    kind: str
    title: str
    evidence: str
    fixes: list[Fix]
    records: Sequence[SessionRecord]
    calls: list[CallRef] = field(default_factory=list)
    claims: Claims = field(default_factory=dict)
    size_only: Claims = field(default_factory=dict)  # at stake as a size, but no saving on the bill
    cause: Cause | None = None  # the requests with this cause would go
    added: Billed = (0.0, 0.0)  # what the fix itself would have been billed
    estimated: bool = False
    goes_first: bool = False  # other findings may be its symptoms, so it gets what they share with it
    resolved: bool = False


def refs(calls: Iterable[SessionCall]) -> list[CallRef]:
    """Each call once, oldest first."""
    ordered = sorted({(record.session.started, record.session.id, call.n) for record, call in calls})
    return [CallRef(session, n) for _, session, n in ordered]


def whole_calls(calls: Iterable[SessionCall]) -> Claims:
    claims: Claims = {}
    for record, call in calls:
        claims.setdefault(record, {})[call.n] = call.tokens
    return claims


def any_estimated(calls: Iterable[SessionCall]) -> bool:
    return any(result.estimated for _, call in calls if (result := call.result))


def some(names: Iterable[str]) -> str:
    """The first few names, and how many more there are."""
    names = list(names)
    more = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def quoted(text: str) -> str:
    # Masked well past the cut, so that the cut cannot hide what marks a secret.
    words = " ".join(mask(text[: QUOTE_LENGTH * 20]).split())
    return f"“{words[:QUOTE_LENGTH]}{'…' if len(words) > QUOTE_LENGTH else ''}”"
