"""The gate: 0 for within bounds, 1 for a breach, 2 when it cannot judge."""

import json
from pathlib import Path

import pytest

from tests.support.runs import recording, words
from tests.support.transcripts import ClaudeCodeChat, usage_of


def intents(failures, total):
    """Calls to as many different tools, so that none is a retry; the first few fail."""
    return [(f"tool{index}", {}, None if index < failures else 5) for index in range(total)]


@pytest.fixture
def against(command):
    def check(before, after, *options, status):
        command("snapshot", recording("old", **before), "-o", "old.toml")
        return command(
            "check", recording("new", **after), "--against", "old.toml", *options, status=status
        ).stdout

    return check


def test_a_menu_may_grow_five_percent(against):
    before = {"menu": {"query": 1000, "spare": 1000}}
    against(before, {"menu": {"query": 1100, "spare": 1000}}, status=0)
    against(before, {"menu": {"query": 1110, "spare": 1000}}, status=1)
    against(before, {"menu": {"query": 1110, "spare": 1000}}, "--menu-growth", "6%", status=0)


def test_menu_growth_names_the_tools_responsible_though_the_server_was_renamed(against):
    after = {"menu": {"query": 130, "spare": 100, "export": 300}, "server": "db2"}
    lines = against({"menu": {"query": 100, "spare": 100}}, after, status=1).splitlines()
    named = [line.split() for line in lines if line.startswith("    ")]
    assert [(words[0], words[-1]) for words in named] == [("db2.export", "(new)"), ("query", "tokens")]
    assert named[1][1] == "+30"


def test_first_attempt_success_may_fall_ten_points_on_twenty_intents(against):
    before = {"results": intents(1, 20)}
    against(before, {"results": intents(3, 20)}, status=0)
    text = against(before, {"results": intents(4, 20)}, status=1)
    assert "db.tool3  0% of 1, was 100%" in text and "tool0" not in text and "tool4" not in text
    assert "skipped" in against(before, {"results": intents(19, 19)}, status=0)


def test_it_counts_with_the_tokenizer_of_the_snapshot(command, data):
    recording(data / "recordings")
    command("snapshot", "-o", "old.toml", "--tokenizer", "cl100k_base")
    result = json.loads(command("check", "--against", "old.toml", "--json").stdout)
    assert (result["status"], result["tokenizer"]) == ("ok", "cl100k_base")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"menu": False}),
        ({"menu": False}, {}),
        ({"results": intents(0, 20)}, {"results": intents(0, 20), "ended": False}),
    ],
)
def test_what_was_not_measured_never_passes(against, before, after):
    assert "cannot judge" in against(before, after, status=2)


RETRIED = [("query", {"table": "user"}, None), ("query", {"table": "users"}, 200), ("ping", {}, 1)]


@pytest.mark.parametrize(
    ("option", "within", "beyond"),
    [
        ("--max-menu-tokens", 100, 50),
        ("--max-call-tokens", 210, 200),
        ("--min-first-attempt", "50%", 0.51),
        ("--max-retries", 1, 0),
    ],
)
def test_budgets(command, option, within, beyond):
    path = recording("runs", RETRIED)
    command("check", path, option, within, "--max-infrastructure-retries", 0)
    (check,) = json.loads(command("check", path, option, beyond, "--json", status=1).stdout)["checks"]
    assert list(check["tools"]) == ["db.query"]
    command("check", recording("blank", [], menu=False), option, within, status=2)


def test_budgets_on_the_bill(command):
    chat = ClaudeCodeChat().call("db", "query", {}, words(500)).finish(cost=0.25)
    path, billed = chat.write(Path("chat.jsonl")), usage_of(1).total + usage_of(2).total
    command("check", path, "--max-billed-tokens", billed, "--max-cost", "$0.25")
    for option, beyond in (("--max-billed-tokens", billed - 1), ("--max-cost", 0.24)):
        assert "db.query" in command("check", path, option, beyond, status=1).stdout
        assert "transcript" in command("check", recording("runs"), option, 10**6, status=2).stdout
    assert "0.50" in command("check", path, "--max-cost", "nan", status=2).stderr


def test_a_model_with_no_price_never_passes_a_budget_on_cost(command):
    chat = ClaudeCodeChat()
    chat.model = "home-made"
    path = chat.call("db", "query", {}, "rows").finish().write(Path("chat.jsonl"))
    assert "no known price" in command("check", path, "--max-cost", 100, status=2).stdout


def test_part_of_a_session_can_show_a_breach_but_not_a_pass(command):
    path = recording("runs", RETRIED, ended=False)
    command("check", path, "--max-retries", 0, status=1)
    command("check", path, "--max-retries", 1, status=2)


def test_bad_usage_is_never_a_breach_or_a_pass(command):
    path = recording("runs")
    assert "--against" in command("check", path, status=2).stderr
    assert "Cannot read gone.toml" in command("check", path, "--against", "gone.toml", status=2).stderr
    for share in ("80", "1", "nan"):
        assert "5% or 0.05" in command("check", path, "--min-first-attempt", share, status=2).stderr
