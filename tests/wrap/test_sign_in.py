"""wrap never takes a remote server's sign-in away."""

from pathlib import Path

import pytest

from mcpwatch.wrap.config_file import read_config
from mcpwatch.wrap.planning import WrapRequest, plan_wrap
from tests.support.configs import URL, answering, entries, wrapped_names, write

OPEN = {"/mcp": (200, {})}
ASKS_AT_ONCE = {"/mcp": (401, {})}
ASKS_LATER = OPEN | {"/.well-known/oauth-protected-resource/mcp": (200, {"authorization_servers": []})}


def configure(folder, **entry):
    return write(folder / ".mcp.json", {"mcpServers": {"r": {"type": "http", **entry}}})


def plan(path, *names):
    request = WrapRequest(Path("/opt/bin/mcpwatch"), path.parent / "data", None, names, is_file_named=True)
    return plan_wrap(read_config(path), request)


@pytest.mark.parametrize(
    ("replies", "is_wrapped"), [(OPEN, True), (ASKS_AT_ONCE, False), (ASKS_LATER, False)]
)
def test_a_server_with_no_credentials_is_asked(mcpwatch, tmp_path, replies, is_wrapped):
    with answering(replies) as (url, requests):
        path = configure(tmp_path, url=url, headers={"X-Team": "blue"})
        shown = mcpwatch("wrap", "--yes", "--server", "r").stdout
    assert bool(wrapped_names(path)) == is_wrapped
    assert (f"mcpwatch login {url}" in shown) != is_wrapped
    assert "blue" not in str(requests)


def test_a_server_with_its_own_credentials_is_tried_without_them(tmp_path):
    with answering(ASKS_AT_ONCE) as (url, requests):
        assert plan(configure(tmp_path, url=url, headers={"X-Api-Key": "hunter2"})).changes
    assert requests and "hunter2" not in str(requests)


def test_a_login_lets_an_oauth_server_be_wrapped(tmp_path, monkeypatch):
    path = configure(tmp_path, url=URL, oauth={"clientId": "c"})
    assert "signs in with OAuth" in plan(path).left_alone[0][1]
    monkeypatch.setattr("mcpwatch.wrap.remote_checks.has_login", lambda folder, url: url == URL)
    assert plan(path).changes


def test_computed_headers_are_never_wrapped(tmp_path):
    assert (
        "`headersHelper`"
        in plan(configure(tmp_path, url=URL, headersHelper="token.sh"), "r").left_alone[0][1]
    )


def test_a_distant_server_that_does_not_answer_is_wrapped_only_when_named(tmp_path, monkeypatch):
    monkeypatch.setattr("mcpwatch.wrap.trial.LOOPBACK_HOSTS", ())
    path = configure(tmp_path, url=URL)
    assert "did not answer" in plan(path).left_alone[0][1]
    assert plan(path, "r").changes


def test_a_variable_in_a_url_is_not_sent_and_not_put_on_the_command_line(mcpwatch, tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    with answering(OPEN) as (url, requests):
        path = configure(tmp_path, url=url + "/${SECRET}")
        assert "wrap it with --server r" in mcpwatch("wrap", "--yes").stdout
        mcpwatch("wrap", "--yes", "--server", "r")
    assert requests and "hunter2" not in str(requests)
    assert entries(path)["r"]["args"][-2:] == ["--url-env", "MCPWATCH_URL"]
    assert entries(path)["r"]["env"] == {"MCPWATCH_URL": url + "/${SECRET}"}


@pytest.mark.parametrize(
    ("name", "entry", "is_sse"),
    [
        (".mcp.json", {"type": "sse", "url": URL}, True),
        (".mcp.json", {"type": "http", "url": URL + "/sse"}, False),
        (".cursor/mcp.json", {"url": URL + "/sse"}, True),
        (".gemini/settings.json", {"httpUrl": URL + "/sse"}, False),
    ],
)
def test_the_old_transport_is_named(tmp_path, name, entry, is_sse):
    ((_, wrapped),) = plan(write(tmp_path / name, {"mcpServers": {"r": entry}})).changes
    assert (wrapped["args"][-2:] == ["--transport", "sse"]) == is_sse


def test_an_optional_codex_header_does_not_become_a_needed_one(tmp_path, monkeypatch):
    path = write(tmp_path / "c.toml", f'[mcp_servers.r]\nurl = "{URL}"\nenv_http_headers.X-Key = "KEY"\n')
    assert "KEY is not set" in plan(path).left_alone[0][1]
    monkeypatch.setenv("KEY", "k")
    assert plan(path).changes[0][1]["env_vars"] == ["KEY"]


def test_a_dry_run_contacts_no_server(mcpwatch, tmp_path):
    with answering(ASKS_AT_ONCE) as (url, requests):
        configure(tmp_path, url=url)
        shown = mcpwatch("wrap", "--dry-run").stdout
    assert not requests
    assert "contacts no server" in shown and '"--url"' in shown
