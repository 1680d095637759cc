"""The in-process tap, around real SDK transports."""

import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from mcpwatch.capture.tap import record
from mcpwatch.recording.liveness import is_live
from tests.support.loopback import response
from tests.support.records import Written, written

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_conversation_is_recorded_with_its_labels(mode, remote, converse, data):
    await converse(record(streamable_http_client(f"{remote}/mcp"), name="shop", arm="a", run=0), mode)
    recording = written(data)
    assert (recording.header["name"], recording.header["labels"]) == ("shop", {"arm": "a", "run": "0"})
    call = next(message for message in recording.parsed("c") if message.get("method") == "tools/call")
    assert call["params"]["arguments"] == {"region": "Zürich"}
    assert b'"structuredContent":{"result":"sam"}' in recording.raw
    assert recording.parsed("end") == [{"by": "client"}]


async def test_a_verdict_can_come_until_the_client_closes(remote, tmp_path):
    transport = record(streamable_http_client(f"{remote}/mcp"), folder=tmp_path / "elsewhere")
    async with Client(transport):
        with pytest.raises(ValueError, match="verdict"):
            transport.verdict = "good"
        transport.verdict = False
    assert written(tmp_path / "elsewhere").parsed("end")[0]["labels"] == {"verdict": "fail"}
    with pytest.raises(RuntimeError, match="ended"):
        transport.verdict = "pass"


async def test_only_transports_open_together_in_one_run_share_a_parent(remote):
    taps = [record(streamable_http_client(f"{remote}/mcp"), arm=arm) for arm in "aaba"]
    async with Client(taps[0]), Client(taps[1]), Client(taps[2]):
        pass
    async with Client(taps[3]):
        pass
    marks = [Written(tap.path).header["parent_started"] for tap in taps]
    assert marks[0] == marks[1]
    assert len(set(marks)) == 3


async def test_an_http_failure_is_marked_as_the_transports(scripted, data):
    upstream = scripted(lambda _: response(status=503))
    async with Client(record(streamable_http_client(upstream.url)), mode="2026-07-28") as client:
        with pytest.raises(MCPError) as raised:
            await client.call_tool("echo", {})
    assert raised.value.error.data is None
    assert written(data).parsed("s")[0]["error"]["data"] == {"mcpwatch": "transport"}


async def test_a_program_that_crashes_leaves_an_incomplete_recording(remote, data):
    with pytest.raises(ExceptionGroup):
        async with Client(record(streamable_http_client(f"{remote}/mcp"))):
            raise KeyError
    assert not written(data).bodies("end")
    assert not is_live(written(data).path)
