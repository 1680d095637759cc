"""Made-up runs of a chosen size, written as a tee or a client would write them."""

import json
from itertools import count
from pathlib import Path

from tests.support.transcripts import START, ClaudeCodeChat

_numbers = count(1)
FAILURE = "Error: no such table"


def words(tokens):
    """Text of exactly this many tokens."""
    return " word" * tokens


def recording(folder, results=(10,), menu=None, server="db", ended=True, **labels):
    """One session on the wire.

    `menu` maps tools to the tokens of their descriptions; False leaves the listing out. A result is a
    number of tokens, or (tool, arguments, that number), with None for a failure.
    """
    number = next(_numbers)
    exchanges = []
    if menu is not False:
        tools = [
            {"name": name, "description": words(size), "inputSchema": {"type": "object"}}
            for name, size in (menu or {"query": 50}).items()
        ]
        exchanges.append(("tools/list", {}, {"tools": tools}))
    for index, result in enumerate(results):
        tool, arguments, size = result if isinstance(result, tuple) else ("query", {"id": index}, result)
        content = [{"type": "text", "text": FAILURE if size is None else words(size)}]
        call = {"name": tool, "arguments": arguments}
        exchanges.append(("tools/call", call, {"content": content, "isError": size is None}))
    records = []
    for id, (method, params, result) in enumerate(exchanges):
        records.append(("c", {"jsonrpc": "2.0", "id": id, "method": method, "params": params}))
        records.append(("s", {"jsonrpc": "2.0", "id": id, "result": result}))
    if ended:
        records.append(("end", {"status": 0, "by": "client"}))
    else:  # cut off in the middle of a call
        unanswered = {"jsonrpc": "2.0", "id": "last", "method": "tools/call", "params": {"name": "wait"}}
        records.append(("c", unanswered))
    started = START + number * 1000
    header = {"mcpwatch": "recording", "format": 1, "started": started, "transport": "stdio", "name": server}
    header |= {"command": [server], "cwd": "/shop", "pid": number, "parent_pid": number}
    header |= {"parent_started": str(number), "labels": labels}
    lines = [json.dumps(header, separators=(",", ":"))]
    lines += [
        f"{started + at:.6f}\t{kind}\t-\t{json.dumps(body)}" for at, (kind, body) in enumerate(records, 1)
    ]
    path = Path(folder, f"20270115-080000-{number:06x}.mcpwatch")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def recordings(arm, sizes, verdicts=None, folder="runs", **options):
    """A labelled run for each result size. `verdicts` has p, f or - for each; by default they all pass."""
    named = {"p": {"verdict": "pass"}, "f": {"verdict": "fail"}, "-": {}}
    return [
        recording(folder, [size], arm=arm, **named[letter], **options)
        for size, letter in zip(sizes, verdicts or "p" * len(sizes), strict=True)
    ]


def transcript(folder, tokens, cost=None, model="claude-opus-5", version="2.1.358", missing=()):
    """A finished stream-json run whose provider reported this many tokens, a tenth of them a subagent's."""
    number = next(_numbers)
    chat = ClaudeCodeChat(f"chat-{number}", version=version, stream=["ToolSearch", "mcp__db__query"])
    chat.model = chat.rows[0]["model"] = model
    chat.rows[0]["mcp_servers"] = [{"name": name, "status": "failed"} for name in missing]
    chat.call("db", "query", {"id": 1}, words(10)).finish(cost)
    chat.rows[-1]["modelUsage"] = {
        name: {
            "inputTokens": used - 1,
            "cacheReadInputTokens": 0,
            "cacheCreationInputTokens": 0,
            "outputTokens": 1,
        }
        for name, used in ((model, tokens - tokens // 10), ("claude-haiku-5", tokens // 10))
    }
    return chat.write(Path(folder, f"run-{number}.jsonl"))


def runs_csv(arms, path="runs.csv"):
    """`arms` maps each name to the files of its runs, which all passed."""
    rows = [f"{file},{arm},,{run},pass" for arm, files in arms.items() for run, file in enumerate(files, 1)]
    Path(path).write_text("\n".join(["path,arm,task,run,verdict", *rows]) + "\n", encoding="utf-8")
    return path
