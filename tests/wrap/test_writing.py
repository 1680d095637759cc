"""No write to a config is lost, and the file stays the kind of file that it was."""

import os
import subprocess
from pathlib import Path

import pytest

from mcpwatch.wrap.config_file import read_config
from mcpwatch.wrap.planning import WrapRequest, plan_wrap
from tests.support.command import MCPWATCH
from tests.support.configs import LOCAL, wrapped_names, write

NAMES = list("abcdef")


@pytest.fixture
def config(tmp_path):
    return write(tmp_path / ".mcp.json", {"mcpServers": dict.fromkeys(NAMES, LOCAL)})


def test_wraps_at_the_same_moment_are_all_applied(mcpwatch, config):
    original = config.read_bytes()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    wraps = [subprocess.Popen([MCPWATCH, "wrap", "--server", name], **pipes) for name in [*NAMES, "a"]]
    for wrap in wraps:
        shown = b""
        while b"[y/N]" not in shown and (more := wrap.stdout.read(4096)):
            shown += more
    for wrap in wraps:
        wrap.stdin.write(b"y\n")
    for wrap in wraps:
        wrap.communicate()
    assert {wrap.returncode for wrap in wraps} == {0}
    assert wrapped_names(config) == NAMES
    mcpwatch("unwrap", "--yes")
    assert config.read_bytes() == original


def test_a_clients_write_during_a_slow_fsync_is_kept(config, data, monkeypatch):
    fsync = os.fsync

    def let_the_client_write(descriptor):
        if list(config.parent.glob(".mcpwatch-*")) and "starts" not in config.read_text():
            write(config, {"starts": 2, "mcpServers": dict.fromkeys(NAMES, LOCAL)})
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", let_the_client_write)
    plan_wrap(read_config(config), WrapRequest(Path(MCPWATCH), data, None, (), is_file_named=True)).apply()
    assert read_config(config).data["starts"] == 2
    assert wrapped_names(config) == NAMES
    assert not list(config.parent.glob(".mcpwatch-*"))


def test_a_read_only_config_is_never_changed(mcpwatch, config):
    config.chmod(0o444)
    assert "the file is read-only" in mcpwatch("wrap", "--yes", "--config", config).stdout
    assert wrapped_names(config) == []
    config.chmod(0o644)
    mcpwatch("wrap", "--yes")
    config.chmod(0o444)
    assert "is read-only" in mcpwatch("unwrap", "--yes", status=2).stderr
    assert wrapped_names(config) == NAMES


def test_a_hard_link_is_never_broken(mcpwatch, config, tmp_path):
    original, link = config.read_bytes(), tmp_path / "link.json"
    link.hardlink_to(config)
    assert "the file has hard links" in mcpwatch("wrap", "--yes").stdout
    assert config.read_bytes() == original
    link.unlink()
    mcpwatch("wrap", "--yes")
    link.hardlink_to(config)
    mcpwatch("unwrap", "--yes")
    assert link.samefile(config) and config.read_bytes() == original
