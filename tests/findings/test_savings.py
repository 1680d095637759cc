import json

import pytest

from mcpwatch.metrics.session import metrics_of
from mcpwatch.metrics.summarize import summarize
from mcpwatch.model import Usage
from mcpwatch.sessions.store import SessionStore
from mcpwatch.whatif.arms import what_if
from tests.support.traffic import Traffic, prose, run, tool
from tests.support.transcripts import ClaudeCodeChat

MENU = [tool("query"), tool("backup", 900), tool("vacuum", 900)]


class SteadyChat(ClaudeCodeChat):
    """Request n has a context of 10,000 + 20n tokens, and writes 5."""

    def next_usage(self):
        self.requests += 1
        return Usage(10_000 + 20 * self.requests, 0, 0, 5)


def failing(times, name="chat-1"):
    chat = SteadyChat(name).load("db", MENU)
    chat.model = "gpt-4.1"  # counts as mcpwatch does, where Claude counts a menu higher
    for _ in range(times):
        chat.call("db", "query", {"table": "a"}, "The warehouse refused.", error=True)
    return chat.finish()


def test_a_request_that_goes_takes_its_share_of_the_menu_with_it(found, home):
    path = failing(10).save(home)
    (retries,), (unused,) = found("retry-prone", path), found("unused-tools", path)
    # Of 11 requests, one attempt and the answer would be left.
    left = 2 * 10_000
    assert retries["saving"]["tokens"] == pytest.approx(
        sum(10_005 + 20 * n for n in range(1, 12)) - left, rel=0.002
    )
    assert unused["saving"]["tokens"] == pytest.approx(unused["saving_alone"]["tokens"] * 2 / 11, abs=1)
    assert json.loads(unused["fixes"][0]["paste"]) == {
        "permissions": {"deny": ["mcp__db__backup", "mcp__db__vacuum"]}
    }


def test_deferring_is_billed_a_request_for_the_search(home):
    store = SessionStore()
    session = store.session(failing(1).save(home))
    summary = summarize(metrics_of(what_if(store, session, "deferred")))
    assert (summary.model_requests, summary.usage, summary.provenance["bill"]) == (3, None, "estimated")
    assert summary.bill.tokens == pytest.approx(3 * (10_030 - 1_800 + 330), rel=0.03)


def test_another_session_does_not_lower_the_total(data):
    traffic, totals = Traffic(MENU), []
    for number in range(10):
        traffic.call("query", {"id": number})
    for each in (traffic, Traffic(MENU).call("backup", {}), Traffic(MENU[:1]).call("query", {})):
        each.save(data)
        totals.append(json.loads(run("findings", "--json").stdout)["tokens"])
    assert 1_600 < totals[0] <= totals[1] <= totals[2]


def test_an_action_is_not_to_be_reused(found, data):
    traffic = Traffic()
    for _ in range(4):
        traffic.call("file_upload", {}, prose(900))
    assert found("repeated-results", traffic.save(data)) == []


def test_the_argument_to_narrow_by_is_the_one_that_sets_the_size(found, data):
    path = Traffic().call("get_docs", {"topic": "knots", "tokens": 15_000}, prose(14_000)).save(data)
    assert "set tokens to 5" in found("oversize-results", path)[0]["fix"]


def test_a_pattern_that_never_ends_does_not_stop_the_other_checks(found, data):
    menu = [
        tool("slow", outputSchema={"pattern": "^([a-z0-9]+-?)*$"}),
        tool("bad", outputSchema={"type": "array"}),
    ]
    traffic = (
        Traffic(menu).call("slow", {}, structuredContent="a" * 60 + "!").call("bad", {}, structuredContent={})
    )
    assert "db.bad breaks its output schema" in [
        each["title"] for each in found("protocol", traffic.save(data))
    ]


def test_a_server_that_did_not_start_is_named(found, home):
    chat = ClaudeCodeChat(stream=["Bash"])
    chat.rows[0]["mcp_servers"] = [{"name": "db", "status": "failed"}]
    assert [each["title"] for each in found(None, chat.finish().write(home / "a.jsonl"))] == [
        "db did not start"
    ]


def test_deferring_also_saves_the_built_in_tools_that_claude_code_defers(found, home):
    def saved(name, builtin):
        chats = [failing(0, f"{name}{n}") for n in range(2)]
        for chat in chats:
            shape = next(row["shape"] for row in chat.rows if "shape" in row)
            shape["tools"].append({"name": builtin, "description": prose(3000), "input_schema": {}})
        paths = [chat.save(home) for chat in chats]
        store = SessionStore()
        bill = metrics_of(what_if(store, store.session(paths[0]), "deferred")).bill
        (finding,) = found("deferral-off", *paths)
        return 10_025 - bill.total.tokens, finding["saving_alone"]["tokens"]

    (what_if_kept, finding_kept), (what_if_gone, finding_gone) = saved("a", "Read"), saved("b", "WebFetch")
    assert what_if_gone - what_if_kept == pytest.approx(3000, rel=0.02)
    assert finding_gone - finding_kept == pytest.approx(2 * (3000 - 330), rel=0.03)


def test_a_what_if_is_compared_by_its_bill_even_where_the_sizes_point_the_other_way(home):
    path = failing(1).save(home)
    result = json.loads(run("compare", f"base={path}", "--what-if", "deferred", "--json").stdout)
    base, deferred = result["arms"]
    assert deferred["mcp_tokens_per_run"] < base["mcp_tokens_per_run"] / 2
    # Two requests of 10,000 become three, each without 1,800 of definitions but with the search tool's 330.
    assert (base["tokens_per_run"], deferred["tokens_per_run"]) == (20_070, pytest.approx(25_600, rel=0.02))
    assert deferred["change"] == pytest.approx(0.275, abs=0.03)
    assert "deferred would have used 2" in result["sentence"] and "more model requests" in result["sentence"]
    assert deferred["verdict"] == "counterfactual" and "estimate" in deferred["reason"]
