import json
import sys
from pathlib import Path

import mcp
import pytest
from mcp_types import ElicitResult

from tests.support.command import MCPWATCH
from tests.support.reports import column, menu_tokens

SERVER = Path(__file__).parents[1] / "support/sdk_server.py"


@pytest.mark.anyio
@pytest.mark.parametrize("era", ["legacy", "2026-07-28"])
async def test_the_sdk_through_the_tee_in_each_era(era, data, mcpwatch):
    async def agree(*_):
        return ElicitResult(action="accept", content={"sure": True})

    async def note(done, *_):
        progress.append(done)

    progress = []
    tee = mcp.StdioServerParameters(command=MCPWATCH, args=["tee", "--", sys.executable, str(SERVER)])
    async with mcp.Client(tee, mode=era, elicitation_callback=agree) as client:
        listed = [each.model_dump(by_alias=True) for each in (await client.list_tools()).tools]
        await client.call_tool("add", {"a": "one", "b": 2})
        await client.call_tool("add", {"a": 1, "b": 2})
        await client.call_tool("count", progress_callback=note)
        assert not (await client.call_tool("drop")).is_error
        await client.read_resource("shop://notes")

    (session,) = json.loads(mcpwatch("report", "--json").stdout)["sessions"]
    assert column(session, "tool") == ["add", "add", "count", "drop"]
    assert column(session, "outcome") == ["error", "ok", "ok", "ok"]
    assert column(session, "retry_of") == [None, 0, None, None]
    assert session["first_attempt_success"] == pytest.approx(2 / 3)
    assert session["menu"]["tokens"] == menu_tokens(listed)
    assert (session["resources"]["calls"], session["state"], session["faults"], progress) == (
        1,
        "complete",
        [],
        [1, 2],
    )
    (server,) = session["servers"]
    assert (server["name"], server["protocol"] == "2026-07-28") == ("shop", era != "legacy")
    assert "67%: 2 of 3 first attempts worked" in mcpwatch("report").stdout
