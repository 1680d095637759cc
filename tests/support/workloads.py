"""Record a session with the hand-written server, through the real tee."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.command import MCPWATCH

HAND_SERVER = [sys.executable, str(Path(__file__).with_name("hand_server.py"))]


def record_calls(folder, calls, server=HAND_SERVER, name="hand", client="test", meta=None):
    """`calls` are (tool, arguments) pairs. Returns the recording."""
    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": client, "version": "1"},
    }
    requests = [("initialize", hello), ("tools/list", {}), ("tools/list", {"cursor": "2"})]
    requests += [
        ("tools/call", {"name": tool, "arguments": arguments, **(meta or {})}) for tool, arguments in calls
    ]
    command = [MCPWATCH, "tee", "--dir", folder, "--name", name, "--", *server]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as tee:
        for number, (method, params) in enumerate(requests):
            request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            print(json.dumps(request), file=tee.stdin, flush=True)
            tee.stdout.readline()
    return max(Path(folder).glob("recordings/*.mcpwatch"), key=lambda path: path.stat().st_mtime_ns)
