"""Time the commands on every shape of input, beside mcpsnoop's export where that is installed.

python -m tests.bench.commands [WORD]    only the shapes whose name has WORD; or "start", "export", "every", "stored"
"""

import os
import shutil
import subprocess
import sys
import time

from tests.bench.harness import MCPSNOOP, clean_home, medians, show
from tests.bench.inputs import SHAPES, usual, write_peer_log
from tests.support.command import MCPWATCH
from tests.support.transcripts import ClaudeCodeChat

# Started from a small process, because a child's peak memory starts at its parent's.
MEASURE = """
import os, sys, time
start = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6, status)
"""


def measure(*command):
    """Seconds and peak megabytes."""
    done = subprocess.run(
        [sys.executable, "-S", "-c", MEASURE, *map(str, command)], capture_output=True, text=True
    )
    seconds, megabytes, status = done.stdout.split()
    assert status == "0" or "doctor" in command, done.stderr
    return float(seconds), float(megabytes)


def cold(home, *arguments):
    shutil.rmtree(home / ".mcpwatch/cache", ignore_errors=True)
    return measure(MCPWATCH, *arguments)


def rounds_of(runs, rounds):
    """The middle measurement of each. They take turns, so that load falls on all alike."""
    taken = [{label: run() for label, run in runs.items()} for _ in range(rounds)]
    return {label: sorted(each[label] for each in taken)[rounds // 2] for label in runs}


def peer_export(home, traffics):
    if not MCPSNOOP:
        return {}
    log = write_peer_log(traffics, home / "peer.jsonl")
    return {"mcpsnoop": lambda: measure(MCPSNOOP, "export", log)}


def show_measured(label, measured):
    show(label, {name: pair[0] for name, pair in measured.items()}, "ms", 1e3)
    show("    peak memory", {name: pair[1] for name, pair in measured.items()}, "MB")


def reports(name, make, size):
    with clean_home() as home:
        traffics = make(size)
        megabytes = sum(traffic.save(home / ".mcpwatch").stat().st_size for traffic in traffics) / 1e6
        runs = {
            "mcpwatch": lambda: cold(home, "report", "--json"),
            "cached": lambda: measure(MCPWATCH, "report", "--json"),
            "findings": lambda: measure(MCPWATCH, "findings"),
        }
        measured = rounds_of(runs | peer_export(home, traffics), 3 if megabytes < 1 else 1)
        show_measured(f"{size:,} {name}, {megabytes:.1f} MB", measured)


def exports(calls):
    with clean_home() as home:
        traffic = usual(calls)
        traffic.save(home / ".mcpwatch")
        runs = {
            kind: lambda kind=kind: measure(MCPWATCH, "export", "--payloads", "--format", kind)
            for kind in ("csv", "jsonl", "recording")
        }
        first = runs["csv"]()
        measured = rounds_of(runs | peer_export(home, [traffic]), 3)
        show_measured(f"export of {calls:,} calls", {"csv, first": first} | measured)


def start_up():
    with clean_home():
        commands = {
            "python": [sys.executable, "-c", ""],
            "--help": [MCPWATCH, "--help"],
            "report --help": [MCPWATCH, "report", "--help"],
        }
        actions = {name: lambda c=c: subprocess.run(c, capture_output=True) for name, c in commands.items()}
        show("start-up", medians(actions, rounds=15), "ms", 1e3)


def every_command(calls):
    with clean_home() as home:
        base, new = (
            usual(calls, seed, arm=arm).save(home / ".mcpwatch") for seed, arm in enumerate(("base", "new"))
        )
        measure(MCPWATCH, "report", base, new)
        for arguments in (
            ["report", base],
            ["snapshot", base, "-o", "base.toml"],
            ["check", base, "--against", "base.toml"],
            ["compare"],
            *(["compare", base, "--what-if", name] for name in ("minified", "diffs", "compact", "deferred")),
            ["findings", base],
            ["export", "--payloads", base, "-o", "calls.csv"],
            ["export", "--payloads", base, "-o", "shared.mcpwatch"],
            ["mark", new, "--pass"],
            ["sessions"],
            ["doctor"],
        ):
            label = " ".join(word for word in arguments if isinstance(word, str))
            show(f"{calls:,} calls: {label}"[:38], {"cached": measure(MCPWATCH, *arguments)[0]}, "ms", 1e3)


def stored(sessions):
    with clean_home() as home:
        for seed in range(sessions):
            start = time.time() - 100 * (seed + 1)
            chat = ClaudeCodeChat(f"{seed:08}-chat", start=start).builtin("Bash", {}, "ok").finish()
            traffic = usual(10, seed, start=start, client="claude-code", arm="ab"[seed % 2])
            recording = traffic.save(home / ".mcpwatch")
            for path in (recording, chat.save(home)):
                os.utime(path, (start + 30,) * 2)
        show(f"{sessions:,} stored: findings", {"first": measure(MCPWATCH, "findings")[0]}, "ms", 1e3)
        for command in (
            "findings",
            "report",
            "sessions",
            "doctor",
            "sessions --all",
            "compare",
            "report . --json",
        ):
            show(
                f"{sessions:,} stored: {command}",
                {"cached": measure(MCPWATCH, *command.split())[0]},
                "ms",
                1e3,
            )


def main(word=""):
    if word in "start":
        start_up()
    for name, (make, sizes) in SHAPES.items():
        for size in sizes if word in name else ():
            reports(name, make, size)
    for calls in (2_000, 20_000) if word in "export" else ():
        exports(calls)
    for calls in (200, 20_000) if word in "every" else ():
        every_command(calls)
    for sessions in (500, 5_000) if word in "stored" else ():
        stored(sessions)


if __name__ == "__main__":
    main(*sys.argv[1:])
