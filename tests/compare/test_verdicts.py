"""The rules that keep a comparison from overclaiming."""

import json
import random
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


def transcripts(sizes, **options):
    return [transcript("runs", size, **options) for size in sizes]


def test_a_repeated_clear_cut_is_a_saving_that_names_its_menu(mcpwatch):
    recordings("base", DEAR)
    recordings("lean", CHEAP)
    base, lean = json.loads(mcpwatch("compare", "runs", "--json").stdout)["arms"]
    fixed = base["menu_offered"] + base["argument_tokens_per_run"]
    assert (base["verdict"], base["tokens_per_completed_task"]) == ("baseline", 1015 + fixed)
    assert (lean["verdict"], lean["runs"], lean["completion_rate"]) == ("saving", 4, 1)
    assert lean["saving"] == pytest.approx(500 / (1015 + fixed))
    assert lean["p"] == pytest.approx(2 / 70, abs=0.006)  # of the 70 ways to split eight runs
    assert f"menu of {base['menu_offered']:.0f} tokens" in lean["reason"]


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
    assert "4 complete runs" in lean["reason"]
    assert "saving" not in command("compare", "runs").stdout


def test_a_cheaper_arm_that_completes_fewer_tasks_is_a_regression(arms):
    recordings("base", DEAR * 2)
    recordings("lean", [10] * 8, "pppppppf")
    base, lean = arms("runs")
    assert lean["tokens_per_completed_task"] < base["tokens_per_completed_task"] / 5
    assert (lean["verdict"], lean["saving"]) == ("regression", None)
    assert "8 of 8 to 7 of 8" in lean["reason"] and "could be chance" in lean["reason"]


def test_an_arm_that_passes_nothing_has_no_cost_per_completed_task(arms):
    recordings("base", DEAR)
    recordings("lean", CHEAP, "ffff")
    lean = arms("runs")[1]
    assert (lean["verdict"], lean["completion_rate"], lean["tokens_per_completed_task"]) == (
        "regression",
        0,
        None,
    )
    assert "unlikely to be chance" in lean["reason"]


def test_a_drop_of_exactly_five_points_is_not_a_regression(arms):
    for task in "abcde":
        recordings("base", DEAR, task=task)
        recordings("lean", CHEAP, "pppf" if task == "a" else "pppp", task=task)
    assert arms("runs")[1]["verdict"] == "saving"


def test_a_dearer_arm_shows_a_negative_saving(arms, command):
    recordings("base", CHEAP)
    recordings("heavy", DEAR)
    heavy = arms("runs")[1]
    assert heavy["verdict"] == "costlier" and heavy["saving"] == -heavy["change"] < -0.8
    assert f"a saving of {heavy['saving']:.1%}" in " ".join(command("compare", "runs").stdout.split())


def test_editing_a_stored_verdict_changes_nothing(command, compared):
    recordings("base", DEAR)
    recordings("lean", [100, 100, 100, 100], "ppff")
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
        "Menu tokens offered",
        "MCP calls per run",
    ):
        assert row(text, title)[1] == "—"
    assert arms("runs", "--baseline", "blank")[1]["verdict"] == "withheld"


def test_mixed_accounting_is_withheld(compared):
    wire = [recording("runs", [size]) for size in CHEAP]
    result = compared(runs_csv({"base": transcripts([90_000] * 4), "lean": wire}))
    base, lean = result["arms"]
    assert result["accounting"]["source"] == "mcp" and base["tokens_per_completed_task"] < 1000
    assert lean["verdict"] == "withheld" and "4 of 8 runs have provider usage" in lean["reason"]


def test_provider_usage_includes_subagents(compared):
    result = compared(runs_csv({"base": transcripts(DEAR, cost=0.2), "lean": transcripts(CHEAP, cost=0.1)}))
    assert result["accounting"]["source"] == "provider"
    metrics = [(arm["tokens_per_completed_task"], arm["cost_per_completed_task"]) for arm in result["arms"]]
    assert metrics == [(1015, 0.2), (515, 0.1)]
    assert result["arms"][1]["verdict"] == "saving"


def test_fewer_tokens_at_a_higher_cost_are_mixed(arms):
    lean = arms(runs_csv({"base": transcripts(DEAR, cost=0.1), "lean": transcripts(CHEAP, cost=0.2)}))[1]
    assert (lean["verdict"], lean["saving"]) == ("mixed", None) and "rose 100.0%" in lean["reason"]


def test_a_smaller_menu_with_larger_calls_is_mixed(arms):
    recordings("base", CHEAP, menu={"query": 5000})
    recordings("lean", DEAR, menu={"query": 50})
    lean = arms("runs")[1]
    assert lean["verdict"] == "mixed" and "menu (-4,950 tokens) and the calls (+500" in lean["reason"]


def test_mixed_models_are_withheld_and_other_differences_warned_of(compared):
    lean = transcripts(CHEAP, model="claude-sonnet-5", version="2.1.359", missing=["github"])
    result = compared(runs_csv({"base": transcripts(DEAR), "lean": lean}))
    assert result["arms"][1]["verdict"] == "withheld" and "mixed main models" in result["arms"][1]["reason"]
    warnings = " ".join(result["warnings"])
    assert "differ in model" in warnings and "base: 2.1.358; lean: 2.1.359" in warnings
    assert "lean: the server github was missing in 4 of 4 runs" in warnings


@pytest.mark.parametrize(
    ("base", "lean", "reason"),
    [
        ({"verdicts": "----"}, {"verdicts": "----"}, "Completion is unknown for base and lean"),
        ({}, {"verdicts": "ppp-"}, "no task has 4 runs with a verdict"),
        ({"verdicts": "ffff"}, {}, "The baseline passed nothing"),
        ({}, {"menu": False}, "calls alone prove no saving"),
        ({"task": "a"}, {"task": "b"}, "No task has 4 complete runs in both arms"),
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
        "base: 1 run left out (task not in every arm).",
        "lean: 2 runs left out (partial).",
    ]


def test_a_task_with_few_runs_is_left_out_of_the_verdict(arms):
    recordings("base", DEAR, task="a")
    recordings("lean", DEAR, task="a")
    recordings("base", [9000] * 3, task="b")
    recordings("lean", [1] * 3, task="b")
    lean = arms("runs")[1]
    assert lean["change"] < -0.8 and (lean["verdict"], lean["p"]) == ("no-clear-difference", 1)
    assert "1 of 2 tasks" in lean["reason"]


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
    assert "menu +100, arguments and results -500" in again["reason"]


def test_a_counterfactual_leaves_the_verdict_on_a_real_arm_alone(arms):
    listed = runs_csv({"base": transcripts(DEAR), "lean": transcripts(CHEAP)})
    _, lean, again = arms(listed, f"again={recording('more', counterfactual='rerun')}")
    assert lean == arms(listed)[1] | {
        "mcp_tokens_per_run": lean["mcp_tokens_per_run"],
        "tasks": lean["tasks"],
    }
    assert (again["verdict"], again["tokens_per_run"]) == ("counterfactual", None)


def test_an_arm_is_seldom_told_from_resamples_of_itself(command, arms):
    generator, trials = random.Random(1), 150
    for task, scale in (("a", 100), ("b", 400)):
        recordings("self", [round(scale * generator.lognormvariate(0, 0.6)) for _ in range(20)], task=task)
    command("snapshot", "runs", "-o", "self.toml")
    saved = tomllib.loads(Path("self.toml").read_text())
    tasks = [[run for run in saved["runs"] if run["task"] == task] for task in "ab"]
    verdicts = []
    for _ in range(trials):
        drawn = [(arm, run) for arm in "xy" for runs in tasks for run in generator.choices(runs, k=4)]
        rows = [run | {"arm": arm, "id": str(index)} for index, (arm, run) in enumerate(drawn)]
        Path("drawn.toml").write_text(tomli_w.dumps(saved | {"runs": rows}))
        verdicts.append(arms("drawn.toml")[1]["verdict"])
    assert set(verdicts) <= {"no-clear-difference", "saving", "costlier"}
    # At a true rate of 5%, 150 trials stay under this 97 times in 100.
    assert trials - verdicts.count("no-clear-difference") <= 13


def test_a_run_with_an_impossible_cost_is_left_out(arms):
    (arm,) = arms(transcript("runs", 1000, cost=-1))
    assert (arm["runs"], arm["runs_left_out"], arm["total_cost"]) == (0, 1, None)


def test_a_shift_of_under_one_token_is_no_shift(arms):
    recordings("base", DEAR, menu={"query": 50})
    recordings("lean", CHEAP[:3], menu={"query": 50})
    recordings("lean", CHEAP[3:], menu={"query": 51})
    recordings("guess", [999, *DEAR[1:]], counterfactual="repriced")
    _, lean, guess = arms("runs")
    assert lean["verdict"] == "saving"
    assert "results +0." in guess["reason"]
