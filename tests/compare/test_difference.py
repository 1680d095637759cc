"""Why two arms differ: the parts, and the sentence that names the largest."""

from pathlib import Path

import pytest
import tomli_w

from mcpwatch import api
from mcpwatch.compare.comparison import compare_runs
from tests.support.runs import recording, recordings, words
from tests.support.traffic import tool
from tests.support.transcripts import ClaudeCodeChat, usage_of

DOLLARS_PER_TOKEN = 1e-5


def billed_run(arm, requests, menu, prompt, results, verdict="pass", unknown_menus=(), id="1"):
    """A snapshot's row. Each request carried the menu and the prompt."""

    def charge(tokens):
        return {"tokens": tokens, "cost": tokens * DOLLARS_PER_TOKEN}

    parts = {"menu": menu * requests, "other": prompt * requests, "calls": results, "builtin": 0}
    total = sum(parts.values())
    return {
        **{"arm": arm, "verdict": verdict, "id": id, "tokenizer": "o200k_base", "state": "complete"},
        **{"call_count": 1, "failed": 0, "result_bytes": 0, "tokens": {"arguments": 0, "results": 0}},
        "model_requests": requests,
        "usage": {"input": total, "cache_read": 0, "cache_write": 0, "output": 0},
        "bill": charge(total)
        | {"parts": {name: charge(each) for name, each in parts.items()}, "unknown_menus": unknown_menus},
        "tools": [
            {
                "server": "db",
                "tool": "query",
                "calls": 1,
                "billed": charge(results) | {"calls": charge(results)},
            }
        ],
    }


def saved(*runs):
    Path("runs.toml").write_text(tomli_w.dumps({"mcpwatch": "snapshot", "format": 1, "runs": runs}))
    return "runs.toml"


def parts(arm):
    return [(part["name"], pytest.approx(part["tokens"])) for part in arm["difference"]["parts"]]


def test_the_difference_is_split_by_cause_largest_first(arms):
    old, new = billed_run("old", 2, 10_000, 1000, 3000), billed_run("new", 4, 1000, 1000, 3500)
    arm = arms(saved(old, new))[1]
    # 25,000 became 11,500. The menu is 9,000 smaller over a mean of 3 requests, and each of the 2 further
    # requests carried a mean of 6,500.
    assert parts(arm) == [("Menu", -27_000), ("Number of requests", 13_000), ("db.query", 500)]
    assert [part["cost"] for part in arm["difference"]["parts"]] == pytest.approx([-0.27, 0.13, 0.005])
    assert (
        arm["sentence"] == "new used 54% fewer tokens and $0.135 less than old, mostly from its smaller menu."
    )


def test_failed_runs_are_a_part_of_the_cost_per_completed_task(arms):
    new = [billed_run("new", 1, 500, 100, 0), billed_run("new", 1, 500, 100, 0, "fail", id="2")]
    arm = arms(saved(billed_run("old", 1, 900, 100, 0), *new))[1]
    assert parts(arm) == [("Failed runs", 600), ("Menu", -400)]
    assert "20% more tokens" in arm["sentence"] and "mostly from more failed runs" in arm["sentence"]


def test_a_menu_that_one_arm_does_not_show_is_not_taken_for_the_difference(arms):
    old = billed_run("old", 1, 0, 9000, 0, unknown_menus=["db"])
    assert parts(arms(saved(old, billed_run("new", 1, 500, 1000, 0)))[1]) == [
        ("Menu, prompt and conversation", -7500)
    ]


def test_usage_with_no_request_is_not_blamed_on_the_menu_or_the_prompt(compared):
    paths = []
    for name, unlisted in (("old", 50_000), ("new", 0)):
        chat = ClaudeCodeChat(name).call("db", "query", {}, words(50)).finish(cost=0.5)
        (totals,) = chat.rows[-1]["modelUsage"].values()
        totals["inputTokens"] += unlisted
        paths.append(chat.write(Path(f"{name}.jsonl")))
    result = compared(*paths)
    largest = result["arms"][1]["difference"]["parts"][0]
    assert (largest["cause"], largest["tokens"]) == ("unlisted", -50_000)
    assert "mostly from requests that the transcript does not list" in result["sentence"]


def test_the_parts_of_real_transcripts_add_up_to_the_providers_difference(compared):
    paths = []
    for name, calls in (("old", 1), ("new", 3)):
        chat = ClaudeCodeChat(name).load("db", [tool("query", 100 * calls)])
        for number in range(calls):
            chat.call("db", "query", {"id": number}, words(500))
        paths.append(
            chat.builtin("Bash", {"command": "ls"}, words(300)).finish().write(Path(f"{name}.jsonl"))
        )
    result = compared(*paths)
    difference = result["arms"][1]["difference"]
    assert difference["tokens"] == usage_of(4).total + usage_of(5).total
    assert {part["cause"] for part in difference["parts"]} >= {"menu", "tool", "requests"}
    for unit in ("tokens", "cost"):
        assert sum(part[unit] for part in difference["parts"]) == pytest.approx(difference[unit])
    assert difference["cost"] > 0 and any("list prices" in note for note in result["limits"])
    assert result["setup"] == ["Model: claude-opus-5", "Client: claude-code 2.1.358"]


def test_of_several_arms_the_sentence_is_about_the_best_that_broke_nothing(compared):
    for arm, size, verdicts in (("base", 900, "pppp"), ("broken", 5, "ffff"), ("lean", 300, "pppp")):
        recordings(arm, [size] * 4, verdicts)
    assert compared("runs")["sentence"].startswith("lean used")


def test_one_run_of_each_arm_is_compared_whatever_its_state_or_task():
    old = api.load(recording("runs", [900], task="a", verdict="pass"))
    new = api.load(recording("runs", [100], task="b", verdict="fail", ended=False))
    comparison = compare_runs([("old", old), ("new", new)])
    assert comparison.arms[1].judgement.difference.tokens == -800 + 1  # the {} of its open call
    assert comparison.sentence.startswith("new failed where old passed, and used")


def test_the_sentence_on_two_runs_names_a_large_fall_in_first_attempt_success(compared):
    def run(failures):
        return recording("runs", [(f"tool{n}", {}, None if n < failures else 5) for n in range(20)], task="a")

    assert "first-attempt success fell from 100% to 75%" in compared(run(0), run(5))["sentence"]
    assert "first-attempt" not in compared(run(0), run(1))["sentence"]
