"""Reading and writing files, and saying what went wrong."""

import json
import os
import stat
from pathlib import Path

import pytest

from mcpwatch.files import write_atomically
from tests.support.runs import recording
from tests.support.workloads import HAND_SERVER

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@posix
def test_a_new_file_obeys_the_umask(mcpwatch):
    mcpwatch("snapshot", recording("runs"), "-o", "s.toml", umask=0o077)
    assert stat.S_IMODE(os.stat("s.toml").st_mode) == 0o600


@pytest.mark.skipif(os.name != "posix" or os.getuid() != 0, reason="only root can write another user's file")
def test_a_replaced_file_keeps_its_owner():
    (path := Path("config")).touch(0o640)
    os.chown(path, 1234, 5678)
    write_atomically(path, b"new")
    assert (path.stat().st_uid, path.stat().st_gid, path.read_bytes()) == (1234, 5678, b"new")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("a=" + "[" * 5000, "nested too deeply"), ("a=" + "9" * 5000, "not valid TOML")],
    ids=["deep", "long"],
)
def test_absurd_toml_gets_a_message(mcpwatch, text, cause):
    Path("s.toml").write_text(text)
    assert cause in mcpwatch("compare", "s.toml", status=2).stderr


@pytest.mark.parametrize(
    ("command", "name", "text"),
    [
        (["run"], "x.toml", "# pasted\nruns =\xa04"),
        (["wrap", "--config"], "x.toml", '[mcp_servers.a]\ncommand\xa0= "a"'),
        (["wrap", "--config"], "x.json", '{\n\xa0\xa0"mcpServers": {}}'),
    ],
)
def test_a_no_break_space_is_named_as_the_cause(mcpwatch, command, name, text):
    Path(name).write_text(text, encoding="utf-8")
    message = mcpwatch(*command, name, status=2).stderr
    assert "line 2" in message and "holds a no-break space" in message


def test_an_unknown_users_home_gets_a_message(mcpwatch):
    assert "Cannot read" in mcpwatch("wrap", "--config", "~no-such-user/mcp.json", status=2).stderr


@posix
def test_a_label_that_is_not_text_gets_a_message(mcpwatch):
    rerun = ["rerun", recording("runs"), "--arm", "a\udcff", "--json", "--", *HAND_SERVER]
    assert "not valid UTF-8" in mcpwatch(*rerun, status=2).stderr


def test_an_error_never_sends_a_files_escapes_to_the_terminal(mcpwatch):
    Path("x.toml").write_text('"\\u001b]0;title\\u0007" = 1')
    assert "\x1b" not in mcpwatch("run", "x.toml", status=2).stderr


def test_output_that_is_not_utf_8_is_still_written(mcpwatch, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "?t?" in mcpwatch("report", recording("runs", arm="été")).stdout


def test_an_empty_failure_pattern_fails_no_call(mcpwatch, data):
    data.mkdir()
    (data / "config.toml").write_text('[tools.query]\nfailure = ""')
    (session,) = json.loads(mcpwatch("report", recording("runs"), "--json").stdout)["sessions"]
    assert session["calls"][0]["outcome"] == "ok"
