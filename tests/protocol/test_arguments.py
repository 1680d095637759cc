import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpwatch.metrics.arguments import describe

VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.text()
    | st.text(min_size=1, max_size=9).map(lambda t: t * 300),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
    max_leaves=8,
)


def test_short_arguments_are_kept_whole_compact_and_unescaped():
    whole, kept, _ = describe({"city": "Zürich", "days": [1, 2]})
    assert whole == '{"city":"Zürich","days":[1,2]}'
    assert kept is whole


def test_the_digest_ignores_key_order_but_not_values_or_types():
    digest = describe({"a": 1, "b": {"x": 1, "y": 2}})[2]
    assert describe({"b": {"y": 2, "x": 1}, "a": 1})[2] == digest
    assert describe({"a": "1", "b": {"x": 1, "y": 2}})[2] != digest


def test_the_digest_is_the_same_in_another_process():
    code = "from mcpwatch.metrics.arguments import describe; print(describe({'a': 'b'})[2])"
    assert int(subprocess.check_output([sys.executable, "-c", code])) == describe({"a": "b"})[2]


def test_long_values_that_differ_in_the_middle_stay_different():
    first, second = (
        json.loads(describe({"path": "a.txt", "content": "x" * 9000 + middle + "x" * 9000})[1])
        for middle in "ab"
    )
    assert first["path"] == second["path"] == "a.txt"
    assert first["content"] != second["content"]


@pytest.mark.parametrize(
    "arguments",
    [
        {"text": "x" * 1_000_000},
        {f"name{n}": "value " * 50 for n in range(5000)},
        {"k" * 5000: 1},
        {"rows": [{"id": n} for n in range(5000)]},
        {"input": {"code": "x" * 5000, "k" * 5000: 1}},
        list(range(5000)),
    ],
)
def test_large_arguments_are_kept_as_about_a_kilobyte_of_json(arguments):
    whole, kept, _ = describe(arguments)
    assert json.loads(whole) == arguments
    assert len(kept) <= 1024
    assert type(json.loads(kept)) is type(arguments)


@pytest.mark.parametrize("length", [1, 5000])
def test_a_lone_surrogate_becomes_an_escape(length):
    whole, kept, _ = describe({"text": "\ud83d" * length})
    assert json.loads(whole.encode()) == {"text": "\ud83d" * length}
    assert b"\\ud83d" in kept.encode()


def test_nesting_too_deep_to_write_is_named():
    nested = []
    for _ in range(200_000):
        nested = [nested]
    assert "too deeply" in describe({"tree": nested})[1]


@given(VALUES)
def test_any_value_gives_valid_json_and_a_64_bit_digest(value):
    whole, kept, digest = describe(value)
    assert json.loads(whole) == value
    json.loads(kept)
    assert -(2**63) <= digest < 2**63
