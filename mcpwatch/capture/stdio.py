"""The stdio tee: relay a server's three streams byte for byte and record them. It parses nothing."""

import os
import sys

from mcpwatch.capture.child import Child, exit_as
from mcpwatch.capture.parent import identify_parent
from mcpwatch.capture.pump import Pump
from mcpwatch.recording import format
from mcpwatch.recording.writer import Destination, Writer, warn
from mcpwatch.redact.commands import redact_command

PLAIN_OPTIONS = ("--name", "--dir", "--group", "--arm", "--task", "--run", "--counterfactual")
POLL_SECONDS = 0.02
BACKGROUND_EXIT_SECONDS = 30.0  # for a background server to finish its replies once its input has ended
NOT_FOUND, NOT_RUNNABLE = 127, 126


def run_if_plain(arguments: list[str]) -> None:
    """Run `[OPTION VALUE]... -- COMMAND` and never return. Anything else is left for click to judge."""
    options = {}
    rest = list(arguments)
    while rest and rest[0].partition("=")[0] in PLAIN_OPTIONS:
        option, equals, value = rest.pop(0).partition("=")
        options[option[2:]] = value if equals or not rest else rest.pop(0)
    if rest[:1] == ["--"] and rest[1:] and rest[1]:
        run(rest[1:], Destination(options.pop("dir", None), **options))


def run(command: list[str], destination: Destination) -> None:
    """Relay until the server ends, then exit as the command did."""
    prepare_standard_streams()
    (server_stdin, requests), (replies, server_stdout), (log, server_stderr) = os.pipe(), os.pipe(), os.pipe()
    child: Child | OSError
    try:
        child = Child(command, server_stdin, server_stdout, server_stderr)
    except OSError as error:
        child = error
    for end in (server_stdin, server_stdout, server_stderr):
        os.close(end)

    shown = redact_command(command)
    writer = Writer(destination, "stdio", {"command": shown}, identify_parent())
    if isinstance(child, OSError):
        missing = isinstance(child, FileNotFoundError)
        problem = f"cannot start {shown[0]}: {'command not found' if missing else child.strerror}"
        status = NOT_FOUND if missing else NOT_RUNNABLE
        warn(problem)
        writer.end(status=status, error=problem, by="server")
        exit_as(status)

    from_client = Pump(0, requests, format.CLIENT, writer)
    from_server = Pump(replies, 1, format.SERVER, writer)
    from_log = Pump(log, 2, format.STDERR, writer)
    status = child.wait()
    if status == 0:
        _wait_for_background_server(child, from_client, from_server)
    # The end of its input is no reason for a server to exit with an error.
    by = "client" if child.was_told_to_stop or (from_client.reached_end and status <= 0) else "server"
    while not (from_server.drain(patience_seconds=0.2) or child.was_told_to_stop):
        pass
    from_log.drain(patience_seconds=2)
    from_client.record_unfinished()
    writer.end(status=status if status >= 0 else None, signal=-status if status < 0 else None, by=by)
    exit_as(status)


def _wait_for_background_server(child: Child, from_client: Pump, from_server: Pump) -> None:
    """A launcher may exit and leave the server running on its pipes. Relay for as long as that lasts."""
    if from_client.reached_end and from_server.has_relayed:
        return  # the server answered, was told to end, and did; whatever holds its pipes is a leftover
    seconds_left = BACKGROUND_EXIT_SECONDS
    while seconds_left > 0 and not (child.was_told_to_stop or from_server.join(POLL_SECONDS)):
        if from_client.reached_end:
            seconds_left -= POLL_SECONDS
        elif from_client.is_done:
            return  # nothing reads the requests


def prepare_standard_streams() -> None:
    # If one of the three is closed, the next file opened would take its place.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(spare)
    if sys.platform == "win32":
        import msvcrt

        for descriptor in range(3):
            msvcrt.setmode(descriptor, os.O_BINARY)
