"""A piece of advice with its price, and the ranking that keeps two of them from claiming the same tokens."""

import heapq
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from mcpwatch.recording.secrets import mask
from mcpwatch.words import one_line

Provenance = Literal["computed", "estimated"]
Claims = dict[Hashable, int]  # a definition or a call in one session -> how many of its tokens would go

NAMES_SHOWN = 5
QUOTE_LENGTH = 160


class CallRef(NamedTuple):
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
    shared: int = 0  # also at stake, but counted by a finding that ranks higher
    provenance: Provenance | None = None


class Draft(NamedTuple):
    """A finding before it is ranked. With no claims, its tokens are not known."""

    finding: Finding
    claims: Claims | None = None
    estimated: bool = False


def ranked(drafts: list[Draft]) -> list[Finding]:
    """Each next finding is the one that adds most to those before it, so their tokens can be summed."""
    taken: Claims = {}
    findings = []
    waiting = [(-sum(draft.claims.values()), index) for index, draft in enumerate(drafts) if draft.claims]
    heapq.heapify(waiting)
    while waiting:
        _, index = heapq.heappop(waiting)
        finding, estimated = drafts[index].finding, drafts[index].estimated
        claims = drafts[index].claims or {}
        more = {key: tokens for key, tokens in claims.items() if tokens > taken.get(key, 0)}
        added = sum(tokens - taken.get(key, 0) for key, tokens in more.items())
        if waiting and added < -waiting[0][0]:
            heapq.heappush(waiting, (-added, index))
            continue
        taken |= more
        provenance: Provenance = "estimated" if estimated else "computed"
        shared = sum(claims.values()) - added
        findings.append(replace(finding, tokens=added, shared=shared, provenance=provenance))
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
