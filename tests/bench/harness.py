"""Shared by the benchmarks, which are plain scripts: `python -m tests.bench.NAME`."""

import os
import shutil
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

MCPSNOOP = shutil.which("mcpsnoop")


@contextmanager
def clean_home():
    """Run in a temporary home with a bare environment."""
    before, folder_before = dict(os.environ), os.getcwd()
    with tempfile.TemporaryDirectory() as home:
        os.environ.clear()
        os.environ.update(HOME=home, PATH=before["PATH"], LANG="C.UTF-8")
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


def medians(actions, rounds, repeats=1):
    """The median seconds of each named action. They take turns, so that load falls on all alike."""
    samples = {name: [] for name in actions}
    for _ in range(rounds):
        for name, action in actions.items():
            samples[name] += [seconds(action) for _ in range(repeats)]
    return {name: statistics.median(times) for name, times in samples.items()}


def resident_megabytes(pid):
    kilobytes = subprocess.run(["ps", "-o", "rss=", "-p", str(pid)], capture_output=True, check=True).stdout
    return int(kilobytes) * 1024 / 1e6


def call_of_size(size):
    """A tools/call request of exactly this many bytes."""
    start = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","arguments":{"text":"'
    return start.ljust(size - 4, b"x") + b'"}}}'


def show(label, metrics, unit, scale=1):
    """One row; with both tees in it, their ratio too."""
    cells = [f"{name} {value * scale:,.1f}" for name, value in metrics.items()]
    if {"mcpwatch", "mcpsnoop"} <= metrics.keys() and metrics["mcpsnoop"]:
        cells.append(f"ratio {metrics['mcpwatch'] / metrics['mcpsnoop']:.2f}")
    print(f"{f'{label} ({unit})':<44}{'   '.join(cells)}", flush=True)


def show_added_latency(round_trips):
    """`round_trips` maps "direct" and each tee to a function that sends a message and reads its echo."""
    for label, size, repeats in (("200 B", 200, 100), ("10 KB", 10_000, 50), ("1 MB", 1_000_000, 2)):
        message = call_of_size(size)
        actions = {name: lambda trip=trip, sent=message: trip(sent) for name, trip in round_trips.items()}
        times = medians(actions, rounds=30, repeats=repeats)
        added = {name: value - times["direct"] for name, value in times.items() if name != "direct"}
        show(f"added to {times['direct'] * 1e6:,.0f} µs direct, {label}", added, "µs", 1e6)
