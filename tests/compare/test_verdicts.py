"""The rules that keep a comparison from overclaiming."""

import json
import re
import tomllib
from pathlib import Path

import pytest
import tomli_w

from tests.support.runs import recording, recordings, runs_csv, transcript

DEAR = [1000, 1010, 1020, 1030]
CHEAP = [500, 510, 520, 530]


def row(text, title):
    return re.split(
        r" {2,}", next(line for line in text.splitlines() if line.startswith(f"{title}  ")).strip()
    )[1:]


def answers(arm):
    return [arm["answers"][name]["answer"] for name in ("cost", "completion", "first_attempt")]


def transcripts(sizes, **options):
    return [transcript("runs", size, **options) for size in sizes]


def test_a_repeated_clear_cut_is_a_saving_that_names_its_cause(mcpwatch):
    recordings("base", DEAR)
    recordings("lean", CHEAP)
    base, lean = json.loads(mcpwatch("compare", "runs", "--json").stdout)["arms"]
    fixed = base["menu_offered"] + base["argument_tokens_per_run"]
    assert (base["verdict"], base["tokens_per_completed_task"]) == ("baseline", 1015 + fixed)
    assert (lean["verdict"], lean["runs"], lean["completion_rate"]) == ("saving", 4, 1)
    assert lean["saving"] == pytest.approx(500 / (1015 + fixed))
    assert lean["p"] == pytest.approx(2 / 70)  # of the 70 ways to split eight runs
    assert lean["reason"] == (
        f"lean used {500 / (1015 + fixed):.0%} fewer MCP tokens per completed task than base, "
        "mostly from the results of db.query."
    )
    # With four runs each, the bounds are those of the most unlike pairs of runs.
    cost = lean["answers"]["cost"]
    assert (cost["answer"], base["answers"]) == ("better", None)
    assert cost["low"] == pytest.approx((500 + fixed) / (1030 + fixed) - 1)
    assert cost["high"] == pytest.approx((530 + fixed) / (1000 + fixed) - 1)


def test_one_run_per_arm_gives_raw_numbers_and_no_saving(arms, command):
    recordings("base", [1000])
    recordings("lean", [100])
    base, lean = arms("runs")
    assert base["tokens_per_completed_task"] - lean["tokens_per_completed_task"] == 900
    assert lean["change"] < -0.8
    assert (lean["verdict"], lean["saving"], lean["p"], lean["tokens_per_run_sd"]) == (
        "withheld",
        None,
        None,
        None,
    )
    assert lean["reason"].endswith(
        "With one run each, that may be chance; about 3 more of each arm would settle it."
    )
    assert [lean["answers"]["cost"][key] for key in ("answer", "low", "high")] == ["unclear", None, None]
    assert "saving" not in command("compare", "runs").stdout


def test_a_cheaper_arm_is_no_saving_while_its_completion_may_have_fallen(arms):
    recordings("base", DEAR * 2)
    recordings("lean", [10] * 8, "pppppppf")
    lean = arms("runs")[1]
    assert (lean["verdict"], lean["saving"]) == ("withheld", None)
    assert answers(lean) == ["better", "unclear", "unclear"]
    assert "7 of 8 runs against 8 of 8" in lean["reason"] and "runs passed may be chance" in lean["reason"]


def test_fail_on_worse_exits_1_only_for_a_clear_change_for_the_worse(command):
    recordings("base", DEAR)
    recordings("lean", CHEAP)
    command("compare", "runs", "--fail-on-worse")
    command("compare", "runs", "--baseline", "lean")
    command("compare", "runs", "--baseline", "lean", "--fail-on-worse", "-o", "out.md", status=1)
    assert "worse" in Path("out.md").read_text()


def attempts(failures):
    """Five calls to different tools, so that none is a retry."""
    return [(f"tool{index}", {}, None if index < failures else 5) for index in range(5)]


def test_first_attempt_success_is_answered_in_both_directions(arms, command):
    for _ in range(4):
        recording("runs", attempts(3), menu={"query": 50}, arm="base", verdict="pass")
        recording("runs", attempts(0), menu={"query": 500}, arm="clear", verdict="pass")
    clear = arms("runs")[1]
    assert answers(clear) == ["worse", "unclear", "better"]
    assert clear["answers"]["first_attempt"]["change"] == pytest.approx(0.6)
    assert "first-attempt success rose from 40% to 100%" in clear["sentence"]
    back = arms("runs", "--baseline", "clear")[1]
    assert (back["verdict"], answers(back)) == ("mixed", ["better", "unclear", "worse"])
    command("compare", "runs", "--baseline", "clear", "--fail-on-worse", status=1)


def test_a_task_that_went_from_passing_to_failing_is_named(arms):
    for task in range(25):
        recordings("base", [100] * 4, task=f"task{task}")
        recordings("lean", [50] * 4, "ffff" if task == 7 else "pppp", task=f"task{task}")
    lean = arms("runs")[1]
    assert (lean["verdict"], lean["now_failing"]) == ("regression", ["task7"])
    assert "Went from passing to failing: task7 (4 of 4 to 0 of 4)." in lean["reason"]


def test_many_tasks_with_few_runs_each_get_a_verdict(arms):
    for task in range(20):
        recordings("base", [200 + 20 * task], task=str(task))
        recordings("lean", [100 + 10 * task], task=str(task))
    assert arms("runs")[1]["verdict"] == "saving"


def test_running_the_cheap_task_more_often_is_no_saving(arms):
    for arm, cheap_runs, dear_runs in (("base", 2, 8), ("lean", 8, 2)):
        recordings(arm, [100] * cheap_runs, task="cheap")
        recordings(arm, [2000] * dear_runs, task="dear")
    lean = arms("runs")[1]
    assert lean["change"] < -0.5
    assert (lean["verdict"], lean["answers"]["cost"]["change"]) == ("no-clear-difference", 0)


def test_an_arm_that_passes_nothing_has_no_cost_per_completed_task(arms):
    recordings("base", DEAR)
    recordings("lean", CHEAP, "ffff")
    lean = arms("runs")[1]
    assert (lean["verdict"], lean["completion_rate"], lean["tokens_per_completed_task"]) == (
        "regression",
        0,
        None,
    )
    assert lean["reason"].startswith("lean passed fewer runs than base (0 of 4 against 4 of 4)")


def test_a_drop_of_exactly_five_points_leaves_a_saving(arms):
    for task in "abcde":
        recordings("base", DEAR, task=task)
        recordings("lean", CHEAP, "pppf" if task == "a" else "pppp", task=task)
    lean = arms("runs")[1]
    assert lean["verdict"] == "saving" and "may be chance" not in lean["reason"]


def test_a_dearer_arm_shows_a_negative_saving(arms, command):
    recordings("base", CHEAP)
    recordings("heavy", DEAR)
    heavy = arms("runs")[1]
    assert heavy["verdict"] == "costlier" and heavy["saving"] == -heavy["change"] < -0.8
    assert command("compare", "runs").stdout.startswith(f"heavy used {heavy['change']:.0%} more MCP tokens")


def test_editing_a_stored_verdict_changes_nothing(command, compared):
    recordings("base", DEAR)
    recordings("lean", [100, 100, 100, 100], "ffff")
    command("compare", "runs", "-o", "saved.toml")
    saved = tomllib.loads(Path("saved.toml").read_text())
    assert saved["arms"][1]["verdict"] == "regression"
    saved["arms"][1] |= {"verdict": "saving", "saving": 0.9, "completion_rate": 1.0, "p": 0.0}
    saved["thresholds"]["completion_drop"] = 1.0
    Path("saved.toml").write_text(tomli_w.dumps(saved))
    assert compared("saved.toml") == compared("runs")


def test_an_arm_with_nothing_measured_shows_dashes_and_gets_no_verdict(arms, command):
    recordings("base", DEAR)
    for _ in range(4):
        recording("runs", [], menu=False, arm="blank", verdict="pass")
    base, blank = arms("runs")
    assert base["tokens_per_completed_task"] > 1000
    assert blank["verdict"] == "withheld" and "Nothing was measured" in blank["reason"]
    assert blank["tokens_per_completed_task"] is blank["change"] is blank["result_tokens_per_run"] is None
    text = command("compare", "runs").stdout
    for title in (
        "MCP tokens per completed task",
        "First-attempt success",
        "Menu and instruction tokens listed",
        "MCP calls per run",
    ):
        assert row(text, title)[1] == "—"
    assert arms("runs", "--baseline", "blank")[1]["verdict"] == "withheld"


def test_mixed_accounting_is_withheld(compared):
    wire = [recording("runs", [size]) for size in CHEAP]
    result = compared(runs_csv({"base": transcripts([90_000] * 4), "lean": wire}))
    base, lean = result["arms"]
    assert result["accounting"]["source"] == "mcp" and base["tokens_per_completed_task"] < 1000
    assert lean["verdict"] == "withheld" and "4 of 8 runs have the tokens billed" in lean["reason"]


def test_provider_usage_includes_subagents(compared):
    result = compared(runs_csv({"base": transcripts(DEAR, cost=0.2), "lean": transcripts(CHEAP, cost=0.1)}))
    assert result["accounting"]["source"] == "provider"
    metrics = [(arm["tokens_per_completed_task"], arm["cost_per_completed_task"]) for arm in result["arms"]]
    assert metrics == [(1015, 0.2), (515, 0.1)]
    assert result["arms"][1]["verdict"] == "saving"


def test_fewer_tokens_at_a_higher_cost_are_mixed(arms):
    lean = arms(runs_csv({"base": transcripts(DEAR, cost=0.1), "lean": transcripts(CHEAP, cost=0.2)}))[1]
    assert (lean["verdict"], lean["saving"]) == (
        "mixed",
        None,
    ) and "49% fewer tokens but $0.100 more" in lean["reason"]


@pytest.mark.parametrize(
    ("menu", "results", "verdict"),
    [
        (1006, [179], "saving"),  # the menu moves against the total, but by far too little
        (1600, [179], "mixed"),  # two requests pay 1,200 for the menu, and one saves 821 on the result
        (500, [100] * 5, "mixed"),  # six requests carry what two did
        (500, [1200], "saving"),
    ],
)
def test_sizes_are_mixed_only_where_a_bill_would_reverse_them(arms, menu, results, verdict):
    for _ in range(4):
        recording("runs", [1000], menu={"query": 1000}, arm="base", verdict="pass")
        recording("runs", results, menu={"query": menu}, arm="lean", verdict="pass")
    lean = arms("runs")[1]
    assert (lean["verdict"], lean["answers"]["cost"]["answer"]) == (verdict, "better")
    assert ("A bill may well go the other way" in lean["reason"]) == (verdict == "mixed")


def test_mixed_models_are_withheld_and_other_differences_warned_of(compared):
    lean = transcripts(CHEAP, model="claude-sonnet-5", version="2.1.359", missing=["github"])
    result = compared(runs_csv({"base": transcripts(DEAR), "lean": lean}))
    assert result["arms"][1]["verdict"] == "withheld"
    assert "No answer. The runs used different models" in result["arms"][1]["reason"]
    warnings = " ".join(result["warnings"])
    assert "differ in model" in warnings and "base: 2.1.358; lean: 2.1.359" in warnings
    assert "lean: the server github was missing in 4 of 4 runs" in warnings


@pytest.mark.parametrize(
    ("base", "lean", "reason"),
    [
        ({"verdicts": "----"}, {"verdicts": "----"}, "No run of base or lean has a verdict"),
        ({}, {"verdicts": "ppp-"}, "about 1 more run of each arm"),
        ({}, {"menu": False}, "calls alone cannot show a saving"),
        ({"task": "a"}, {"task": "b"}, "no task in common"),
    ],
)
def test_a_withheld_verdict_says_why_and_keeps_the_raw_numbers(arms, base, lean, reason):
    recordings("base", DEAR, **base)
    recordings("lean", CHEAP, **lean)
    first, second = arms("runs")
    assert second["verdict"] == "withheld" and reason in second["reason"]
    assert first["tokens_per_run"] - second["tokens_per_run"] == 500


def test_runs_without_a_verdict_leave_both_sides_of_the_ratio(arms):
    recordings("base", [1000, 1000, 9000], "pf-", menu=False)
    (base,) = arms("runs")
    assert base["tokens_per_completed_task"] == 2 * (1000 + base["argument_tokens_per_run"])
    assert (base["runs"], base["completion_rate"]) == (3, 0.5)


def test_partial_runs_and_unshared_tasks_are_left_out_and_counted(compared):
    recordings("base", DEAR, task="a")
    recordings("base", [9000], task="only here")
    recordings("lean", CHEAP, task="a")
    recordings("lean", [1, 1], task="a", ended=False)
    result = compared("runs")
    base, lean = result["arms"]
    assert [(arm["runs"], arm["runs_left_out"]) for arm in (base, lean)] == [(4, 1), (4, 2)]
    assert base["tokens_per_run"] - lean["tokens_per_run"] == 500
    assert result["warnings"] == [
        "base: 1 run not counted (task not in every arm).",
        "lean: 2 runs not counted (partial).",
    ]


def test_labels_are_shuffled_within_each_task(arms):
    """Shuffled across tasks, the gap between the two tasks would drown the steady saving in each."""
    for task, size in (("small", 100), ("large", 9000)):
        recordings("base", [size + 20 + run for run in range(4)], task=task)
        recordings("lean", [size + run for run in range(4)], task=task)
    assert arms("runs")[1]["verdict"] == "saving"


def test_one_file_listed_four_times_is_one_run(arms):
    lean = arms(runs_csv({"base": [recording("runs", [900])] * 4, "lean": [recording("runs", [9])] * 4}))[1]
    assert (lean["verdict"], lean["runs"], lean["runs_left_out"]) == ("withheld", 1, 3)


def test_a_counterfactual_has_no_completion_and_is_counted_in_mcp_tokens(arms):
    recordings("base", DEAR, menu={"query": 500})
    recordings("again", CHEAP, menu={"query": 600}, counterfactual="rerun")
    base, again = arms("runs")
    assert (again["verdict"], again["saving"], again["p"]) == ("counterfactual", None, None)
    assert (
        again["completion_rate"]
        is again["first_attempt_success"]
        is again["tokens_per_completed_task"]
        is None
    )
    assert again["change"] == pytest.approx(-400 / base["mcp_tokens_per_run"])
    assert [(part["name"], part["tokens"]) for part in again["difference"]["parts"]] == [
        ("db.query", -500),
        ("Menu", 100),
    ]


def test_a_counterfactual_leaves_the_verdict_on_a_real_arm_alone(arms):
    listed = runs_csv({"base": transcripts(DEAR), "lean": transcripts(CHEAP)})
    _, lean, again = arms(listed, f"again={recording('more', counterfactual='rerun')}")
    assert lean == arms(listed)[1] | {
        "mcp_tokens_per_run": lean["mcp_tokens_per_run"],
        "tasks": lean["tasks"],
    }
    assert (again["verdict"], again["tokens_per_run"]) == ("counterfactual", None)


def test_a_run_with_an_impossible_cost_is_left_out(arms):
    (arm,) = arms(transcript("runs", 1000, cost=-1))
    assert (arm["runs"], arm["runs_left_out"], arm["total_cost"]) == (0, 1, None)
