"""The stdio tee beside a direct connection, and beside mcpsnoop when it is on PATH. The server is `cat`."""

import os
import subprocess
import sys
import threading
from contextlib import ExitStack
from subprocess import DEVNULL, PIPE

from tests.bench.harness import (
    MCPSNOOP,
    VERSIONS,
    call_of_size,
    clean_home,
    medians,
    resident_megabytes,
    running,
    show,
    show_added_latency,
)

MESSAGES = 200_000
THROUGHPUT_ROUNDS = 5
COMMANDS = {"direct": ["cat"]}
COMMANDS |= {name: [mcpwatch, "tee", "--dir", name, "--", "cat"] for name, mcpwatch in VERSIONS.items()}
if MCPSNOOP:
    COMMANDS["mcpsnoop"] = [MCPSNOOP, "--", "cat"]


def start(command):
    return running(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, bufsize=0)


def round_trip(process, message):
    line = message + b"\n"
    # Anything larger than a pipe has to be read while it is being written.
    sender = threading.Thread(target=process.stdin.write, args=(line,)) if len(line) > 60_000 else None
    if sender:
        sender.start()
    else:
        process.stdin.write(line)
    missing = len(line)
    while missing:
        missing -= len(os.read(process.stdout.fileno(), 65536) or sys.exit("the tee died"))
    if sender:
        sender.join()


def latency():
    with ExitStack() as stack:
        processes = {name: stack.enter_context(start(command)) for name, command in COMMANDS.items()}
        for process in processes.values():
            round_trip(process, call_of_size(200))
        tees = {name: process for name, process in processes.items() if name != "direct"}
        show("idle memory", {name: resident_megabytes(process.pid) for name, process in tees.items()}, "MB")
        show_added_latency({name: lambda sent, p=p: round_trip(p, sent) for name, p in processes.items()})


def throughput(home):
    burst = b"\n".join([call_of_size(200)] * MESSAGES)
    with ExitStack() as stack:
        processes = {name: stack.enter_context(start(command)) for name, command in COMMANDS.items()}
        actions = {name: lambda p=p: round_trip(p, burst) for name, p in processes.items()}
        times = medians(actions, THROUGHPUT_ROUNDS)
        for process in processes.values():
            process.stdin.close()
            process.wait()
    show("pipelined, 200 B", {name: MESSAGES / value for name, value in times.items()}, "k messages/s", 1e-3)
    logs = {"mcpwatch": "mcpwatch/recordings/*", "mcpsnoop": "*.jsonl"}
    kept = {name: sum(map(count_calls, home.rglob(logs[name]))) for name in logs if name in COMMANDS}
    show("messages recorded", kept, "%", 100 / (2 * MESSAGES * THROUGHPUT_ROUNDS))


def count_calls(path):
    with path.open("rb") as log:
        return sum(b"tools/call" in line for line in log)


def start_up():
    """From launch to the first reply and exit. Bare Python echoes the line itself."""
    commands = {"bare Python": [sys.executable, "-c", "print(input())"], **COMMANDS}
    actions = {
        name: lambda command=command: subprocess.run(command, input=b"{}\n", capture_output=True, check=True)
        for name, command in commands.items()
    }
    show("start, one reply, exit", medians(actions, rounds=40), "ms", 1e3)


if __name__ == "__main__":
    with clean_home():
        start_up()
        latency()
    with clean_home() as folder:
        throughput(folder)
