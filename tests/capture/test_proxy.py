"""The listening tee, through the installed command."""

import gzip
import itertools
import json
import os
import socket
import threading
import zlib
from contextlib import ExitStack
from pathlib import Path

import anyio
import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import Client
from mcp.client.sse import sse_client

from mcpwatch.capture.sse import EventParser
from tests.support.loopback import EVENT_STREAM, dead_url, response, result, rpc, self_signed
from tests.support.records import eventually, written
from tests.support.systems import trusts_a_private_ca

CALL = rpc("tools/call", name="echo")


def connect(tee, request):
    client = socket.create_connection(("127.0.0.1", tee.port), timeout=20)
    client.sendall(request)
    return client


def post(*headers, body=CALL):
    head = [b"POST /mcp HTTP/1.1", b"host: localhost", b"content-length: %d" % len(body), *headers]
    return b"\r\n".join([*head, b"", body])


def read_until(client, ending):
    received = b""
    while ending not in received:
        piece = client.recv(65536)
        assert piece, received
        received += piece
    return received


def clients_by_text(recording):
    """The client keys of the exchanges that echoed each text."""
    opened = {r.stream: json.loads(r.body)["client"] for r in recording.records if r.kind == "open"}
    found = {}
    for record in recording.records:
        if record.kind == "c" and b'"echo"' in record.body:
            text = json.loads(record.body)["params"]["arguments"]["text"]
            found.setdefault(text, set()).add(opened[record.stream])
    return found, set(opened.values())


@pytest.mark.anyio
@pytest.mark.parametrize(("path", "mode"), [("/mcp", "legacy"), ("/mcp", "auto"), ("/sse", "legacy")])
async def test_an_sdk_conversation_passes_as_one_client(path, mode, remote, proxy, converse, data):
    tee = proxy(remote + path)
    await converse(sse_client(tee.origin + path) if path == "/sse" else tee.url, mode)
    tee.stop()
    recording = written(data)
    asked = {message["id"] for message in recording.parsed("c") if message.get("method") == "tools/call"}
    assert len(asked) >= 4
    assert asked <= {message["id"] for message in recording.parsed("s") if "method" not in message}
    assert len({opened["client"] for opened in recording.parsed("open")}) == 1
    sessions = {status.get("session") for status in recording.parsed("status")}
    assert len(sessions) == 1
    assert (None in sessions) == (mode == "auto")
    assert (recording.header["transport"], recording.header["parent_pid"]) == ("http", None)
    assert recording.bodies("end") or os.name != "posix"


@pytest.mark.anyio
@pytest.mark.parametrize(("path", "mode"), [("/mcp", "legacy"), ("/json", "auto")])
async def test_concurrent_clients_are_kept_apart(path, mode, remote, proxy, data):
    url = proxy(remote + path).origin + path
    async with Client(url, mode=mode) as first, Client(url, mode=mode) as second:
        for client, text in [(first, "a"), (second, "b")] * 2:
            await client.call_tool("echo", {"text": text})
    found, everyone = clients_by_text(written(data))
    assert len(found["a"]) == len(found["b"]) == 1
    assert found["a"] | found["b"] == everyone
    assert len(everyone) == 2


@pytest.mark.parametrize(
    "order", ["AB" + "ab" * 5, "AaaaaaBbbbbb", "AB" + "aaaaabbbbb", "Aa" + "Bab" + "ab" * 3 + "b"]
)
def test_identical_clients_with_no_session_are_told_by_their_ids(order, scripted, proxy, mcpwatch):
    """In `order`, a capital is that client's handshake and a small letter is a call of its own."""
    tee = proxy(scripted(lambda seen: response(result(json.loads(seen.body)["id"], content=[]))).url)
    ids = {"a": itertools.count(), "b": itertools.count()}
    with httpx2.Client(headers={"connection": "close"}) as client:
        for letter in order:
            method = "initialize" if letter.isupper() else "tools/call"
            client.post(tee.url, content=rpc(method, next(ids[letter.lower()]), name="echo"))
    tee.stop()
    (path,) = Path.home().glob(".mcpwatch/recordings/*")
    sessions = json.loads(mcpwatch("report", "--json", path).stdout)["sessions"]
    assert [len(session["calls"]) for session in sessions] == [5, 5]


def test_clients_with_no_session_and_no_lasting_connection_are_told_by_their_looks(scripted, proxy, data):
    url = proxy(scripted(lambda _: response(result())).url).url
    with httpx2.Client(headers={"mcp-method": "tools/call", "connection": "close"}) as client:
        for agent, name in [("x", "a"), ("y", "a"), ("x", "b")] * 2:
            call = rpc("tools/call", _meta={"io.modelcontextprotocol/clientInfo": {"name": name}})
            client.post(url, content=call, headers={"user-agent": agent})
    assert [opened["client"] for opened in written(data).parsed("open")] == ["c1", "c2", "c3"] * 2


@pytest.mark.anyio
async def test_a_disconnect_cancels_the_call_upstream(remote, proxy, data):
    def naps():
        return httpx2.get(f"{remote}/naps").json()

    before = naps()
    async with Client(proxy(f"{remote}/mcp").url) as client, anyio.create_task_group() as tasks:
        tasks.start_soon(client.call_tool, "nap", {})
        await anyio.to_thread.run_sync(eventually, lambda: naps()["begun"] > before["begun"])
        tasks.cancel_scope.cancel()
    eventually(lambda: naps()["cancelled"] > before["cancelled"])
    assert written(data).parsed("close")[-1] == {"reason": "client"}


def test_hanging_up_on_an_unreadable_event_is_no_cancellation(scripted, proxy, data):
    def answer(request):
        yield EVENT_STREAM + b"data: oops\n\n"
        request.socket.recv(1)

    with httpx2.stream("POST", proxy(scripted(answer).url).url, content=rpc("tools/call", name="a")) as reply:
        assert b"oops" in next(reply.iter_bytes())
    assert eventually(lambda: written(data).parsed("close"))[0]["reason"] == "upstream"


def test_a_split_event_is_relayed_without_delay_and_recorded_whole(scripted, proxy, data):
    arrived = threading.Event()

    def answer(request):
        yield EVENT_STREAM + b'id: 1\r\ndata:\r\n\r\n: ping\n\nid: 2\ndata: {"jsonrpc":'
        arrived.wait(20)
        yield b'"2.0",\ndata: "id":1,"result":{}}\r\r'

    with connect(proxy(scripted(answer).url), post()) as client:
        read_until(client, b'{"jsonrpc":')
        arrived.set()
        read_until(client, b"0\r\n\r\n")
    recording = written(data)
    assert [record.kind for record in recording.records] == ["open", "c", "status", "event", "s+", "close"]
    assert recording.parsed("s+") == ['{"jsonrpc":"2.0",\n"id":1,"result":{}}']


@given(st.sampled_from([b"\n", b"\r\n", b"\r"]), st.lists(st.integers(0, 70), max_size=12))
def test_events_do_not_depend_on_where_chunks_end(newline, cuts):
    stream = "\ufeffdata: é\ndata:b\n\n:c\n\nevent: x\nid: 7\ndata:  d\n\n".encode().replace(b"\n", newline)
    parser, edges = EventParser(), [0, *sorted(cuts), None]
    events = [event for n in range(len(cuts) + 1) for event in parser.feed(stream[edges[n] : edges[n + 1]])]
    assert events == [(b"message", "é\nb".encode(), None), (b"x", b" d", b"7")]


def test_encoded_bodies_pass_unchanged_and_are_recorded_decoded(scripted, proxy, data):
    bodies = {"gzip": gzip.compress(result()), "deflate": zlib.compress(result()), "br": b"\x01\x02"}

    def answer(request):
        return response(bodies[encoding := request.headers["accept-encoding"]], content_encoding=encoding)

    tee = proxy(scripted(answer).url)
    for encoding, body in bodies.items():
        with httpx2.stream("POST", tee.url, content=CALL, headers={"accept-encoding": encoding}) as reply:
            assert b"".join(reply.iter_raw()) == body
    assert written(data).bodies("s") == [result()] * 2
    assert [close["reason"] for close in written(data).parsed("close")] == ["done", "done", "unreadable"]


def test_secrets_reach_the_server_but_not_the_recording(scripted, proxy, data):
    def answer(request):
        if request.path.startswith("/token"):
            return response(b'{"access_token": "hunter2"}')
        body = EVENT_STREAM[:-2] + b"set-cookie: a=hunter2\r\nmcp-session-id: hunter2\r\n\r\n"
        return [body + b"id: hunter2-1\ndata: " + result() + b"\n\n"]

    upstream = scripted(answer)
    tee = proxy(upstream.url.replace("//", "//me:hunter2@") + "?key=hunter2")
    sent = dict.fromkeys(("authorization", "cookie", "x-api-key", "mcp-session-id", "mcp-param-a"), "hunter2")
    assert httpx2.post(tee.url, content=CALL, headers=sent).headers["set-cookie"] == "a=hunter2"
    httpx2.post(f"{tee.origin}/token/hunter2?code=hunter2", content=b"client_secret=hunter2")
    first, second = upstream.seen
    assert (first.path, {name: first.headers[name] for name in sent}) == ("/mcp?key=hunter2", sent)
    assert second.headers["authorization"] == "Basic bWU6aHVudGVyMg=="
    assert written(data).bodies("s") == [result()]
    assert b"hunter2" not in written(data).raw + tee.announcement.encode()


def test_a_dead_upstream_is_a_clear_502(proxy, data):
    reply = httpx2.post(proxy(dead_url()).url, content=CALL)
    assert reply.status_code == 502
    assert "connection refused" in reply.json()["error"]["message"]
    assert written(data).parsed("status")[0]["status"] == 502
    assert written(data).parsed("close")[0]["reason"] == "upstream"


def test_http_failures_are_reported_as_infrastructure(scripted, proxy, mcpwatch):
    expired = response(b'{"jsonrpc":"2.0","id":null,"error":{"code":-32001,"message":"Gone"}}', 404)
    answers = iter([expired, [], response(status=503), response(result(content=[]))])
    tee = proxy(scripted(lambda _: next(answers)).url)
    for _ in range(4):
        httpx2.post(tee.url, content=CALL, headers={"mcp-session-id": "1"})
    (session,) = json.loads(mcpwatch("report", "--json").stdout)["sessions"]
    assert [call["outcome"] for call in session["calls"]] == ["infrastructure"] * 3 + ["ok"]


def test_a_response_that_is_cut_off_stays_cut_off(scripted, proxy, data):
    with pytest.raises(httpx2.RemoteProtocolError):
        httpx2.post(proxy(scripted(lambda _: [response(result())[:-5]]).url).url, content=CALL)
    assert written(data).parsed("close")[0]["reason"] == "upstream"
    assert not written(data).bodies("s")


@trusts_a_private_ca
def test_tls_is_verified(scripted, proxy, tmp_path, monkeypatch):
    certificate = self_signed(tmp_path / "server.pem")
    upstream = scripted(lambda _: response(result()), certificate=certificate)
    refused = httpx2.post(proxy(upstream.url).url, content=CALL)
    assert (refused.status_code, upstream.seen) == (502, [])
    assert "certificate" in refused.text
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert httpx2.post(proxy(upstream.url).url, content=CALL).content == result()


def test_host_and_origin_are_vetted(scripted, proxy):
    upstream = scripted(lambda _: response(result()))
    tee = proxy(upstream.url)
    with httpx2.Client() as client:
        for headers in ({"host": "site.example"}, {"origin": "http://site.example"}, {"origin": "null"}):
            assert client.post(tee.url, content=CALL, headers=headers).status_code == 403
        assert not upstream.seen
        assert client.post(tee.url, content=CALL, headers={"origin": tee.origin}).status_code == 200
    (seen,) = upstream.seen
    assert seen.headers["origin"] == f"http://{seen.headers['host']}" == upstream.origin


def test_redirects_and_endpoints_point_at_the_proxy(scripted, proxy, data):
    def answer(request):
        if request.method == "POST":
            return response(status=307, location=f"{upstream.origin}/mcp/")
        event = f"event: endpoint\ndata: {upstream.origin}/messages?session=hunter2\n\n".encode()
        return [EVENT_STREAM, *(bytes([byte]) for byte in event)]

    upstream = scripted(answer)
    tee = proxy(upstream.url)
    assert httpx2.post(tee.url).headers["location"] == f"{tee.origin}/mcp/"
    assert httpx2.get(tee.url).text == f"event: endpoint\ndata: {tee.origin}/messages?session=hunter2\n\n"
    assert b"hunter2" not in written(data).raw


def test_the_odd_corners_of_http(scripted, proxy):
    def answer(request):
        whole = response(request.body + b"$")
        return whole[:-1] if request.method == "HEAD" else b"HTTP/1.1 103 Early Hints\r\n\r\n" + whole

    upstream = scripted(answer)
    tee = proxy(upstream.url)
    with connect(tee, post(b"connection: upgrade, x-hop", b"upgrade: h2c", b"x-hop: 1")) as client:
        assert read_until(client, b"$").endswith(CALL + b"$")
        assert not {"upgrade", "x-hop"} & set(upstream.seen[0].headers)
        client.sendall(b"HEAD /mcp HTTP/1.1\r\nhost: localhost\r\n\r\n" + post(body=b"1") + post(body=b"2"))
        assert read_until(client, b"2$").count(b"HTTP/1.1 200") == 3
        client.sendall(
            b"POST / HTTP/1.1\r\nhost: [::1]\r\nexpect: 100-continue\r\ntransfer-encoding: chunked\r\n\r\n"
        )
        read_until(client, b"100 Continue")
        client.sendall(b"1\r\na\r\n1\r\nb\r\n0\r\n\r\n")
        read_until(client, b"ab$")
        client.sendall(b"nonsense\r\n\r\n")
        read_until(client, b"400 Bad Request")


def test_an_upstream_that_hangs_up_between_requests_is_dialled_again(scripted, proxy):
    with connect(proxy(scripted(lambda _: [response(b"$", connection="close")]).url), b"") as client:
        for _ in range(3):
            client.sendall(post())
            assert b" 200 " in read_until(client, b"$")


def test_200_open_streams_lose_nothing(scripted, proxy, data):
    all_open = threading.Barrier(200)

    def answer(request):
        yield EVENT_STREAM
        all_open.wait(30)
        yield b"data: " + result(json.loads(request.body)["id"]) + b"\n\n"

    tee = proxy(scripted(answer).url)
    with ExitStack() as stack:
        clients = [stack.enter_context(connect(tee, post(body=rpc("ping", n)))) for n in range(200)]
        for n, client in enumerate(clients):
            read_until(client, result(n))
    assert sorted(reply["id"] for reply in written(data).parsed("s")) == list(range(200))


def test_mistakes_are_named(mcpwatch, scripted):
    upstream = scripted(None)
    for arguments, cause in [
        (["--url", "example.com/hunter2"], "must look like"),
        (["--url", upstream.url, "--listen", "here"], "HOST:PORT"),
        (["--url", upstream.url, "--listen", upstream.server_port], "already in use"),
        (["--url", upstream.url, "--bearer-env", "UNSET"], "UNSET is not set"),
        (["--url", upstream.url, "--header-env", "X-Key: hunter2"], "HEADER=VARIABLE"),
        (["--url", upstream.url, "--", "server"], "one server"),
    ]:
        message = mcpwatch("tee", *arguments, status=2).stderr
        assert cause in message
        assert "hunter2" not in message
