"""Stands in for claude, codex or gemini (its first argument), reading its settings from where they do.

It calls each server that it is given, renews its sign-in, and prints all that it can see.
"""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

kind, arguments = sys.argv[1], sys.argv[2:]
home = Path.home()
if kind == "claude":
    folder = Path(os.environ.get("CLAUDE_CONFIG_DIR") or home / ".claude")
    settings, sign_in = json.loads((folder / "settings.json").read_text()), folder / ".credentials.json"
    given = next(word for word in arguments if word.startswith("--mcp-config=")).partition("=")[2]
    servers = json.loads(Path(given).read_text())["mcpServers"]
    servers |= json.loads((home / ".claude.json").read_text()).get("mcpServers", {})
elif kind == "codex":
    folder = Path(os.environ.get("CODEX_HOME") or home / ".codex")
    settings, sign_in = tomllib.loads((folder / "config.toml").read_text()), folder / "auth.json"
    servers = settings["mcp_servers"]
else:
    settings, sign_in = (
        json.loads((home / ".gemini/settings.json").read_text()),
        home / ".gemini/oauth_creds.json",
    )
    servers = settings["mcpServers"]

for entry in servers.values():
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "lookup", "arguments": {}}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [entry["command"], *entry["args"]], env=os.environ | entry["env"], **pipes
    ) as server:
        print(json.dumps(call), file=server.stdin, flush=True)
        server.stdout.readline()

token = json.loads(sign_in.read_text())["access_token"]
sign_in.unlink()
sign_in.write_text(json.dumps({"access_token": token + "+"}))
seen = {"arguments": arguments, "settings": settings, "token": token, "env": dict(os.environ)}
print(json.dumps({"type": "result", "result": json.dumps(seen)} if kind == "claude" else seen))
