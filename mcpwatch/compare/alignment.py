"""Line up the calls of several arms: identical calls first, then calls to the same tool between those."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby

from mcpwatch.model import Call

Row = tuple[Call | None, ...]
Pair = tuple[int, int]

WINDOW = 12_000  # calls matched at a time; the table takes a bit for every pair of them


def align(arms: Sequence[Sequence[Call]]) -> list[Row]:
    """A row per step and a column per arm, with None for a gap. Each arm's calls keep their order."""
    rows: list[Row] = [(call,) for call in arms[0]]
    for width, calls in enumerate(arms[1:], 1):
        grown: list[Row] = []
        i = j = 0
        for next_i, next_j in [*_match_rows(rows, calls), (len(rows), len(calls))]:
            grown += [(*row, None) for row in rows[i:next_i]]
            grown += [(*[None] * width, call) for call in calls[j:next_j]]
            if next_i < len(rows):
                grown.append((*rows[next_i], calls[next_j]))
            i, j = next_i + 1, next_j + 1
        rows = grown
    return rows


def close_gaps(rows: Sequence[Row]) -> list[Row]:
    """Move calls up into gaps, so that what the arms did instead of each other stands side by side.

    Calls that share a row stay together, and each arm's calls keep their order.
    """
    packed: list[list[Call | None]] = []
    free = [0] * len(rows[0]) if rows else []  # each arm's first row after its latest call
    for row in rows:
        arms = [arm for arm, call in enumerate(row) if call]
        index = max(free[arm] for arm in arms)
        if index == len(packed):
            packed.append([None] * len(row))
        for arm in arms:
            packed[index][arm], free[arm] = row[arm], index + 1
    return [*map(tuple, packed)]


def differs(row: Row) -> bool:
    """Whether an arm has a gap here, or other arguments, or another outcome or result."""
    return len({call and _essence(call) for call in row}) > 1


def _essence(call: Call) -> Hashable:
    result = call.result  # a what-if changes a result's tokens and leaves its text
    return call.tool, call.argument_digest, call.outcome, result and (result.digest, result.tokens)


def _match_rows(rows: list[Row], calls: Sequence[Call]) -> Iterator[Pair]:
    """With the first arm's calls, and then with the extra calls of the others."""

    def match(in_first_arm: bool, left: range, right: range) -> list[Pair]:
        chosen = [index for index in left if (rows[index][0] is not None) == in_first_arm]
        leaders = [next(filter(None, rows[index])) for index in chosen]
        pairs = _match(leaders, calls[right.start : right.stop]) if chosen else ()
        return [(chosen[x], right[y]) for x, y in pairs]

    anchors = match(True, range(len(rows)), range(len(calls)))
    return _fill(anchors, len(rows), len(calls), partial(match, False))


def _match(left: Sequence[Call], right: Sequence[Call]) -> Iterator[Pair]:
    left_tools, right_tools = _tool_keys(left, right)

    def same_tool(xs: range, ys: range) -> Iterator[Pair]:
        pairs = _common(left_tools[xs.start : xs.stop], right_tools[ys.start : ys.stop])
        return ((xs[x], ys[y]) for x, y in pairs)

    identical = _common(
        [(tool, call.argument_digest) for tool, call in zip(left_tools, left, strict=True)],
        [(tool, call.argument_digest) for tool, call in zip(right_tools, right, strict=True)],
    )
    return _fill(identical, len(left), len(right), same_tool)


def _fill(
    anchors: Iterable[Pair], left: int, right: int, match: Callable[[range, range], Iterable[Pair]]
) -> Iterator[Pair]:
    """The anchors, and between each two of them the lesser matches that `match` finds."""
    i = j = 0
    for next_i, next_j in [*anchors, (left, right)]:
        if next_i > i and next_j > j:
            yield from match(range(i, next_i), range(j, next_j))
        if next_i < left:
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
