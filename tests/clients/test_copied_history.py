"""A call or a request counts once in all, under the session that made it."""

import copy
import json
import shutil
from pathlib import Path

import pytest

from mcpwatch.clients.events import ModelRequest, Prompt, ToolUse
from mcpwatch.clients.registry import client_of
from tests.support.reports import column, report, reported
from tests.support.traffic import run, tool
from tests.support.transcripts import START, ClaudeCodeChat, CodexChat, GeminiChat, events_of, saved_by

CASES = Path(__file__).parent / "cases"


def figures(*paths):
    return sorted((each["call_count"], each["usage"]["input"]) for each in reported(*paths))


def tools(path):
    return [use.tool for use in events_of(path, ToolUse)]


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("claude-fork-copy", [(1, 20), (1, 20)]),
        ("codex-fork-replay", [(1, 1000), (2, 2000)]),
        ("codex-compressed", [(2, 2000)]),
        ("gemini-json-chat", [(1, 2000)]),
        ("claude-advisor", [(0, 70_004)]),
        ("claude-use-without-id", [(1, 20)]),
    ],
)
def test_calls_and_input_of_each_session(case, expected):
    assert figures(CASES / case) == expected


def test_the_calls_of_a_legacy_script():
    session = report(CASES / "codex-script-calls-lost")
    assert (column(session, "tool"), column(session, "outcome")) == (["stock", "stock"], ["error", "ok"])
    assert session["retries"]["corrective"] == 1


def test_an_apps_tool_has_its_own_name():
    session = report(CASES / "codex-app-tool-names")
    assert (column(session, "server"), column(session, "tool")) == (["codex_apps"], ["depot.stock"])


def test_an_advisor_is_a_request_of_its_own():
    requests = events_of(next((CASES / "claude-advisor").iterdir()), ModelRequest)
    assert [(each.usage.context, each.usage.output, each.model, each.is_side) for each in requests] == [
        (60_002, 100, "claude-sonnet-4-6", False),
        (70_000, 5000, "claude-opus-4-7", True),
        (60_002, 200, "claude-sonnet-4-6", False),
    ]


def claude_fork(original, name, style, first=0):
    fork = ClaudeCodeChat(name, start=original.time + 100)
    fork.rows = copy.deepcopy(original.rows[first:])
    for row in fork.rows:
        if style == "named":
            row["forkedFrom"] = {"sessionId": original.conversation}
        if style != "old id":
            row["sessionId"] = name
    return fork


@pytest.mark.parametrize("style", ["named", "old id", "unmarked"])
def test_a_chain_of_claude_code_forks(home, style):
    first = ClaudeCodeChat("z").call("db", "first", {}, "ok").finish()
    second = claude_fork(first, "y", style).call("db", "second", {}, "ok").finish()
    third = claude_fork(second, "x", style).call("db", "third", {}, "ok").finish()
    if style != "unmarked":  # the original may then go on, later than its forks
        first.time += 1000
    paths = [chat.save(home) for chat in (first.call("db", "more", {}, "ok"), second, third)]
    assert [tools(path) for path in paths] == [["first", "more"], ["second"], ["third"]]
    assert [len(events_of(path, Prompt)) for path in paths] == [1, 0, 0]
    assert [calls for calls, _ in figures(home)] == [1, 1, 2]
    paths[0].unlink()
    assert [tools(path) for path in paths[1:]] == [["first", "second"], ["third"]]
    assert [calls for calls, _ in figures(home)] == [1, 2]


def test_a_fork_starts_with_its_own_work_and_may_reuse_an_id(home):
    first = ClaudeCodeChat("z").call("db", "first", {}, "ok", id="call-1")
    first.save(home)
    session = report(claude_fork(first, "y", "named").call("db", "own", {}, "ok", id="call-1").save(home))
    assert (session["started"], column(session, "outcome")) == (first.time + 102, ["ok"])


def test_a_fork_that_starts_at_a_compaction(home):
    first = ClaudeCodeChat("z").call("db", "before", {}, "ok").add("system", subtype="compact_boundary")
    fork = claude_fork(first.call("db", "after", {}, "ok"), "y", "unmarked", first=3).call(
        "db", "own", {}, "ok"
    )
    paths = [first.save(home), fork.save(home)]
    assert [tools(path) for path in paths] == [["before", "after"], ["own"]]


def test_a_subagent_that_is_given_its_parents_history(home):
    parent, child = (
        ClaudeCodeChat().call("db", "first", {}, "ok"),
        ClaudeCodeChat(agent="a1", start=START + 9),
    )
    child.rows = [row | {"isSidechain": True, "agentId": "a1"} for row in parent.rows]
    child.call("db", "own", {}, "ok").save(home)
    assert figures(parent.save(home)) == [(2, 22)]


def test_a_backup_is_no_fork(tmp_path):
    chat = ClaudeCodeChat().call("db", "query", {}, "ok")
    paths = [chat.write(tmp_path / name) for name in ("a.jsonl", "b.jsonl")]
    assert [tools(path) for path in paths] == [["query"], ["query"]]


def legacy_thread(name, original=None, day="2027/01/15", **meta):
    chat = CodexChat(name, day=day)
    chat.rows[0]["payload"] = {"id": name, "cwd": "/shop", **meta}
    chat.rows[1]["payload"]["turn_id"] = f"turn-{name}"
    chat.rows[1:1] = original.rows if original else []
    return chat.call("db", name, {}, "ok").finish()


def test_codex_forks_across_days_and_the_archive(home):
    a = legacy_thread("a", day="2026/03/01")
    b = legacy_thread("b", a, forked_from_id="a")
    chats = a, b, legacy_thread("c", b, forked_from_id="b"), legacy_thread("d", a, forked_from_id="a")
    paths = [chat.save(home) for chat in chats]
    (home / ".codex/archived_sessions").mkdir()
    paths[1] = paths[1].rename(home / ".codex/archived_sessions" / paths[1].name)
    assert saved_by(client_of("codex")) == set(paths)
    assert [tools(path) for path in paths] == [["a"], ["b"], ["c"], ["d"]]
    paths.pop(0).unlink()
    assert [tools(path) for path in paths] == [["a", "b"], ["c"], ["d"]]
    paths.pop(0).unlink()
    assert [tools(path) for path in paths] == [["a", "b", "c"], ["d"]]


@pytest.mark.parametrize("client", ["claude-code", "codex"])
def test_a_fork_says_that_its_share_leaves_out_the_copied_calls(home, client):
    if client == "codex":
        first = legacy_thread("a")
        fork = legacy_thread("b", first, forked_from_id="a")
    else:
        first = ClaudeCodeChat("z").load("db", [tool("query")]).call("db", "query", {}, "ok").finish()
        fork = claude_fork(first, "y", "named").call("db", "query", {"id": 1}, "ok").finish()
    paths = [first.save(home), fork.save(home)]
    assert ["calls were copied" in run("report", path).stdout for path in paths] == [False, True]
    assert "share: at least" in " ".join(run("report", paths[1]).stdout.split())
    assert "MCP ≥" in run("status", paths[1]).stdout


def test_older_codex_subagents_join_their_root(home):
    chats = [legacy_thread("a")]
    for name in "bc":
        source = {"subagent": {"thread_spawn": {"parent_thread_id": chats[-1].conversation}}}
        chats.append(legacy_thread(name, chats[-1], source=source))
    main, *_ = [chat.save(home) for chat in chats]
    assert saved_by(client_of("codex")) == {main}
    assert figures(main) == figures(home) == [(3, 69)]


def test_a_gemini_document_gives_way_to_its_conversion(home):
    chat = GeminiChat().call("db", "query", {}, "ok").finish()
    document = (home / chat.place()).with_suffix(".json")
    document.parent.mkdir(parents=True)
    document.write_text(json.dumps(chat.rows[0] | {"messages": chat.rows[1:]}, indent=2))
    assert (saved_by(client_of("gemini-cli")), figures(home)) == ({document}, [(1, 23)])
    lines = chat.call("db", "more", {}, "ok").save(home)
    assert (saved_by(client_of("gemini-cli")), figures(home)) == ({lines}, [(2, 36)])


def test_a_compressed_rollout_is_found_where_codex_leaves_it(home):
    folder = shutil.copytree(CASES / "codex-compressed", home / ".codex/sessions/2026/12/30")
    assert saved_by(client_of("codex")) == set(folder.iterdir())
