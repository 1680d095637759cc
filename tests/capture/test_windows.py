"""What differs on Windows: batch files, Job Objects, code pages, wildcards and open files."""

import json
import os
import shutil
import subprocess
import sys
import threading
from subprocess import PIPE

import psutil
import pytest

from mcpwatch import command_lines
from mcpwatch.cli.main import with_files_expanded
from mcpwatch.files import write_atomically
from mcpwatch.recording.reader import Tail
from tests.support.command import MCPWATCH
from tests.support.records import eventually, written
from tests.support.systems import not_under_wine
from tests.support.traffic import Traffic

windows = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")
SHOW = "import json, sys; print(json.dumps(sys.argv[1:]))"
AWKWARD = ["db?a=1&b=2", "pkg@^1.2", "pkg@>=1.2", "a|b", "", "two words", "C:\\a b\\", "(x)", "a!b!", "é"]
PERCENT_SIGNS = pytest.param(
    ["%PATH%", "a%20b%20c", "5%"], marks=not_under_wine("expands what is in %* a second time")
)
NPM_SHIM = """@ECHO off
GOTO start
:find_dp0
SET dp0=%~dp0
EXIT /b
:start
SETLOCAL
CALL :find_dp0

IF EXIST "%dp0%\\node.exe" (
  SET "_prog=%dp0%\\node.exe"
) ELSE (
  SET "_prog=node"
  SET PATHEXT=%PATHEXT:;.JS;=;%
)

endLocal & goto #_undefined_# 2>NUL || title %COMSPEC% & "%_prog%"  "%dp0%\\lib\\agent.js" %*
"""


@pytest.mark.parametrize(
    ("argument", "written_as"),
    [
        ("plain", "plain"),
        ("db?a=1&b=2", '"db?a=1&b=2"'),
        ("pkg@^1.2", '"pkg@^1.2"'),
        ("pkg@>=1.2", '"pkg@>=1.2"'),
        ("", '""'),
        ("C:\\a b\\", '"C:\\a b\\\\"'),
        ('{"a":"b&c"}', '"{""a"":""b&c""}"'),
        ('a\\"b', '"a\\\\""b"'),
        ("%PATH%", '"%%cd:~,%PATH%%cd:~,%"'),
    ],
)
def test_how_an_argument_is_written_for_a_batch_file(argument, written_as, tmp_path):
    (tmp_path / "npx").touch()  # for Git Bash; Windows cannot run it
    (tmp_path / "npx.cmd").touch()
    line = command_lines.windows_command_line([str(tmp_path / "npx"), argument])
    assert " /d /e:on /v:off /s /c " in line
    assert line.replace('npx.cmd"', "npx.cmd").endswith(f'npx.cmd {written_as}"')


def test_a_batch_file_is_not_given_half_of_an_argument(tmp_path):
    (tmp_path / "agent.bat").touch()
    with pytest.raises(OSError, match="several lines"):
        command_lines.windows_command_line(["agent", "one\ntwo"])


def test_a_program_that_npm_installed_is_started_without_its_batch_file(tmp_path):
    (tmp_path / "agent.cmd").write_text(NPM_SHIM, newline="\r\n")
    (tmp_path / "node.exe").touch()
    expected = subprocess.list2cmdline([tmp_path / "node.exe", tmp_path / "lib/agent.js", "one\ntwo & three"])
    assert command_lines.windows_command_line(["agent", "one\ntwo & three"]) == expected


def test_backslashes_in_a_command_are_kept_on_windows(monkeypatch):
    monkeypatch.setattr(command_lines, "IS_WINDOWS", True)
    words = ["C:\\Program Files\\py.exe", "C:\\new\\s.py", "#1"]
    assert command_lines.split_command('"C:\\Program Files\\py.exe" C:\\new\\s.py #1') == words
    assert command_lines.join_command(words) == '"C:\\Program Files\\py.exe" C:\\new\\s.py "#1"'


def test_a_command_that_is_shown_on_windows_can_be_typed_back(monkeypatch):
    monkeypatch.setattr(command_lines, "IS_WINDOWS", True)
    words = [*AWKWARD, '{"a": ""}', 'a\\"b', "it's", "\\\\host\\a b"]
    assert command_lines.split_command(command_lines.join_command(words)) == words
    assert command_lines.split_command(r"""'a b' --x="say \"hi\"" """) == ["a b", '--x=say "hi"']
    with pytest.raises(ValueError, match="No closing"):
        command_lines.split_command('python "open')


def test_wildcards_are_expanded_in_our_arguments_and_not_in_a_servers(tmp_path, home):
    (tmp_path / "a.txt").touch()
    expanded = with_files_expanded(["rerun", "*.txt", "~", "*.no", "--", "server", "*.txt", "~"])
    assert expanded == ["rerun", "a.txt", str(home), "*.no", "--", "server", "*.txt", "~"]
    assert with_files_expanded(["probe", "server", "*.txt"]) == ["probe", "server", "*.txt"]


def test_a_probed_server_gets_its_arguments_as_typed(mcpwatch, tmp_path):
    (tmp_path / "a.txt").touch()
    script = "import sys; sys.exit(' '.join(sys.argv[1:]))"
    done = mcpwatch("probe", "--", sys.executable, "-c", script, "*.txt", "~", "%TEMP%", status=2)
    assert "*.txt ~ %TEMP%" in done.stderr


@windows
@pytest.mark.parametrize("arguments", [AWKWARD, ['{"a": "b&c"}', 'say "hi'], PERCENT_SIGNS])
def test_a_batch_file_gets_its_arguments_intact(arguments, mcpwatch, tmp_path):
    (tmp_path / "show.py").write_text(SHOW)
    (tmp_path / "my server.cmd").write_text(f'@"{sys.executable}" show.py %*\n')
    assert json.loads(mcpwatch("tee", "--", "my server", *arguments).stdout) == arguments


@windows
@pytest.mark.skipif(not shutil.which("npx"), reason="needs Node")
def test_npx_gets_its_arguments_intact(mcpwatch, tmp_path, monkeypatch):
    show = "if (/npx-cli/.test(process.argv[1])) { console.log(JSON.stringify(process.argv.slice(2))); process.exit() }"
    (tmp_path / "show.js").write_text(show)
    monkeypatch.setenv("NODE_OPTIONS", "--require ./show.js")
    monkeypatch.setenv("npm_config_offline", "true")
    assert json.loads(mcpwatch("tee", "--", "npx", *AWKWARD).stdout.splitlines()[-1]) == AWKWARD


@windows
@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_an_agent_that_npm_installed_gets_a_long_prompt_of_several_lines(tmp_path):
    (tmp_path / "agent.cmd").write_text(NPM_SHIM)
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/agent.js").write_text("console.log(JSON.stringify(process.argv.slice(2)))")
    prompt = 'Say "100%" & stop.\n' * 500
    command = [sys.executable, "-m", "mcpwatch.experiment.supervisor", "agent", prompt]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE) as supervisor:
        assert json.loads(supervisor.stdout.read()) == [prompt]


SLEEPER = "import os, time; print(os.getpid(), flush=True); time.sleep(120)"
PARENT = f"import subprocess, sys; subprocess.Popen([sys.executable, '-c', {SLEEPER!r}], stdout=1); "


@windows
@pytest.mark.parametrize("through", [["mcpwatch", "tee", "--"], ["mcpwatch.experiment.supervisor"]])
def test_a_kill_ends_the_children_of_the_child(through):
    command = [sys.executable, "-m", *through, sys.executable, "-c", PARENT + "import time; time.sleep(120)"]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE) as process:
        grandchild = int(process.stdout.readline())
        assert psutil.pid_exists(grandchild)
        process.kill()
        eventually(lambda: not psutil.pid_exists(grandchild))


def test_what_a_server_leaves_running_outlives_the_tee():
    command = [MCPWATCH, "tee", "--", sys.executable, "-c", PARENT + "input(); sys.exit(3)"]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE) as tee:
        leftover = int(tee.stdout.readline())
        tee.communicate(b"\n")
    assert psutil.pid_exists(leftover)
    os.kill(leftover, 9)


def test_a_file_is_replaced_although_another_program_is_reading_it(tmp_path):
    (path := tmp_path / "labels").write_text("old")
    with path.open() as reader:
        threading.Timer(0.2, reader.close).start()
        write_atomically(path, b"new")
    assert path.read_text() == "new"


def test_redirected_output_is_utf_8(data, tmp_path):
    path = Traffic().call("größe✓", {}).save(data)
    with open(tmp_path / "out.txt", "wb") as out:
        subprocess.run([MCPWATCH, "report", path], stdout=out, check=True)
    assert "größe✓".encode() in (tmp_path / "out.txt").read_bytes()


@pytest.mark.parametrize("change", [os.unlink, lambda path: path.rename("moved")], ids=["delete", "move"])
def test_a_file_that_is_followed_and_written_can_be_deleted_or_moved(change, data):
    echo = "while line := input(): print(line, flush=True)"
    command = [MCPWATCH, "tee", "--", sys.executable, "-c", echo]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True) as tee:
        print("one", file=tee.stdin, flush=True)
        assert tee.stdout.readline() == "one\n"
        tail = Tail(written(data).path)
        tail.read(1 << 20)
        change(tail.path)
        assert tee.communicate("two\n\n")[0] == "two\n"
    assert any(b"two" in line for line in tail.read(1 << 20)[1])
    tail.close()
