"""The index follows files while they exist, keeps their figures when they go, and counts nothing twice."""

import copy
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from mcpwatch.model import Outcome
from mcpwatch.sessions.corrections import Correction, key_of
from mcpwatch.sessions.labels import save_correction
from mcpwatch.sessions.store import SessionStore
from tests.support.command import MCPWATCH
from tests.support.history import DAY, MARCH_3, billed, by_key, shop_chat, totals
from tests.support.traffic import Traffic, tool
from tests.support.transcripts import ClaudeCodeChat, CodexChat


def figures(data):
    return totals(data), data["total"]["cost"], data["rows"]


def recorded(start=MARCH_3):
    """A transcript, and a recording of its one call."""
    traffic = Traffic([tool("query")], client="claude-code", start=start + 1)
    traffic.call("query", {"id": 1}, "one row", meta={"claudecode/toolUseId": "use-1"})
    return ClaudeCodeChat(start=start).call("db", "query", {"id": 1}, "one row", id="use-1").finish(), traffic


def aged(path):
    os.utime(path, (MARCH_3 + 60, MARCH_3 + 60))
    return path


def fork_of(chat, name):
    fork = copy.deepcopy(chat)
    fork.conversation = name
    for row in fork.rows:
        row["sessionId"] = name
    fork.time += DAY
    return fork.call("db", "count", {}, "7").finish()


def test_figures_outlive_the_transcripts_and_later_changes_of_price(home, data, history):
    shop_chat().save(home)
    before = history()
    shutil.rmtree(home / ".claude")
    (data / "config.toml").write_text("")
    after = history()
    assert figures(after) == figures(before)
    assert (before["total"]["sessions_without_files"], after["total"]["sessions_without_files"]) == (0, 1)


def test_rows_follow_growth_prices_and_rules(home, data, history):
    chat = shop_chat()
    chat.save(home)
    history()
    chat.call("db", "count", {}, "none at all").finish().save(home)
    assert totals(history()) == (1, 4, billed(8))
    (data / "config.toml").write_text(
        '[prices."claude-*"]\ninput = 2000\noutput = 2000\n[tools.count]\nfailure = "none"\n'
    )
    total = history()["total"]
    assert (total["cost"], total["failed"]) == (pytest.approx(billed(8) / 500), 2)


def test_a_large_transcript_that_grew_is_read_from_where_it_was_left(home, history):
    chat = shop_chat().builtin("Read", {}, "x" * 3_000_000)
    chat.save(home)
    history()
    path = chat.call("db", "count", {}, "7").save(home)
    path.write_text(path.read_text().replace('"output_tokens": 31', '"output_tokens": 99'))  # near its start
    assert totals(history()) == (1, 4, billed(8))


def test_a_menu_is_unknown_until_a_probe_shows_it(home, data, history, mcpwatch):
    ClaudeCodeChat(start=MARCH_3).call("db", "query", {}, "1").finish().save(home)
    found = history()
    assert (by_key(found)["db"]["menu"], found["total"]["sessions_without_menu"]) == (None, 1)
    assert "MCP's share is too low" in mcpwatch("history").stdout
    Traffic([tool("query", 100)], client="mcpwatch-probe").save(data)
    found = history()
    assert by_key(found)["db"]["menu"]["tokens"] > 2 * 100
    assert (totals(found), found["total"]["sessions_without_menu"]) == ((1, 1, billed(2)), 0)


def test_a_subagent_that_grows_alone_is_followed(home, history):
    shop_chat().save(home)
    child = ClaudeCodeChat("shop-1", "/code/shop", MARCH_3 + 5, agent="a1").finish()
    child.save(home)
    assert totals(history()) == (1, 3, billed(6) + billed(1))
    child.call("db", "count", {}, "7").save(home)
    assert totals(history()) == (1, 4, billed(6) + billed(2))


@pytest.mark.parametrize("first", ["recording", "transcript"])
def test_files_that_join_later_make_one_session(home, data, history, first):
    chat, traffic = recorded()
    saves = [lambda: traffic.save(data), lambda: chat.save(home)]
    for save in saves if first == "recording" else reversed(saves):
        save()
        assert totals(found := history())[:2] == (1, 1)
    assert totals(found) == (1, 1, billed(2))


@pytest.mark.parametrize("gone", ["recording", "transcript"])
def test_what_is_left_of_a_session_is_not_counted_again(home, data, history, gone):
    chat, traffic = recorded()
    paths = {"recording": traffic.save(data), "transcript": chat.save(home)}
    before = figures(history())
    paths.pop(gone).unlink()
    aged(*paths.values())
    assert figures(history()) == before


def test_prune_saves_the_figures_first_and_a_resumed_session_adds_only_what_is_new(
    home, data, history, mcpwatch
):
    chat, traffic = recorded()
    aged(chat.save(home))
    paths = [
        aged(traffic.save(data)),
        aged(Traffic([], "net", start=MARCH_3 - DAY).call("ping", {}).save(data)),
    ]
    mcpwatch("prune", "--older-than", "30d", "--yes")
    assert not any(path.exists() for path in paths)
    assert totals(history()) == (2, 2, billed(2))
    chat.time += DAY
    chat.call("db", "count", {}, "7").finish().save(home)
    assert totals(history()) == (2, 3, billed(4))


def test_history_is_deleted_only_on_request_and_does_not_come_back(home, data, history, mcpwatch):
    old = shop_chat(prompt="A regrettable prompt")
    old.save(home)
    shop_chat("shop-2", 1e10).save(home)
    mcpwatch("prune", "--older-than", "30d", "--yes")
    assert (
        "Would delete the figures of 1 session"
        in mcpwatch("prune", "--older-than", "30d", "--history", "--dry-run").stdout
    )
    mcpwatch("prune", "--older-than", "30d", "--history", input="n\n")
    assert totals(history())[0] == 2
    mcpwatch("prune", "--older-than", "30d", "--history", "--yes")
    aged(old.save(home))
    assert totals(history()) == (1, 3, billed(6))
    assert not any(b"regrettable" in path.read_bytes() for path in data.glob("history.db*"))


@pytest.mark.parametrize("is_fork_seen_first", [True, False])
def test_a_fork_whose_original_is_deleted_counts_the_copied_rows_once(home, history, is_fork_seen_first):
    chat = shop_chat()
    original, fork = chat.save(home), fork_of(chat, "shop-fork")
    if is_fork_seen_first:
        fork.save(home)
    history()
    original.unlink()
    fork.call("db", "sum", {}, "9").save(home)
    assert totals(history()) == (2, 5, billed(9))


def test_an_original_that_turns_up_takes_its_rows_back_from_its_fork(home, history):
    chat = shop_chat()
    fork_of(chat, "shop-fork").save(home)
    assert totals(history()) == (1, 4, billed(8))
    chat.save(home)
    assert totals(history()) == (2, 4, billed(8))


def test_a_codex_fork_whose_original_is_deleted(home, history):
    chat = CodexChat(start=MARCH_3, day="2025/03/03").call("db", "query", {}, "1").finish()
    original = chat.save(home)
    history()
    fork = CodexChat("thread-2", start=MARCH_3 + 600, day="2025/03/03")
    fork.rows[0]["payload"]["forked_from_id"] = "thread-1"
    fork.rows += [row | {"timestamp": fork.tick()} for row in chat.rows]
    fork.requests = chat.requests
    fork.call("db", "count", {}, "7").finish().save(home)
    original.unlink()
    assert totals(history()) == (2, 2, billed(fork.requests))


def test_a_moved_transcript_is_one_session_and_follows_prices_again(home, data, history):
    path = shop_chat().save(home)
    history()
    path.parent.rename(path.parent.with_name("renamed"))
    (data / "config.toml").write_text('[prices."claude-*"]\ninput = 2000\noutput = 2000\n')
    found = history()
    assert totals(found) == (1, 3, billed(6))
    assert found["total"]["cost"] == pytest.approx(billed(6) / 500)


def test_a_second_copy_of_a_transcript_adds_nothing(home, history):
    path = shop_chat().save(home)
    shutil.copytree(path.parent, path.parent.with_name("backup"))
    assert totals(history()) == (1, 3, billed(6))


def test_equal_sessions_are_not_taken_for_copies(home, history):
    first = shop_chat().save(home)
    history()
    first.unlink()
    shop_chat("shop-2").save(home)
    assert by_key(history())["db"]["calls"] == 6


def test_a_session_in_a_database_is_followed_and_outlives_its_rows(home, history):
    path = home / ".local/share/opencode/opencode.db"
    path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript(
            (Path(__file__).parents[1] / "clients/captured/opencode.sql").read_text("utf-8")
        )
        steps = [
            json.loads(row)
            for (row,) in database.execute("SELECT data FROM part WHERE data LIKE '%step-finish%'")
        ]
        before = history()
        assert before["total"]["tokens"] == sum(step["tokens"]["total"] for step in steps) > 0
        database.executescript("DELETE FROM part; DELETE FROM message; DELETE FROM session")
    after = history()
    assert (figures(after), after["total"]["sessions_without_files"]) == (figures(before), 1)


def test_a_live_recording_is_followed(data, history):
    answer = """import sys, json
for line in sys.stdin: print(json.dumps({"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": {"content": []}}))"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(
        [MCPWATCH, "tee", "--name", "db", "--", sys.executable, "-uc", answer], **pipes
    ) as tee:
        for number in (1, 2):
            call = {
                "jsonrpc": "2.0",
                "id": number,
                "method": "tools/call",
                "params": {"name": f"tool{number}"},
            }
            tee.stdin.write(json.dumps(call).encode() + b"\n")
            tee.stdout.readline()
            assert totals(history()) == (1, number, None)
    assert totals(history()) == (1, 2, None)


def test_a_correction_changes_the_rows(home, data, history):

    session = SessionStore().session(shop_chat().save(home))
    assert history()["total"]["failed"] == 1
    save_correction(session, data, session.calls[2], Correction(key_of(session.calls[2]), Outcome.ERROR))
    assert history()["total"]["failed"] == 2


def test_a_damaged_transcript_is_named_and_spoils_nothing_else(home, data, mcpwatch):
    shop_chat().save(home)
    shop_chat("odd-\udcff", cwd="/code/\udcff", prompt="\ud800").call("d\ud800", "t\ud800", {}, "1").write(
        home / ".claude/projects/odd/odd.jsonl"
    )
    Traffic([tool("t\ud800", arguments=("a\ud800",))], "net").save(data)
    huge = ClaudeCodeChat("huge", start=MARCH_3).finish()
    huge.rows[-1]["message"]["usage"]["input_tokens"] = 10**15
    huge.save(home)
    (home / ".claude/projects/odd/empty.jsonl").touch()
    done = mcpwatch("history", "--by", "tool", "--json")
    assert totals(json.loads(done.stdout)) == (3, 7, billed(6) + billed(7))
    assert "huge.jsonl reports more usage" in done.stderr


@pytest.mark.parametrize("has_transcript", [True, False])
def test_a_copy_of_the_data_folder_counts_each_call_once(home, data, history, tmp_path, has_transcript):
    chat, traffic = recorded()
    traffic.save(data)
    if has_transcript:
        chat.save(home)
    before = history()
    copied = shutil.copytree(data, tmp_path / "copy")
    assert history("--dir", copied) == before
    assert totals(before)[:2] == (1, 1)
