"""A lossless diff between two results of the same call, in the form that a model would be sent."""

import json
import re
from difflib import SequenceMatcher
from itertools import accumulate

from mcpwatch.jsontext import compact

UNCHANGED = "Same as this call's last result."
CHANGED = "Same as this call's last result, but for these [position, old, new] edits: "
MAX_PIECES = 4_000  # matching is quadratic at worst, so longer texts are matched by position alone

# Commas end a piece too, since JSON often comes on one line.
_PIECE = re.compile(r"[^\n,]*[\n,]|[^\n,]+")


def make_diff(before: str, after: str) -> str:
    if before == after:
        return UNCHANGED
    old, new = _PIECE.findall(before), _PIECE.findall(after)
    positions = [0, *accumulate(map(len, old))]
    edits = [
        [positions[start], "".join(old[start:end]), "".join(new[new_start:new_end])]
        for start, end, new_start, new_end in _changed_spans(old, new)
    ]
    return CHANGED + compact(edits)


def _changed_spans(old: list[str], new: list[str]) -> list[tuple[int, int, int, int]]:
    head, tail, most = 0, 0, min(len(old), len(new))
    while head < most and old[head] == new[head]:
        head += 1
    while head + tail < most and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    old_end, new_end = len(old) - tail, len(new) - tail
    if max(old_end, new_end) - head <= MAX_PIECES:
        blocks = SequenceMatcher(None, old[head:old_end], new[head:new_end]).get_opcodes()
        return [(head + a, head + b, head + c, head + d) for tag, a, b, c, d in blocks if tag != "equal"]
    if old_end == new_end:
        return [(at, at + 1, at, at + 1) for at in range(head, old_end) if old[at] != new[at]]
    return [(head, old_end, head, new_end)]


def apply_diff(before: str, diff: str) -> str:
    if diff == UNCHANGED:
        return before
    pieces, done = [], 0
    for position, old, new in json.loads(diff.removeprefix(CHANGED)):
        pieces += [before[done:position], new]
        done = position + len(old)
    return "".join(pieces) + before[done:]
