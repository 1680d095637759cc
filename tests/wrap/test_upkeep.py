"""doctor, prune and completion."""

import os
import re
import shutil
import subprocess
import sys
import time

import pytest

from mcpwatch.command_lines import split_command
from tests.support.command import MCPWATCH
from tests.support.configs import LOCAL, write


def aged(path, days):
    when = time.time() - days * 86400
    os.utime(path, (when, when))
    return path


def test_doctor_lists_clients_servers_and_the_size(mcpwatch, home, data):
    write(home / ".cursor/mcp.json", {"mcpServers": {"one": LOCAL, "two": LOCAL}})
    mcpwatch("wrap", "--yes", "--server", "one", "--arm", "lean")
    write(data / "recordings/a.mcpwatch", b"x" * 2_500_000)
    shown = mcpwatch("doctor").stdout
    for line in ("Cursor: ", "one  wrapped, arm lean", "two  not wrapped", "2.5 MB, 1 recording, 0 live"):
        assert line in shown
    assert "No config found for Claude Code, Codex" in shown


@pytest.mark.parametrize("script", [None, "#!/gone/python\n"], ids=["command gone", "python gone"])
def test_the_fix_for_a_stale_path_works(mcpwatch, tmp_path, data, script):
    stale = tmp_path / "old/mcpwatch"
    if script:
        write(stale, script).chmod(0o755)
    entry = {"command": str(stale), "args": ["tee", "--name", "a", "--dir", str(data), "--", "npx"]}
    write(tmp_path / ".mcp.json", {"mcpServers": {"a": entry}})
    shown = mcpwatch("doctor", status=1).stdout
    assert "no longer exists" in shown
    mcpwatch(*split_command(re.search(r"Fix: Run `mcpwatch (.*)`", shown)[1]), "--yes")
    assert "No problems." in mcpwatch("doctor").stdout


def test_doctor_gives_each_problem_a_fix(mcpwatch, home, tmp_path, data):
    write(tmp_path / ".mcp.json", {"mcpServers": {"a": {"command": str(tmp_path / "gone")}}})
    mcpwatch("wrap", "--yes", "--dir", tmp_path / "other")
    write(home / ".cursor/mcp.json", "{\n  oops")
    write(data / "config.toml", "theme = ")
    shown = mcpwatch("doctor", status=1).stdout
    for cause in ("where the monitor does not look", "which is missing", "at line 2", "config.toml"):
        assert cause in shown
    assert "4 problems" in shown
    assert shown.count("Fix: ") == 4


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_doctor_notices_an_open_data_folder(mcpwatch, data):
    write(data / "recordings/a.mcpwatch", "x").parent.chmod(0o755)
    data.chmod(0o755)
    assert "chmod 700" in mcpwatch("doctor", status=1).stdout


def test_prune_deletes_only_what_is_old_and_only_after_a_yes(mcpwatch, data):
    old = [aged(write(data / name, "x"), 31) for name in ("recordings/a.b.mcpwatch", "cache/a.sessions")]
    old.append(write(data / "recordings/a.b.labels.json", "{}"))
    others = (
        "config.toml",
        "themes/mine.toml",
        "labels/t.json",
        "backups/c/1.json",
        "recordings/notes.txt",
        "cache/not-ours.db",
    )
    kept = [aged(write(data / name, "# x"), 99) for name in others]
    kept += [aged(write(data / name, "x"), 29) for name in ("recordings/new.mcpwatch", "cache/new.sessions")]

    mcpwatch("prune", "--older-than", "30d", input="n\n")
    assert "--yes" in mcpwatch("prune", "--older-than", "30d", status=2).stderr
    assert "a.b.mcpwatch" in mcpwatch("prune", "--older-than", "30d", "--dry-run", "--yes").stdout
    assert all(path.exists() for path in old)
    assert (
        "Deleted 1 recording and 1 cache file" in mcpwatch("prune", "--older-than", "30d", input="y\n").stdout
    )
    assert {path for path in data.rglob("*") if path.is_file()} == {*kept, data / "history.db"}


def test_prune_spares_a_live_recording(mcpwatch, data):
    server = [sys.executable, "-uc", "print(); input()"]
    with subprocess.Popen(
        [MCPWATCH, "tee", "--", *server], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as tee:
        tee.stdout.readline()
        (recording,) = (data / "recordings").iterdir()
        assert "Keeping 1 old recording" in mcpwatch("prune", "--older-than", "0s", "--yes").stdout
        assert recording.exists()
        tee.communicate(b"\n")
    mcpwatch("prune", "--older-than", "0s", "--yes")
    assert not recording.exists()


@pytest.mark.parametrize("age", ["30", "-1d", "1M"])
def test_prune_never_guesses_an_age(mcpwatch, age):
    assert "such as 30d" in mcpwatch("prune", "--older-than", age, status=2).stderr


@pytest.mark.skipif(os.name != "posix" or not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("unw", ["unwrap"]),
        ("wrap --cl", ["--client"]),
        ("wrap --client claude", ["claude-code", "claude-desktop"]),
    ],
)
def test_bash_completes(typed, offered):
    script = f"""eval "$(mcpwatch completion bash)"
        COMP_WORDS=(mcpwatch {typed}); COMP_CWORD={len(typed.split())}
        _mcpwatch_completion mcpwatch; echo "${{COMPREPLY[@]}}" """
    assert subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout.split() == offered


def test_completion_follows_the_login_shell(mcpwatch, monkeypatch):
    assert "Name your shell" in mcpwatch("completion", status=2).stderr
    monkeypatch.setenv("SHELL", "/bin/zsh")
    assert mcpwatch("completion").stdout.startswith("#compdef mcpwatch")
