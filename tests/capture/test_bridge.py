"""The stdio-to-HTTP bridge, through the installed command."""

import json
import os
import queue
import subprocess
import time
from subprocess import PIPE

import anyio
import httpx2
import pytest
from mcp import Client, StdioServerParameters

from tests.support.command import MCPWATCH
from tests.support.loopback import ECHO, EVENT_STREAM, HANDSHAKE, dead_url, response, result, rpc, self_signed
from tests.support.records import eventually, written

TRANSPORT = {"mcpwatch": "transport"}


def bridge(url, *options):
    return StdioServerParameters(command=MCPWATCH, args=["tee", "--url", url, *options], env=dict(os.environ))


def start(url, *options):
    return subprocess.Popen([MCPWATCH, "tee", "--url", url, *options], stdin=PIPE, stdout=PIPE, bufsize=0)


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
    "without an answer": [EVENT_STREAM + b"data: {"],
    "no answer": [],
    "202 Accepted": response(status=202),
    "another origin": response(status=307, location="http://localhost:1/mcp"),
    "not valid JSON-RPC": response(b'{"jsonrpc":"2.0","id":1,"result":5}'),
    "mcpwatch login": response(status=401),
}


@pytest.mark.parametrize("words", FAILURES)
def test_http_failures_become_transport_errors(words, scripted, exchange, data):
    upstream = scripted(session_server(lambda _: FAILURES[words]))
    reply = exchange(["--url", upstream.url], ECHO)[1]
    for error in (reply, written(data).parsed("s")[1]):
        assert (error["id"], error["error"]["data"]) == (1, TRANSPORT)
        assert words in error["error"]["message"]
    assert [request.body for request in upstream.seen].count(ECHO) == 1


ODD_REPLIES = {
    "a text id": result("1"),
    "a fractional id": result(1.0),
    "deep nesting": b'{"result":{"a":%b"]\\""%b},"jsonrpc":"2.0","id":1}' % (b"[" * 2000, b"]" * 2000),
    "a long number": b'{"jsonrpc":"2.0","id":1,"result":{"a":%b}}' % (b"9" * 5000),
}


@pytest.mark.parametrize("case", ODD_REPLIES)
@pytest.mark.parametrize("is_stream", [False, True])
def test_odd_replies_are_relayed_as_they_came_less_a_bom(case, is_stream, scripted, mcpwatch):
    body, bom = ODD_REPLIES[case], b"\xef\xbb\xbf"
    answer = [EVENT_STREAM + bom + b"data: %b\n\n" % body] if is_stream else response(bom + body)
    done = mcpwatch("tee", "--url", scripted(lambda _: answer).url, input=ECHO.decode())
    assert done.stdout == body.decode() + "\n"


def test_an_expired_session_is_reported_as_infrastructure(scripted, exchange, mcpwatch):
    exchange(["--url", scripted(session_server(lambda _: EXPIRED)).url], ECHO)
    (session,) = json.loads(mcpwatch("report", "--json").stdout)["sessions"]
    assert [call["outcome"] for call in session["calls"]] == ["infrastructure"]


@pytest.mark.parametrize("is_idle", [False, True])
def test_an_old_sse_stream_that_ends_fails_one_call_and_is_opened_again(is_idle, scripted):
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
        tee.stdin.write(b"\n".join([*HANDSHAKE, b""]))
        tee.stdout.readline()
        if is_idle:
            eventually(lambda: len(upstream.seen) == 3)
            streams[-1].put(None)
            time.sleep(0.2)
        tee.stdin.write(ECHO + b"\n")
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


@pytest.mark.parametrize(
    "refusal", [EXPIRED, response(b"No valid session ID provided", 400)], ids=["404", "400"]
)
def test_an_expired_session_fails_the_call_and_is_opened_again_for_the_next(refusal, scripted):
    serve = session_server(lambda call: response(result(2)))

    def answer(request):
        is_expired = request.headers["mcp-session-id"] == "hunter2-0" and b'"id"' in request.body
        return refusal if is_expired else serve(request)

    upstream = scripted(answer)
    with start(upstream.url) as tee:
        tee.stdin.write(b"\n".join([*HANDSHAKE, ECHO, b""]))
        tee.stdout.readline()
        assert "ession" in json.loads(tee.stdout.readline())["error"]["message"]
        assert tee.communicate(rpc("tools/call", 2, name="echo"))[0] == result(2) + b"\n"
    assert [request.body for request in upstream.seen].count(ECHO) == 1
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
