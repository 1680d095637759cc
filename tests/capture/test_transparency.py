"""One set of HTTP replies, sent to an SDK client directly, through the bridge and through the proxy."""

import json
import os
from typing import NamedTuple

import anyio
import pytest
from mcp import Client, MCPError, StdioServerParameters

from tests.support.command import MCPWATCH
from tests.support.loopback import EVENT_STREAM, response, result

OK = b'{"jsonrpc":"2.0","id":ID,"result":{"resultType":"complete","content":[{"type":"text","text":"done"}]}}'
TEXT, HTML = {"content_type": "text/plain"}, {"content_type": "text/html"}
PROGRESS = b'{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":0,"progress":1}}'


def error(code, message, request_id=b"ID", data=b'{"hint":1}'):
    return b'{"jsonrpc":"2.0","id":%b,"error":{"code":%d,"message":"%b","data":%b}}' % (
        request_id,
        code,
        message,
        data,
    )


class Reply(NamedTuple):
    """`seen` is what the client gets: a text, the server's error as (code, message), or only a code."""

    seen: object
    outcome: str
    body: bytes
    status: int = 200
    headers: dict = {}  # noqa: RUF012
    is_stream: bool = False


def stream(seen, outcome, *events):
    return Reply(seen, outcome, b"".join(b"data: %b\r\n\r\n" % event for event in events), is_stream=True)


REPLIES = {
    "plain": Reply("done", "ok", OK),
    "indented": Reply("done", "ok", OK.replace(b",", b",\r\n ") + b"\n"),
    "charset": Reply("done", "ok", OK, 200, {"content_type": "Application/JSON; charset=utf-8"}),
    "created": Reply("done", "ok", OK, 201),
    "flagged": Reply("done", "error", OK.replace(b'"content"', b'"isError":true,"content"')),
    "text_id": Reply("done", "ok", OK.replace(b"ID", b'"ID"')),
    "streamed": stream("done", "ok", PROGRESS, OK),
    "streamed_text_id": stream("done", "ok", OK.replace(b"ID", b'"ID"')),
    "error_200": Reply((-32602, "bad"), "error", error(-32602, b"bad")),
    "null_id_200": Reply((-32602, "bad"), "error", error(-32602, b"bad", b"null")),
    "streamed_null_id": stream((-32602, "bad"), "error", error(-32602, b"bad", b"null")),
    "error_400": Reply((-32602, "bad"), "error", error(-32602, b"bad"), 400),
    "null_id_400": Reply((-32602, "bad"), "error", error(-32602, b"bad", b"null"), 400),
    "session_400": Reply((-32602, "no such session"), "error", error(-32602, b"no such session"), 400),
    "error_422": Reply((-32602, "bad"), "error", error(-32602, b"bad"), 422),
    "error_401": Reply((-32001, "who"), "infrastructure", error(-32001, b"who"), 401),
    "error_429": Reply((-32005, "slow"), "infrastructure", error(-32005, b"slow", data=b"[5]"), 429),
    "error_500": Reply((-32603, "down"), "infrastructure", error(-32603, b"down"), 500),
    "text_400": Reply(-32603, "infrastructure", b"session is a required field", 400, TEXT),
    "text_422": Reply(-32603, "infrastructure", b"size must be under 5", 422, TEXT),
    "text_429": Reply(-32603, "infrastructure", b"wait a minute", 429, TEXT),
    "other_json_403": Reply(-32603, "infrastructure", b'{"error":"forbidden"}', 403),
    "page_502": Reply(-32603, "infrastructure", b"<h1>Bad gateway</h1>", 502, HTML),
    "empty_503": Reply(-32603, "infrastructure", b"", 503),
    "result_500": Reply(-32603, "infrastructure", OK, 500),
    "page_200": Reply(-32600, "infrastructure", b"<h1>Sign in</h1>", 200, HTML),
    "empty_200": Reply(-32700, "infrastructure", b""),
    "torn_200": Reply(-32700, "infrastructure", OK[:40]),
    "other_json_200": Reply(-32700, "infrastructure", b'{"status":"ok"}'),
    "streamed_junk": stream(-32700, "infrastructure", b"oops"),
    "silent_stream": stream(-32000, "infrastructure", PROGRESS),
    "elsewhere": Reply(-32600, "infrastructure", b"", 307, {"location": "http://localhost:1/mcp"}),
}


class Server:
    """Answers each tool with the reply of that name. `use_db` and `which_db` keep state in the session."""

    def __init__(self):
        self.calls, self.databases, self.sessions = [], {}, 0

    def __call__(self, request):
        message = json.loads(request.body or "{}")
        if "id" not in message:
            return response(status=202 if request.method == "POST" else 405)
        request_id, method = message["id"], message["method"]
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "odd", "version": "1"}}
        modern = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        if method == "initialize":
            self.sessions += 1
            self.databases[str(self.sessions)] = "production"
            hello = result(request_id, protocolVersion="2025-06-18", **about)
            return response(hello, mcp_session_id=self.sessions)
        session = request.headers["mcp-session-id"]
        if session and session not in self.databases:
            return response(error(-32001, b"Session not found", b"null"), 404)
        if method == "server/discover":
            return response(result(request_id, supportedVersions=["2026-07-28"], **about, **modern))
        if method != "tools/call":
            tools = [{"name": name, "inputSchema": {"type": "object"}} for name in REPLIES]
            return response(result(request_id, tools=tools, **modern))
        self.calls.append((name := message["params"]["name"], session))
        if name in ("use_db", "which_db"):
            self.databases[session] = message["params"]["arguments"].get("name", self.databases[session])
            return response(result(request_id, content=[{"type": "text", "text": self.databases[session]}]))
        reply = REPLIES[name]
        body = reply.body.replace(b"ID", b"%d" % request_id)
        return [EVENT_STREAM + body] if reply.is_stream else response(body, reply.status, **reply.headers)


def bridge(url, *options):
    return StdioServerParameters(command=MCPWATCH, args=["tee", "--url", url, *options], env=dict(os.environ))


async def call(client, name, /, **arguments):
    try:
        with anyio.fail_after(20):
            return await client.call_tool(name, arguments)
    except MCPError as failure:
        return failure.error


async def call_all(target, mode):
    async with Client(target, mode=mode) as client:
        return {name: await call(client, name) for name in REPLIES}


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_client_and_the_server_see_the_same_through_the_bridge(mode, scripted):
    servers = Server(), Server()
    direct = await call_all(scripted(servers[0]).url, mode)
    bridged = await call_all(bridge(scripted(servers[1]).url), mode)
    session = "1" if mode == "legacy" else None
    assert servers[0].calls == servers[1].calls == [(name, session) for name in REPLIES]
    for name, reply in REPLIES.items():
        if isinstance(reply.seen, int):  # the SDK words its own error, and drops the body
            assert direct[name].code == bridged[name].code == reply.seen, name
            if not reply.is_stream:
                assert reply.body.partition(b"ID")[0].decode() in bridged[name].message, name
            continue
        assert direct[name] == bridged[name], name
        if isinstance(reply.seen, str):
            assert bridged[name].content[0].text == reply.seen, name
        else:
            assert (bridged[name].code, bridged[name].message) == reply.seen, name


@pytest.mark.anyio
async def test_an_expired_session_fails_one_call_as_it_does_directly(scripted):
    seen = []
    for connect in (str, bridge):
        server = Server()
        async with Client(connect(scripted(server).url), mode="legacy") as client:
            assert (await call(client, "use_db", name="staging")).content[0].text == "staging"
            server.databases.clear()
            seen.append(await call(client, "which_db"))
            assert server.calls == [("use_db", "1")]
            if connect is bridge:  # a direct client has to connect again for this
                assert (await call(client, "which_db")).content[0].text == "production"
    assert seen[0] == seen[1]
    assert seen[0].message == "Session not found"


def figures_of(value):
    """All of a report but its times and file names, and the faults that only the proxy's bytes can show."""
    if isinstance(value, list):
        return [figures_of(item) for item in value]
    if not isinstance(value, dict):
        return value
    left_out = ("id", "sources", "started", "ended", "seconds", "faults", "unreadable_lines")
    return {
        key: figures_of(item)
        for key, item in value.items()
        if key not in left_out and not key.endswith("_ms")
    }


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_bridge_and_the_proxy_give_the_same_figures(mode, scripted, proxy, mcpwatch, data):
    def report():
        (path,) = data.glob("recordings/*")
        (session,) = json.loads(mcpwatch("report", "--json", path).stdout)["sessions"]
        path.unlink()
        return session

    await call_all(bridge(scripted(Server()).url), mode)
    bridged = report()
    tee = proxy(scripted(Server()).url)
    await call_all(tee.url, mode)
    tee.stop()
    proxied = report()
    for session in (bridged, proxied):
        outcomes = {call["tool"]: call["outcome"] for call in session["calls"]}
        assert outcomes == {name: reply.outcome for name, reply in REPLIES.items()}
        assert session["first_attempt_success"] == 7 / 15  # 7 ok and 8 errors; the rest are left out
    assert figures_of(bridged) == figures_of(proxied)


@pytest.mark.anyio
@pytest.mark.parametrize("path", ["/mcp", "/mcp/"])
async def test_a_resumed_or_redirected_call_counts_once_through_the_proxy(
    path, remote, proxy, mcpwatch, data
):
    tee = proxy(remote + path)
    async with Client(tee.origin + path, mode="legacy") as client:
        await client.call_tool("test_reconnection", {})
    tee.stop()
    sessions = json.loads(mcpwatch("report", "--json", *data.glob("recordings/*")).stdout)["sessions"]
    assert [call["outcome"] for session in sessions for call in session["calls"]] == ["ok"]
