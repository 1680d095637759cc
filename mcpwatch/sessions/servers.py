"""Gather recordings into servers: a restarted server is still one server, with one name."""

import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from mcpwatch.jsontext import Json
from mcpwatch.metrics.measure import optional_name, plain_name
from mcpwatch.model import Listing, Server
from mcpwatch.protocol.recording_parser import RecordingParser
from mcpwatch.recording.reader import Header
from mcpwatch.sessions.serving import Launch, by_server

_LAUNCHER = re.compile(
    r"(node|npx|bunx?|deno|uvx?|pipx|python[\d.]*|run|exec|docker|sh|bash|cmd)(\.exe)?|[-/]\w?|-.*"
)


@dataclass
class ServerLog:
    """One server of one session, with its tools as they were listed."""

    server: Server
    alias: str  # what the client calls it, before any respelling
    listed: list[tuple[Listing, list[Json]]] = field(default_factory=list)


def name_servers(wires: list[RecordingParser], client_names: dict[int, str]) -> dict[int, str]:
    """A name for each recording: its --name, the client's name for it, its own, or one from its command."""
    alike: dict[object, list[RecordingParser]] = {}
    for wire in wires:
        alike.setdefault(wire.header.name or wire.header.url or tuple(wire.header.command or ()), []).append(
            wire
        )
    names: dict[int, str] = {}
    for group in alike.values():
        known = [
            group[0].header.name,
            *(client_names.get(wire.source) for wire in group),
            *(connection.name for wire in group for connection in wire.connections.values()),
        ]
        name = base = plain_name(next(filter(None, known), None) or _name_from_launch(group[0].header))
        taken = set(names.values())
        for number in range(2, len(taken) + 2):
            name = f"{base}-{number}" if name in taken else name
        names |= dict.fromkeys((wire.source for wire in group), name)
    return names


def _name_from_launch(header: Header) -> str:
    if header.url:
        return urlsplit(header.url).hostname or "server"
    words = [re.split(r"[/\\]", word)[-1] for word in header.command or ()]
    return next(
        (word.removesuffix(".py") for word in words if word and not _LAUNCHER.fullmatch(word)), "server"
    )


def gather_servers(served: list[Launch], names: dict[int, str], aliases: dict[str, str]) -> list[ServerLog]:
    return [_server(name, aliases.get(name, name), own) for name, own in by_server(served, names).items()]


def _server(name: str, alias: str, launches: list[Launch]) -> ServerLog:
    instructions = next(filter(None, (connection.instructions for _, connection in reversed(launches))), None)
    # Some clients send their version probe to a throwaway copy of the server.
    launches = [launch for launch in launches if not launch[1].is_probe] or launches
    wire, first = launches[0]
    command = wire.header.command and [plain_name(word) for word in wire.header.command]
    server = Server(name, command, wire.header.url, started=first.started, starts=len(launches))
    server.instructions = instructions
    log = ServerLog(server, alias)
    if first.first_answer and wire.header.transport != "http":
        server.ready_after = first.first_answer - wire.started
    listed = []
    for wire, connection in launches:
        server.version = optional_name(connection.server_info.get("version")) or server.version
        server.protocol = connection.protocol or server.protocol
        server.exits += [wire.exit] if wire.exit else []
        listed += connection.menu.listings()
    for listing, tools in sorted(listed, key=lambda pair: pair[0].time):
        previous = log.listed[-1] if log.listed else None
        if not previous or (previous[0].complete, previous[1]) != (listing.complete, tools):
            log.listed.append((listing, tools))
    server.listings = [listing for listing, _ in log.listed]
    return log
