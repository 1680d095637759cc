"""Which files make which sessions."""

import json
import os
import shutil
import time

import pytest

from tests.support.reports import column, menu_tokens, report, reported, tokens
from tests.support.traffic import Traffic, prose, run, tool
from tests.support.transcripts import ClaudeCodeChat, GeminiChat

START = time.time() - 9_000
TOOLS = [tool("query", 200), tool("insert", 300)]


def claude_wire(start=START, **labels):
    return Traffic(TOOLS, client="claude-code", start=start, **labels)


def both(wire, chat, arguments, sent, received=None, **options):
    """One call, on the wire and in the transcript."""
    chat.time = wire.time = max(chat.time, wire.time)
    chat.call("db", "query", arguments, received or sent, **options)
    wire.call("query", arguments, sent, meta={"claudecode/toolUseId": chat.use_ids[-1]}, **options)


def listed(*arguments):
    return json.loads(run("sessions", "--json", *arguments).stdout)["sessions"]


def test_servers_of_one_agent_are_one_session_and_other_agents_are_apart(data):
    Traffic(TOOLS, "db", start=START, group="one").call("query", {}).save(data)
    Traffic(TOOLS[:1], "docs", start=START - 0.1, group="one").call("query", {}).save(data)
    Traffic(TOOLS, "db", start=START + 9, group="two").save(data)
    together, apart = reported(data)
    assert column(together, "server") == ["docs", "db"]
    assert together["menu"]["tokens"] == menu_tokens(TOOLS) + menu_tokens(TOOLS[:1])
    assert apart["calls"] == []


def test_a_transcript_is_found_and_joined_call_by_call(data, home):
    wire, chat = claude_wire(), ClaudeCodeChat(start=START).defer("db", "query", "insert")
    both(wire, chat.search("db", "query"), {"id": 1}, prose(900), received="a b c")
    chat.call("db", "nosuch", {}, "No such tool available", error=True).builtin("Bash", {}, "one two")
    wire.time = chat.time
    recording, transcript = wire.save(data), chat.finish().save(home)
    before = transcript.read_bytes()
    for name in ([], [recording], [transcript], [recording.stem], [recording, transcript]):
        session = report(*name)
        assert session["sources"] == [str(recording), str(transcript)]
        assert column(session, "on_wire") == [True, False]
        assert (session["calls"][0]["sent_tokens"], session["calls"][0]["result_tokens"]) == (
            tokens(prose(900)),
            3,
        )
        assert 200 < session["menu"]["in_context"] < 300 < 500 < session["menu"]["tokens"]
        assert (session["builtin"]["result_tokens"], session["tool_searches"]["calls"]) == (2, 1)
    assert (len(listed()), transcript.read_bytes()) == (1, before)


def test_with_no_transcript_the_clients_habits_are_applied_as_estimates(data):
    session = report(claude_wire().call("query", {}, prose(30_000)).save(data))
    assert (column(session, "outcome"), session["usage"], session["builtin"]) == (["oversize"], None, None)
    assert session["provenance"]["in_context"] == session["provenance"]["results"] == "estimated"
    assert 200 < session["menu"]["in_context"] < session["menu"]["tokens"]


def test_two_agents_in_one_folder_each_get_their_own_transcript(data, home):
    for name in ("first", "second"):
        wire, chat = claude_wire(), ClaudeCodeChat(f"chat-{name}", start=START)
        both(wire, chat, {}, name)
        wire.save(data), chat.finish().save(home)
    sessions = reported(data)
    assert [[os.path.basename(path) for path in each["sources"][1:]] for each in sessions] == [
        ["chat-first.jsonl"],
        ["chat-second.jsonl"],
    ]
    assert [len(each["calls"]) for each in sessions] == [1, 1]


@pytest.mark.parametrize(("cwd", "later"), [("/elsewhere", 0), ("/shop", 5000), ("/shop", -5000)])
def test_a_transcript_of_another_folder_or_time_is_not_joined(data, home, cwd, later):
    path = claude_wire().save(data)
    ClaudeCodeChat(cwd=cwd, start=START + later).finish().save(home)
    assert (report(path)["usage"], len(listed())) == (None, 2)


def test_a_conversation_with_no_calls_still_gets_its_menu(data, home):
    path = claude_wire().save(data)
    ClaudeCodeChat(start=START).defer("db", "query").finish().save(home)
    assert report(path)["usage"]["output"] == 31


def test_clearing_splits_the_session_and_labels_stay_with_their_call(data, home):
    wire, first = claude_wire(), ClaudeCodeChat("chat-before", start=START)
    both(wire, first, {"id": 1}, "one")
    second = ClaudeCodeChat("chat-after", start=START + 60)
    both(wire, second, {"id": 2}, "two")
    path = wire.save(data)
    run("mark", path, "--arm", "base")
    first.finish().save(home), second.finish().save(home)
    before, after = reported(path)
    assert (len(before["calls"]), len(after["calls"])) == (1, 1)
    assert before["menu"]["tokens"] == after["menu"]["tokens"] == menu_tokens(TOOLS)
    assert (before["labels"]["arm"], after["labels"]["arm"]) == ("base", None)
    assert report(after["id"])["sources"] == after["sources"]


def test_codex_threads_under_one_daemon_are_separate_sessions(data):
    wire = Traffic(TOOLS, client="codex-mcp-client")
    for index, thread in enumerate("aba"):
        wire.call("query", {"id": index}, meta={"callId": f"call-{index}", "threadId": thread})
    assert [len(session["calls"]) for session in reported(wire.save(data))] == [2, 1]


def test_gemini_is_joined_by_name_and_arguments(data, home):
    chat = GeminiChat(start=START).call("db", "query", {"id": "one"}, "params/id must be number", error=True)
    wire = Traffic(TOOLS, client="gemini-cli-mcp-client", start=START)
    wire.time = chat.time
    wire.call("query", {"id": 1}, "a row").save(data)
    chat.call("db", "query", {"id": 1}, "a row").finish().save(home)
    session = report()
    assert (column(session, "on_wire"), column(session, "retry_of")) == ([False, True], [None, 0])


def test_sessions_are_listed_newest_first(data):
    for index in range(3):
        os.utime(Traffic(start=START + index, arm=f"arm{index}").save(data), (START + index,) * 2)
    assert [each["labels"]["arm"] for each in listed("-n", 2)] == ["arm2", "arm1"]
    assert "arm0" in run("sessions").stdout
    assert report()["labels"]["arm"] == "arm2"


def test_the_cache_changes_no_figure_and_holds_no_payload(data):
    traffic = Traffic([tool("query", description="DESCRIPTION")]).call(
        "query", {"a": "ARGUMENT"}, "RESULT", error=True
    )
    path = traffic.call("query", {"a": "ARGUMENTS"}).save(data)
    first = report(path)
    (entry,) = data.glob("cache/*")
    stored, written = entry.read_bytes(), entry.stat().st_mtime_ns
    assert not any(word in stored for word in (b"DESCRIPTION", b"ARGUMENT", b"RESULT"))
    assert (report(path), entry.stat().st_mtime_ns) == (first, written)
    for damaged in (
        b"",
        stored[:-9],
        stored.replace(b"error", b"ok\0\0\0"),
        stored.replace(b"query", b"quest"),
    ):
        entry.write_bytes(damaged)
        assert report(path) == first
    shutil.rmtree(entry.parent)
    entry.parent.write_text("not a folder")
    assert report(path) == first
    entry.parent.unlink()
    report(path)
    assert len(report(traffic.call("query", {}).save(data))["calls"]) == 3


def test_a_rule_in_the_config_is_applied_to_a_cached_session(data):
    path = Traffic().call("query", {}, "status=BOOM").save(data)
    assert column(report(path), "outcome") == ["ok"]
    (data / "config.toml").write_bytes(b'\xef\xbb\xbf[tools.db.query]\r\nFailure = "BOOM"\r\n')
    assert column(report(path), "outcome") == ["error"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"tokeniser = 1", "unknown key tokeniser; expected tokenizer"),
        (b'context_window = "big"', "context_window must be a whole number"),
        (b'[tools.query]\nfailure = "("', "tools.query.failure is not a regular expression"),
        (b"theme = dark", "line 1"),
        ('theme = "dark"'.encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_bad_config_names_the_cause(data, content, message):
    Traffic().save(data)
    (data / "config.toml").write_bytes(content)
    assert message in run("report", status=2).stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is neither an mcpwatch recording nor"),
        (b'{"hello": 1}\n[1]\n\xff\xfe', "is neither an mcpwatch recording nor"),
        (b'{"mcpwatch":"recording","format":2}\n', "Upgrade mcpwatch"),
        (b'{"mcpwatch":"recording","form\n', "damaged first line"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, content, message):
    (tmp_path / "a file").write_bytes(content)
    assert message in run("report", tmp_path / "a file", status=2).stderr


def test_with_nothing_to_report_it_says_what_to_do(data):
    assert "mcpwatch wrap" in run("report", status=2).stderr
    assert "not a file, a folder or a session id" in run("report", "nothing-here", status=2).stderr


def test_recorded_names_stay_text_in_the_report(data):
    output = run("report", Traffic().call("[/x] [b + \x1b[2J", {}).save(data)).stdout
    assert r"db.[/x] [b + \x1b[2J" in output
