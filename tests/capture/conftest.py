import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client
from mcp.types import ElicitResult

from tests.support.command import MCPWATCH
from tests.support.loopback import HANDSHAKE, Scripted

REMOTE_SERVER = Path(__file__).parents[1] / "support" / "remote_server.py"


@pytest.fixture(scope="session")
def remote():
    """The origin of a real SDK server."""
    with subprocess.Popen([sys.executable, REMOTE_SERVER], stdout=subprocess.PIPE) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        server.kill()


@pytest.fixture
def scripted():
    servers = []

    def start(answer, **options):
        servers.append(Scripted(answer, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


class Proxy:
    def __init__(self, url):
        self.process = subprocess.Popen(
            [MCPWATCH, "tee", "--url", url, "--listen", "0"], stderr=subprocess.PIPE
        )
        self.announcement = self.process.stderr.readline().decode()
        self.port = int(re.search(r"relaying http://127.0.0.1:(\d+)", self.announcement)[1])
        self.origin = f"http://127.0.0.1:{self.port}"
        self.url = f"{self.origin}/mcp"

    def stop(self):
        if self.process.returncode is None:
            self.process.terminate()
            assert self.process.communicate(timeout=20)[1] == b""


@pytest.fixture
def proxy():
    proxies = []

    def start(url):
        proxies.append(Proxy(url))
        return proxies[-1]

    yield start
    for started in proxies:
        started.stop()


@pytest.fixture
def converse():
    """Hold a conversation that needs a large reply, streamed progress and a question to the client."""

    async def answer(context, params):
        return ElicitResult(action="accept", content={"username": "sam", "email": "sam@example.com"})

    async def run(target, mode):
        progress = []

        async def note(done, total, message):
            progress.append(done)

        async with Client(target, mode=mode, elicitation_callback=answer) as client:
            calls = [
                await client.call_tool("locate", {"region": "Zürich"}),
                await client.call_tool("echo", {"text": "🙂\n" * 20_000}),
                await client.call_tool("test_tool_with_progress", {}, progress_callback=note),
                await client.call_tool("test_elicitation", {"message": "Who?"}),
            ]
        assert [call.content[0].text for call in calls] == ["Zürich", "🙂\n" * 20_000, "done", "sam"]
        assert progress == [0, 50, 100]

    return run


@pytest.fixture
def exchange(mcpwatch):
    """Send the handshake and some messages without waiting, and return what comes back."""

    def run(options, *messages):
        done = mcpwatch("tee", *options, input=b"\n".join([*HANDSHAKE, *messages]).decode())
        return [json.loads(line) for line in done.stdout.splitlines()]

    return run
