"""Client configs for tests, and a remote server that answers as it is told."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import tomli_w

from mcpwatch.wrap.config_file import read_config

# Nothing listens on the discard port.
URL = "http://127.0.0.1:9/mcp"
LOCAL = {"command": "npx", "args": ["-y", "server"]}


def write(path, content):
    """Text and bytes are written as they are, and anything else as JSON."""
    if not isinstance(content, str | bytes):
        content = json.dumps(content, indent=2)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_codex(path, servers, **settings):
    return write(path, tomli_w.dumps({**settings, "mcp_servers": servers}))


def http(url=URL, **more):
    return {"type": "http", "url": url, **more}


def entries(path):
    return {server.name: server.raw for server in read_config(path).servers}


def wrapped_names(path):
    return [server.name for server in read_config(path).servers if server.is_wrapped]


@contextlib.contextmanager
def answering(replies):
    """Serve {path: (status, JSON body)} on loopback. Yields the URL and the requests received."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            requests.append((self.path, dict(self.headers)))
            status, body = replies.get(self.path, (404, {}))
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/mcp", requests
        finally:
            server.shutdown()
