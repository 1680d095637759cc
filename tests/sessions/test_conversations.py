"""Each call is counted once, in its own conversation, however the agents share folders and servers."""

import os
import shutil
import sys
import time

import pytest

from mcpwatch.metrics.session import metrics_of
from mcpwatch.metrics.summarize import summarize
from mcpwatch.sessions.store import SessionStore
from tests.sessions.test_sessions import START, TOOLS, both, claude_wire, listed
from tests.support.records import eventually
from tests.support.reports import column, menu_tokens, report, reported
from tests.support.traffic import Http, Traffic, run, tool
from tests.support.transcripts import ClaudeCodeChat, CodexChat, GeminiChat


def resumed(home, data):
    """One conversation, first in a process that was then cleared, and again in a process with fewer tools."""
    first, chat = claude_wire(), ClaudeCodeChat("chat-resumed", start=START)
    both(first, chat, {"id": 1}, "one")
    cleared = ClaudeCodeChat("chat-cleared", start=START + 60)
    both(first, cleared, {"id": 2}, "two")
    second = Traffic(TOOLS[:1], client="claude-code", start=START + 600)
    both(second, chat.finish(), {"id": 3}, "three")
    cleared.finish().save(home), chat.finish().save(home)
    paths = [first.save(data), second.save(data)]
    for path, wire in zip(paths, (first, second), strict=True):
        os.utime(path, (wire.time, wire.time))
    return paths


def test_a_resumed_conversation_is_one_session(data, home):
    first, second = resumed(home, data)
    sessions = listed()
    assert [(each["call_count"], each["menu"]["tools"]) for each in sessions] == [(2, 1), (1, 2)]
    for name in (second.stem, sessions[0]["id"], "chat-resumed"):
        assert column(report(name), "on_wire") == [True, True]
    assert report(sessions[1]["id"])["sources"] == sessions[1]["sources"]
    assert column(reported(first)[0], "on_wire") == [True, None]


def test_following_a_resumed_conversation_equals_a_fresh_read(data, home):
    _, second = resumed(home, data)
    whole = second.read_text().splitlines(keepends=True)
    second.write_text("".join(whole[:5]))
    store = SessionStore(data)
    loader = store.loader(next(each for each in store.refs() if each.key.path == second))
    loader.catch_up()
    second.write_text("".join(whole))
    loader.look_for_files()
    loader.catch_up()
    loader.close()
    fresh = SessionStore(data).session(second.stem)
    assert summarize(metrics_of(loader.session)).as_json() == summarize(metrics_of(fresh)).as_json()
    assert [call.on_wire for call in loader.session.calls] == [True, True]


def through_proxy(http, chat, client):
    hello = {"id": 0, "method": "initialize", "params": {"clientInfo": {"name": "claude-code"}}}
    chat.call("db", "query", {}, "a row")
    call = {"name": "query", "_meta": {"claudecode/toolUseId": chat.use_ids[-1]}}
    for message, result in [
        (hello, {}),
        ({"id": 1, "method": "tools/list"}, {"tools": TOOLS}),
        ({"id": 2, "method": "prompts/get", "params": {"name": client}}, {"messages": []}),
        ({"id": 3, "method": "tools/call", "params": call}, {"content": []}),
    ]:
        http.open(message, client=client).add("s", {"id": message["id"], "result": result}).close()


def test_agents_that_share_a_proxy_each_get_one_session_with_their_own_servers(data, home):
    http = Http(START + 2)
    for name in ("one", "two"):
        wire = Traffic([tool("read")], name, "claude-code", START)
        chat = ClaudeCodeChat(f"chat-{name}", start=START).call(name, "read", {}, "text")
        wire.call("read", {}, meta={"claudecode/toolUseId": chat.use_ids[-1]}).save(data)
        through_proxy(http, chat, name)
        chat.finish().save(home)
    http.save(data / "recordings")
    sessions = sorted(listed(), key=lambda each: each["sources"][-1])
    assert [[server["name"] for server in each["servers"]] for each in sessions] == [
        ["one", "db"],
        ["two", "db"],
    ]
    assert [(each["call_count"], each["prompts"]["calls"], each["menu"]["tools"]) for each in sessions] == [
        (2, 1, 3)
    ] * 2


def test_codex_threads_in_other_projects_do_not_share_their_servers(data, home):
    for name, tools in (("shop", TOOLS), ("blog", TOOLS[:1])):
        launch = {"client": "codex-mcp-client", "start": START, "cwd": f"/{name}", "group": "daemon"}
        chat = CodexChat(name, f"/{name}", START).call("db", "query", {}, "a row")
        meta = {"callId": chat.use_ids[-1], "threadId": name}
        Traffic(tools, "db", **launch).call("query", {}, meta=meta).save(data)
        Traffic([tool("idle")], name, **launch).save(data)
        chat.finish().save(home)
    assert sorted(
        sorted((each["name"], each["tools"], each["starts"]) for each in session["servers"])
        for session in listed()
    ) == [
        [("blog", 1, 1), ("db", 1, 1)],
        [("db", 2, 1), ("shop", 1, 1)],
    ]


def test_a_server_started_after_a_conversation_ended_is_not_in_its_menu(data):
    launch = {"client": "codex-mcp-client", "group": "daemon"}
    for name, start in (("early", START), ("late", START + 600)):
        Traffic(TOOLS, name, start=start, **launch).call("query", {}, meta={"threadId": name}).save(data)
    assert [each["menu"]["tokens"] for each in reported(data)] == [menu_tokens(TOOLS)] * 2


@pytest.mark.parametrize("name", ["my.db", "other"])
def test_a_call_that_never_left_the_client_is_known_by_the_wires_names(data, home, name):
    chat = ClaudeCodeChat(start=START + 1).defer("my_db", "get_row").search("my_db", "get_row")
    chat.call("my_db", "get_row", {"id": "1"}, "InputValidationError: id must be a number", error=True)
    wire = Traffic([tool("get.row")], name, "claude-code", START)
    wire.time = chat.time + 1
    chat.call("my_db", "get_row", {"id": 1}, "a row").finish().save(home)
    wire.call("get.row", {"id": 1}, meta={"claudecode/toolUseId": chat.use_ids[-1]}).save(data)
    session = report()
    assert [(each["server"], each["tool"], each["calls"]) for each in session["tools"]] == [
        (name, "get.row", 2)
    ]
    assert (column(session, "on_wire"), column(session, "retry_of")) == ([False, True], [None, 0])
    assert session["menu"]["complete"]
    (loaded,) = metrics_of(SessionStore(data).session()).menu.shown.loaded
    assert (loaded.server, loaded.tool) == (name, "get.row")


def test_the_same_call_in_a_later_gemini_conversation_is_not_taken_for_an_earlier_one(data, home):
    for name, start in (("chat-early", START), ("chat-later", START + 600)):
        wire = Traffic(TOOLS, client="gemini-cli-mcp-client", start=start + 2)
        wire.call("query", {}, name).save(data)
        GeminiChat(name, start=start).call("db", "query", {}, name).finish().save(home)
    (home / GeminiChat("chat-early").place()).unlink()
    assert [(len(each["sources"]), each["call_count"]) for each in reported(data)] == [(1, 1), (2, 1)]


def test_a_gemini_call_is_not_joined_to_the_same_call_on_another_server(data, home):
    chat = GeminiChat(start=START).call("db", "query", {}, "a row")
    for name, start in (("cache", START + 2), ("db", START + 2.1)):
        wire = Traffic(TOOLS, name, "gemini-cli-mcp-client", start, group="one")
        wire.call("query", {}, "a row and more").save(data)
    chat.finish().save(home)
    assert {each["server"]: each["estimated"] for each in report()["calls"]} == {"cache": True, "db": False}


def test_the_last_usage_of_a_rewritten_gemini_message_counts(home):
    chat = GeminiChat().finish()
    chat.rows.append(chat.rows[-1] | {"tokens": {"input": 9, "output": 159}})
    assert report(chat.save(home))["usage"]["output"] == 159


def test_a_menu_loaded_before_the_tee_listed_it_is_unknown_and_not_empty(data, home):
    chat = ClaudeCodeChat(start=START, version="2.0.1").builtin("Bash", {}, "one")
    wire = claude_wire(START + 600)
    both(wire, chat, {}, "a row")
    chat.finish().save(home)
    assert report(wire.save(data))["menu"]["in_context"] is None


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
def test_a_folder_known_by_a_symbolic_link_is_the_same_folder(data, home, tmp_path):
    (tmp_path / "link").symlink_to(home)
    wire, chat = claude_wire(cwd=str(home)), ClaudeCodeChat(cwd=tmp_path / "link", start=START)
    both(wire, chat, {}, "a row")
    wire.save(data), chat.finish().save(home)
    assert [len(each["sources"]) for each in listed()] == [2]


def test_a_copy_of_a_recording_does_not_double_its_calls(data):
    Traffic(group="one").call("query", {}).save(data)
    shutil.copytree(data / "recordings", data / "backup")
    assert report(data)["call_count"] == 1


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_utf_8_end_in_no_traceback(data, tmp_path):
    path = Traffic().call("query", {}).save(data).rename(tmp_path / os.fsdecode(b"caf\xe9.mcpwatch"))
    SessionStore(data).session(path)
    assert report(path)["id"] == "caf?"
    assert "not a file" in run("report", "x" * 300, status=2).stderr


def test_labels_given_afterwards_are_not_cached(data):
    path = Traffic(arm="recorded").call("query", {}).save(data)
    run("mark", path, "--arm", "marked")
    shutil.rmtree(data / "cache")
    store = SessionStore(data)
    loader = store.loader(store.refs()[0])
    loader.catch_up()
    loader.close()
    eventually(lambda: list(data.glob("cache/*.sessions")))
    path.with_suffix(".labels.json").unlink()
    assert (loader.session.labels.arm, report(path)["labels"]["arm"]) == ("marked", "recorded")


def test_a_transcript_that_turns_out_to_be_anothers_leaves_nothing_behind(data, home, monkeypatch):
    monkeypatch.setattr("mcpwatch.recording.liveness.is_live", lambda path: True)
    wire = claude_wire()
    wire.save(data, ended=False), ClaudeCodeChat(start=START).finish().save(home)
    store = SessionStore(data)
    loader = store.loader(next(each for each in store.refs() if each.recordings))
    loader.catch_up()
    assert metrics_of(loader.session).usage
    wire.call("query", {}).save(data)
    monkeypatch.setattr("mcpwatch.recording.liveness.is_live", lambda path: False)
    loader.look_for_files()
    loader.catch_up()
    loader.close()
    assert (metrics_of(loader.session).usage, loader.session.model) == (None, None)


def test_a_row_caught_half_written_is_not_left_unreadable(data, home):
    chat = ClaudeCodeChat(start=time.time()).finish()
    finished = chat.save(home).stat().st_size
    path = chat.call("db", "query", {}, "a row").finish().save(home)
    whole = path.read_bytes()
    path.write_bytes(whole[: finished + 20])
    store = SessionStore(data)
    loader = store.loader(store.refs()[0])
    loader.catch_up()
    assert loader.session.unreadable_lines == 1
    path.write_bytes(whole)
    loader.catch_up()
    loader.close()
    assert (loader.session.unreadable_lines, len(loader.session.calls)) == (0, 1)
