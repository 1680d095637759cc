"""`run` changes nothing of the user's, and nothing that it measured."""

import base64
import json
import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from mcpwatch.experiment.secret_replacements import stand_in
from mcpwatch.tokens.bpe import bpe
from tests.experiment.test_run import EXAMPLES, RESULTS, experiment, listed, python, record
from tests.support.systems import IS_WINDOWS

GIT = "git -c user.name=test -c user.email=test@example.com -c protocol.file.allow=always"
COMMIT = f"echo agent >new; git add -A; {GIT} commit -qm agent"
COMMITTED = 'test "$(git log -2 --format=%s | xargs)" = "agent first" && test -z "$(git status -s)"'


def shell(script):
    subprocess.run(["sh", "-ec", re.sub(r"(?<!\.)git ", f"{GIT} ", script)], check=True, capture_output=True)


def in_shell(script):
    return f"subprocess.run(['sh', '-c', {script!r}])"


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def repository():
    if IS_WINDOWS or not shutil.which("git"):
        pytest.skip("needs git and a POSIX shell")
    shutil.copytree(EXAMPLES / "scripted/warehouse", "mine/repo")
    shell("cd mine/repo; git init; git add .; git commit -m first")


@pytest.mark.parametrize(
    "setup",
    [
        "git -C repo worktree add ../fixture",
        "git clone --bare repo bare; git -C bare worktree add ../fixture",
        "git init top; git -C top submodule add ../repo sub; ln -s top/sub fixture",
        "git clone --separate-git-dir store repo fixture",
        "git clone repo fixture",
        "mkdir fixture; cp repo/stock.csv fixture; ln -s ../repo/.git fixture/.git",
        'mv repo fixture; git -C fixture config core.worktree "$PWD/fixture"',
        "mv repo fixture; git -C fixture worktree add ../other",
    ],
)
def test_an_agents_git_commands_stay_in_its_workspace(invoke, repository, setup):
    shell(f"cd mine; {setup}")
    before = contents("mine")
    agent = (
        f"{COMMIT}; git push origin HEAD:refs/heads/agent; git worktree repair; git worktree remove -f other"
    )
    invoke("run", experiment(in_shell(agent), task='fixture = "mine/fixture"', scorer=COMMITTED), "--yes")
    assert listed()[0]["verdict"] == "pass"
    assert contents("mine") == before


def test_so_do_those_in_a_submodule_inside_a_worktree(invoke, repository):
    shell(
        "cd mine; git clone repo top; cd top; git submodule add ../repo sub; git commit -m sub;"
        "git worktree add ../fixture; git -C ../fixture submodule update --init"
    )
    before = contents("mine")
    scorer = f"git status -s | grep -q 'M sub' && cd sub && {COMMITTED}"
    invoke(
        "run",
        experiment(in_shell(f"cd sub; {COMMIT}"), task='fixture = "mine/fixture"', scorer=scorer),
        "--yes",
    )
    assert listed()[0]["verdict"] == "pass"
    assert contents("mine") == before


@pytest.mark.parametrize("task", ["", 'fixture = "mine/repo"', 'fixture = "mine/repo"\ncommit = "HEAD"'])
def test_gits_variables_and_a_repository_above_lead_nowhere(mcpwatch, repository, monkeypatch, task):
    repo, before = Path("mine/repo").absolute(), contents("mine/repo/.git")
    for name, path in {
        "DIR": "",
        "COMMON_DIR": "",
        "INDEX_FILE": "index",
        "OBJECT_DIRECTORY": "objects",
    }.items():
        monkeypatch.setenv(f"GIT_{name}", str(repo / ".git" / path))
    if not task:
        monkeypatch.setenv("TMPDIR", str(repo))
    mcpwatch("run", experiment(in_shell(COMMIT), task=task, scorer=f"{GIT} tag scored; true"), "--yes")
    assert contents("mine/repo/.git") == before


@pytest.mark.parametrize("commit", ["", 'commit = "HEAD"'])
def test_writes_through_links_reach_only_copies(invoke, repository, commit):
    shell(
        'cd mine; mkdir shared; echo old >shared/a; echo old >env; ln -s "$PWD/repo" shared/back; cd repo;'
        'echo old >own; ln -s own near; ln -s "$PWD/own" far; ln -s ../env env; ln -s "$PWD/../shared" shared;'
        'ln -s "$PWD/../absent" dangling; git add .; git commit -m links'
    )
    before = contents("mine")
    agent = "for f in near far env shared/a shared/b shared/back/own dangling; do echo new >>$f; done"
    scorer = 'test "$(cat own env shared/a | xargs)" = "old new new new old new old new"'
    invoke(
        "run", experiment(in_shell(agent), task=f'fixture = "mine/repo"\n{commit}', scorer=scorer), "--yes"
    )
    assert listed()[0]["verdict"] == "pass"
    assert contents("mine") == before


def test_a_link_to_a_folder_above_the_fixture_is_refused(invoke, repository):
    os.symlink("..", "mine/repo/up")
    output = invoke("run", experiment(task='fixture = "mine/repo"'), "--yes", status=2).output
    assert "holds the fixture itself" in output


def test_what_is_typed_into_the_list_survives_a_resume(invoke):
    invoke("run", experiment(runs=2, scorer="exit 125"), "--yes")
    (RESULTS / "runs.csv").write_bytes(
        b"\xef\xbb\xbfPath;Arm;Task;Run;Verdict;why\r\na\\t\\run-1;a;t;1;Fail;wrong sum\r\na/t/run-2;a;t;2;pass\r\n"
    )
    for runs in (3, 1, 3):  # also while a cell is out of the experiment
        invoke("run", experiment(runs=runs, scorer="exit 125"), "--yes")
    assert [(row["verdict"], row["why"]) for row in listed()] == [
        ("Fail", "wrong sum"),
        ("pass", ""),
        ("", ""),
    ]
    shutil.rmtree(RESULTS / "a/t/run-1")
    invoke("run", "x.toml", "--yes")
    assert listed()[0]["verdict"] == ""  # it was about the run that was deleted


def test_a_list_that_cannot_be_read_is_not_overwritten(invoke):
    invoke("run", experiment(), "--yes")
    (RESULTS / "runs.csv").write_bytes(typed := (RESULTS / "runs.csv").read_text().encode("utf-16"))
    assert "Correct it" in invoke("run", experiment(runs=2), "--yes", status=2).output
    assert (RESULTS / "runs.csv").read_bytes() == typed


AGENT = """
import json, subprocess, sys
(server,) = json.load(open(sys.argv[1]))["mcpServers"].values()
text = open(sys.argv[2], encoding="utf-8").read()
pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
with subprocess.Popen([server["command"], *server["args"]], **pipes) as tee:
    params = {"name": "postgres_query", "arguments": {"text": text}}
    print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}), file=tee.stdin, flush=True)
    tee.stdout.readline()
sys.stdout.buffer.write(text.encode())
"""
SERVER = """
import json, sys
for line in sys.stdin:
    content = [{"type": "text", "text": json.loads(line)["params"]["arguments"]["text"]}]
    print(json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"content": content}}), flush=True)
"""


@pytest.mark.parametrize(
    "secret", ["postgres", "pw1", "swordfish", "sk-Zq7hunter2Xv-a1B2c3D4e5F6", 'Zq7"é/\\hunter2']
)
def test_a_credential_is_removed_and_no_figure_or_name_changes(invoke, monkeypatch, secret):
    Path("agent.py").write_text(AGENT)
    Path("postgres.py").write_text(SERVER)
    said = f"postgres is up\nPOSTGRES_PASSWORD={secret}\npostgres://postgres:{secret}@db\n"
    Path("said").write_text(said + (f"use {secret}.\n" * 20 if len(secret) > 8 else ""), encoding="utf-8")
    same = "answer, said = (open(path, 'rb').read().split() for path in sys.argv[1:]); assert answer == said"
    scorer = python(same, "{answer}", "{here}/said")
    Path("x.toml").write_text(
        'runs = 1\n[agent]\ncommand = "{python} {here}/agent.py {mcp_config} {here}/said"\n'
        '[arms.postgres]\nservers.postgres.command = "{python} {here}/postgres.py"\n'
        f'[tasks.t]\nprompt = "go"\nscorer = {json.dumps(scorer)}\n'
    )

    def figures(folder):
        invoke("run", "x.toml", "--yes", "-o", folder)
        (session,) = json.loads(invoke("report", folder, "--json").stdout)["sessions"]
        (call,) = session["calls"]
        keys = ("server", "tool", "outcome", "argument_tokens", "result_tokens")
        return [call[key] for key in keys], session["labels"]["arm"], session["labels"]["verdict"]

    expected = figures("without")
    monkeypatch.setenv("POSTGRES_PASSWORD", secret)
    assert figures(RESULTS) == expected
    assert expected[0][:2] == ["postgres", "postgres_query"] and expected[2] == "pass"
    assert "note" not in record("postgres/t/run-1")
    kept = b"".join(contents(RESULTS).values()).decode()
    assert "postgres is up" in kept and "postgres.py" in kept
    assert not any(each in kept for each in ("hunter2", "swordfish", f"={secret}", f":{secret}@"))


@pytest.mark.parametrize("size", [9, 30, 1500])
def test_a_stand_in_has_the_secrets_size(size):
    def count(texts):
        return bpe("o200k_base").submit(texts).result()

    secret = base64.urlsafe_b64encode(random.Random(size).randbytes(size)).decode()
    contexts = [("Bearer ", "\n"), ("KEY=", " and"), ('{"key":"', '"}')]
    made = stand_in(secret, contexts, count, 0)
    assert len(made) == len(secret) and made != secret
    assert count([a + made + b for a, b in contexts]) == count([a + secret + b for a, b in contexts])
