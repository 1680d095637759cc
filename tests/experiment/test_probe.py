import json
from pathlib import Path

import pytest

from tests.support.loopback import Scripted, dead_url, response, result
from tests.support.records import all_written, written
from tests.support.workloads import HAND_SERVER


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
        (["--", "sh", "-c", "echo no database >&2"], ["ended before", "no database"]),
        (["--timeout", "0.5", "--", "sh", "-c", "echo stuck >&2; cat >/dev/null"], ["within 0.5 s", "stuck"]),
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
