"""Where several conversations share an agent process, tell which of its servers each could have used."""

from mcpwatch.protocol.connection import Connection
from mcpwatch.protocol.recording_parser import RecordingParser

START_UP_SECONDS = 30  # a client may open its transcript this long before it starts its servers

Launch = tuple[RecordingParser, Connection]


def launches_of(wires: list[RecordingParser]) -> list[Launch]:
    return [(wire, connection) for wire in wires for connection in wire.connections.values()]


def by_server(launches: list[Launch], names: dict[int, str]) -> dict[str, list[Launch]]:
    grouped: dict[str, list[Launch]] = {}
    for launch in launches:
        grouped.setdefault(names[launch[0].source], []).append(launch)
    return grouped


def could_serve(
    wires: list[RecordingParser], names: dict[int, str], key: str | None, started: float, ended: float
) -> list[Launch]:
    """A restarted server may not list again, so its earlier launches stay for as long as any of them runs."""
    reachable = [
        (wire, connection)
        for wire, connection in launches_of(wires)
        if key in connection.threads
        or (connection.conversation in (None, key) and wire.started <= ended + START_UP_SECONDS)
    ]
    served = []
    for launches in by_server(reachable, names).values():
        own = [launch for launch in launches if key in launch[1].threads]
        if any(connection.menu.known for _, connection in own):  # the client starts a copy per conversation
            served += own
        elif any(not wire.has_end or wire.time >= started for wire, _ in launches):
            served += launches
    return served
