import math

from hypothesis import given
from hypothesis import strategies as st

from mcpwatch.sessions.timeline import Timeline

timestamps = st.integers(0, 300)


@given(
    st.lists(st.tuples(timestamps, timestamps | st.just(math.inf))),
    timestamps,
    timestamps | st.just(math.inf),
)
def test_a_timeline_finds_what_a_full_search_would(periods, start, end):
    timeline = Timeline((*period, index) for index, period in enumerate(periods))
    expected = [index for index, (began, ended) in enumerate(periods) if began <= end and ended >= start]
    assert timeline.during(start, end) == expected
