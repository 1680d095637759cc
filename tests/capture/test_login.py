"""OAuth sign-ins, through the installed command."""

import os
import shlex
import socket
import stat
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from mcpwatch.capture.oauth import has_login
from tests.support.loopback import ECHO, HANDSHAKE, response
from tests.support.records import all_written


@pytest.fixture(autouse=True)
def browser(tmp_path, monkeypatch):
    browser = tmp_path / "browser"
    browser.write_text("import sys, urllib.request\nurllib.request.urlopen(sys.argv[1])")
    monkeypatch.setenv("BROWSER", shlex.join([sys.executable, str(browser), "%s"]))


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post", "none"])
def test_login_refresh_and_forget(method, remote, mcpwatch, exchange, data, monkeypatch):
    url = f"{remote}/private"
    httpx2.post(f"{remote}/demand?method={method}")

    def call():
        return exchange(["--url", url], ECHO)[1]

    assert "mcpwatch login" in call()["error"]["message"]
    assert not has_login(data, url)
    assert "Signed in" in mcpwatch("login", url).stdout
    assert has_login(data, url)
    assert "result" in call()
    httpx2.post(f"{remote}/expire")
    with ThreadPoolExecutor() as pool:  # a refresh token works once, so the bridges must take turns
        assert all("result" in reply for reply in pool.map(lambda _: call(), range(3)))
    httpx2.post(f"{remote}/expire")
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPROFILEIMPORTTIME", "1")
        done = mcpwatch("tee", "--url", url, input=HANDSHAKE[0].decode())
    assert '"result"' in done.stdout and "mcp.client" not in done.stderr  # too slow for a client to wait
    if os.name == "posix":
        assert {stat.S_IMODE(path.stat().st_mode) for path in data.rglob("*")} == {0o600, 0o700}
    assert not any(b"hunter2" in recording.raw for recording in all_written(data))
    httpx2.post(f"{remote}/revoke")
    assert "no longer works" in call()["error"]["message"]
    assert "Revoked" in mcpwatch("login", url, "--forget").stdout
    assert not list(data.glob("logins/*"))


def test_login_to_a_server_without_oauth_says_so(mcpwatch, scripted, data):
    url = scripted(lambda _: response(status=404)).url
    assert "Cannot sign in" in mcpwatch("login", url, status=2).stderr
    assert not has_login(data, url)


def last_authorization(remote):
    return httpx2.get(f"{remote}/last_authorization").json()


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post", "none"])
def test_a_registered_client_signs_in_refreshes_and_steps_up(method, remote, mcpwatch, exchange, monkeypatch):
    url = f"{remote}/private"
    httpx2.post(f"{remote}/demand?method={method}&registration=closed")
    monkeypatch.setenv("SECRET", "hunter2")
    options = ["--client-id", "client", "--scope", "read list"]
    if method != "none":
        options += ["--client-secret-env", "SECRET"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    mcpwatch("login", url, *options, "--port", port)
    redirect = f"http://localhost:{port}/callback"
    assert {"redirect_uri": redirect, "scope": "read list"}.items() <= last_authorization(remote).items()
    monkeypatch.delenv("SECRET")
    httpx2.post(f"{remote}/expire")
    assert "result" in exchange(["--url", url], ECHO)[1]

    httpx2.post(f"{remote}/demand?method={method}&registration=closed&tools/call=write")
    refusal = exchange(["--url", url], ECHO)[1]["error"]["message"]
    assert "scope write" in refusal and "mcpwatch login" in refusal
    mcpwatch("login", url)
    assert {"redirect_uri": redirect, "scope": "read list write"}.items() <= last_authorization(
        remote
    ).items()
    assert "result" in exchange(["--url", url], ECHO)[1]


def test_login_says_when_it_needs_a_client_id_or_another_port(remote, mcpwatch):
    url = f"{remote}/private"
    httpx2.post(f"{remote}/demand?method=none&registration=closed")
    advice = mcpwatch("login", url, status=2).stderr
    assert "--client-id" in advice and "ServerSettings" not in advice
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refusal = mcpwatch("login", url, "--client-id", "client", "--port", port, status=2).stderr
    assert f"port {port} is in use" in refusal


def test_login_steps_up_at_once_if_its_first_token_is_too_weak(remote, mcpwatch):
    httpx2.post(f"{remote}/demand?method=none&ping=admin")
    assert "Scopes: read admin" in mcpwatch("login", f"{remote}/private", "--scope", "read").stdout


def test_a_secret_given_in_place_of_its_variable_is_not_echoed(mcpwatch, remote):
    done = mcpwatch("login", remote, "--client-id", "a", "--client-secret-env", "hunter2", status=2)
    assert "name of a variable" in done.stderr and "hunter2" not in done.stderr
