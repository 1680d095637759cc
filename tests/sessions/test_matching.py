"""Calls decide which files form a session. Folders and parent processes are only hints."""

import json
import os
import time
import unicodedata

import pytest

from mcpwatch.sessions.store import SessionStore
from tests.sessions.test_sessions import START, TOOLS, both, claude_wire, listed
from tests.support.reports import column, report, reported
from tests.support.traffic import Traffic, run
from tests.support.transcripts import ClaudeCodeChat, CodexChat, GeminiChat


def under_helper(traffic, pid):
    header = json.loads(traffic.lines[0]) | {"parent_pid": pid, "parent_started": f"mark-{pid}"}
    traffic.lines[0] = json.dumps(header, separators=(",", ":"))
    return traffic


def shape():
    return sorted((len(each["sources"]), each["call_count"]) for each in listed())


def test_a_server_in_another_folder_joins_its_agent_by_call_id(data, home):
    chat = CodexChat("thread-1", "/shop", START).call("db", "query", {}, "a row")
    wire = Traffic(TOOLS, client="codex-mcp-client", start=START, cwd="/opt/db")
    wire.call("query", {}, "a row", meta={"callId": chat.use_ids[-1]}).save(data)
    chat.finish().save(home)
    assert shape() == [(2, 1)]


def test_a_server_in_another_folder_joins_its_agent_by_an_equal_call_at_the_same_time(data, home):
    chat = GeminiChat(start=START).call("db", "query", {"id": 1}, "a row")
    wire = Traffic(TOOLS, client="gemini-cli-mcp-client", start=START, cwd="/opt/db")
    wire.call("query", {"id": 1}, "a row").save(data), chat.finish().save(home)
    assert shape() == [(2, 1)]


def test_an_idle_server_in_another_folder_joins_the_agent_that_names_it(data, home):
    claude_wire(cwd="/opt/db").save(data)
    ClaudeCodeChat(start=START).defer("db", "query").finish().save(home)
    assert shape() == [(2, 0)]


def test_a_folder_in_another_unicode_form_is_the_same_folder(data, home):
    claude_wire(cwd=unicodedata.normalize("NFD", "/café")).save(data)
    ClaudeCodeChat(cwd=unicodedata.normalize("NFC", "/café"), start=START).finish().save(home)
    assert shape() == [(2, 0)]


def test_servers_under_a_helper_process_each_are_one_session(data):
    for pid, name in enumerate(("db", "docs", "files"), 100):
        traffic = Traffic(TOOLS, name, "claude-ai", START + pid / 1000, cwd="/").call("query", {})
        under_helper(traffic, pid).save(data)
    assert shape() == [(3, 3)]


@pytest.mark.parametrize(
    "other", [{"server": "db"}, {"client": "cursor"}, {"cwd": "/blog"}, {"start": START + 60}, {"arm": "new"}]
)
def test_servers_of_other_agents_are_not_taken_for_siblings(data, other):
    launch = {"client": "claude-ai", "start": START}
    first = under_helper(Traffic(TOOLS, "db", **launch).call("query", {}), 100)
    first.time += 600
    first.save(data)
    under_helper(Traffic(TOOLS, **{"server": "docs"} | launch | other).call("query", {}), 101).save(data)
    assert shape() == [(1, 1), (1, 1)]


def test_servers_with_nothing_in_common_but_their_calls_are_one_session(data, home):
    chat = ClaudeCodeChat(start=START)
    for pid, name in enumerate(("db", "docs"), 100):
        wire = Traffic(TOOLS, name, "claude-code", chat.time + 20, cwd=f"/opt/{name}")
        chat.time = wire.time
        chat.call(name, "query", {}, "a row")
        under_helper(wire.call("query", {}, meta={"claudecode/toolUseId": chat.use_ids[-1]}), pid).save(data)
    chat.finish().save(home)
    assert (shape(), column(report(), "on_wire")) == ([(3, 2)], [True, True])


def test_a_resumed_conversation_without_call_ids_is_one_session(data, home):
    chat = GeminiChat(start=START)
    for start in (START, START + 600):
        chat.time = start
        Traffic(TOOLS, client="gemini-cli-mcp-client", start=start).call("query", {"at": start}).save(data)
        chat.call("db", "query", {"at": start}, "done")
    chat.finish().save(home)
    assert shape() == [(3, 2)]


def test_scripted_runs_with_the_same_call_ids_at_the_same_time_stay_apart(data, home):
    for name in ("one", "two"):
        chat = ClaudeCodeChat(f"chat-{name}", f"/{name}", START).call("db", "query", {}, name, id="toolu_1")
        claude_wire(cwd=f"/{name}").call("query", {}, name, meta={"claudecode/toolUseId": "toolu_1"}).save(
            data
        )
        chat.finish().save(home)
    assert [(each["project"], len(each["sources"])) for each in reported(data)] == [("one", 2), ("two", 2)]
    assert [
        name in each["sources"][1] for name, each in zip(("one", "two"), reported(data), strict=True)
    ] == [True] * 2


@pytest.mark.parametrize("command", [["report"], ["mark", "--pass"], ["check", "--max-retries", "1"]])
@pytest.mark.parametrize("content", [b"", b'{"mcpwatch":"recording","form'])
def test_a_session_that_a_full_disk_left_unrecorded_is_not_passed_over(data, command, content):
    earlier = Traffic(start=START).call("query", {}).save(data)
    (data / "recordings" / "latest.mcpwatch").write_bytes(content)
    assert "was not recorded" in run(*command, status=2).stderr
    run(*command, earlier)
    Traffic(start=time.time() + 60).call("query", {}).save(data)
    run(*command)


def age(path, days):
    os.utime(path, (time.time() - days * 86_400,) * 2)
    return path


def test_prune_takes_a_session_whole_or_not_at_all(data):
    start = time.time() - 40 * 86_400
    idle = age(Traffic(server="idle", start=start, group="one").save(data), 40)
    busy = age(Traffic(server="busy", start=start, group="one").save(data), 1)
    other = age(Traffic(start=start, group="two").save(data), 40)
    run("prune", "--older-than", "30d", "--yes")
    assert [path.exists() for path in (idle, busy, other)] == [True, True, False]


def test_prune_keeps_the_recordings_of_a_conversation_that_was_resumed_lately(data, home):
    start = time.time() - 40 * 86_400
    wire, chat = claude_wire(start), ClaudeCodeChat(start=start)
    both(wire, chat, {}, "a row")
    path, chat.time = age(wire.save(data), 40), time.time() - 100
    chat.finish().save(home)
    run("prune", "--older-than", "30d", "--yes")
    assert path.exists()


@pytest.mark.parametrize(
    "broken", ["mcpwatch.metrics.measure.judge", "mcpwatch.protocol.listings.price_tool"]
)
def test_a_bug_in_the_analysis_is_reported_as_one_and_not_as_a_bad_line(data, monkeypatch, broken):
    monkeypatch.setattr(broken, lambda *arguments, **options: None.typo)
    done = run("report", Traffic(TOOLS).call("query", {}).save(data), status=70)
    assert "a bug in mcpwatch" in done.stderr
    assert not done.stdout


def test_a_transcript_is_skimmed_only_until_its_match_is_settled(data, home):
    chat, wire = ClaudeCodeChat(start=START), claude_wire()
    for _ in range(40):
        chat.call("db", "query", {}, "a row " * 3_000)
        wire.call("query", {}, "a row", meta={"claudecode/toolUseId": chat.use_ids[-1]})
    wire.save(data), chat.finish().save(home)
    store = SessionStore()
    assert [len(session.calls) for session in store.recent()] == [40]
    (key,) = store.catalog.saved
    assert 0 < len(store.catalog.conversation(key).facts.call_ids) < 20
