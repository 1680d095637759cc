import math

from hypothesis import given
from hypothesis import strategies as st

from mcpwatch.sessions.intervals import IntervalIndex

timestamps = st.integers(0, 300)


@given(
    st.lists(st.tuples(timestamps, timestamps | st.just(math.inf))),
    timestamps,
    timestamps | st.just(math.inf),
)
def test_the_index_finds_what_a_full_search_would(periods, start, end):
    spans = IntervalIndex()
    for index, period in enumerate(periods):
        spans.add(*period, index)
    expected = [index for index, (began, ended) in enumerate(periods) if began <= end and ended >= start]
    assert sorted(spans.overlapping(start, end)) == expected
