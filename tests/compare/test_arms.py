"""Where arms come from: arguments, labels, marks and a runs CSV."""

import csv
import json
import tomllib
from pathlib import Path

import pytest

from tests.support.runs import recording, recordings
from tests.support.transcripts import ClaudeCodeChat


def shape(arms):
    return [(arm["name"], arm["runs"], arm["passed"]) for arm in arms]


def test_a_repeated_name_gives_an_arm_more_runs_and_beats_labels(arms):
    one, two, three = recordings("labelled", [1, 2, 3])
    assert shape(arms(f"b={one}", f"a={two}", f"b={three}")) == [("b", 2, 2), ("a", 1, 1)]


def test_each_unlabelled_path_is_an_arm(arms):
    for folder in ("new", "new", "old", "x/k=v", "y/k=v"):
        recording(folder)
    assert shape(arms("old", "new")) == [("old", 1, None), ("new", 2, None)]
    assert [arm["name"] for arm in arms("x/k=v", "y/k=v")] == ["x/k=v", "y/k=v"]


def test_the_servers_of_one_session_are_one_run(arms):
    files = [recording("runs", server=server, group="g", arm="base") for server in ("db", "files")]
    for specs in (files, [f"base={file}" for file in files]):
        (base,) = arms(*specs)
        assert (base["runs"], base["calls_per_run"]) == (1, 2)


def test_with_no_arguments_the_labelled_sessions_are_compared_oldest_first(arms, command, data):
    recording(data / "recordings")
    assert "mcpwatch mark" in command("compare", status=2).stderr
    for arm in ("zebra", "apple", "zebra"):
        recording(data / "recordings", arm=arm)
    assert shape(arms()) == [("zebra", 2, None), ("apple", 1, None)]
    assert arms("--baseline", "apple")[0]["name"] == "apple"
    assert "zebra, apple" in command("compare", "--baseline", "pear", status=2).stderr


def test_marks_label_recordings_and_transcripts(arms, command, data, home):
    path = recording(data / "recordings")
    before = path.read_bytes()
    command("mark", "--arm", "wire", "--task", "count", "--fail")
    assert "arm wire · task count · run 2 · pass" in command("mark", path.stem, "--run", "2", "--pass").stdout
    chat = ClaudeCodeChat("chat-0001", cwd="/elsewhere").call("db", "query", {}, "rows").finish().save(home)
    command("mark", chat, "--arm", "told", "--task", "count", "--fail")
    assert sorted(shape(arms())) == [("told", 1, 0), ("wire", 1, 1)]
    assert path.read_bytes() == before and list(chat.parent.iterdir()) == [chat]
    command("mark", chat, "--clear")
    assert shape(arms()) == [("wire", 1, 1)]
    command("mark", path, "--pass", "--fail", status=2)
    command("mark", path, status=2)


def test_a_name_picks_one_arm_of_a_snapshot(arms, command):
    recordings("a", [1])
    recordings("b", [1, 2])
    command("snapshot", "runs", "-o", "both.toml")
    assert shape(arms("b=both.toml")) == [("b", 2, 2)]
    assert "holds the arms a, b" in command("compare", "c=both.toml", status=2).stderr


@pytest.fixture
def listed():
    names = [recording("étude 1/runs", [size]).name for size in (10, 20, 30)]

    def write(text):
        Path("étude 1/runs.csv").write_bytes(text.format(*names).encode())
        return "étude 1/runs.csv"

    return write


CLEAN = "path,arm,task,run,verdict\nruns/{},Base,sum,1,pass\nruns/{},Base,sum,2,fail\nruns/{},lean,sum,1,\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").replace("/", "\\"),
        "My study,,,,\n\n" + CLEAN.replace("\n", "\n,,,,\n"),
        'Verdict , ARM,Notes,Path,Task,Run\nTRUE, Base ,"a, b",runs/{},sum,1.0\n'
        "Failed,base,,runs/{},Sum,2.0\n,lean,,runs/{},sum,1",
    ],
)
def test_a_runs_csv_reads_the_same_however_it_was_saved(compared, listed, text):
    clean = compared(listed(CLEAN))
    assert shape(clean["arms"]) == [("Base", 2, 1), ("lean", 1, None)]
    assert compared(listed(text)) == clean


def test_any_space_in_a_runs_csv_label_is_an_ordinary_one(compared, listed):
    arms = compared(listed(CLEAN.replace("lean", "lean\xa0menu")))["arms"]
    assert shape(arms) == [("Base", 2, 1), ("lean menu", 1, None)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("fail", "maybe", "line 3: the verdict is 'maybe'"),
        ("lean", "", "line 4: the arm is missing"),
        ("lean", "lean,and,mean", "line 4: there are more cells than columns"),
        ("runs/{},lean", "runs/gone.jsonl,lean", "gone.jsonl is not a file"),
        ("path,", "file,", "no header row with the columns path and arm"),
        (CLEAN, "path,arm", "lists no runs"),
    ],
)
def test_a_bad_runs_csv_is_refused_with_the_cause(command, listed, old, new, message):
    assert message in command("compare", listed(CLEAN.replace(old, new)), status=2).stderr


def test_findings_export_and_check_take_a_runs_csv(command, listed):
    path = listed(CLEAN + "runs/broke-off,lean,sum,2,partial\n")
    rows = list(csv.DictReader(command("export", path).stdout.splitlines()))
    assert [(row["arm"], row["run"]) for row in rows] == [("Base", "1"), ("Base", "2"), ("lean", "1")]
    assert json.loads(command("findings", path, "--json").stdout)["sessions"] == 3
    assert "3 sessions" in command("check", path, "--max-retries", 0).stdout


@pytest.mark.parametrize("name", ["report", "findings", "export", "mark --pass", "rerun", "watch"])
def test_a_command_that_needs_calls_says_which_ones_open_a_snapshot(command, name, monkeypatch):
    monkeypatch.setattr("mcpwatch.cli.watch.require_terminal", lambda: None)
    command("snapshot", recording("runs"), "-o", "one.toml")
    assert "open one with `mcpwatch compare`" in command(*name.split(), "one.toml", status=2).stderr


def test_snapshot_given_arms_saves_the_whole_comparison(command, compared):
    recordings("x", [900] * 4, folder="a")
    recordings("x", [100] * 4, folder="b")
    command("snapshot", "old=a", "new=b", "-o", "both.toml")
    assert tomllib.loads(Path("both.toml").read_text())["arms"][1]["answers"]["cost"]["answer"] == "better"
    assert compared("both.toml") == compared("old=a", "new=b")
