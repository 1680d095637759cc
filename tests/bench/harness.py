"""Shared by the benchmarks, which are plain scripts: `python -m tests.bench.NAME`.

Set MCPWATCH_BASELINE to another version's command to time that beside this one.
"""

import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.support.command import MCPWATCH

MCPSNOOP = shutil.which("mcpsnoop")
VERSIONS = {"mcpwatch": MCPWATCH}
if "MCPWATCH_BASELINE" in os.environ:
    VERSIONS["baseline"] = os.environ["MCPWATCH_BASELINE"]

# Started from a small process, because a child's peak memory starts at its parent's.
MEASURE = """
import os, sys, time
start = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(pid, 0)
megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
print(status, time.perf_counter() - start, usage.ru_utime + usage.ru_stime, megabytes)
"""


class Measured(NamedTuple):
    """One run of a command: seconds on the clock, seconds of CPU on all threads, and peak memory."""

    wall: float
    cpu: float
    megabytes: float


@contextmanager
def clean_home():
    """Run in a temporary home with a bare environment."""
    before, folder_before = dict(os.environ), os.getcwd()
    with tempfile.TemporaryDirectory() as home:
        os.environ.clear()
        os.environ.update(HOME=home, PATH=before["PATH"], LANG="C.UTF-8", MCPWATCH_SYSTEM_ROOT=home)
        os.chdir(home)
        try:
            yield Path(home)
        finally:
            os.chdir(folder_before)
            os.environ.clear()
            os.environ.update(before)


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def cpu_seconds(action):
    """With those of the commands that it runs."""

    def used():
        children = os.times()
        return time.process_time() + children.children_user + children.children_system

    before = used()
    action()
    return used() - before


def medians(actions, rounds, repeats=1, timer=seconds):
    """The median seconds of each named action. They take turns, so that load falls on all alike."""
    samples = {name: [] for name in actions}
    dice = random.Random(0)
    for _ in range(rounds):
        # Shuffled, since what ran just before leaves the caches warm or cold.
        for name in dice.sample(list(actions), len(actions)):
            samples[name] += [timer(actions[name]) for _ in range(repeats)]
    return {name: statistics.median(times) for name, times in samples.items()}


def measure(*command):
    arguments = [sys.executable, "-S", "-c", MEASURE, *map(str, command)]
    done = subprocess.run(arguments, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    status, *figures = done.stdout.split()
    assert status == "0" or "doctor" in command, f"{command}: {done.stderr}"
    return Measured(*map(float, figures))


def least_of(runs, rounds):
    """The least of each run's figures, since other load only adds to them. The runs take turns."""
    taken = [{name: run() for name, run in runs.items()} for _ in range(rounds)]
    return {name: Measured(*map(min, zip(*(each[name] for each in taken), strict=True))) for name in runs}


def resident_megabytes(pid):
    kilobytes = subprocess.run(["ps", "-o", "rss=", "-p", str(pid)], capture_output=True, check=True).stdout
    return int(kilobytes) * 1024 / 1e6


def call_of_size(size):
    """A tools/call request of exactly this many bytes."""
    start = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","arguments":{"text":"'
    return start.ljust(size - 4, b"x") + b'"}}}'


def show(label, metrics, unit, scale=1):
    """One row; with a peer or a baseline in it, the ratio to that too."""
    cells = [f"{name} {value * scale:,.1f}" for name, value in metrics.items()]
    for other in ("baseline", "mcpsnoop"):
        if "mcpwatch" in metrics and metrics.get(other):
            cells.append(f"{metrics['mcpwatch'] / metrics[other]:.2f}x {other}")
    print(f"{f'{label} ({unit})':<44} {'   '.join(cells)}", flush=True)


def show_measured(label, measured, memory=True):
    show(label, {name: each.cpu for name, each in measured.items()}, "ms of CPU", 1e3)
    show("    on the clock", {name: each.wall for name, each in measured.items()}, "ms", 1e3)
    if memory:
        show("    peak memory", {name: each.megabytes for name, each in measured.items()}, "MB")


def show_added_latency(round_trips):
    """`round_trips` maps "direct" and each tee to a function that sends a message and reads its echo."""
    for label, size, repeats in (("200 B", 200, 100), ("10 KB", 10_000, 50), ("1 MB", 1_000_000, 2)):
        message = call_of_size(size)
        actions = {name: lambda trip=trip, sent=message: trip(sent) for name, trip in round_trips.items()}
        times = medians(actions, rounds=30, repeats=repeats)
        added = {name: value - times["direct"] for name, value in times.items() if name != "direct"}
        show(f"added to {times['direct'] * 1e6:,.0f} µs direct, {label}", added, "µs", 1e6)
