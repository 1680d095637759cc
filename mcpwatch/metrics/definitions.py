"""How two versions of a menu differ: tools added and removed, their arguments, and their tokens."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Literal

from mcpwatch.metrics.summary import ToolSummary
from mcpwatch.model import Argument

_SIMILAR_NAMES = 0.6  # difflib's ratio, from which a new argument may be an old one renamed


@dataclass(frozen=True)
class DefinitionChange:
    """What happened to one tool. Nothing is said of its arguments unless both versions of them are known."""

    tool: str
    status: Literal["added", "removed", "changed"]
    tokens_before: int
    tokens_after: int
    added_arguments: list[str] = field(default_factory=list)  # the optional ones
    removed_arguments: list[str] = field(default_factory=list)
    renamed_arguments: list[tuple[str, str]] = field(default_factory=list)
    newly_required: list[str] = field(default_factory=list)

    @property
    def tokens(self) -> int:
        return self.tokens_after - self.tokens_before

    @property
    def is_breaking(self) -> bool:
        """Whether a call that worked before may now be refused."""
        return self.status == "removed" or bool(
            self.removed_arguments or self.renamed_arguments or self.newly_required
        )

    @property
    def description(self) -> str:
        if self.status != "changed":
            return self.status
        clauses = [f"{old} renamed to {new}" for old, new in self.renamed_arguments]
        clauses += [f"{name} removed" for name in self.removed_arguments]
        clauses += [f"{name} now required" for name in self.newly_required]
        clauses += [f"{name} added" for name in self.added_arguments]
        return ", ".join(clauses) or ("longer" if self.tokens > 0 else "shorter")


def diff_definitions(
    before: Mapping[str, ToolSummary], after: Mapping[str, ToolSummary]
) -> list[DefinitionChange]:
    """The changes between two sets of listed tools, by name: breaking ones first, then the largest."""
    changes = []
    for name in before.keys() | after.keys():
        old, new = before.get(name), after.get(name)
        sizes = (old and old.definition_tokens) or 0, (new and new.definition_tokens) or 0
        if old is None or new is None:
            changes.append(DefinitionChange(name, "added" if old is None else "removed", *sizes))
            continue
        change = DefinitionChange(name, "changed", *sizes)
        if old.arguments is not None and new.arguments is not None:
            _diff_arguments(change, old.arguments, new.arguments)
        if change.tokens or change.is_breaking or change.added_arguments:
            changes.append(change)
    return sorted(changes, key=lambda change: (not change.is_breaking, -abs(change.tokens), change.tool))


def _diff_arguments(change: DefinitionChange, before: list[Argument], after: list[Argument]) -> None:
    old, new = ({each.name: each for each in side} for side in (before, after))

    def only_in(own: dict[str, Argument], other: dict[str, Argument]) -> list[Argument]:
        # What is nested in an argument that came or went is no further change.
        return [
            each
            for name, each in own.items()
            if name not in other and (_parent(name) in other or _parent(name) not in own)
        ]

    removed, added = only_in(old, new), only_in(new, old)
    for gone, come in list(_renames(removed, added)):
        removed.remove(gone)
        added.remove(come)
        change.renamed_arguments.append((gone.name, come.name))
    change.removed_arguments.extend(each.name for each in removed)
    change.added_arguments.extend(each.name for each in added if not each.required)
    change.newly_required.extend(
        name
        for name, each in new.items()
        if each.required and (not old[name].required if name in old else each in added)
    )


def _renames(removed: list[Argument], added: list[Argument]) -> Iterator[tuple[Argument, Argument]]:
    """Pairs of the same type whose names are alike, or that are the only ones to go and to come."""
    left = list(added)
    for gone in removed:
        likeness = {
            each: SequenceMatcher(None, gone.name.lower(), each.name.lower()).ratio()
            for each in left
            if each.type == gone.type and _parent(each.name) == _parent(gone.name)
        }
        best = max(likeness, key=likeness.__getitem__, default=None)
        if best and (likeness[best] >= _SIMILAR_NAMES or len(removed) == len(added) == 1):
            left.remove(best)
            yield gone, best


def _parent(name: str) -> str:
    return name.rpartition(".")[0]
