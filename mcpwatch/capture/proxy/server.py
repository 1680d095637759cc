"""Listen, and relay every connection until told to stop."""

import itertools
import socket
import sys
from contextlib import suppress

import anyio
from anyio.abc import SocketAttribute, SocketStream

from mcpwatch.capture.proxy.clients import ClientTracker, Peer
from mcpwatch.capture.proxy.connection import ProxyConnection
from mcpwatch.capture.proxy.exchange import ExchangeRecorder
from mcpwatch.capture.proxy.messages import Request
from mcpwatch.capture.proxy.route import Route, is_loopback
from mcpwatch.capture.remote import explain, wait_for_signal
from mcpwatch.errors import UserError
from mcpwatch.recording.writer import Destination, Writer, warn
from mcpwatch.redact.commands import redact_path

OPEN_FILES_WANTED = 8192


def run(url: str, shown_url: str, host: str, port: int, destination: Destination) -> None:
    _allow_many_connections()
    with suppress(KeyboardInterrupt):
        anyio.run(_serve, Route(url, host), shown_url, host, port, destination)


async def _serve(route: Route, shown_url: str, host: str, port: int, destination: Destination) -> None:
    try:
        listener = await anyio.create_tcp_listener(local_host=host, local_port=port, backlog=socket.SOMAXCONN)
    except (OSError, UnicodeError) as error:
        raise UserError(f"Cannot listen on {host}:{port}: {explain(error)}.") from error
    writer = Writer(destination, "http", {"url": shown_url}, (None, None))
    clients, numbers = ClientTracker(), itertools.count(1)

    def record(request: Request, peer: Peer) -> ExchangeRecorder:
        return ExchangeRecorder(next(numbers), request, peer, clients, writer)

    async def relay(client: SocketStream) -> None:
        await ProxyConnection(client, route, record).serve()

    def announce() -> None:
        address = f"{f'[{host}]' if ':' in host else host}:{listener.extra(SocketAttribute.local_port)}"
        warn(f"relaying http://{address}{redact_path(route.path.decode())} to {shown_url}")
        if not is_loopback(host):
            warn("this address is open to other machines, with no password and no TLS")

    try:
        async with listener, anyio.create_task_group() as tasks:
            tasks.start_soon(listener.serve, relay)
            await wait_for_signal(announce)
            writer.end(status=0, by="client")
            tasks.cancel_scope.cancel()
    except anyio.get_cancelled_exc_class():
        writer.end(status=0, by="client")
        raise


def _allow_many_connections() -> None:
    """Each open stream takes two descriptors, and macOS starts a process with 256."""
    if sys.platform != "win32":
        import resource

        allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = OPEN_FILES_WANTED if most == resource.RLIM_INFINITY else min(most, OPEN_FILES_WANTED)
        if 0 <= allowed < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))
