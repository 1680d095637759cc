from pathlib import Path

import pytest

from mcpwatch.experiment.changes import definition_of
from mcpwatch.experiment.plan_file import read_experiment
from tests.support.systems import needs_git

VALID = """
[agent]
command = "python agent {prompt}"

[arms.base]
servers.db = { command = "python", args = ["-c", "true"] }

[tasks.one]
prompt = '''two
lines'''
scorer = "true"
"""


def test_a_file_as_windows_saves_it_reads_like_a_clean_one():
    Path("x.toml").write_text(VALID)
    clean = read_experiment(Path("x.toml"))
    messy = VALID.replace("[agent]", "[Agent]").replace("prompt =", "PROMPT =").replace("\n", "\r\n")
    Path("x.toml").write_bytes(messy.encode("utf-8-sig"))
    assert read_experiment(Path("x.toml")) == clean
    assert len(clean.cells) == 4


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("[agent]", "format = 2\nnovel = 1\n[agent]", "Upgrade"),
        ("[agent]", "runs = 0\n[agent]", "runs must be"),
        ("[agent]", "runs = '4'\n[agent]", "runs must be a whole number"),
        ("[agent]", "[agent]\npreset = 'cursor'", "agent.preset must be one of"),
        ("[agent]", "[agent]\nkeep = ['/etc']", "agent.keep"),
        ("python agent", "no-such-agent", "agent.command starts no-such-agent"),
        ("{prompt}", "{answer}", "agent.command cannot use {answer}"),
        ("{prompt}", "'open", "agent.command cannot be split"),
        ("[arms.base]", "[arms.'../up']", "may hold only"),
        ("[arms.base]", "[arms.BASE]\n[arms.base]", "only in letter case"),
        ("[arms.base]", "[arms.base]\nenv.KEY = '${UNSET}'", "arms.base.env needs the variable UNSET"),
        ("[arms.base]", "[arms.base]\nsettings.day = 2026-01-01", "arms.base.settings holds a date"),
        ("args =", "headers = {}, args =", "arms.base.servers.db needs a command"),
        ("scorer", "scorrer", "unknown key tasks.one.scorrer; expected scorer"),
        ('"true"\n', '"sh x.toml"', "tasks.one.scorer runs in a fresh workspace, so write {here}/x.toml"),
        ('"true"\n', '"sh {here}/gone.sh"', "gone.sh, which does not exist"),
        ("scorer", "fixture = 'gone'\nscorer", "tasks.one.fixture must be a folder"),
        pytest.param(
            "scorer", "commit = 'gone'\nscorer", "tasks.one.commit is not a commit", marks=needs_git
        ),
        ("scorer", "timeout = nan\nscorer", "tasks.one.timeout"),
        ("[tasks.one]", "[tasks]", "tasks.prompt must be a table"),
    ],
)
def test_a_fault_is_named_by_its_key(invoke, old, new, words):
    Path("x.toml").write_text(VALID.replace(old, new, 1))
    assert words in invoke("run", "x.toml", "--yes", status=2).output
    assert not Path("x-results").exists()


def test_a_folder_with_other_files_is_not_used_for_results(invoke):
    Path("x.toml").write_text(VALID)
    assert "holds other files" in invoke("run", "x.toml", "-o", ".", "--yes", status=2).output


def test_results_of_the_first_release_can_be_resumed(tmp_path):
    """A resume needs the digest that 0.1.0 stored for the same file."""
    (path := tmp_path / "x.toml").write_text(
        '[agent]\ncommand = "true"\n[arms.a]\nservers.db.command = "db"\n'
        'servers.web.url = "http://localhost/mcp"\n[tasks.t]\nprompt = "go"\n'
    )
    experiment = read_experiment(path)
    assert definition_of(experiment, experiment.cells[0], None, with_scorer=True) == "b86f4eebf59ca100"
