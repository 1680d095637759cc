"""Transcripts that the five real clients wrote, with their prompts removed.

A scripted model made the same seven calls to server-everything in each. It reported request n as
100 + n fresh tokens, 1000n read from the cache, 200 + n written where the API has that, and 30 + n out.
"""

import json
import os
import pickle
import random
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

from mcpwatch.clients.events import (
    AgentText,
    MenuShown,
    ModelRequest,
    Prompt,
    ToolResult,
    ToolUse,
    Unreadable,
)
from mcpwatch.clients.opencode.transcript import OpencodeReader
from mcpwatch.clients.registry import CLIENTS, client_of, identify
from mcpwatch.clients.settings import SettingsScope
from tests.support.reports import column, report, reported, tokens
from tests.support.traffic import Traffic, run, tool
from tests.support.transcripts import events_of, read_to_end

CAPTURED = Path(__file__).parent / "captured"
PLACES = {
    "claude-code": ".claude/projects/proj/9330273a-a4fc-4283-b699-9e21bd4f3a80.jsonl",
    "codex": ".codex/sessions/2027/01/02/rollout-1.jsonl",
    "gemini-cli": ".gemini/tmp/proj/chats/session-1.jsonl",
    "copilot-cli": ".copilot/session-state/1/events.jsonl",
    "opencode": ".local/share/opencode/opencode.db",
}
EVERY_CLIENT = pytest.mark.parametrize("client", PLACES)
TOOLS = ["echo", "get_sum", "get_sum", "echo", "echo", "get_tiny_image", "get_structured_content"]
ODD = [
    None,
    True,
    -1,
    1.5,
    10**400,
    float("nan"),
    "",
    "x",
    "\ud800",
    "9999-12-31T23:59:59Z",
    [],
    [[]],
    [{}],
    {},
]


def install(client, home):
    path = home / PLACES[client]
    path.parent.mkdir(parents=True)
    if client == "opencode":
        with closing(sqlite3.connect(path)) as database:
            database.executescript((CAPTURED / "opencode.sql").read_text(encoding="utf-8"))
            database.execute("PRAGMA journal_mode = WAL")
    else:
        shutil.copy(CAPTURED / f"{client}.jsonl", path)
    return path


@pytest.mark.parametrize(
    ("client", "numbers", "written"),
    [
        ("claude-code", range(1, 9), 1636),
        ("codex", range(1, 9), 1636),
        ("gemini-cli", range(1, 8), None),
        ("copilot-cli", range(1, 8), 0),
        ("opencode", range(2, 9), 0),  # request 1 made the title, and opencode does not save its usage
    ],
)
def test_calls_and_usage_are_what_the_model_saw(home, client, numbers, written):
    path = install(client, home)
    session = report(path)
    assert (session["client"], session["state"], session["unreadable_lines"]) == (client, "complete", 0)
    assert [name.replace("-", "_") for name in column(session, "tool")] == TOOLS
    assert set(column(session, "server")) == {"srv"}
    assert column(session, "outcome") == ["ok", "error", *["ok"] * 5]
    assert [session["usage"][key] for key in ("input", "cache_read", "cache_write", "output")] == [
        sum(100 + n for n in numbers),
        sum(1000 * n for n in numbers),
        written,
        sum(30 + n for n in numbers),
    ]
    requests = events_of(path, ModelRequest)
    assert [each.usage.input for each in requests] == [100 + n for n in numbers]
    assert all(each.model for each in requests)
    assert {use.turn for use in events_of(path, ToolUse)} == {each.id for each in requests[:-1]}
    assert [each.text.strip('"') for each in events_of(path, Prompt)] == ["Run the scripted task."]
    assert events_of(path, AgentText)[-1].text == "done"
    assert [key.path for key, _ in client_of(client).saved()] == [path]


@EVERY_CLIENT
def test_a_pickled_source_reads_on(home, client, monkeypatch):
    monkeypatch.setattr("mcpwatch.clients.sources.CHUNK", 5000)
    monkeypatch.setattr("mcpwatch.clients.opencode.database.MESSAGES_PER_READ", 2)
    (transcript,) = identify(install(client, home))
    source, steps = client_of(client).open(transcript), []
    while source.has_more():
        steps.append([event for _, event in source.read()])
        source = pickle.loads(pickle.dumps(source))
    assert len(steps) > 2
    assert [event for step in steps for event in step] == events_of(transcript.key.path)


def damaged(value, chance, rate):
    if chance.random() < rate:
        return chance.choice(ODD)
    if isinstance(value, dict):
        return {key: damaged(each, chance, rate) for key, each in value.items() if chance.random() > rate}
    return [damaged(each, chance, rate) for each in value] if isinstance(value, list) else value


def rows_of(client, home):
    if client != "opencode":
        cases = sorted((CAPTURED.parent / "cases").glob(f"{client.partition('-')[0]}-*/*.jsonl"))
        files = [CAPTURED / f"{client}.jsonl", *cases]
        return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    with closing(sqlite3.connect(install(client, home))) as database:
        parts = database.execute("SELECT message_id, data FROM part").fetchall()
        return [
            {
                "id": id,
                "info": json.loads(info),
                "parts": [json.loads(part) for of, part in parts if of == id],
            }
            for id, info in database.execute("SELECT id, data FROM message")
        ]


@EVERY_CLIENT
def test_damaged_rows_give_valid_events_or_unreadable(home, client):
    rows, chance, kinds = rows_of(client, home), random.Random(client), set()
    for _ in range(60):
        reader = OpencodeReader("", set()) if client == "opencode" else client_of(client).reader(None)
        rate = chance.choice([0.01, 0.03, 0.1])
        for row in rows:
            for event in reader.read(json.dumps(damaged(row, chance, rate)).encode()):
                kinds.add(type(event))
                assert 0 <= (event.time or 0) < 1e11
                if not isinstance(event, MenuShown):
                    typed = replace(event, arguments=None) if isinstance(event, ToolUse) else event
                    msgspec.convert(msgspec.to_builtins(typed), type(event))
    assert {Unreadable, ToolUse, ToolResult, ModelRequest} <= kinds


@pytest.mark.parametrize("client", CLIENTS, ids=lambda client: client.name)
def test_odd_values_on_the_wire(client):
    chance = random.Random(client.name)
    schema = {"type": "object", "properties": {"a": {"const": 1, "items": {}, "anyOf": [{}]}}}
    limits = {"anthropic/alwaysLoad": True, "anthropic/maxResultSizeChars": 9}
    listed = {"name": "a.b", "description": "c", "inputSchema": schema, "_meta": limits}
    blocks = [
        {"type": "resource_link", "uri": "a", "description": "b"},
        {"resource": {"uri": "a", "text": "b"}},
    ]
    result = {"content": [*blocks, {"text": "x" * 60_000}], "structuredContent": {"a": 1}, "isError": False}
    meta = dict.fromkeys(("claudecode/toolUseId", "callId", "itemId", "threadId"), "exec-1")
    for _ in range(300):
        odd_tool, odd_result, odd_meta = (
            {key: damaged(value, chance, 0.2) for key, value in each.items()}
            for each in (listed, result, meta)
        )
        assert isinstance(client.show_result(odd_result, odd_tool).text, str)
        assert isinstance(client.show_definition("db", odd_tool)["name"], str)
        assert isinstance(client.show_menu({"db": [odd_tool]}, {("db", "a.b")}), MenuShown)
        assert all(key is None or isinstance(key, str) for key in client.wire_keys(odd_meta))


def test_opencode_is_read_as_it_writes_and_left_untouched(home):
    path, opencode = install("opencode", home), client_of("opencode")
    (transcript,) = identify(path)
    source, stamp = opencode.open(transcript), opencode.stamp(transcript)
    assert len(read_to_end(source, ToolUse)) == 7
    assert list(path.parent.iterdir()) == [path]
    with closing(sqlite3.connect(path, isolation_level=None, timeout=0)) as database:

        def put(table, *row):
            database.execute(f"INSERT OR REPLACE INTO {table} VALUES ({','.join('?' * len(row))})", row)

        info, now = json.dumps({"role": "assistant", "time": {}}), 1_800_000_000_000
        put("message", "other", "another session", now, now, info)
        assert opencode.stamp(transcript) == stamp
        put("message", "new", transcript.key.part, now, now, info)
        for step, (status, expected) in enumerate([("running", ToolUse), ("error", ToolResult)]):
            part = {"type": "tool", "tool": "db_get_row", "callID": "c", "state": {"status": status}}
            put("part", "p", "new", transcript.key.part, now, now + step, json.dumps(part))
            assert [type(event) for event in read_to_end(source)] == [expected]
        assert database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0  # no reader blocks it
        database.execute("DELETE FROM session")
        assert opencode.stamp(transcript) is None


@pytest.mark.parametrize(("parent", "shift", "calls"), [("NULL", 0, [0, 7]), ("id", 99_000, [14])])
def test_opencode_forks_and_subagents(home, parent, shift, calls):
    with closing(sqlite3.connect(path := install("opencode", home))) as database:
        database.executescript(f"""
            INSERT INTO session (id, project_id, parent_id, slug, directory, title, version, time_created,
                time_updated) SELECT 'second', '', {parent}, '', '/', '', '1', time_created + 9000, 1 FROM session;
            INSERT INTO message SELECT id || 'x', 'second', time_created + {shift}, time_updated, data FROM message;
            INSERT INTO part SELECT id || 'x', message_id || 'x', 'second', time_created, time_updated,
                replace(data, 'call_', 'next_') FROM part;
        """)
    assert sorted(session["call_count"] for session in reported(path)) == calls


def test_a_copilot_cli_fork_counts_its_copy_only_once_the_original_is_gone(home):
    original = install("copilot-cli", home)
    start, *rest = original.read_text(encoding="utf-8").splitlines(keepends=True)
    fork = original.parent.with_name("0") / "events.jsonl"
    fork.parent.mkdir()
    fork.write_text(start.replace("5e0a8082", "0").replace("T13:", "T14:") + "".join(rest), encoding="utf-8")
    assert [report(path)["call_count"] for path in (original, fork)] == [7, 0]
    shutil.rmtree(original.parent)
    assert report(fork)["call_count"] == 7


@pytest.mark.parametrize(
    ("client", "file", "text"),
    [
        ("gemini-cli", ".gemini/settings.json", '{"mcpServers": {"db": {"excludeTools": ["drop",]}}} // why'),
        (
            "gemini-cli",
            "shop/.gemini/settings.json",
            '{"mcpServers": {"db": {"includeTools": ["query(a)"]}}}',
        ),
        (
            "claude-code",
            "shop/.claude/settings.json",
            '{"permissions": {"deny": ["mcp__db__dr*", "mcp__d"]}}',
        ),
        ("codex", ".codex/config.toml", 'mcp_servers.db.enabled_tools = ["query"]'),
        ("codex", "shop/.codex/config.toml", 'mcp_servers.db.disabled_tools = ["drop"]'),
        ("copilot-cli", ".copilot/mcp-config.json", '\ufeff{"mcpServers": {"db": {"tools": ["query"]}}}'),
        ("opencode", ".config/opencode/opencode.jsonc", '{"tools": {"db_*": false, "db_query": true}}'),
        ("opencode", "shop/opencode.json", '{"permission": {"db_drop": "deny"}}'),
    ],
)
def test_settings_hide_tools(home, client, file, text):
    (home / file).parent.mkdir(parents=True)
    (home / file).write_text(text, encoding="utf-8")
    is_shown = client_of(client).tool_filter("db", SettingsScope(str(home / "shop")))
    assert [is_shown("query"), is_shown("drop")] == [True, False]


@pytest.mark.parametrize(("age", "shown"), [(60, 1), (-60, 14)])
def test_excluded_tools_leave_the_menu_of_later_sessions_and_the_advice(home, data, age, shown):
    tools, start = [tool(f"tool{number}", 500) for number in range(14)], 1_700_000_000
    traffic = Traffic(tools, client="gemini-cli-mcp-client", start=start)
    for number in range(60):
        traffic.call("tool0", {"id": number})
    path = traffic.save(data)
    assert "unused-tools" in run("findings", "--json", path).stdout
    (settings := home / ".gemini/settings.json").parent.mkdir()
    settings.write_text(
        json.dumps({"mcpServers": {"db": {"excludeTools": [each["name"] for each in tools[1:]]}}})
    )
    os.utime(settings, (start - age, start - age))
    os.utime(path)
    menu = report(path)["menu"]
    assert menu["in_context"] == pytest.approx(menu["tokens"] * shown / 14, rel=0.15)
    assert "unused-tools" not in run("findings", "--json", path).stdout


@pytest.mark.parametrize(("own_key", "image"), [("true", 0), ("false", 85 + 170)])
def test_copilot_cli_sends_no_image_to_a_provider_of_ones_own(home, own_key, image):
    path = install("copilot-cli", home)
    path.write_bytes(path.read_bytes().replace(b'"isByok":true', f'"isByok":{own_key}'.encode()))
    caption = "Here's the image you requested:The image above is the MCP logo."
    assert column(report(path), "result_tokens")[5] == tokens(caption) + image
