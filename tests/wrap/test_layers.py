"""Codex and opencode merge entries of one name, so a tee in one layer can break another."""

import re

import pytest

from mcpwatch.command_lines import split_command
from tests.support.configs import LOCAL, URL, wrapped_names, write, write_codex

REMOTE = {"url": URL}
OTHER_LAYERS = {
    "project": ".codex/config.toml",
    "listed project": "other/.codex/config.toml",
    "profile": "home/.codex/fast.config.toml",
    "system": "system/etc/codex/config.toml",
    "managed": "system/etc/codex/managed_config.toml",
}


@pytest.fixture
def user_config(home, tmp_path):
    trusted = {str(tmp_path / "other"): {"trust_level": "trusted"}}
    return lambda servers: write_codex(home / ".codex/config.toml", servers, projects=trusted)


@pytest.mark.parametrize("place", OTHER_LAYERS)
def test_only_what_survives_the_merge_is_wrapped(mcpwatch, user_config, tmp_path, place):
    pairs = {
        "two-urls": (REMOTE, REMOTE),
        "headers": (REMOTE, {"http_headers": {"X-Team": "blue"}}),
        "args": ({"command": "npx"}, {"args": ["."]}),
        "whole": (LOCAL, {"command": "uvx", "args": ["other"]}),
        "timeout": (REMOTE, {"startup_timeout_sec": 30}),
        "env": (LOCAL, {"env": {"A": "b"}}),
    }
    path = user_config({name: own for name, (own, _) in pairs.items()})
    write_codex(tmp_path / OTHER_LAYERS[place], {name: other for name, (_, other) in pairs.items()})
    assert "Codex merges it with the entry in" in mcpwatch("wrap", "--yes").stdout
    assert wrapped_names(path) == ["whole", "timeout", "env"]
    assert "No problems." in mcpwatch("doctor").stdout


def test_a_command_that_inherits_its_arguments_is_left(mcpwatch, user_config, tmp_path):
    user = user_config({"a": LOCAL})
    project = write_codex(tmp_path / ".codex/config.toml", {"a": {"command": "bunx"}})
    mcpwatch("wrap", "--yes", "--server", "a")
    assert wrapped_names(user) == wrapped_names(project) == []


@pytest.mark.parametrize(
    "place",
    [
        "opencode.json",
        ".opencode/opencode.jsonc",
        "home/.opencode/opencode.json",
        "system/etc/opencode/opencode.json",
    ],
)
def test_opencode_merges_too(mcpwatch, home, tmp_path, place):
    remote, local = {"type": "remote", "url": URL}, {"type": "local", "command": ["npx"]}
    user = write(home / ".config/opencode/opencode.json", {"mcp": {"r": remote, "l": local, "off": local}})
    write(tmp_path / place, {"mcp": {"r": remote, "l": local, "off": {"enabled": False}}})
    assert "off: it is disabled" in mcpwatch("wrap", "--yes").stdout
    assert wrapped_names(user) == ["l"]


@pytest.mark.parametrize(("own", "later"), [(REMOTE, REMOTE), (LOCAL, {"args": ["."]})])
def test_doctor_finds_a_layer_added_later_and_its_fix_works(mcpwatch, user_config, tmp_path, own, later):
    path = user_config({"a": own, "b": LOCAL})
    mcpwatch("wrap", "--yes")
    write_codex(tmp_path / ".codex/config.toml", {"a": later})
    assert "a: it is wrapped, but Codex merges it" in mcpwatch("wrap", "--yes").stdout
    shown = mcpwatch("doctor", status=1).stdout
    mcpwatch(*split_command(re.search(r"Fix: Run `mcpwatch (.*)`", shown)[1]), "--yes")
    assert wrapped_names(path) == ["b"]
    mcpwatch("doctor")
