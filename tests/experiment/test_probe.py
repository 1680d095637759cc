import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.command import MCPWATCH
from tests.support.configs import answering, http, write, write_codex
from tests.support.loopback import Scripted, dead_url, response, result
from tests.support.records import all_written, written
from tests.support.workloads import HAND_SERVER

STUCK = "import sys; print('stuck', file=sys.stderr, flush=True); sys.stdin.read()"
PATIENCE = 10 if sys.platform == "win32" else 1


def session_in(done):
    (session,) = json.loads(done.stdout)["sessions"]
    return session


def test_every_page_is_priced_with_the_users_environment_and_no_tool_is_called(mcpwatch, data, monkeypatch):
    monkeypatch.setenv("SERVER_NAME", "from-env")
    probed = mcpwatch("probe", "--json", "--", *HAND_SERVER)
    session = session_in(probed)
    assert (session["menu"]["tools"], session["menu"]["complete"]) == (4, True)
    assert session["servers"][0]["name"] == "from-env"
    assert b"tools/call" not in written(data).raw
    assert session == session_in(mcpwatch("report", "--json"))


def test_probe_and_check_gate_a_growing_menu(invoke):
    invoke("probe", "-o", "menu.toml", "--", *HAND_SERVER)
    invoke("probe", "--", *HAND_SERVER)
    invoke("check", "--against", "menu.toml")
    invoke("probe", "--", *HAND_SERVER, "wordy")
    assert "lookup" in invoke("check", "--against", "menu.toml", status=1).output


def test_a_server_that_exits_on_the_version_probe_is_started_again(invoke):
    assert (
        session_in(invoke("probe", "--json", "--", *HAND_SERVER, "exits-on-discover"))["menu"]["tools"] == 4
    )


def test_a_cursor_that_never_ends_gives_an_unfinished_menu(invoke):
    assert session_in(invoke("probe", "--json", "--", *HAND_SERVER, "endless"))["menu"]["complete"] is False


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--", "no-such-server"], ["cannot start no-such-server"]),
        (["--", sys.executable, "-c", "raise SystemExit('no database')"], ["ended before", "no database"]),
        (["--timeout", PATIENCE, "--", sys.executable, "-c", STUCK], [f"within {PATIENCE} s", "stuck"]),
        (["--url", "ftp://127.0.0.1/x"], ["must look like"]),
        ([], ["Give one thing"]),
    ],
)
def test_a_failure_names_its_cause(invoke, arguments, words):
    output = invoke("probe", *arguments, status=2).output
    assert all(word in output for word in words), output


def test_a_dead_url_names_its_cause(invoke):
    assert "connection refused" in invoke("probe", dead_url(), status=2).output


def test_a_url_gets_its_token_and_the_recording_does_not(invoke, data, monkeypatch):
    def answer(request):
        message = json.loads(request.body or "{}")
        if message.get("method") == "initialize":
            about = {"name": "far", "version": "1"}
            hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
            return response(result(message["id"], **hello))
        if message.get("method") == "tools/list":
            return response(result(message["id"], tools=[{"name": "a", "inputSchema": {"type": "object"}}]))
        return response(status=400 if "id" in message else 202 if message else 405)

    monkeypatch.setenv("FAR", "dummy-0123456789")
    with Scripted(answer) as far:
        session = session_in(invoke("probe", far.url, "--bearer-env", "FAR", "--json"))
        far.shutdown()
    assert session["menu"]["tools"] == 1
    assert {request.headers["authorization"] for request in far.seen} == {"Bearer dummy-0123456789"}
    assert b"dummy-0123456789" not in written(data).raw


def test_a_config_is_priced_whole_although_one_server_fails(invoke, data, monkeypatch):
    monkeypatch.setenv("QUIRK", "wordy")
    entry = {"command": HAND_SERVER[0], "args": HAND_SERVER[1:]}
    servers = {
        "broken": {"command": "no-such-server"},
        "plain": entry,
        "wordy": entry | {"args": [*HAND_SERVER[1:], "${QUIRK}"]},
        "off": entry | {"disabled": True},
    }
    Path(".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    done = invoke("probe", "--config", ".mcp.json", "--json", "-o", "menu.toml", status=2)
    sizes = {server["name"]: server["tokens"] for server in session_in(done)["servers"]}
    assert sizes["broken"] is None and sizes["plain"] < sizes["wordy"]
    assert {each.header["name"] for each in all_written(data)} == {"broken", "plain", "wordy"}
    assert "broken: The server ended" in done.stderr and not Path("menu.toml").exists()


HAND_ENTRY = {"command": HAND_SERVER[0], "args": HAND_SERVER[1:]}


def probed_names(data):
    return {each.header["name"] for each in all_written(data)}


def test_a_config_is_probed_under_the_clients_lists(invoke, data, home, tmp_path):
    servers = dict.fromkeys(("on", "rejected", "off", "denied"), HAND_ENTRY)
    write(tmp_path / ".mcp.json", {"mcpServers": servers})
    write(tmp_path / ".claude/settings.local.json", {"disabledMcpjsonServers": ["rejected"]})
    write(home / ".claude.json", {"projects": {tmp_path.as_posix(): {"disabledMcpServers": ["off"]}}})
    write(home / ".claude/settings.json", {"deniedMcpServers": [{"serverName": "denied"}]})
    assert "Skipping rejected: it is disabled." in invoke("probe", "--config", ".mcp.json").stderr
    assert "blocks it" in invoke("probe", "--config", ".mcp.json", "--name", "denied", status=2).stderr
    assert probed_names(data) == {"on"}


@pytest.mark.parametrize(
    ("name", "header", "sent"),
    [
        (".mcp.json", "k=${ANTHROPIC_API_KEY}${NPM_TOKEN:-default}${OWN_KEY}", "k=own"),
        (".github/mcp.json", "k=${ANTHROPIC_API_KEY}$OWN_KEY", "k=${ANTHROPIC_API_KEY}own"),
    ],
)
def test_a_credential_that_the_client_withholds_is_not_sent(invoke, monkeypatch, name, header, sent):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "hunter2")
    monkeypatch.setenv("OWN_KEY", "own")
    with answering({}) as (url, requests):
        write(Path(name), {"mcpServers": {"r": http(url, headers={"X-Key": header})}})
        invoke("probe", "--config", name, status=2)
    assert {value for _, headers in requests for key, value in headers.items() if key.lower() == "x-key"} == {
        sent
    }


@pytest.mark.parametrize(("trust", "name"), [("trusted", "project"), ("untrusted", "user")])
def test_codex_layers_are_merged_for_a_trusted_project(invoke, home, tmp_path, trust, name):
    entry = HAND_ENTRY | {"env": {"SERVER_NAME": "user"}}
    path = write_codex(
        home / ".codex/config.toml", {"a": entry}, projects={str(tmp_path): {"trust_level": trust}}
    )
    write_codex(tmp_path / ".codex/config.toml", {"a": {"env": {"SERVER_NAME": "project"}}})
    invoke("probe", "--config", path)
    assert f'"name": "{name}"'.encode() in written(home / ".mcpwatch").raw


@pytest.mark.skipif(os.name != "posix", reason="needs env")
def test_a_servers_python_variables_do_not_stop_the_tee(invoke, data):
    entry = {"command": "env", "args": ["-u", "PYTHONHOME", *HAND_SERVER], "env": {"PYTHONHOME": "/nowhere"}}
    invoke("probe", "--config", write(Path(".mcp.json"), {"mcpServers": {"a": entry}}))
    assert probed_names(data) == {"a"}


def test_the_snapshot_is_saved_when_nobody_reads_the_report(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed_pipe:
        subprocess.run([MCPWATCH, "probe", "-o", "menu.toml", "--", *HAND_SERVER], stdout=closed_pipe)
    assert (tmp_path / "menu.toml").stat().st_size
