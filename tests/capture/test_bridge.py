"""The bridge and OAuth, through the installed command."""

import json
import os
import queue
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE

import anyio
import httpx2
import pytest
from mcp import Client, StdioServerParameters

from mcpwatch.capture.oauth import has_login
from tests.support.command import MCPWATCH
from tests.support.loopback import EVENT_STREAM, dead_url, response, result, rpc, self_signed
from tests.support.records import all_written, eventually, written

HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
HANDSHAKE = [rpc("initialize", 0, **HELLO), b'{"jsonrpc":"2.0","method":"notifications/initialized"}']
ECHO = rpc("tools/call", name="echo", arguments={"text": "hi"})
TRANSPORT = {"mcpwatch": "transport"}


def bridge(url, *options):
    return StdioServerParameters(command=MCPWATCH, args=["tee", "--url", url, *options], env=dict(os.environ))


def start(url, *options):
    return subprocess.Popen([MCPWATCH, "tee", "--url", url, *options], stdin=PIPE, stdout=PIPE, bufsize=0)


@pytest.fixture
def exchange(mcpwatch):
    """Send the handshake and some messages without waiting, and return what comes back."""

    def run(options, *messages):
        done = mcpwatch("tee", *options, input=b"\n".join([*HANDSHAKE, *messages]).decode())
        return [json.loads(line) for line in done.stdout.splitlines()]

    return run


def session_server(on_call):
    sessions = []

    def answer(request):
        if b'"initialize"' in request.body:
            sessions.append(f"hunter2-{len(sessions)}")
            reply = result(json.loads(request.body)["id"], protocolVersion="2025-06-18")
            return response(reply, mcp_session_id=sessions[-1], set_cookie="a=hunter2")
        if b"tools/call" in request.body:
            return on_call(request)
        return response(status=202 if request.method == "POST" else 405)

    return answer


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("path", "mode", "options"),
    [
        ("/mcp", "legacy", []),
        ("/mcp/", "auto", []),
        ("/sse", "auto", []),
        ("/sse", "legacy", ["--transport=sse"]),
    ],
)
async def test_an_sdk_conversation_passes(path, mode, options, remote, converse, data):
    await converse(bridge(remote + path, *options), mode)
    recording = written(data)
    asked = [message["id"] for message in recording.parsed("c") if {"id", "method"} <= message.keys()]
    assert [message["id"] for message in recording.parsed("s") if "method" not in message] == asked
    assert (recording.header["transport"], recording.header["parent_pid"]) == ("front", os.getpid())
    assert recording.bodies("end")


@pytest.mark.parametrize("path", ["/json", "/stateless"])
def test_messages_sent_at_once_wait_for_the_handshake(path, remote, exchange):
    assert exchange(["--url", remote + path], ECHO)[1]["result"]["content"][0]["text"] == "hi"


def test_a_dropped_stream_is_resumed_and_the_standing_stream_is_heard(remote):
    with start(f"{remote}/mcp") as tee:
        tee.stdin.write(b"\n".join([*HANDSHAKE, rpc("tools/call", name="test_reconnection"), b""]))
        assert b"serverInfo" in tee.stdout.readline()
        assert b"resumed" in tee.stdout.readline()
        tee.stdin.write(rpc("tools/call", 2, name="announce") + b"\n")
        assert b"list_changed" in tee.stdout.readline() + tee.stdout.readline()


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_cancellation_reaches_the_server(mode, remote):
    async def until_more(state):
        await anyio.to_thread.run_sync(eventually, lambda: httpx2.get(naps).json()[state] > before[state])

    naps = f"{remote}/naps"
    before = httpx2.get(naps).json()
    async with Client(bridge(f"{remote}/mcp"), mode=mode) as client:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(client.call_tool, "nap", {})
            await until_more("begun")
            tasks.cancel_scope.cancel()
        await until_more("cancelled")


EXPIRED = response(b'{"jsonrpc":"2.0","id":null,"error":{"code":-32001,"message":"Session not found"}}', 404)
FAILURES = {
    "Session not found": EXPIRED,
    "429": response(b"slow down", 429, content_type="text/plain"),
    "503": response(b'{"jsonrpc":"2.0","id":1,"error":{"code":-32603,"message":"down"}}', 503),
    "without an answer": [EVENT_STREAM + b"data: {"],
    "no answer": [],
    "another origin": response(status=307, location="http://localhost:1/mcp"),
}


@pytest.mark.parametrize("words", FAILURES)
def test_http_failures_become_transport_errors(words, scripted, exchange, data):
    reply = exchange(["--url", scripted(session_server(lambda _: FAILURES[words])).url], ECHO)[1]
    assert (reply["id"], reply["error"]["data"]) == (1, TRANSPORT)
    assert words in reply["error"]["message"]
    assert written(data).parsed("s")[1] == reply


def test_an_expired_session_is_reported_as_infrastructure(scripted, exchange, mcpwatch):
    exchange(["--url", scripted(session_server(lambda _: EXPIRED)).url], ECHO)
    (session,) = json.loads(mcpwatch("report", "--json").stdout)["sessions"]
    assert [call["outcome"] for call in session["calls"]] == ["infrastructure"]


def test_an_old_sse_stream_that_ends_fails_the_call_and_is_opened_again(scripted):
    streams = []

    def answer(request):
        if request.method == "GET":
            streams.append(events := queue.SimpleQueue())
            events.put(EVENT_STREAM + b"event: endpoint\ndata: /messages\n\n")
            return iter(events.get, None)
        message = json.loads(request.body)
        if "id" in message:
            streams[-1].put(None if message["id"] == 1 else b"data: %b\n\n" % result(message["id"]))
        return response(status=202)

    upstream = scripted(answer)
    with start(upstream.url, "--transport", "sse") as tee:
        tee.stdin.write(b"\n".join([*HANDSHAKE, ECHO, b""]))
        tee.stdout.readline()
        assert json.loads(tee.stdout.readline())["error"]["data"] == TRANSPORT
        tee.stdin.write(rpc("ping", 2) + b"\n")
        assert tee.stdout.readline() == result(2) + b"\n"
    streams[-1].put(None)
    assert sum(b'"initialize"' in request.body for request in upstream.seen) == 2


def test_a_dead_or_untrusted_server_is_named(scripted, exchange, tmp_path):
    untrusted = scripted(None, certificate=self_signed(tmp_path / "server.pem"))
    for url, words in [(dead_url(), "connection refused"), (untrusted.url, "certificate")]:
        (reply,) = exchange(["--url", url])
        assert words in reply["error"]["message"]


def test_an_expired_session_is_opened_again(scripted, exchange):
    pretty = b'{\r\n "jsonrpc": "2.0",\n "id": 1, "result": {}}\n'
    upstream = scripted(
        session_server(
            lambda call: EXPIRED if call.headers["mcp-session-id"] == "hunter2-0" else response(pretty)
        )
    )
    assert exchange(["--url", upstream.url], ECHO)[1:] == [json.loads(pretty)]
    goodbye = next(request for request in upstream.seen if request.method == "DELETE")
    assert (goodbye.headers["mcp-session-id"], goodbye.headers["mcp-protocol-version"]) == (
        "hunter2-1",
        "2025-06-18",
    )


def test_secrets_reach_the_server_but_not_the_recording(scripted, exchange, data, monkeypatch):
    upstream = scripted(session_server(lambda call: response(str(call.headers).encode(), 401)))
    monkeypatch.setenv("WHERE", f"{upstream.origin}/hunter2")
    monkeypatch.setenv("KEY", "hunter2\n")
    exchange(["--url-env", "WHERE", "--bearer-env", "KEY", "--header-env", "X-Key=KEY"], ECHO)
    call = next(request for request in upstream.seen if request.body == ECHO)
    assert (call.path, call.headers["authorization"], call.headers["x-key"]) == (
        "/hunter2",
        "Bearer hunter2",
        "hunter2",
    )
    assert b"hunter2" not in written(data).raw


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_signal_ends_the_recording_cleanly(remote, data):
    with start(f"{remote}/mcp") as tee:
        tee.stdin.write(HANDSHAKE[0] + b"\n")
        tee.stdout.readline()
        tee.terminate()
        assert tee.wait(20) == 0
    assert written(data).parsed("end") == [{"status": 0, "by": "client"}]


@pytest.mark.skipif(os.name != "posix", reason="the stand-in browser is a script")
@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post", "none"])
def test_login_refresh_and_forget(method, remote, mcpwatch, exchange, data, tmp_path, monkeypatch):
    browser = tmp_path / "browser"
    browser.write_text(f"#!{sys.executable}\nimport sys, urllib.request\nurllib.request.urlopen(sys.argv[1])")
    browser.chmod(0o700)
    monkeypatch.setenv("BROWSER", str(browser))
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
