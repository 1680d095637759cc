"""A scripted model on loopback, which speaks OpenAI's Chat Completions and Anthropic's Messages."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FRESH, CACHED, OUTPUT = 100, 30, 7  # the nth request of a conversation reports n times FRESH


@dataclass
class Refusal:
    status: int
    message: str = "no"
    headers: dict = field(default_factory=dict)


HANG, DROP = object(), object()


@dataclass
class Asked:
    """A request, in the same terms for both APIs."""

    path: str
    headers: dict
    body: dict

    @property
    def turn(self):
        return 1 + sum(message["role"] == "assistant" for message in self.body["messages"])

    @property
    def prompt(self):
        return next(message["content"] for message in self.body["messages"] if message["role"] == "user")

    @property
    def system(self):
        first = self.body["messages"][0]
        return first["content"] if first["role"] == "system" else self.body.get("system", "")

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", [])]

    @property
    def results(self):
        """The text of each result, by the id of its call."""
        found = {}
        for message in self.body["messages"]:
            if message["role"] == "tool":
                found[message["tool_call_id"]] = text_of(message["content"])
            elif message["role"] == "user" and isinstance(message["content"], list):
                for block in message["content"]:
                    if block["type"] == "tool_result":
                        found[block["tool_use_id"]] = text_of(block["content"])
        return found


def text_of(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def reply(asked, said):
    """`said` is the final text, or a list of (tool, arguments)."""
    text, calls = (said, []) if isinstance(said, str) else ("Let me look.", said)
    calls = [(f"call_{asked.turn}_{number}", *call) for number, call in enumerate(calls)]
    body, fresh = {"id": "r", "model": asked.body["model"]}, FRESH * asked.turn
    if asked.path == "/v1/messages":
        uses = [{"type": "tool_use", "id": id, "name": name, "input": given} for id, name, given in calls]
        usage = {"input_tokens": fresh, "cache_read_input_tokens": CACHED, "output_tokens": OUTPUT}
        return body | {"content": [{"type": "text", "text": text}, *uses], "usage": usage}
    assert asked.path == "/v1/chat/completions"
    message = {"role": "assistant", "content": text}
    for id, name, given in calls:
        function = {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)}
        message.setdefault("tool_calls", []).append({"id": id, "type": "function", "function": function})
    usage = {
        "prompt_tokens": fresh + CACHED,
        "completion_tokens": OUTPUT,
        "total_tokens": fresh + CACHED + OUTPUT,
    }
    usage["prompt_tokens_details"] = {"cached_tokens": CACHED}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    return body | {"object": "chat.completion", "created": 1, "choices": [choice], "usage": usage}


@contextmanager
def serving(script):
    """Yields the base URL and the list of requests. `script` answers each `Asked`."""
    requests, is_over = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            asked = Asked(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
            requests.append(asked)
            said = script(asked)
            if said is HANG:
                is_over.wait()
            elif isinstance(said, Refusal):
                self.answer(said.status, {"error": {"message": said.message}}, said.headers)
            elif said is not DROP:
                self.answer(200, said if isinstance(said, dict) else reply(asked, said), {})

        def answer(self, status, body, headers):
            with suppress(OSError):
                self.send_response(status)
                for name, value in (headers | {"Content-Type": "application/json"}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:
            is_over.set()
            server.shutdown()
