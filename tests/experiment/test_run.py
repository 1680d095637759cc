import csv
import json
import re
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import psutil
import pytest

from tests.support.command import MCPWATCH
from tests.support.records import eventually
from tests.support.systems import IS_WINDOWS, needs_git
from tests.support.workloads import HAND_SERVER

EXAMPLES = Path(__file__).parents[2] / "examples"
STAND_IN = Path(__file__).parents[1] / "support" / "stand_in_agent.py"
RESULTS = Path("x-results")


AGENT = """
import os, runpy, subprocess, sys, time
from pathlib import Path
here, config, run = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
def note(name, text=""):
    with open(here / name, "a") as file:
        print(text, file=file)
def work():
    sys.argv = ["agent.py", config, "total"]
    runpy.run_path(str(here / "scripted/agent.py"), run_name="__main__")
"""
SLEEPER = "[sys.executable, '-c', 'import time; time.sleep(600)']"


def python(code, *arguments):
    return ["{python}", "-c", f"import os, sys; {code}", *arguments]


def experiment(before="", task="", runs=1, arms=("a",), scorer="exit 0"):
    """The example's scripted agent, with Python code to run before it. AGENT has the names that it can use."""
    shutil.copytree(EXAMPLES / "scripted", "scripted", dirs_exist_ok=True)
    command = ["{python}", "-c", f"{AGENT}{before}\nwork()", "{here}", "{mcp_config}", "{run}"]
    Path("x.toml").write_text(
        f"runs = {runs}\n[agent]\ncommand = {json.dumps(command)}\n"
        'servers.stock.command = "{python} {here}/scripted/server.py csv"\n'
        + "".join(f"[arms.{arm}]\n" for arm in arms)
        + f'[tasks.t]\nprompt = "total"\nscorer = {json.dumps(scorer)}\n'
        + (task if "fixture" in task else f'fixture = "scripted/warehouse"\n{task}')
    )
    return "x.toml"


def listed(results=RESULTS):
    return list(csv.DictReader((results / "runs.csv").read_text("utf-8").splitlines()))


def record(cell):
    return tomllib.loads((RESULTS / cell / "cell.toml").read_text("utf-8"))


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_scripted_example_finds_a_saving_and_a_cheaper_regression(mcpwatch, invoke):
    done = mcpwatch("run", EXAMPLES / "scripted/experiment.toml", "-o", "out", "--yes", "--json", "--jobs", 3)
    arms = json.loads(done.stdout)["arms"]
    assert [(arm["name"], arm["runs"], arm["verdict"]) for arm in arms] == [
        ("baseline", 12, "baseline"),
        ("csv", 12, "saving"),
        ("truncated", 12, "regression"),
    ]
    assert arms[2]["tokens_per_completed_task"] < arms[0]["tokens_per_completed_task"]
    assert "36 cells" in done.stderr and "scripted" in done.stderr
    invoke("run", EXAMPLES / "scripted/experiment.toml", "-o", "out", "--fail-on-worse", status=1)
    invoke("run", EXAMPLES / "scripted/experiment.toml", "-o", "out", "--fail-on-worse", status=1)
    Path("out").rename("moved")
    for specs in (
        ["moved/runs.csv"],
        ["baseline=moved/baseline", "csv=moved/csv", "truncated=moved/truncated"],
    ):
        again = json.loads(invoke("compare", *specs, "--json").stdout)["arms"]
        assert [arm["reason"] for arm in again] == [arm["reason"] for arm in arms]
    (session,) = json.loads(invoke("report", "moved/truncated/total/run-2", "--json").stdout)["sessions"]
    assert (
        session["labels"].items()
        >= {"arm": "truncated", "task": "total", "run": "2", "verdict": "fail"}.items()
    )


def test_the_example_for_a_real_agent_is_valid(invoke, tmp_path, monkeypatch):
    for program in ("claude", "npx"):
        (tmp_path / (program + (".cmd" if IS_WINDOWS else ""))).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert (
        "36 cells" in invoke("run", EXAMPLES / "real-agent/experiment.toml", "--dry-run", "-o", "out").output
    )
    assert not Path("out").exists()


def test_nothing_runs_without_a_yes(invoke):
    for answer in ("", "n\n"):
        assert "Run 1 cell?" in invoke("run", experiment(), input=answer, status=2).output
    assert not RESULTS.exists()


def test_arms_take_turns_and_each_cell_starts_fresh(invoke):
    dirty = (
        "for place in Path.cwd(), Path.home(): (place / 'mine').touch(exist_ok=False); note('places', place)"
    )
    output = invoke("run", experiment(dirty, runs=2, arms="ab"), input="y\n").output
    assert [line.split()[3] for line in output.splitlines() if "✓ pass  " in line and "run" in line][
        :4
    ] == list("abba")
    places = Path("places").read_text().splitlines()
    assert len(set(places)) == 8 and not any(Path(place).exists() for place in places)


@pytest.mark.parametrize(
    ("scorer", "verdict"),
    [
        (
            '{python} -c "import sys; open(sys.argv[1]).read()[0]" {answer} && {python} -c "open(\'stock.csv\')"',
            "pass",
        ),
        ("echo two lines\nexit 3", "fail"),
        ("exit 1", "fail"),
        ("no-such-scorer", ""),
        (["none"], ""),
    ],
)
def test_the_scorers_status_is_the_verdict_unless_it_could_not_run(
    invoke, tmp_path, monkeypatch, scorer, verdict
):
    (tmp_path / "a é").mkdir()
    monkeypatch.chdir("a é")
    invoke("run", experiment(scorer=scorer), "--yes")
    assert [row["verdict"] for row in listed()] == [verdict]


@pytest.mark.parametrize("stop", ["kill"] if IS_WINDOWS else ["kill", "Ctrl+C"])
def test_a_run_that_is_stopped_midway_leaves_no_process_and_resumes(invoke, data, stop):
    # The third cell records a whole session, and then hangs with an orphan in a session of its own.
    orphan = f"import subprocess, sys; print(subprocess.Popen({SLEEPER}, start_new_session=True).pid)"
    hang = (
        "note('started')\nif len((here / 'started').read_text()) == 3:\n"
        f" work(); subprocess.run([sys.executable, '-c', {orphan!r}], stdout=open(here / 'pid', 'w')); time.sleep(600)"
    )
    file = experiment(hang, runs=2, arms="ab")
    with subprocess.Popen([MCPWATCH, "run", file, "--yes"], stdout=subprocess.DEVNULL) as running:
        pid = int(eventually(lambda: Path("pid").exists() and Path("pid").read_text()))
        assert "Another mcpwatch" in invoke("run", file, "--yes", status=2).output
        running.kill() if stop == "kill" else running.send_signal(signal.SIGINT)
    assert running.returncode == (130 if stop == "Ctrl+C" else 1 if IS_WINDOWS else -9)
    eventually(lambda: is_gone(pid))
    assert len(listed()) == 2
    invoke("run", file, "--yes")
    assert [(row["arm"], row["run"]) for row in listed()] == [("a", "1"), ("a", "2"), ("b", "1"), ("b", "2")]
    assert Path("started").read_text().count("\n") == 5
    assert len(json.loads(invoke("report", RESULTS, "--json").stdout)["sessions"]) == 4
    assert record("b/t/run-2.partial-1")["note"] == "interrupted"
    assert not list((data / "homes").iterdir())


def test_a_timeout_ends_the_whole_tree_and_fails_the_task(invoke):
    seconds = 15 if IS_WINDOWS else 3  # enough for the agent to start its child
    file = experiment(
        f"note('pid', subprocess.Popen({SLEEPER}).pid); time.sleep(600)",
        task=f"timeout = {seconds}",
    )
    assert f"timed out after {seconds} s" in invoke("run", file, "--yes").output
    assert is_gone(int(Path("pid").read_text()))
    assert [row["verdict"] for row in listed()] == ["fail"]


@pytest.mark.parametrize(
    "crash",
    ["sys.exit(1)", "work(); os.kill(os.getpid(), 9)"],
    ids=["at once", "after its calls"],
)
def test_an_agent_that_crashes_has_failed_however_the_results_are_compared(invoke, crash):
    file = experiment(f"if run % 2 == 0: {crash}", runs=4, arms="ab")
    printed = invoke("run", file, "--yes", "--json", "--jobs", 2).stdout
    assert "8 cells are complete" in invoke("run", file, "--fail-on-worse").output
    RESULTS.rename("moved")
    invoke("compare", "moved", "-o", "kept.toml", "--dir", "elsewhere")
    specs = (["moved"], ["moved/runs.csv"], ["a=moved/a", "b=moved/b"], ["kept.toml"])
    for text in (
        printed,
        *(invoke("compare", *each, "--json", "--dir", "elsewhere").stdout for each in specs),
    ):
        arms = json.loads(text)["arms"]
        assert [(arm["runs"], arm["completion_rate"], arm["runs_left_out"]) for arm in arms] == [
            (4, 0.5, 0)
        ] * 2


def test_an_arm_whose_agent_always_crashes_is_a_regression(invoke):
    file = Path(experiment("assert 'CRASH' not in os.environ", runs=6, arms="ab"))
    file.write_text(file.read_text().replace("[arms.b]", "[arms.b]\nenv.CRASH = 1"))
    done = invoke("run", file, "--yes", "--json", "--fail-on-worse", "--jobs", 2, status=1)
    assert json.loads(done.stdout)["arms"][1]["verdict"] == "regression"


def test_a_vendors_client_that_never_reaches_its_model_has_not_failed(invoke):
    agent = "preset = 'codex'\ncommand = " + json.dumps(python("sys.exit('signed out')"))
    Path("x.toml").write_text(f"runs = 1\n[agent]\n{agent}\n[arms.a]\n[tasks.t]\nprompt = 'go'")
    assert "signed out" in invoke("run", "x.toml", "--yes", status=2).output
    assert [row["verdict"] for row in listed()] == ["partial"]


def test_an_attempt_that_broke_off_is_still_counted_after_a_second_try(invoke):
    file = experiment("if not (here / 'tried').exists(): note('tried'); sys.exit(125)", runs=4, arms="ab")
    invoke("run", file, "--yes", "--jobs", 1, status=2)
    first, second = json.loads(invoke("run", file, "--yes", "--json").stdout)["arms"]
    assert (first["runs"], first["runs_left_out"], second["runs_left_out"]) == (4, 1, 0)
    assert "1 partial run of a, against 0 in the other arm, may make a look better" in second["reason"]
    invoke("compare", RESULTS / "runs.csv", "--what-if", "diffs", "-o", "kept.toml")
    for again in ("kept.toml", RESULTS):
        assert "look better" in invoke("compare", again, "--json").stdout
    by_folder = json.loads(invoke("compare", f"a={RESULTS}/a", f"b={RESULTS}/b", "--json").stdout)["arms"]
    assert [arm["runs_left_out"] for arm in by_folder] == [1, 0] and "may make a look better" in by_folder[1][
        "reason"
    ]


def test_keep_never_puts_a_cells_settings_in_place_of_the_users(invoke, home):
    (home / ".claude.json").write_text('{"mine": 1}')
    agent = 'preset = "claude-code"\ncommand = "{python}"\nkeep = [".claude.json"]'
    Path("x.toml").write_text(f"runs = 1\n[agent]\n{agent}\n[arms.a]\n[tasks.t]\nprompt = 'go'")
    output = invoke("run", "x.toml", "--yes", status=2).output
    assert (home / ".claude.json").read_text() == '{"mine": 1}'
    assert "agent.keep cannot take .claude.json" in output


def test_an_agent_that_keeps_failing_stops_the_experiment(invoke):
    output = invoke("run", experiment("sys.exit('not signed in')", runs=9), "--yes", status=2).output
    assert output.count("status 1: not signed in") == 3
    assert [row["verdict"] for row in listed()] == ["partial"] * 3


def test_a_cap_holds_across_jobs_and_sittings(invoke):
    file = experiment(runs=4)
    invoke("run", file, "--yes", "--max-cost", 5, status=2)  # this agent reports no cost
    assert len(listed()) == 1
    cap = int(record("a/t/run-1")["tokens"] * 2.5)
    assert (
        "Stopped at the cap"
        in invoke("run", file, "--yes", "--max-tokens", cap, "--jobs", 4, status=2).output
    )
    assert len(listed()) == 2


def test_a_changed_arm_or_task_runs_again_and_the_rest_is_kept(invoke):
    file = Path(
        experiment(
            "note('ran')",
            arms="ab",
            scorer=python("assert set(open(sys.argv[1]).read()) & set('123456789')", "{answer}"),
        )
    )
    shutil.copy("scripted/server.py", "mine.py")
    file.write_text(
        file.read_text().replace(
            "[arms.b]", '[arms.b]\nservers.stock.command = "{python} {here}/mine.py csv"'
        )
    )

    def cells_run():
        Path("ran").write_text("")
        invoke("run", file, "--yes")
        return Path("ran").read_text().count("\n")

    assert cells_run() == 2
    kept = RESULTS / "b/t/run-1/cell.toml"
    kept.write_text(re.sub(r"(?m)^sources = .*", "", kept.read_text()))  # as 0.1.0 wrote it
    assert cells_run() == 0
    Path("mine.py").write_text(Path("mine.py").read_text().replace("[offset : offset + limit]", "[:0]"))
    assert cells_run() == 1
    assert [(row["arm"], row["verdict"]) for row in listed()] == [("a", "pass"), ("b", "fail")]
    assert record("b/t/run-1.outdated-1")["verdict"] == "pass"
    assert len(json.loads(invoke("report", RESULTS, "--json").stdout)["sessions"]) == 2
    file.write_text(file.read_text().replace("mine.py csv", "mine.py json"))
    assert cells_run() == 1
    Path("scripted/warehouse/extra").touch()
    assert (cells_run(), cells_run()) == (2, 0)


@needs_git
def test_a_commit_is_checked_out_without_what_came_after(invoke):
    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        done = subprocess.run(
            ["git", "-C", "repo", *identity, *words], check=True, capture_output=True, text=True
        )
        return done.stdout.strip()

    shutil.copytree(EXAMPLES / "scripted/warehouse", "repo")
    git("init")
    for name in ("first", "second"):
        Path("repo", name).touch()
        git("add", ".")
        git("commit", "-m", name)
    lacks_commit = f"os.system('git cat-file -e {git('rev-parse', 'HEAD')}')"
    scorer = python(f"assert os.path.exists('first') and not os.path.exists('second') and {lacks_commit}")
    invoke("run", experiment(task='fixture = "repo"\ncommit = "HEAD~1"', scorer=scorer), "--yes")
    assert (listed()[0]["verdict"], record("a/t/run-1")["versions"]["fixture"]) == (
        "pass",
        git("rev-parse", "HEAD~1"),
    )


USER_FILES = {
    "claude": (
        ".claude/.credentials.json",
        ".claude/settings.json",
        '{"hooks": "planted", "apiKeyHelper": "mine"}',
    ),
    "codex": (
        ".codex/auth.json",
        ".codex/config.toml",
        'model_provider="mine"\n[mcp_servers.planted]\ncommand="x"',
    ),
    "gemini": (
        ".gemini/oauth_creds.json",
        ".gemini/settings.json",
        '{"mcpServers": {"planted": {"command": "x"}}, "security": {"auth": {"selectedType": "mine"}}}',
    ),
}


@pytest.mark.parametrize("kind", USER_FILES)
def test_a_preset_has_the_users_sign_in_and_nothing_else_and_keeps_no_credential(
    invoke, home, monkeypatch, kind
):
    sign_in, settings, text = USER_FILES[kind]
    (home / sign_in).parent.mkdir()
    (home / sign_in).write_text('{"access_token": "dummy-sign-in"}')
    (home / settings).write_text(text)
    (home / ".claude.json").write_text('{"mcpServers": {"planted": {"command": "x"}}}')
    monkeypatch.setenv("CODEX_HOME", str(home / ".codex"))
    monkeypatch.setenv("SHOP", "dummy-shop-key")
    monkeypatch.setenv("DATABASE_URL", "postgres://shop:dummy-password@localhost/shop")
    Path("x.toml").write_text(
        f'runs = 2\n[agent]\npreset = "{kind}"\nmodel = "m1"\n'
        f"command = {json.dumps([sys.executable, str(STAND_IN), kind])}\n"
        f"[arms.a]\nsettings.extra = 'in {{run}}'\nenv.API_KEY = '${{SHOP}}'\n"
        f"servers.hand.command = {json.dumps(HAND_SERVER)}\n[tasks.t]\nprompt = '-go'\n"
    )
    invoke("run", "x.toml", "--yes")
    seen = json.loads((RESULTS / "a/t/run-2/answer.txt").read_text())
    assert seen["settings"]["extra"] == "in 2" and '"mine"' in json.dumps(seen["settings"])
    assert "--model=m1" in seen["arguments"] and seen["arguments"][-1].endswith("-go")
    assert (seen["token"], seen["env"]["API_KEY"]) == ("[redacted]", "[redacted]")
    assert json.loads((home / sign_in).read_text()) == {"access_token": "dummy-sign-in++"}
    kept = b"".join(path.read_bytes() for path in RESULTS.rglob("*") if path.is_file())
    assert b"planted" not in kept and b"dummy-" not in kept
