import pytest

from tests.support.traffic import Traffic, prose, tool


@pytest.fixture
def shop():
    """Four calls: the third corrects the first, and the last is large."""
    traffic = Traffic([tool("query", 50), tool("search", 20), tool("idle", 300)])
    traffic.call("query", {"table": "user"}, "no such table: user", error=True)
    traffic.call("search", {"text": "refund"}, "Ticket about a Giraffe")
    traffic.call("query", {"table": "users"}, '{"rows": 3}')
    return traffic.call("search", {"page": 2, "text": "refund"}, prose(2000))


@pytest.fixture
def study(data):
    for arm in ("base", "new"):
        for task in ("triage", "audit"):
            for number in "12":
                traffic = Traffic([tool("query")], arm=arm, task=task, run=number, verdict="pass")
                traffic.call(f"{task}_{arm}_{number}", {}).save(data)
    return data
