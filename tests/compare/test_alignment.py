"""Lining up the calls of several arms."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpwatch.compare import alignment
from mcpwatch.compare.alignment import align, close_gaps, differs
from mcpwatch.model import Call, Outcome, Result


def calls(text, server="db"):
    """A word is a call: a letter for the tool, then a digit for its arguments."""
    return [Call("tool", server, word[0], 0.0, argument_digest=int(word[1:] or 0)) for word in text.split()]


def drawn(*arms):
    rows = align([calls(arm) if isinstance(arm, str) else arm for arm in arms])
    return [
        " ".join(f"{call.tool}{call.argument_digest or ''}" if call else "-" for call in column)
        for column in zip(*rows, strict=True)
    ]


@pytest.mark.parametrize(
    ("arms", "expected"),
    [
        (["s g1", "s g2 g1"], ["s - g1", "s g2 g1"]),
        (["s g1 e", "s x g2 e"], ["s - g1 e", "s x g2 e"]),
        (["a b", "c"], ["a b -", "- - c"]),
        (["a", "a a"], ["a -", "a a"]),
        (["", "a"], ["-", "a"]),
        (["a b", "a x b", "a y x"], ["a - - b", "a - x b", "a y x -"]),
    ],
)
def test_matching_calls_share_a_row_and_extra_ones_leave_a_gap(arms, expected):
    assert drawn(*arms) == expected


def test_a_server_counts_only_where_it_tells_two_tools_apart():
    assert drawn(calls("a b"), calls("b", "proxy")) == ["a b", "- b"]
    assert drawn(calls("a", "files") + calls("a"), calls("a")) == ["a a", "- a"]


def test_a_row_differs_by_a_gap_or_arguments_or_outcome_or_result():
    def call(arguments=1, outcome=Outcome.OK, result=1, server="db"):
        return Call(
            "tool",
            server,
            "a",
            0.0,
            argument_digest=arguments,
            server_result=Result(1, outcome, digest=result),
        )

    assert not differs((call(), call(server="proxy")))
    for other in (None, call(arguments=2), call(outcome=Outcome.ERROR), call(result=2)):
        assert differs((call(), call(), other))


ARMS = st.lists(st.sampled_from(["a", "a1", "b", "b1", "c"]), max_size=25).map(" ".join).map(calls)


@given(st.lists(ARMS, min_size=2, max_size=4), st.sampled_from([4, alignment.WINDOW]))
def test_every_call_appears_once_and_in_order(arms, window):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(alignment, "WINDOW", window)
        rows = align(arms)
    for index, arm in enumerate(arms):
        assert [id(row[index]) for row in rows if row[index]] == [*map(id, arm)]
    assert all(len({call.tool for call in row if call}) == 1 for row in rows)


@given(ARMS, ARMS)
def test_as_many_identical_calls_as_possible_share_a_row(left, right):
    best = [0] * (len(right) + 1)
    for call in left:
        above, best = best, [0]
        for index, other in enumerate(right):
            best.append(above[index] + 1 if call == other else max(best[-1], above[index + 1]))
    assert sum(not differs(row) for row in align([left, right])) == best[-1]


def test_arms_longer_than_the_window_stay_in_step(monkeypatch):
    monkeypatch.setattr(alignment, "WINDOW", 20)
    left = calls(" ".join(f"a{index}" for index in range(200)))
    right = [*left[:9], *calls("x x x"), *left[9:120], *left[125:]]
    assert sum(map(differs, align([left, right]))) == 8


@given(st.lists(ARMS, min_size=2, max_size=4))
def test_closing_gaps_keeps_every_call_in_order_and_every_match(arms):
    rows = align(arms)
    closed = close_gaps(rows)
    assert [[id(row[side]) for row in closed if row[side]] for side in range(len(arms))] == [
        [*map(id, calls)] for calls in arms
    ]
    place = {id(call): index for index, row in enumerate(closed) for call in row}
    assert all(len({place[id(call)] for call in row if call}) == 1 for row in rows)


def test_what_arms_did_instead_of_each_other_shares_a_row():
    rows = close_gaps(align([calls("a b b c"), calls("a x c")]))
    assert [[call and call.tool for call in row] for row in rows] == [
        ["a", "a"],
        ["b", "x"],
        ["b", None],
        ["c", "c"],
    ]
