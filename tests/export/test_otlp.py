import json
import signal
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.command import MCPWATCH
from tests.support.records import eventually
from tests.support.traffic import Traffic, run

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
ECHO = """
import json, sys
for line in sys.stdin:
    print(json.dumps({"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": {"content": []}}), flush=True)
"""


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status = self.server.status if self.path == "/v1/traces" else 404
        if status == 200:
            self.server.raw += body
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                self.server.spans += [span for scope in resource.scope_spans for span in scope.spans]
        self.server.requests += 1
        time.sleep(self.server.delay)
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.7")
    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        server.spans, server.raw, server.status, server.requests = [], b"", 200, 0
        server.delay = 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def test_a_span_per_call(mcpwatch, data, collector):
    traffic = Traffic()
    traffic.call(
        "query", {"table": "clientel"}, "no such table", True, {"traceparent": f"00-{TRACE}-{PARENT}-01"}
    )
    traffic.call("query", {"table": "clientele"}, "forty rows", meta={"traceparent": "nonsense"})
    traffic.send("tools/call", {"name": "gone"})
    traffic.raw(
        "s", {"jsonrpc": "2.0", "id": traffic.id, "error": {"code": -32602, "message": "no such tool"}}
    )
    traffic.save(data)
    assert "Sent 3 spans" in mcpwatch("export", "--otlp", collector.url).stderr
    failed, retry, refused = collector.spans
    assert (failed.name, failed.trace_id.hex(), failed.parent_span_id.hex()) == (
        "tools/call query",
        TRACE,
        PARENT,
    )
    assert (failed.status.code, retry.status.code, retry.parent_span_id) == (2, 0, b"")
    assert failed.end_time_unix_nano - failed.start_time_unix_nano == pytest.approx(0.3e9, abs=1e4)
    assert [(link.trace_id, link.span_id) for link in retry.links] == [(failed.trace_id, failed.span_id)]
    assert [attributes(each).get("error.type") for each in collector.spans] == ["tool_error", None, "-32602"]
    assert attributes(refused)["rpc.response.status_code"] == "-32602"
    reported = json.loads(run("report", "--json").stdout)["sessions"][0]["calls"][1]
    expected = {
        "mcp.method.name": "tools/call",
        "gen_ai.tool.name": "query",
        "mcp.protocol.version": "2025-06-18",
        "network.transport": "pipe",
        "mcpwatch.outcome": "ok",
        "mcpwatch.retry.of": 0,
        "mcpwatch.tokens.arguments": reported["argument_tokens"],
        "mcpwatch.tokens.result": reported["result_tokens"],
    }
    assert expected.items() <= attributes(retry).items()
    assert [each for each in (b"clientel", b"no such", b"forty") if each in collector.raw] == []
    run("export", "--otlp", f"{collector.url}/v1/traces")
    assert [span.span_id for span in collector.spans[3:]] == [span.span_id for span in collector.spans[:3]]


def test_a_collector_that_is_down_gets_a_clear_error(mcpwatch, data, collector):
    path = Traffic().call("query", {}).save(data)
    before = path.read_bytes()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}"
        said = mcpwatch("export", "--otlp", url, status=2).stderr
    assert "did not take the spans (connection refused" in said or "(it is down" in said
    assert "hunter2" not in said
    assert len(said.splitlines()) == 1
    collector.status = 401
    assert "401" in run("export", "--otlp", collector.url, status=2).stderr
    assert path.read_bytes() == before


def test_without_the_extra_it_says_what_to_install(data):
    script = "import sys; sys.modules['opentelemetry'] = None; from mcpwatch.cli.main import cli; cli()"
    command = [sys.executable, "-c", script, "export", "--otlp", "http://127.0.0.1:1"]
    assert ".[otlp]" in subprocess.run(command, capture_output=True, text=True).stderr


@pytest.mark.skipif(sys.platform == "win32", reason="stops the command with a signal")
def test_following_sends_each_call_once_even_across_an_outage(collector):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([MCPWATCH, "export", "--otlp", collector.url, "--follow"], **pipes) as follower,
        subprocess.Popen([MCPWATCH, "tee", "--", sys.executable, "-c", ECHO], **pipes) as tee,
    ):

        def call(name):
            request = {
                "jsonrpc": "2.0",
                "id": time.time_ns(),
                "method": "tools/call",
                "params": {"name": name},
            }
            print(json.dumps(request), file=tee.stdin, flush=True)
            tee.stdout.readline()

        try:
            collector.status = 400
            call("first")
            eventually(lambda: collector.requests)
            collector.delay = 0.3  # so that the signal comes while a batch is in flight
            collector.status = 200
            eventually(lambda: collector.spans)
            call("last")
        finally:
            follower.send_signal(signal.SIGTERM)
        said = follower.communicate(timeout=30)[1]
    assert [span.name for span in collector.spans] == ["tools/call first", "tools/call last"]
    assert said.count("did not take") == 1
    assert (follower.returncode, "Sent 2 spans" in said) == (0, True)
