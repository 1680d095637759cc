"""Time the commands on every shape of input, beside mcpsnoop's export where that is installed.

python -m tests.bench.commands [WORD]    only the shapes whose name has WORD; "start", "every" and "stored" too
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


def reports(name, make, size):
    with clean_home() as home:
        traffics = make(size)
        megabytes = sum(traffic.save(home / ".mcpwatch").stat().st_size for traffic in traffics) / 1e6
        runs = {
            "mcpwatch": lambda: cold(home, "report", "--json"),
            "cached": lambda: measure(MCPWATCH, "report", "--json"),
        }
        if MCPSNOOP:
            log = write_peer_log(traffics, home / "peer.jsonl")
            runs["mcpsnoop"] = lambda: measure(MCPSNOOP, "export", log)
        rounds = [{label: run() for label, run in runs.items()} for _ in range(3)]
        middle = {label: sorted(each[label] for each in rounds)[1] for label in runs}
        show(
            f"{size:,} {name}, {megabytes:.1f} MB",
            {label: pair[0] for label, pair in middle.items()},
            "ms",
            1e3,
        )
        show("    peak memory", {label: pair[1] for label, pair in middle.items()}, "MB")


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
        for arguments in (
            ["report", base],
            ["snapshot", base, "-o", "base.toml"],
            ["check", base, "--against", "base.toml"],
            ["compare"],
            ["compare", base, "--what-if", "minified"],
            ["findings", base],
            ["export", base, "-o", "calls.csv"],
            ["export", base, "-o", "shared.mcpwatch"],
            ["mark", new, "--pass"],
            ["sessions"],
            ["doctor"],
        ):
            first = cold(home, *arguments)[0]
            for made in ("calls.csv", "shared.mcpwatch"):
                (home / made).unlink(missing_ok=True)
            label = " ".join(word for word in arguments if isinstance(word, str))
            show(
                f"{calls:,} calls: {label}"[:38],
                {"first": first, "cached": measure(MCPWATCH, *arguments)[0]},
                "ms",
                1e3,
            )


def stored(sessions):
    with clean_home() as home:
        for seed in range(sessions):
            start = time.time() - 100 * (seed + 1)
            chat = ClaudeCodeChat(f"{seed:08}-chat", start=start).builtin("Bash", {}, "ok").finish()
            recording = usual(10, seed, start=start, client="claude-code").save(home / ".mcpwatch")
            for path in (recording, chat.save(home)):
                os.utime(path, (start + 30,) * 2)
        for arguments in (["report"], ["sessions"], ["doctor"], ["findings"]):
            times = {"first": cold(home, *arguments)[0], "cached": measure(MCPWATCH, *arguments)[0]}
            show(f"{sessions:,} stored sessions: {arguments[0]}", times, "ms", 1e3)


def main(word=""):
    if word in "start":
        start_up()
    for name, (make, sizes) in SHAPES.items():
        for size in sizes if word in name else ():
            reports(name, make, size)
    for calls in (200, 2_000, 20_000) if word in "every" else ():
        every_command(calls)
    for sessions in (500, 5_000) if word in "stored" else ():
        stored(sessions)


if __name__ == "__main__":
    main(*sys.argv[1:])
