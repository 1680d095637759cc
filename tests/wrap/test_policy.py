"""What a client allowed stays allowed, and what it blocked stays blocked."""

import pytest

from mcpwatch.wrap.configured import select_servers
from tests.support.configs import LOCAL, URL, http, wrapped_names, write, write_codex

COMMAND = ["npx", "-y", "server"]
CLAUDE_SETTINGS = [
    "home/.claude/settings.json",
    "home/.claude/remote-settings.json",
    ".claude/settings.json",
    ".claude/settings.local.json",
    "other/.claude/settings.json",
    "system/etc/claude-code/managed-settings.json",
    "system/etc/claude-code/managed-settings.d/10-mcp.json",
]


@pytest.fixture
def claude(home, tmp_path):
    servers = {"local": LOCAL, "remote": http(), "plain": {"command": "other"}}
    return write(home / ".claude.json", {"mcpServers": servers, "projects": {str(tmp_path / "other"): {}}})


def started(path):
    return [server.name for server in select_servers(path, None).servers]


@pytest.mark.parametrize("place", CLAUDE_SETTINGS)
def test_a_denied_server_is_not_wrapped_even_by_name(mcpwatch, claude, tmp_path, place):
    write(
        tmp_path / place,
        {"deniedMcpServers": [{"serverUrl": "http://127.0.0.1:9/*"}, {"serverCommand": COMMAND}]},
    )
    shown = mcpwatch("wrap", "--yes", "--server", "local", "--server", "remote", "--server", "plain").stdout
    assert "`deniedMcpServers` in" in shown
    assert wrapped_names(claude) == ["plain"]


@pytest.mark.parametrize(
    ("rules", "allowed", "wrapped"),
    [
        ([], [], []),
        ([{"serverCommand": COMMAND}, {"serverUrl": URL}, {"serverName": "plain"}], ["local", "remote"], []),
        ([{"serverName": "local"}, {"serverName": "remote"}], ["local", "remote"], ["local", "remote"]),
        ([{"serverName": "local"}, {"serverName": "remote"}, {"serverUrl": URL + "2"}], ["local"], ["local"]),
    ],
)
def test_an_allow_list_admits_the_same_servers(mcpwatch, claude, home, rules, allowed, wrapped):
    write(home / ".claude/settings.json", {"allowedMcpServers": rules})
    assert started(claude) == allowed
    mcpwatch("wrap", "--yes")
    assert wrapped_names(claude) == wrapped


def test_an_administrator_can_shut_out_the_users_lists_and_servers(claude, home, tmp_path):
    managed = tmp_path / "system/etc/claude-code"
    write(home / ".claude/settings.json", {"allowedMcpServers": [{"serverName": "local"}]})
    only_plain = {"allowedMcpServers": [{"serverName": "plain"}]}
    write(managed / "managed-settings.json", only_plain)
    assert started(claude) == ["local", "plain"]
    write(managed / "managed-settings.json", only_plain | {"allowManagedMcpServersOnly": True})
    assert started(claude) == ["plain"]
    write(managed / "managed-mcp.json", {"mcpServers": {}})
    assert started(claude) == []


# As Claude Code 2.1.358 judged URLs of these shapes.
@pytest.mark.parametrize(
    ("pattern", "url", "is_denied"),
    [
        ("http://h.test:9/a", "http://h.test:9/a/", True),
        ("http://h.test:9/a", "http://u:p@h.test.:09/b/%2e%2e/a?x=1#f", True),
        ("http://H.TEST:*", "http://h.test:9/a", True),
        ("http://h.test:9", "http://h.test:9/a", True),
        ("http://*.h.test/*", "http://x.y.h.test:9/a", True),
        ("*://h.test:9/*/c", "http://h.test:9/a/b/c", True),
        ("http://h.test:9/a", "http://h.test:9/a/b", False),
        ("http://h.test:9/a", "http://h.test:9/A", False),
        ("http://h.test/*", "http://h.test:9/a", False),
        ("https://h.test:9/*", "http://h.test:9/a", False),
        ("http://*.h.test:9/*", "http://h.test:9/a", False),
    ],
)
def test_url_patterns(home, pattern, url, is_denied):
    path = write(home / ".claude.json", {"mcpServers": {"r": http(url)}})
    write(home / ".claude/settings.json", {"deniedMcpServers": [{"serverUrl": pattern}]})
    assert (started(path) == []) == is_denied


def test_unreadable_rules_are_not_taken_for_none(mcpwatch, claude, home):
    write(home / ".claude/settings.json", '{"deniedMcpServers": [')
    assert "settings.json is not valid JSON" in mcpwatch("wrap", "--yes").stdout
    assert wrapped_names(claude) == []


def test_doctor_finds_rules_added_later(mcpwatch, claude, home):
    mcpwatch("wrap", "--yes")
    rules = {"deniedMcpServers": [{"serverUrl": URL}], "allowedMcpServers": [{"serverCommand": COMMAND}]}
    write(home / ".claude/settings.json", {"deniedMcpServers": rules["deniedMcpServers"]})
    assert "blocks it, and the tee would get around that" in mcpwatch("doctor", status=1).stdout
    write(home / ".claude/settings.json", {"allowedMcpServers": rules["allowedMcpServers"]})
    assert "local in ~/.claude.json should not be wrapped" in mcpwatch("doctor", status=1).stdout


def test_codex_requirements(mcpwatch, home, tmp_path):
    matchers = [{"match": "exact", "value": "-y"}, {"match": "regex", "expression": "s.*r"}]
    identities = {
        "command": {"command": "npx"},
        "args": {"command": {"executable": "npx", "args": matchers}},
        "url": {"url": {"match": "prefix", "value": "http://127."}},
        "wrong": {"command": "uvx"},
    }
    servers = dict.fromkeys([*identities, "unlisted"], LOCAL) | {"url": {"url": URL}}
    path = write_codex(home / ".codex/config.toml", servers)
    requirements = {name: {"identity": identity} for name, identity in identities.items()}
    write_codex(tmp_path / "system/etc/codex/requirements.toml", requirements)
    assert started(path) == ["command", "args", "url"]
    assert "requirements.toml does not list it" in mcpwatch("wrap", "--yes").stdout
    assert wrapped_names(path) == []


def test_geminis_lists_and_switches(mcpwatch, home, tmp_path):
    names = ["on", "Off", "excluded", "unlisted"]
    path = write(home / ".gemini/settings.json", {"mcpServers": dict.fromkeys(names, LOCAL)})
    write(home / ".gemini/mcp-server-enablement.json", {"off": {"enabled": False}})
    write(tmp_path / ".gemini/settings.json", {"mcp": {"allowed": names[:3]}})
    write(tmp_path / "system/etc/gemini-cli/settings.json", {"mcp": {"excluded": ["excluded"]}})
    mcpwatch("wrap", "--yes")
    assert wrapped_names(path) == started(path) == ["on"]


def test_geminis_sandbox(mcpwatch, home):
    write(home / ".gemini/settings.json", {"mcpServers": {"a": LOCAL}, "tools": {"sandbox": "docker"}})
    assert "a: Gemini CLI runs in a sandbox" in mcpwatch("wrap", "--yes").stdout


def test_copilots_lists_also_cover_the_file_that_it_shares_with_claude_code(mcpwatch, home, tmp_path):
    servers = {"mcpServers": {"on": LOCAL, "off": LOCAL, "denied": http()}}
    own, shared = write(home / ".copilot/mcp-config.json", servers), write(tmp_path / ".mcp.json", servers)
    write(home / ".copilot/settings.json", {"disabledMcpServers": ["off"]})
    write(
        tmp_path / "system/etc/github-copilot/managed-settings.json",
        {"deniedMcpServers": [{"serverUrl": URL}]},
    )
    mcpwatch("wrap", "--yes")
    assert wrapped_names(own) == started(own) == ["on"]
    assert wrapped_names(shared) == ["on", "off"]
