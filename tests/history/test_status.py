"""The one line for a status bar."""

import json
import os
import re
import shutil
import subprocess

import pytest

from tests.support.command import MCPWATCH
from tests.support.history import MARCH_3, billed, shop_chat
from tests.support.reports import report
from tests.support.traffic import Traffic, tool
from tests.support.transcripts import ClaudeCodeChat, CodexChat, GeminiChat


@pytest.fixture
def status(mcpwatch):
    def run(path):
        given = json.dumps({"session_id": "x", "transcript_path": str(path)})
        return json.loads(mcpwatch("status", "--json", input=given).stdout)

    return run


def test_the_line_is_about_the_session_that_stdin_names_or_else_the_latest(home, mcpwatch):
    assert mcpwatch("status").stdout == "no session yet\n"
    older = shop_chat().save(home)
    os.utime(older, (MARCH_3, MARCH_3))
    ClaudeCodeChat("new", start=MARCH_3 + 600).finish().save(home)
    line = mcpwatch("status", input=json.dumps({"transcript_path": str(older)})).stdout
    assert re.fullmatch(rf"\${billed(6) / 1000:.2f} · MCP ~\d+% · first attempt 50%\n", line)
    assert mcpwatch("status", "shop-1").stdout == line
    assert mcpwatch("status").stdout == f"${billed(1) / 1000:.2f} · MCP ~0% · first attempt —\n"


def test_it_does_not_wait_for_a_stdin_that_stays_open(home):
    shop_chat().save(home)
    with subprocess.Popen([MCPWATCH, "status"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.wait(20) == 0 and b"first attempt 50%" in process.stdout.read()


def test_bad_stdin_is_named_and_a_transcript_may_not_exist_yet(mcpwatch, status):
    assert "not Claude Code's" in mcpwatch("status", input="{oops", status=2).stderr
    assert "no transcript_path" in mcpwatch("status", input="[]", status=2).stderr
    assert status("nowhere.jsonl")["cost"] is None


@pytest.mark.parametrize("padding", [0, 300_000], ids=["much growth", "little growth"])
def test_it_reads_on_from_where_it_was_left(home, status, padding):
    chat = shop_chat().builtin("Read", {}, "x" * (padding + 5000))
    path = chat.call("db", "count", {"table": "user"}, "no such table: user", error=True).save(home)
    status(path)
    chat.call("db", "count", {"table": "users"}, "7").save(home)
    ClaudeCodeChat("shop-1", "/code/shop", MARCH_3 + 5, agent="a1").finish().save(home)
    bill = report(path)["bill"]
    # Any second reading of the start would find these tokens.
    path.write_text(path.read_text().replace('"output_tokens": 31', '"output_tokens": 99'))
    found = status(path)
    assert (found["tokens"], found["calls"]) == (billed(9) + billed(1), 5)
    assert found["first_attempt_success"] == pytest.approx(1 / 3)
    mcp = bill["parts"]["menu"]["cost"] + bill["parts"]["calls"]["cost"]
    assert found["mcp_share"] == pytest.approx(mcp / bill["cost"], abs=0.002 if padding else 1e-9)


@pytest.mark.parametrize("kind", [ClaudeCodeChat, CodexChat, GeminiChat])
def test_a_recorded_session_of_each_client_is_followed(home, data, status, kind):
    chat = kind(start=MARCH_3).call("db", "query", {"id": 1}, "one row")
    traffic = Traffic([tool("query")], client="agent", start=MARCH_3 + 1).call("query", {"id": 1}, "one row")
    traffic.save(data)
    assert status(chat.save(home))["calls"] == 1
    assert len(list(data.glob("cache/*.checkpoint"))) == 1
    found = status(chat.call("db", "count", {}, "7").save(home))
    unreported = 400 if kind is GeminiChat else 0  # it has no cache writes
    assert (found["calls"], found["tokens"]) == (2, billed(chat.requests) - unreported)


def test_a_rewritten_transcript_or_a_damaged_checkpoint_is_read_afresh(home, data, status):
    path = shop_chat().save(home)
    status(path)
    ClaudeCodeChat("shop-1", "/code/shop", MARCH_3).builtin("Read", {}, "x" * 9000).save(home)
    assert status(path)["tokens"] == billed(1)
    (checkpoint,) = data.glob("cache/*.checkpoint")
    checkpoint.write_bytes(checkpoint.read_bytes()[:-50])
    assert status(path)["tokens"] == billed(1)


def test_a_checkpoint_in_a_copied_data_folder_is_not_loaded(home, data, status):
    path = shop_chat().builtin("Read", {}, "x" * 9000).save(home)
    status(path)
    path.write_text(path.read_text().replace('"output_tokens": 31', '"output_tokens": 99'))
    shutil.copytree(data.rename(home / "elsewhere"), data)
    assert status(path)["tokens"] == billed(7) + 99 - 31
