"""Time the real app on a pseudo-terminal. Linux only.

python -m tests.bench.screens [WORD]    only "live", "large", "shapes", "usual", "stored" or "arms"

A key is timed until the last output that it brings. Its figure is "ms on the clock/ms of CPU".
"""

import json
import math
import shutil
import statistics
import subprocess
import sys
import threading
import time

from tests.bench.harness import MCPSNOOP, VERSIONS, clean_home, resident_megabytes, show
from tests.bench.inputs import SHAPES, Conversation, usual, write_peer_log
from tests.support.terminal import Terminal

ECHO = """
import json, sys
for line in sys.stdin:
    result = {"content": [{"type": "text", "text": "a row of the answer " * 60}]}
    print(json.dumps({"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": result}), flush=True)
"""
UP, LEFT, HOME, ESCAPE = "\x1b[A", "\x1b[D", "\x1b[H", "\x1b"
COUNTED = r"(\d|\dk|\dM)( tokens)? in {:,} calls"  # a total that is still growing ends in a plus
SEEKS = "]]]]]]]]][[[<>["
QUIET_SECONDS = 0.3


def cpu_used(terminal):
    """Of all its threads, ended ones too. This is how Linux numbers a process's CPU clock."""
    return time.clock_gettime(~terminal.process.pid << 3 | 2)


def cpu_percent(terminal, seconds=5):
    before = cpu_used(terminal)
    terminal.idle(seconds)
    return (cpu_used(terminal) - before) / seconds * 100


def settle(terminal):
    """Wait until the app has nothing left to do."""
    for _ in range(60):
        if cpu_percent(terminal, seconds=1) < 4:
            return
    print("    (it is still busy)")


def key(terminal, keys, pattern=""):
    """Seconds on the clock and of CPU; not a number if the key changed nothing."""
    terminal.idle(0.1)
    before = cpu_used(terminal)
    terminal.press(keys).wait_for(pattern)
    if not (terminal.raw or terminal.read(5)):
        return math.nan, math.nan
    while True:
        took = time.perf_counter() - terminal.since, cpu_used(terminal) - before
        if not terminal.read(QUIET_SECONDS) or took[0] > 5:
            return took


def show_keys(label, times):
    cells = (f"{name} {wall * 1e3:.0f}/{cpu * 1e3:.0f}" for name, (wall, cpu) in times.items())
    print(f"{label:<44} {'   '.join(cells)}", flush=True)


def median_and_worst(times):
    walls, cpus = zip(*(each for each in times if not math.isnan(each[0])), strict=True)
    return {"median": (statistics.median(walls), statistics.median(cpus)), "worst": (max(walls), max(cpus))}


def reached(terminal, pattern):
    """Seconds on the clock and of CPU, from the start."""
    return terminal.wait_for(pattern, timeout=180), cpu_used(terminal)


def each_version(home):
    for name, mcpwatch in VERSIONS.items():
        shutil.rmtree(home / ".mcpwatch/cache", ignore_errors=True)
        print(f"[{name}]")
        yield mcpwatch


def live():
    with clean_home() as home:
        for mcpwatch in each_version(home):
            command = [mcpwatch, "tee", "--", sys.executable, "-c", ECHO]
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tee:
                follow(mcpwatch, tee)


def follow(mcpwatch, tee):
    def call(number, name="lookup"):
        params = {"name": name, "arguments": {"id": number}}
        request = {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}
        tee.stdin.write(json.dumps(request).encode() + b"\n")
        tee.stdin.flush()
        tee.stdout.readline()

    call(0)
    paints = []
    for _ in range(5):
        with Terminal(mcpwatch) as terminal:
            paints.append((reached(terminal, "mcpwatch"), reached(terminal, "lookup")))
    show_keys("first paint", dict(zip(("frame", "calls"), map(min, zip(*paints, strict=True)), strict=True)))
    with Terminal(mcpwatch) as terminal:
        settle(terminal)
        show("idle on a live session", {"CPU": cpu_percent(terminal)}, "%")
        delays = []
        for number in range(1, 31):
            terminal.idle(0.3 + number / 700)
            terminal.mark()
            before = cpu_used(terminal)
            call(number, f"tool_{number}_")
            delays.append((terminal.wait_for(f"tool_{number}_.*✓ ok"), cpu_used(terminal) - before))
        show_keys("reply to screen", median_and_worst(delays))
        flood(terminal, call, first=31)


def flood(terminal, call, first, rate=2_000, seconds=15):
    def send():
        start = time.perf_counter()
        for index in range(rate * seconds):
            if index % 20 == 0:
                time.sleep(max(0, start + index / rate - time.perf_counter()))
            call(first + index)

    started, sender = time.perf_counter(), threading.Thread(target=send)
    sender.start()
    while sender.is_alive():
        terminal.raw = b""
        terminal.read(0.01)
    took, terminal.since = time.perf_counter() - started, time.perf_counter()
    behind = terminal.wait_for(f"{first + rate * seconds:,} calls")
    show(f"{rate * seconds / took:,.0f} calls a second for {took:.0f} s", {"behind": behind}, "ms", 1e3)


def tour(terminal):
    settle(terminal)
    show_keys("    keys", {"up": key(terminal, UP), "top": key(terminal, HOME)})
    for visit in ("first", "again"):
        show_keys(f"    views, {visit}", {view: key(terminal, view) for view in "234561"})
        settle(terminal)
    show_keys("    sorts", {str(number): key(terminal, "o") for number in range(1, 4)})


def seek(terminal):
    terminal.idle(1)
    terminal.press(" ")
    settle(terminal)
    show_keys("    seek", median_and_worst([key(terminal, direction) for direction in SEEKS]))


def large():
    with clean_home() as home:
        traffic = usual(100_000)
        path = traffic.save(home / ".mcpwatch")
        if MCPSNOOP:
            with Terminal(MCPSNOOP, "open", write_peer_log([traffic], home / "peer.jsonl")) as terminal:
                show_keys("100,000 calls, mcpsnoop", {"open": reached(terminal, "1 session")})
                show("    memory", {"resident": resident_megabytes(terminal.process.pid)}, "MB")
        for mcpwatch in each_version(home):
            explore(mcpwatch, path)


def explore(mcpwatch, path):
    counted = COUNTED.format(100_000)
    with Terminal(mcpwatch, "watch", path) as terminal:
        start, usable, keys = terminal.since, reached(terminal, "✓ ok"), []
        for _ in range(6):
            terminal.idle(0.3)
            before = cpu_used(terminal)
            keys.append((terminal.press("f").wait_for("paused|following"), cpu_used(terminal) - before))
        terminal.since = start
        show_keys("100,000 calls", {"list usable": usable, "all counted": reached(terminal, counted)})
        show_keys("    keys while reading", median_and_worst(keys))
        settle(terminal)
        show("    memory", {"resident": resident_megabytes(terminal.process.pid)}, "MB")
        filters = {}
        for text in ("status:error", "tool:query tokens:>300", "must"):
            key(terminal, "/")
            filters[text] = key(terminal, f"\x1b[200~{text}\x1b[201~", r"[1-9][\d,]* of 100,000")
            key(terminal, ESCAPE)
        show_keys("    filters", filters)
        tour(terminal)
    with Terminal(mcpwatch, "watch", path) as terminal:
        show_keys("    from the cache", {"open": reached(terminal, counted)})
        show("    memory", {"resident": resident_megabytes(terminal.process.pid)}, "MB")
    with Terminal(mcpwatch, "replay", path) as terminal:
        terminal.wait_for(r"of 200,0")
        seek(terminal)


def open_and_tour(home, label):
    for mcpwatch in each_version(home):
        with Terminal(mcpwatch, "watch", home / ".mcpwatch/recordings") as terminal:
            show_keys(label, {"list usable": reached(terminal, "✓ ok|✗ error")})
            tour(terminal)


def shapes():
    for name, (make, sizes) in list(SHAPES.items())[1:]:
        with clean_home() as home:
            for traffic in make(sizes[-1]):
                traffic.save(home / ".mcpwatch")
            open_and_tour(home, f"{sizes[-1]:,} {name}")


def usual_sessions():
    for requests in (30, 300, 3_000):
        with clean_home() as home:
            Conversation(seed=5).add_requests(requests).finish().save_both(home)
            open_and_tour(home, f"{requests:,} requests")


def stored():
    with clean_home() as home:
        for seed in range(5_000):
            usual(10, seed).save(home / ".mcpwatch")
        for mcpwatch in each_version(home):
            with Terminal(mcpwatch, "watch") as terminal:
                times = {"first paint": reached(terminal, "mcpwatch"), "calls": reached(terminal, "✓ ok")}
                settle(terminal)
                show("5,000 stored sessions", {"idle CPU": cpu_percent(terminal)}, "%")
                show_keys("    screens", times | {"picker": key(terminal, "p")})


def arms():
    for requests in (300, 3_000):
        with clean_home() as home:
            first, second = (
                Conversation(seed).add_requests(requests).finish().save_both(home)[1] for seed in range(2)
            )
            for mcpwatch in each_version(home):
                with Terminal(mcpwatch, "replay", f"a={first}", f"b={second}") as terminal:
                    show_keys(f"two arms of {requests:,} requests", {"open": reached(terminal, "step ")})
                    seek(terminal)
                    presses = {"step": LEFT, "up": UP, "difference": "d", "failure": "n", "biggest": "b"}
                    presses |= {"fold": "z", "align": "A", "why": "w"}
                    show_keys("    keys", {name: key(terminal, keys) for name, keys in presses.items()})


if __name__ == "__main__":
    for bench in (live, large, shapes, usual_sessions, stored, arms):
        if "".join(sys.argv[1:]) in bench.__name__:
            bench()
