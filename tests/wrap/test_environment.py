"""Credentials, certificates, proxies and Python variables have the same effect behind the tee."""

import os
import shutil
import subprocess

import pytest

from tests.support.command import MCPWATCH
from tests.support.configs import URL, answering, entries, http, wrapped_names, write, write_codex
from tests.support.loopback import Scripted, dead_url, response, result, self_signed
from tests.support.systems import trusts_a_private_ca


@pytest.fixture
def private(tmp_path):
    """The URL of a server, and the only certificate that vouches for it."""
    certificate = self_signed(tmp_path / "ca.pem")
    with Scripted(lambda _: response(result()), certificate) as server:
        yield server.url, str(certificate)
        server.shutdown()


def test_a_credential_that_claude_code_blanks_is_not_handed_over(mcpwatch, tmp_path):
    servers = {
        "header": http(headers={"X-Key": "k=${ANTHROPIC_API_KEY}"}),
        "query": http(URL + "?key=${npm_token:-none}"),
        "own": http(headers={"X-Key": "${GITHUB_TOKEN}"}),
        "local": {"command": "x", "env": {"KEY": "${ANTHROPIC_API_KEY}"}},
    }
    path = write(tmp_path / ".mcp.json", {"mcpServers": servers})
    shown = mcpwatch("wrap", "--yes", *(f"--server={name}" for name in servers)).stdout
    assert "keeps ANTHROPIC_API_KEY from remote servers" in shown
    assert wrapped_names(path) == ["own", "local"]


def test_copilot_would_take_a_header_value_for_a_variable(mcpwatch, home):
    servers = {"name": http(headers={"X-Team": "HOME"}), "text": http(headers={"X-Team": "blue"})}
    path = write(home / ".copilot/mcp-config.json", {"mcpServers": servers})
    mcpwatch("wrap", "--yes")
    assert wrapped_names(path) == ["text"]


def test_entries_wrapped_by_the_first_release_are_diagnosed_and_unwrapped(mcpwatch, tmp_path, data):
    def tee(name, *words, **env):
        return {"command": MCPWATCH, "args": ["tee", "--name", name, "--dir", str(data), *words], "env": env}

    header = ("--url", URL, "--header-env", "X-Key=MCPWATCH_HEADER_X_KEY")
    servers = {
        "r": {"type": "stdio"} | tee("r", *header, MCPWATCH_HEADER_X_KEY="k=${ANTHROPIC_API_KEY}"),
        "p": tee("p", "--", "x", PYTHONHOME="/usr"),
    }
    path = write(tmp_path / ".mcp.json", {"mcpServers": servers})
    shown = mcpwatch("doctor", status=1).stdout
    assert "keeps ANTHROPIC_API_KEY" in shown and "sets PYTHONHOME" in shown
    mcpwatch("wrap", "--yes")
    assert "sets PYTHONHOME" not in mcpwatch("doctor", status=1).stdout
    mcpwatch("unwrap", "--yes")
    assert entries(path) == {
        "r": http(headers={"X-Key": "k=${ANTHROPIC_API_KEY}"}),
        "p": {"command": "x", "env": {"PYTHONHOME": "/usr"}},
    }


@pytest.mark.skipif(not shutil.which("printenv"), reason="needs printenv")
@pytest.mark.parametrize("variable", ["PYTHONHOME", "PYTHONPATH"])
def test_the_server_gets_python_variables_that_would_stop_the_tee(mcpwatch, tmp_path, data, variable):
    other_python = write(tmp_path / "python/mcpwatch.py", "raise SystemExit(9)").parent
    entry = {"command": "printenv", "args": [variable], "env": {variable: str(other_python)}}
    path = write(tmp_path / ".mcp.json", {"mcpServers": {"a": entry}})
    original = path.read_bytes()
    mcpwatch("wrap", "--yes")
    words = [entries(path)["a"]["command"], *entries(path)["a"]["args"]]
    done = subprocess.run(
        words, input="", capture_output=True, text=True, env=os.environ | entry["env"], cwd=other_python
    )
    assert (done.returncode, done.stdout) == (0, f"{other_python}\n")
    assert list(data.glob("recordings/*"))
    assert "a  wrapped\n" in mcpwatch("doctor").stdout
    mcpwatch("unwrap", "--yes")
    assert path.read_bytes() == original


def test_a_python_variable_in_another_layer_counts(mcpwatch, home, tmp_path):
    path = write_codex(home / ".codex/config.toml", {"a": {"command": "x"}})
    write_codex(tmp_path / ".codex/config.toml", {"a": {"env": {"PYTHONHOME": "/usr"}}})
    mcpwatch("wrap", "--yes")
    assert entries(path)["a"]["args"][:5] == ["-E", "-P", "-m", "mcpwatch", "tee"]


@trusts_a_private_ca
def test_a_private_ca_must_be_one_that_the_client_trusts(mcpwatch, home, private, monkeypatch):
    url, certificate = private
    claude = write(home / ".claude.json", {"mcpServers": {"r": http(url, headers={"X-Key": "k"})}})
    codex = write_codex(home / ".codex/config.toml", {"r": {"url": url}})
    assert "certificate is not trusted" in mcpwatch("wrap", "--yes", "--server", "r").stdout
    assert (wrapped_names(claude), wrapped_names(codex)) == ([], [])
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", certificate)
    mcpwatch("wrap", "--yes")
    assert (wrapped_names(claude), wrapped_names(codex)) == (["r"], [])
    mcpwatch("doctor")
    monkeypatch.delenv("NODE_EXTRA_CA_CERTS")
    assert "The tee cannot reach r" in mcpwatch("doctor", status=1).stdout
    write(home / ".claude/settings.json", {"env": {"NODE_EXTRA_CA_CERTS": certificate}})
    mcpwatch("doctor")


@trusts_a_private_ca
def test_gemini_is_asked_for_the_variables_that_it_strips(mcpwatch, home, private, monkeypatch):
    url, certificate = private
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", certificate)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    path = write(home / ".gemini/settings.json", {"mcpServers": {"r": {"httpUrl": url}}})
    mcpwatch("wrap", "--yes")
    assert entries(path)["r"]["env"] == {"NODE_EXTRA_CA_CERTS": "${NODE_EXTRA_CA_CERTS:-}"}

    monkeypatch.setenv("HTTPS_PROXY", "http://me:hunter2@127.0.0.1:9")
    assert "does not pass HTTPS_PROXY" in mcpwatch("doctor", status=1).stdout
    mcpwatch("wrap", "--yes")
    assert entries(path)["r"]["env"]["HTTPS_PROXY"] == "${HTTPS_PROXY:-}"
    write(path, path.read_text() + "\n")
    mcpwatch("unwrap", "--yes")
    assert entries(path) == {"r": {"httpUrl": url}}


@pytest.mark.parametrize("scheme", ["socks5", "http"])
def test_a_server_behind_a_failing_proxy_is_left_unless_exempt(mcpwatch, tmp_path, monkeypatch, scheme):
    monkeypatch.setenv("ALL_PROXY", dead_url().replace("http", scheme).removesuffix("/mcp"))
    with answering({"/mcp": (200, {})}) as (url, _):
        path = write(tmp_path / ".mcp.json", {"mcpServers": {"r": http(url)}})
        assert "the tee cannot reach it" in mcpwatch("wrap", "--yes", "--server", "r").stdout
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        mcpwatch("wrap", "--yes")
    assert wrapped_names(path) == ["r"]


def test_a_redirect_that_the_bridge_would_refuse(mcpwatch, tmp_path):
    with Scripted(lambda _: response(status=307, location=URL)) as server:
        write(tmp_path / ".mcp.json", {"mcpServers": {"r": http(server.url)}})
        shown = mcpwatch("wrap", "--yes").stdout
        server.shutdown()
    assert "redirects to another origin" in shown
