"""Made-up recordings, for when a test needs exact traffic or many sessions.

Traffic([tool("query")]).call("query", {"table": "users"}, "3 rows").save(data)
"""

import json
import random
import time
from itertools import count

from click.testing import CliRunner

from mcpwatch.cli.main import cli

_numbers = count(1)
WORDS = ("order", "user", "table", "price", "stock", "review", "label", "branch", "issue", "report")


def prose(tokens, seed=0):
    """About this many tokens, in lines."""
    chosen = random.Random(seed).choices(WORDS, k=tokens)
    return "".join(word + (" " if at % 12 else "\n") for at, word in enumerate(chosen, 1))[
        : len(" ".join(chosen[: tokens * 12 // 13]))
    ]


def tool(name, tokens=20, arguments=("id",), **fields):
    schema = {"type": "object", "properties": {each: {"type": "string"} for each in arguments}}
    return {"name": name, "description": prose(tokens).replace("\n", " "), "inputSchema": schema, **fields}


def run(*arguments, status=0):
    """The command, in this process, which is quicker where a test has nothing to learn from starting one."""
    done = CliRunner().invoke(cli, [*map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


class Http:
    """A listening tee's recording."""

    def __init__(self, start=100.0):
        header = {
            "mcpwatch": "recording",
            "format": 1,
            "started": start,
            "transport": "http",
            "url": "http://db/",
        }
        self.start = start
        self.lines, self.stream = [json.dumps(header, separators=(",", ":"))], 0

    def add(self, kind, body):
        self.lines.append(f"{self.start + len(self.lines) / 20}\t{kind}\t{self.stream}\t{json.dumps(body)}")
        return self

    def open(self, message=None, status=200, session=None, client="one"):
        self.stream += 1
        self.add("open", {"client": client, "session": session})
        return (self.add("c", message) if message else self).add("status", {"status": status})

    def close(self, reason="done"):
        return self.add("close", {"reason": reason})

    def save(self, folder):
        path = folder / "http.mcpwatch"
        path.write_text("\n".join(self.add("end", {}).lines) + "\n", newline="\n")
        return path


class Traffic:
    def __init__(self, tools=(), server="db", client="script", start=None, cwd="/shop", **labels):
        self.number = next(_numbers)
        self.time = start or time.time() - 50_000 + self.number
        self.server, self.client, self.ids = server, client, count(1)
        header = {"mcpwatch": "recording", "format": 1, "started": self.time, "name": server, "cwd": cwd}
        header |= {"command": [server], "pid": 4242, "labels": labels}
        self.lines = [json.dumps(header, separators=(",", ":"))]
        hello = {"clientInfo": {"name": client, "version": "2.1.358"}}
        self.ask("initialize", hello, {"protocolVersion": "2025-06-18", "serverInfo": {"name": server}})
        if tools:
            self.list(tools)

    def raw(self, kind, body):
        self.time += 0.3
        self.lines.append(
            f"{self.time:.6f}\t{kind}\t-\t{body if isinstance(body, str) else json.dumps(body)}"
        )
        return self

    def send(self, method, params, id=None):
        self.id = id or next(self.ids)
        return self.raw("c", {"jsonrpc": "2.0", "id": self.id, "method": method, "params": params})

    def ask(self, method, params, result):
        return self.send(method, params).raw("s", {"jsonrpc": "2.0", "id": self.id, "result": result})

    def list(self, tools):
        return self.ask("tools/list", {}, {"tools": list(tools)})

    def call(self, name, arguments, text="done", error=False, meta=None, **result):
        params = {"name": name, "arguments": arguments} | ({"_meta": meta} if meta else {})
        result |= {"content": [{"type": "text", "text": text}], "isError": error}
        return self.ask("tools/call", params, result)

    def save(self, data, ended=True):
        path = data / "recordings" / f"made-{self.number:05}.mcpwatch"
        path.parent.mkdir(parents=True, exist_ok=True)
        end = [f'{self.time:.6f}\tend\t-\t{{"by":"client"}}'] if ended else []
        path.write_text("".join(line + "\n" for line in self.lines + end), encoding="utf-8", newline="\n")
        return path
