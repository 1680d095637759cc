"""The Python API, and the two examples, with real SDK servers."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mcpwatch import api
from tests.support.runs import recording, recordings

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_load_gives_the_figures_of_one_session(data):
    path = recording(data / "recordings", [10, 30], task="count", verdict="pass")
    run = api.load()
    assert (run.task, run.verdict, run.call_count, run.tokens.results, run.usage) == (
        "count",
        "pass",
        2,
        40,
        None,
    )
    assert api.load(path, tokenizer="cl100k_base").tokenizer == "cl100k_base"
    api.save(run, "one.toml")
    assert api.load("one.toml").tools == run.tools
    recording(data / "recordings")
    assert len(api.load_all(data)) == 2
    with pytest.raises(api.UserError, match="holds 2 sessions"):
        api.load(data)


def test_compare_takes_names_with_paths_and_saves_what_the_command_prints(command):
    dear = recordings("x", [900, 910, 920, 930], folder="dear")
    recordings("x", [10, 20, 30, 40], folder="cheap")
    comparison = api.compare({"old": dear, "new": Path("cheap")})
    assert [arm.judgement.verdict for arm in comparison.arms] == [api.Verdict.BASELINE, api.Verdict.SAVING]
    api.save(comparison, "out.json")
    assert Path("out.json").read_text() == command("compare", "old=dear", "new=cheap", "--json").stdout
    api.save(comparison, "out.toml")
    assert api.compare("out.toml", baseline="new").arms[1].judgement.verdict == "costlier"
    with pytest.raises(api.UserError, match="at least one path"):
        api.compare({"old": dear, "new": []})


def test_the_python_example_records_and_compares_two_arms():
    script = EXAMPLES / "python-api" / "compare_arms.py"
    printed = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stdout
    assert printed.splitlines()[-1].startswith("trimmed: ") and "per completed task, saving." in printed


@pytest.mark.skipif(not shutil.which("sh"), reason="the gate is a shell script")
def test_the_menu_gate_passes_until_the_menu_grows():
    shutil.copytree(EXAMPLES / "menu-gate", "gate")
    assert subprocess.run(["sh", "gate/gate.sh"], capture_output=True).returncode == 0
    server = Path("gate/server.py")
    server.write_text(
        server.read_text().replace("Return the text of a note.", "Return the text of a note. " * 5)
    )
    done = subprocess.run(["sh", "gate/gate.sh"], capture_output=True, text=True)
    assert done.returncode == 1 and "notes.read_note  +" in done.stdout
