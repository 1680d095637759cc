"""Made-up transcripts in the shapes that the real clients write.

    chat = ClaudeCodeChat().defer("db", "query").search("db", "query")
    chat.call("db", "query", {"table": "user"}, "no such table", error=True)
    chat.finish().save(home)

Every method returns the chat, and `rows` holds what it has written so far. The clock moves a second
for each row. Request number n, from 1, uses `usage_of(n)`.
"""

import json
import re
from datetime import UTC, datetime

from mcpwatch.clients.registry import CLIENTS, client_of, identify
from mcpwatch.model import Usage

START = 1_800_000_000.0


def usage_of(number):
    return Usage(input=10 + number, cache_read=1000 * number, cache_write=200, output=30 + number)


def events_in(rows, kind=object):
    """The events of one kind that the matching client's reader finds."""
    (client,) = (client for client in CLIENTS if client.is_transcript(rows[:30]))
    reader = client.reader(None)
    return [
        event for row in rows for event in reader.read(json.dumps(row).encode()) if isinstance(event, kind)
    ]


def read_to_end(source, kind=object):
    events = []
    while source.has_more():
        events += [event for _, event in source.read() if isinstance(event, kind)]
    source.close()
    return events


def events_of(path, kind=object, part=None):
    """The events that a transcript's own conversation made."""
    (transcript,) = identify(path, part)
    return read_to_end(client_of(transcript.client).open(transcript), kind)


def saved_by(client):
    return {key.path for key, _ in client.saved()}


def subagents_of(path):
    (transcript,) = identify(path)
    return {each.key.path for each in client_of(transcript.client).subagents(transcript)}


class Chat:
    agent = ""

    def __init__(self, conversation, cwd, start):
        self.conversation, self.cwd, self.time = conversation, str(cwd), start
        self.rows = []
        self.requests = 0
        self.use_ids = []

    def write(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(row) + "\n" for row in self.rows), encoding="utf-8")
        return path

    def save(self, home):
        """Write the file where the client keeps it."""
        return self.write(home / self.place())

    def tick(self):
        self.time += 1
        return (
            datetime.fromtimestamp(self.time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        )

    def next_usage(self):
        self.requests += 1
        return usage_of(self.requests)

    def next_id(self, chosen=None):
        self.use_ids.append(chosen or f"use-{self.conversation}-{self.agent}{len(self.use_ids)}")
        return self.use_ids[-1]


class ClaudeCodeChat(Chat):
    """A saved transcript, or with `stream` (the names of its tools) the output of stream-json."""

    def __init__(
        self, conversation="chat-1", cwd="/shop", start=START, agent="", version="2.1.358", stream=None
    ):
        super().__init__(conversation, cwd, start)
        self.agent, self.version, self.streamed = agent, version, stream is not None
        self.model = "claude-opus-5"
        self._request = None
        if self.streamed:
            self.add(
                "system",
                subtype="init",
                cwd=self.cwd,
                tools=stream,
                model=self.model,
                claude_code_version=version,
            )
        else:
            self.add("user", message={"role": "user", "content": "Count the orders."})

    def place(self):
        name = f"{self.conversation}/subagents/agent-{self.agent}" if self.agent else self.conversation
        return f".claude/projects/{re.sub(r'[^A-Za-z0-9]', '-', self.cwd)}/{name}.jsonl"

    def add(self, kind, **fields):
        if self.streamed:
            common = {"session_id": self.conversation, "parent_tool_use_id": self.agent or None}
        else:
            common = {"sessionId": self.conversation, "cwd": self.cwd, "version": self.version}
            common |= {"timestamp": self.tick(), "isSidechain": bool(self.agent), "agentId": self.agent}
        self.rows.append({"type": kind, **common, **fields})
        return self

    def defer(self, server, *tools):
        names = ["WebFetch", *(f"mcp__{server}__{tool}" for tool in tools)]
        return self.add("attachment", attachment={"type": "deferred_tools_delta", "addedNames": names})

    def load(self, server, listed_tools, deferral=False):
        """Record that the next request carries these tools, as `tools/list` gives them."""
        tools = [{"name": "ToolSearch" if deferral else "Bash"}] + [
            {
                "name": f"mcp__{server}__{tool['name']}",
                "description": tool.get("description", ""),
                "input_schema": tool.get("inputSchema"),
            }
            for tool in listed_tools
        ]
        self._request = shape = f"shape-{len(self.rows)}"
        self.add("api-request-shape", shapeHash=shape, shape={"tools": tools})
        return self.add("api-request", id=self._request, shapeHash=shape)

    def reply(self, blocks, stop="tool_use"):
        """One row for each block, as the client writes them."""
        usage = self.next_usage()
        message = {
            "id": f"message-{self.conversation}-{self.agent}{self.requests}",
            "model": self.model,
            "stop_reason": None if self.streamed else stop,
            "usage": {
                "input_tokens": usage.input,
                "cache_read_input_tokens": usage.cache_read,
                "cache_creation_input_tokens": usage.cache_write,
                "output_tokens": 1 if self.streamed else usage.output,
            },
        }
        for block in blocks:
            self.add("assistant", message=message | {"content": [block]}, requestRef=self._request)
        return self

    def ask(self, name, arguments, id=None):
        """A tool use that has no result yet."""
        return self.reply([{"type": "tool_use", "id": self.next_id(id), "name": name, "input": arguments}])

    def answer(self, content, error=False, id=None):
        block = {
            "type": "tool_result",
            "tool_use_id": id or self.use_ids[-1],
            "content": content,
            "is_error": error,
        }
        return self.add("user", message={"role": "user", "content": [block]})

    def call(self, server, tool, arguments, result, error=False, id=None):
        return self.ask(f"mcp__{server}__{tool}", arguments, id).answer(result, error)

    def builtin(self, name, arguments, result):
        return self.ask(name, arguments).answer(result)

    def search(self, server, *tools):
        found = [{"type": "tool_reference", "tool_name": f"mcp__{server}__{tool}"} for tool in tools]
        return self.builtin("ToolSearch", {"query": " ".join(tools)}, found)

    def finish(self, cost=None):
        """End the turn. A stream, or a chat with a cost, then gives its totals."""
        self.reply([{"type": "text", "text": "Done."}], stop="end_turn")
        used = [usage_of(number + 1) for number in range(self.requests)]
        totals = {
            "inputTokens": sum(usage.input for usage in used),
            "cacheReadInputTokens": sum(usage.cache_read for usage in used),
            "cacheCreationInputTokens": sum(usage.cache_write for usage in used),
            "outputTokens": sum(usage.output for usage in used),
            "contextWindow": 200_000,
        }
        if self.streamed:
            self.add("result", modelUsage={self.model: totals}, total_cost_usd=cost, duration_ms=9000)
        elif cost is not None:
            self.add("cost-state", modelUsage={self.model: totals}, totalCostUSD=cost, totalDuration=9000)
        return self


class CodexChat(Chat):
    def __init__(self, conversation="thread-1", cwd="/shop", start=START, parent=None, day="2027/01/15"):
        super().__init__(conversation, cwd, start)
        self.day, self.start = day, start
        meta = {"id": conversation, "session_id": parent or conversation, "parent_thread_id": parent}
        self.add("session_meta", **meta, cwd=self.cwd, cli_version="0.177.4", model_provider="openai")
        self.add("event_msg", type="task_started", model_context_window=258_400)
        self.add("turn_context", model="gpt-6")

    def place(self):
        return f".codex/sessions/{self.day}/rollout-{self.start:.0f}-{self.conversation}.jsonl"

    def add(self, kind, **payload):
        self.rows.append(
            {"timestamp": self.tick(), "ordinal": len(self.rows), "type": kind, "payload": payload}
        )
        return self

    def defer(self, *servers):
        tools = {"goals": "Goals."} | {f"mcp__{server}": f"All about {server}." for server in servers}
        return self.add("world_state", full=True, state={"tools": tools})

    def end_request(self):
        usage = self.next_usage()
        counts = {"input_tokens": usage.context, "cached_input_tokens": usage.cache_read}
        counts |= {"cache_write_input_tokens": usage.cache_write, "output_tokens": usage.output}
        self.add("token_usage_record", usage=counts)
        return self.add(
            "event_msg", type="token_count", info={"total_token_usage": counts, "last_token_usage": counts}
        )

    def sent(self, id, server, tool, arguments, result, error=False):
        """The client's own note of a call that reached the server."""
        item = {"type": "McpToolCall", "id": id, "server": server, "tool": tool, "arguments": arguments}
        item |= {
            "status": "failed" if error else "completed",
            "result": {"content": [{"type": "text", "text": result}]},
        }
        return self.add("event_msg", type="item_completed", item=item)

    def ask(self, name, arguments, namespace=None, id=None):
        call = {"call_id": self.next_id(id), "name": name, "namespace": namespace, "arguments": arguments}
        return self.add("response_item", type="function_call", **call).end_request()

    def answer(self, output):
        return self.add("response_item", type="function_call_output", call_id=self.use_ids[-1], output=output)

    def call(self, server, tool, arguments, result, error=False, id=None):
        self.ask(re.sub(r"\W", "_", tool), json.dumps(arguments), f"mcp__{server}", id)
        self.sent(self.use_ids[-1], server, tool, arguments, result, error)
        return self.answer(f"Wall time: 0.1 seconds\nOutput:\n{result}")

    def script(self, source, calls=(), printed=(), state="completed"):
        """`calls` holds the arguments of `sent` for each MCP call that the script made."""
        id = self.next_id()
        self.add(
            "response_item", type="custom_tool_call", call_id=id, name="exec", input=source
        ).end_request()
        for call in calls:
            self.sent(*call)
        texts = [f"Script {state}\nWall time 0.1 seconds\nOutput:\n", *printed]
        output = [{"type": "input_text", "text": text} for text in texts]
        return self.add("response_item", type="custom_tool_call_output", call_id=id, output=output)

    def finish(self):
        return self.end_request().add("event_msg", type="task_complete")


class GeminiChat(Chat):
    def __init__(self, conversation="chat-1", cwd="/shop", start=START, parent=None):
        super().__init__(conversation, cwd, start)
        self.parent = parent
        kind = "subagent" if parent else "main"
        self.rows.append(
            {"sessionId": conversation, "projectHash": "0f", "startTime": self.tick(), "kind": kind}
        )
        context = f"<session_context>\n- **Workspace Directories:**\n  - {self.cwd}\n</session_context>"
        self.rows.append(
            {"id": "context", "timestamp": self.tick(), "type": "user", "content": [{"text": context}]}
        )

    def place(self):
        name = f"{self.parent}/{self.conversation}" if self.parent else f"session-{self.conversation}"
        return f".gemini/tmp/shop/chats/{name}.jsonl"

    def reply(self, text=""):
        usage = self.next_usage()
        tokens = {"input": usage.input + usage.cache_read, "cached": usage.cache_read}
        tokens |= {"output": usage.output - 5, "thoughts": 5}
        message = {"id": f"{self.conversation}-{self.requests}", "timestamp": self.tick(), "type": "gemini"}
        self.rows.append(message | {"content": text, "tokens": tokens, "model": "gemini-2.5-pro"})
        return self

    def use(self, call, status, parts):
        """The message is written again for each state of its call."""
        message = self.reply().rows[-1]
        call = {"id": self.next_id(), **call}
        self.rows.append(message | {"toolCalls": [call | {"status": "scheduled"}]})
        self.rows.append(
            message | {"toolCalls": [call | {"status": status, "timestamp": self.tick(), "result": parts}]}
        )
        return self

    def call(self, server, tool, arguments, result, error=False):
        call = {
            "name": f"mcp_{server}_{tool}",
            "args": arguments,
            "displayName": f"{tool} ({server} MCP Server)",
        }
        response = (
            {"error": result} if error else {"output": f"<untrusted_context>\n{result}\n</untrusted_context>"}
        )
        return self.use(call, "error" if error else "success", [{"functionResponse": {"response": response}}])

    def finish(self):
        return self.reply("Done.")
