"""Rules behind the figures, each on traffic where a near miss gives another answer."""

import json
import time

import pytest

from mcpwatch.metrics.session import metrics_of
from mcpwatch.metrics.summarize import summarize
from mcpwatch.sessions.store import SessionStore
from tests.support.reports import column, report, reported, tokens
from tests.support.traffic import Http, Traffic, prose, tool
from tests.support.transcripts import ClaudeCodeChat, GeminiChat


def test_waste_holds_failures_and_successes_that_were_redone(data):
    traffic = Traffic([tool("search"), tool("query")])
    traffic.call("search", {"query": "late orders march"}, "[]")
    traffic.call("search", {"query": "late orders"}, prose(40))
    traffic.call("query", {"table": "user"}, "no such table", error=True)
    session = report(traffic.save(data))
    assert column(session, "outcome") == ["ok", "ok", "error"]
    assert column(session, "retry_of") == [None, 0, None]
    wasted = ['{"query":"late orders march"}', "[]", '{"table":"user"}', "no such table"]
    assert session["tokens"]["waste"] == sum(map(tokens, wasted))


@pytest.mark.parametrize(("calls", "rank"), [(19, 19), (20, 19), (30, 29), (40, 38)])
def test_p95_is_by_nearest_rank(data, calls, rank):
    """The nth smallest call has a result of n words, and takes n seconds."""
    traffic = Traffic([tool("list")])
    for size in range(calls, 0, -1):
        traffic.send("tools/call", {"name": "list", "arguments": {}})
        traffic.time += size - 0.3
        content = [{"type": "text", "text": " row" * size}]
        traffic.raw("s", {"jsonrpc": "2.0", "id": traffic.id, "result": {"content": content}})
    session = report(traffic.save(data))
    assert session["tokens"]["p95_per_call"] == tokens("{}") + tokens(" row" * rank)
    assert session["tools"][0]["p95_ms"] == pytest.approx(rank * 1000, abs=1)


def test_cached_figures_follow_each_change_of_the_users_rules(data):
    traffic = Traffic([tool("charge")], "billing")
    path = traffic.call("charge", {"id": "a"}, "NOPE 51").call("charge", {"id": "a"}, "NOPE 51").save(data)

    def judged(rule):
        (data / "config.toml").write_text(f'[tools."billing.charge"]\n{rule}\n' if rule else "")
        session = report(path)
        assert any((data / "cache").iterdir())
        return column(session, "outcome"), column(session, "retry_of")

    assert judged("") == (["ok", "ok"], [None, None])
    assert judged('failure = "^NOPE"') == (["error", "error"], [None, 0])
    assert judged('failure = "^NOPE"\nrepeats_are_normal = true') == (["error", "error"], [None, None])
    assert judged('failure = "^NEVER"\nrepeats_are_normal = true') == (["ok", "ok"], [None, None])


def test_a_call_stops_counting_as_redone_when_its_retry_turns_out_to_be_of_the_same_turn(tmp_path):
    chat = ClaudeCodeChat(start=time.time() - 60)
    traffic = Traffic([tool("search")], "db", "claude-code", chat.time)
    searches = {"first": ("late orders march", "[]"), "second": ("late orders", "3 orders")}
    chat.reply(
        {"type": "tool_use", "id": id, "name": "mcp__db__search", "input": {"query": query}}
        for id, (query, _) in searches.items()
    )
    second_use = chat.rows.pop()
    for id, (query, result) in searches.items():
        traffic.time += 2
        traffic.call("search", {"query": query}, result, meta={"claudecode/toolUseId": id})
    folder = tmp_path / "followed"
    traffic.save(folder)
    transcript = chat.answer("[]", id="first").write(folder / "chat-1.jsonl")

    store = SessionStore(folder)
    loader = store.loader(store.find([folder])[0])

    def figures():
        loader.catch_up()
        facts = summarize(metrics_of(loader.session)).as_json()
        return facts["retries"]["corrective"], facts["first_attempt_success"], facts["tokens"]["waste"]

    assert figures() == (1, 0.0, tokens('{"query":"late orders march"}') + tokens("[]"))
    # It is dated after the first call, so that only the second is read again.
    with transcript.open("a") as file:
        file.write(json.dumps(second_use | {"timestamp": chat.tick()}) + "\n")
    assert figures() == (0, 1.0, 0)
    loader.close()


@pytest.mark.parametrize(
    ("delay", "is_joined"), [(-600, False), (-10, False), (-1.5, True), (0.5, True), (2.5, True), (10, False)]
)
def test_calls_without_ids_are_joined_only_when_they_are_close_in_time(tmp_path, delay, is_joined):
    """The transcript's query lasts a second. The same query is on the wire `delay` seconds after it began."""
    start = float(int(time.time()) - 5_000)
    traffic = Traffic([tool("query"), tool("ping")], "db", "gemini-cli-mcp-client", start)
    chat = GeminiChat(start=start + 5)
    traffic.time = chat.time + 1
    chat.call("db", "ping", {}, "pong")
    traffic.call("ping", {}, "pong")
    chat.time = start + 1_000
    traffic.time = chat.time + 1 + delay - 0.3
    chat.call("db", "query", {"table": "orders"}, "3 rows")
    traffic.call("query", {"table": "orders"}, "3 rows")
    traffic.time = start + 2_000
    folder = tmp_path / "both"
    traffic.save(folder)
    chat.finish().save(folder)
    called = [name for session in reported(folder) for name in column(session, "tool")]
    assert sorted(called) == (["ping", "query"] if is_joined else ["ping", "query", "query"])


@pytest.mark.parametrize(
    ("status", "outcome", "kind"), [(429, "infrastructure", "infrastructure"), (400, "error", "corrective")]
)
def test_http_429_is_an_infrastructure_failure_whatever_its_body_says(tmp_path, status, outcome, kind):
    def request(id):
        return {"id": id, "method": "tools/call", "params": {"name": "query", "arguments": {}}}

    http = Http().open(request(1), status)
    http.add("s", {"id": 1, "error": {"code": -32000, "message": "No."}}).close()
    http.open(request(2)).add("s", {"id": 2, "result": {"content": [{"type": "text", "text": "3 rows"}]}})
    session = report(http.close().save(tmp_path))
    assert column(session, "outcome") == [outcome, "ok"]
    assert session["retries"] == {"corrective": 0, "infrastructure": 0} | {kind: 1}
