"""Line up the calls of several arms: identical calls first, then calls to the same tool between those."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby

from mcpwatch.analysis.calls import Call

Row = tuple[Call | None, ...]
Pair = tuple[int, int]

WINDOW = 12_000  # calls matched at a time; the table takes a bit for every pair of them


def align(arms: Sequence[Sequence[Call]]) -> list[Row]:
    """A row per step and a column per arm, with None for a gap. Each arm's calls keep their order."""
    first, *others = arms
    if not others:
        return [(call,) for call in first]
    if not first:
        return [(None, *row) for row in align(others)]
    partners: list[list[Call | None]] = []
    extras: dict[int, list[Sequence[Call]]] = {}  # by the call of the first arm that they come before
    for column, calls in enumerate(others):
        partners.append([None] * len(first))
        start = 0
        for index, partner in [*_match(first, calls), (len(first), len(calls))]:
            if partner > start:
                extras.setdefault(index, [()] * len(others))[column] = calls[start:partner]
            if index < len(first):
                partners[column][index] = calls[partner]
            start = partner + 1
    rows: list[Row] = []
    for index, row in enumerate([*zip(first, *partners, strict=True), None]):
        if index in extras:
            rows += align([(), *extras[index]])
        if row:
            rows.append(row)
    return rows


def differs(row: Row) -> bool:
    """Whether an arm has a gap here, or other arguments, or another outcome or result."""
    return len({call and _essence(call) for call in row}) > 1


def _essence(call: Call) -> Hashable:
    return call.tool, call.argument_digest, call.outcome, call.result and call.result.digest


def _match(left: Sequence[Call], right: Sequence[Call]) -> Iterator[Pair]:
    left_tools, right_tools = _tool_keys(left, right)
    exact = _common(
        [(tool, call.argument_digest) for tool, call in zip(left_tools, left, strict=True)],
        [(tool, call.argument_digest) for tool, call in zip(right_tools, right, strict=True)],
    )
    i = j = 0
    for next_i, next_j in [*exact, (len(left), len(right))]:
        if next_i > i and next_j > j:
            yield from ((i + x, j + y) for x, y in _common(left_tools[i:next_i], right_tools[j:next_j]))
        if next_i < len(left):
            yield next_i, next_j
        i, j = next_i + 1, next_j + 1


def _tool_keys(*arms: Sequence[Call]) -> list[list[Hashable]]:
    """Arms may name a server differently, so it only counts where it tells two tools of one name apart."""
    used = [sorted({(call.tool, call.server) for call in calls}) for calls in arms]
    twins = {
        tool for pairs in used for tool, same in groupby(pairs, lambda pair: pair[0]) if len(list(same)) > 1
    }
    servers = set.intersection(*({server for _, server in pairs} for pairs in used))
    return [
        [
            (call.tool, call.server) if call.tool in twins and call.server in servers else call.tool
            for call in calls
        ]
        for calls in arms
    ]


def _common(left: Sequence[Hashable], right: Sequence[Hashable]) -> Iterator[Pair]:
    """A longest common subsequence; of inputs longer than the window, a long one."""
    i = j = 0
    while i < len(left) and j < len(right):
        pairs = list(_longest_common(left[i : i + WINDOW], right[j : j + WINDOW]))
        is_last = len(left) - i <= WINDOW and len(right) - j <= WINDOW
        if not is_last:  # matches near a window's end were chosen without seeing what follows
            pairs = [pair for pair in pairs if max(pair) < WINDOW // 2] or pairs[:1]
        yield from ((i + x, j + y) for x, y in pairs)
        if is_last:
            return
        x, y = (
            pairs[-1]
            if pairs
            else (WINDOW * (len(left) - i > WINDOW) - 1, WINDOW * (len(right) - j > WINDOW) - 1)
        )
        i, j = i + x + 1, j + y + 1


def _longest_common(left: Sequence[Hashable], right: Sequence[Hashable]) -> Iterator[Pair]:
    """The bit-parallel form of the usual table, filled from the end so that the earliest matches win."""
    wanted, places = set(left), dict[Hashable, int]()
    for bit, key in enumerate(reversed(right)):
        if key in wanted:
            places[key] = places.get(key, 0) | 1 << bit
    row = ones = (1 << len(right)) - 1
    rows = []  # a set bit: the subsequence is no shorter without that item of `right`
    for key in reversed(left):
        if matched := row & places.get(key, 0):
            row = ((row + matched) | (row - matched)) & ones
        rows.append(row)
    i = j = 0
    while i < len(left) and j < len(right):
        if left[i] == right[j]:
            yield i, j
            i, j = i + 1, j + 1
        elif left[i] in places and rows[-1 - i] >> (len(right) - 1 - j) & 1:
            j += 1
        else:
            i += 1
