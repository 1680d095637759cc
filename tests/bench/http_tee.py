"""The HTTP proxy beside a direct connection and mcpsnoop (when on PATH), and the bridge's start."""

import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from subprocess import DEVNULL, PIPE
from urllib.parse import urlsplit

from tests.bench import http_echo
from tests.bench.harness import (
    MCPSNOOP,
    VERSIONS,
    call_of_size,
    clean_home,
    medians,
    running,
    show,
    show_added_latency,
)
from tests.support.command import MCPWATCH
from tests.support.loopback import dead_url
from tests.support.records import eventually


class Caller:
    def __init__(self, port):
        self.port, self.cut_short = port, 0
        self.connect()

    def connect(self):
        self.socket = socket.create_connection(("127.0.0.1", self.port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.reader = self.socket.makefile("rb")

    def send(self, body, path=b"/mcp"):
        head = b"POST %b HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n" % path
        self.socket.sendall(b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body))

    def receive(self):
        return http_echo.read_message(self.reader)[1]

    def round_trip(self, body):
        self.send(body)
        if len(self.receive()) != len(body):
            self.cut_short += 1
            self.connect()


def start_proxy(stack, command):
    port = urlsplit(dead_url()).port
    stack.enter_context(running([*command, "--listen", f"127.0.0.1:{port}"], stderr=DEVNULL))

    def is_listening():
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return True

    eventually(is_listening)
    return port


def open_streams(port, home):
    message = call_of_size(200).replace(b"echo", b"flow")
    callers = [Caller(port) for _ in range(http_echo.STREAMS)]
    for caller in callers:
        caller.send(message, b"/stream")
    received = sum(caller.receive().count(message) for caller in callers)
    recorded = sum(path.read_bytes().count(message) for path in home.rglob("recordings/*")) - len(callers)
    sent = http_echo.STREAMS * http_echo.EVENTS
    show(f"{len(callers)} open streams", {"sent": sent, "received": received, "recorded": recorded}, "events")


def front_start(url):
    def first_reply():
        with running([MCPWATCH, "tee", "--url", url], stdin=PIPE, stdout=PIPE, bufsize=0) as bridge:
            bridge.stdin.write(b'{"jsonrpc":"2.0","id":0,"method":"initialize"}\n')
            assert b'"result"' in bridge.stdout.readline()

    def bare():
        subprocess.run([sys.executable, "-c", ""], check=True)

    show(
        "bridge: launch, reply, exit",
        medians({"bare Python": bare, "mcpwatch": first_reply}, 9),
        "ms",
        1e3,
    )


if __name__ == "__main__":
    with clean_home() as home, ExitStack() as stack:
        server = stack.enter_context(running([sys.executable, http_echo.__file__], stdout=PIPE))
        ports = {"direct": int(server.stdout.readline())}
        url = f"http://127.0.0.1:{ports['direct']}/mcp"
        for name, mcpwatch in VERSIONS.items():
            ports[name] = start_proxy(stack, [mcpwatch, "tee", "--url", url])
        if MCPSNOOP:
            ports["mcpsnoop"] = start_proxy(stack, [MCPSNOOP, "http", "--target", url])
        callers = {name: Caller(port) for name, port in ports.items()}
        show_added_latency({name: caller.round_trip for name, caller in callers.items()})
        show("cut short", {name: caller.cut_short for name, caller in callers.items()}, "replies")
        open_streams(ports["mcpwatch"], home)
        front_start(url)
