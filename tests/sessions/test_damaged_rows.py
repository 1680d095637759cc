"""Whatever stands in a field of a message or a transcript row, the report comes out, and is true."""

import json
import random

import pytest

from tests.support.reports import column, report
from tests.support.traffic import Traffic, run, tool
from tests.support.transcripts import START, ClaudeCodeChat, CodexChat, GeminiChat

ODD = [None, True, -1, 1.5, 10**400, float("nan"), "", "\ud800", "9999-12-31T23:59:59Z", [], [[]], {"a": {}}]
CHATS = {
    "claude-code": lambda: ClaudeCodeChat().defer("db", "query").search("db", "query"),
    "stream-json": lambda: ClaudeCodeChat(stream=["mcp__db__query"]),
    "codex-mcp-client": lambda: CodexChat().defer("db"),
    "gemini-cli-mcp-client": GeminiChat,
}


def fields_of(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from fields_of(value[key])


def damaged(row, chance):
    row = json.loads(json.dumps(row))
    for holder, key in fields_of(row):
        if chance.random() < 0.04:
            holder[key] = json.loads(json.dumps(chance.choice(ODD)))
    return row


@pytest.mark.parametrize("client", CHATS)
def test_damage_ends_in_no_traceback_and_adds_no_call(tmp_path, client):
    chance = random.Random(client)
    for case in range(40):
        chat, wire = CHATS[client](), Traffic([tool("query")], client=client, start=START)
        for table in ("user", "users"):
            chat.call("db", "query", {"table": table}, "no such table", error=table == "user")
            meta = {"claudecode/toolUseId": chat.use_ids[-1], "callId": chat.use_ids[-1]}
            wire.call("query", {"table": table}, "no such table", error=table == "user", meta=meta)
        chat.finish(0.5) if isinstance(chat, ClaudeCodeChat) else chat.finish()
        chat.rows = [damaged(row, chance) for row in chat.rows]
        for at, line in enumerate(wire.lines[1:], 1):
            prefix, _, body = line.rpartition("\t")
            wire.lines[at] = f"{prefix}\t{json.dumps(damaged(json.loads(body), chance))}"
        folder = tmp_path / str(case)
        chat.write(folder / "chat.jsonl")
        assert report(wire.save(folder))["call_count"] <= 2
        run("report", "--json", folder)
        run("report", folder)


@pytest.mark.parametrize("cost", ["0.5", float("nan"), -1])
def test_a_cost_that_is_no_amount_is_unreadable(home, cost):
    session = report(ClaudeCodeChat().finish(cost).save(home))
    assert (session["cost"], session["unreadable_lines"]) == (None, 1)


def test_a_row_with_damaged_usage_keeps_its_call(home):
    chat = ClaudeCodeChat().call("db", "query", {}, "a row")
    chat.rows[1]["message"]["usage"] = {"input_tokens": None}
    assert column(report(chat.finish().save(home)), "outcome") == ["ok"]


def test_a_recording_whose_start_is_no_time_says_so(tmp_path):
    (tmp_path / "file").write_text('{"mcpwatch":"recording","format":1,"started":1e300}\n')
    assert "damaged first line" in run("report", tmp_path / "file", status=2).stderr
