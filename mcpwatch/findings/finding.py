"""A piece of advice with its price, and the ranking that keeps two of them from claiming the same tokens."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from msgspec import Struct

from mcpwatch.redact.text import mask
from mcpwatch.text import one_line

Provenance = Literal["computed", "estimated"]
Claims = dict[Hashable, int]  # a definition or a call in one session -> how many of its tokens would go

NAMES_SHOWN = 5
QUOTE_LENGTH = 160


class CallRef(Struct, frozen=True, gc=False):
    session: str
    n: int


@dataclass(frozen=True)
class Finding:
    """Its words are single lines of printable text, with secrets masked."""

    kind: str
    title: str
    evidence: str
    fix: str
    sessions: list[str]
    calls: list[CallRef] = field(default_factory=list)
    tokens: int | None = None  # at stake in the sessions read, less `shared`; None where not known
    shared: int = 0  # also at stake, but counted by another finding
    provenance: Provenance | None = None


class Draft(NamedTuple):
    """A finding before it is ranked. With no claims, its tokens are not known."""

    finding: Finding
    claims: Claims | None = None
    estimated: bool = False
    is_cause: bool = False  # other findings may be its symptoms, so the tokens that they share are its own


def ranked(drafts: list[Draft]) -> list[Finding]:
    """Most tokens first. Shared tokens go to a cause, or else to the larger finding, so that all can be summed."""
    taken: Claims = {}
    findings = []
    priced = [(draft, draft.claims, sum(draft.claims.values())) for draft in drafts if draft.claims]
    for draft, claims, whole in sorted(priced, key=lambda each: (not each[0].is_cause, -each[2])):
        more = {key: tokens for key, tokens in claims.items() if tokens > taken.get(key, 0)}
        added = sum(tokens - taken.get(key, 0) for key, tokens in more.items())
        taken |= more
        provenance: Provenance = "estimated" if draft.estimated else "computed"
        findings.append(replace(draft.finding, tokens=added, shared=whole - added, provenance=provenance))
    findings.sort(key=lambda finding: -(finding.tokens or 0))
    findings += [draft.finding for draft in drafts if not draft.claims]
    return [
        replace(each, title=one_line(each.title), evidence=one_line(each.evidence), fix=one_line(each.fix))
        for each in findings
    ]


def some(names: Iterable[str]) -> str:
    """The first few names, and how many more there are."""
    names = list(names)
    more = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def quoted(text: str) -> str:
    # Masked well past the cut, so that the cut cannot hide what marks a secret.
    words = " ".join(mask(text[: QUOTE_LENGTH * 20]).split())
    return f"“{words[:QUOTE_LENGTH]}{'…' if len(words) > QUOTE_LENGTH else ''}”"
