"""The bill on the monitor: the panes, and the Context view with its chart."""

import pytest

from mcpwatch.charts import stacked_chart
from mcpwatch.model import Usage
from tests.support.screens import watching
from tests.support.transcripts import ClaudeCodeChat

pytestmark = pytest.mark.anyio

# Cached, written and output tokens. The third request finds nothing in the cache.
USAGES = [(0, 10_000, 10), (10_000, 20, 10), (0, 10_040, 10), (10_040, 20, 10)]


class Chat(ClaudeCodeChat):
    def next_usage(self):
        self.requests += 1
        return Usage(0, *USAGES[self.requests - 1])


async def test_a_request_that_missed_the_cache_is_marked_and_a_failed_one_is_wasted_whole(home):
    chat = Chat().call("db", "query", {}, "no such table", error=True)
    chat.call("db", "list", {}, "a row").call("db", "count", {}, "a row").finish().save(home)
    async with watching(size=(200, 50)) as screen:
        await screen.shows(r"wasted, 10\.0k tokens", r"\d+% of the whole bill", r"size \d+ tokens in 3 calls")
        await screen.press("6")
        await screen.shows(
            r"10,020 +\+20 +\$[\d.]+ db\.query", r"10,040 +\+20 +\$[\d.]+ cache missed: db\.list"
        )


def test_a_column_under_one_row_high_has_the_colour_of_its_largest_part():
    *_, bottom, _pointer = stacked_chart([[1, 5], [0, 32]], ["menu", "calls"], None, width=40, height=5)
    # Four rows stand for 32, so 6 is six eighths of the first.
    assert [(text[0], style) for text, style in bottom if text[:1] in tuple("▁▆█")] == [
        ("▆", "calls"),
        ("█", "calls"),
    ]
