"""Gather recordings into servers: a restarted server is still one server, with one name."""

import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from mcpwatch.jsontext import Json
from mcpwatch.metrics.measure import optional_name, plain_name
from mcpwatch.model import Listing, Server
from mcpwatch.protocol.connection import Connection
from mcpwatch.protocol.recording_parser import RecordingParser
from mcpwatch.recording.reader import Header
from mcpwatch.sessions.matching import START_UP_SECONDS

Launch = tuple[RecordingParser, Connection]  # one start of a server, or one client of a proxy

_LAUNCHER = re.compile(
    r"(node|npx|bunx?|deno|uvx?|pipx|python[\d.]*|run|exec|docker|sh|bash|cmd)(\.exe)?|[-/]\w?|-.*"
)


@dataclass
class ServerLog:
    """One server of one session, with its tools as they were listed."""

    server: Server
    alias: str  # what the client calls it, before any respelling
    listed: list[tuple[Listing, list[Json]]] = field(default_factory=list)


def launches_of(recordings: list[RecordingParser]) -> list[Launch]:
    return [(recording, each) for recording in recordings for each in recording.connections.values()]


def launches_by_server(launches: list[Launch], names: dict[int, str]) -> dict[str, list[Launch]]:
    grouped: dict[str, list[Launch]] = {}
    for launch in launches:
        grouped.setdefault(names[launch[0].source], []).append(launch)
    return grouped


def launches_serving(
    launches: list[Launch], names: dict[int, str], conversation: str | None, started: float, ended: float
) -> list[Launch]:
    """Those that one of several conversations could have used.

    A restarted server may not list again, so its earlier launches stay for as long as any of them runs.
    """
    reachable = [
        (recording, connection)
        for recording, connection in launches
        if conversation in connection.threads
        or (connection.conversation in (None, conversation) and recording.started <= ended + START_UP_SECONDS)
    ]
    serving = []
    for group in launches_by_server(reachable, names).values():
        own = [launch for launch in group if conversation in launch[1].threads]
        if any(connection.menu.known for _, connection in own):  # the client starts a copy per conversation
            serving += own
        elif any(not recording.has_end or recording.time >= started for recording, _ in group):
            serving += group
    return serving


def name_servers(recordings: list[RecordingParser], client_names: dict[int, str]) -> dict[int, str]:
    """A name for each recording: its --name, the client's name for it, its own, or one from its command."""
    alike: dict[object, list[RecordingParser]] = {}
    for recording in recordings:
        header = recording.header
        alike.setdefault(header.name or header.url or tuple(header.command or ()), []).append(recording)
    names: dict[int, str] = {}
    for group in alike.values():
        known = [
            group[0].header.name,
            *(client_names.get(recording.source) for recording in group),
            *(connection.name for _, connection in launches_of(group)),
        ]
        name = base = plain_name(next(filter(None, known), None) or _name_from_launch(group[0].header))
        taken = set(names.values())
        for number in range(2, len(taken) + 2):
            name = f"{base}-{number}" if name in taken else name
        names |= dict.fromkeys((recording.source for recording in group), name)
    return names


def host_of(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:
        return None


def _name_from_launch(header: Header) -> str:
    if header.url:
        return host_of(header.url) or "server"
    words = [re.split(r"[/\\]", word)[-1] for word in header.command or ()]
    return next(
        (word.removesuffix(".py") for word in words if word and not _LAUNCHER.fullmatch(word)), "server"
    )


def gather_servers(launches: list[Launch], names: dict[int, str], aliases: dict[str, str]) -> list[ServerLog]:
    by_name = launches_by_server(launches, names)
    return [_server(name, aliases.get(name, name), own) for name, own in by_name.items()]


def _server(name: str, alias: str, launches: list[Launch]) -> ServerLog:
    instructions = next(filter(None, (connection.instructions for _, connection in reversed(launches))), None)
    # Some clients send their version probe to a throwaway copy of the server.
    launches = [launch for launch in launches if not launch[1].is_probe] or launches
    recording, first = launches[0]
    header = recording.header
    command = header.command and [plain_name(word) for word in header.command]
    server = Server(name, command, header.url, started=first.started, starts=len(launches))
    server.instructions = instructions
    log = ServerLog(server, alias)
    if first.first_answer and header.transport != "http":
        server.ready_after = first.first_answer - recording.started
    listed = []
    for recording, connection in launches:
        server.version = optional_name(connection.server_info.get("version")) or server.version
        server.protocol = connection.protocol or server.protocol
        server.exits += [recording.exit] if recording.exit else []
        listed += connection.menu.listings()
    for listing, tools in sorted(listed, key=lambda pair: pair[0].time):
        previous = log.listed[-1] if log.listed else None
        if not previous or (previous[0].complete, previous[1]) != (listing.complete, tools):
            log.listed.append((listing, tools))
    server.listings = [listing for listing, _ in log.listed]
    return log
