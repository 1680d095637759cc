"""First-attempt success by how deep a call is in a chain of repeats. A proxy that sends diffs may erode it."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct

from mcpwatch.metrics.call_stats import first_attempt_mark
from mcpwatch.model import Call, Outcome

DEEPEST = 6  # stands for this depth and all beyond it


class Depth(Struct):
    depth: Annotated[int, Meta(ge=0, le=DEEPEST)]  # how many times the same call had already succeeded
    intents: Annotated[int, Meta(ge=1)]
    first_time: Annotated[int, Meta(ge=0)]


def depths_of(calls: Iterable[Call], timestamp: float) -> list[Depth]:
    succeeded: Counter[object] = Counter()
    marks: Counter[tuple[int, bool | None]] = Counter()
    for call in calls:
        key = (call.agent, call.server, call.tool, call.argument_digest)
        marks[min(succeeded[key], DEEPEST), first_attempt_mark(call, timestamp)] += 1
        succeeded[key] += call.outcome is Outcome.OK
    return add_depths(
        Depth(depth, times, times * mark) for (depth, mark), times in marks.items() if mark is not None
    )


def add_depths(rows: Iterable[Depth]) -> list[Depth]:
    totals: dict[int, Depth] = {}
    for row in rows:
        total = totals.setdefault(row.depth, Depth(row.depth, 0, 0))
        total.intents += row.intents
        total.first_time += row.first_time
    return [totals[depth] for depth in sorted(totals)]
