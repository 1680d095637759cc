"""Time the real app on a pseudo-terminal, from a key or a reply to the text that it brings. Linux only.

python -m tests.bench.screens [WORD]    only "live", "large", "shapes", "stored" or "arms"
"""

import json
import os
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

from tests.bench.harness import MCPSNOOP, clean_home, resident_megabytes, show
from tests.bench.inputs import SHAPES, usual, write_peer_log
from tests.support.command import MCPWATCH
from tests.support.terminal import Terminal
from tests.support.traffic import prose
from tests.support.transcripts import ClaudeCodeChat

ECHO = """
import json, sys
for line in sys.stdin:
    result = {"content": [{"type": "text", "text": "a row of the answer " * 60}]}
    print(json.dumps({"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": result}), flush=True)
"""
UP, ESCAPE = "\x1b[A", "\x1b"
VIEWS = {
    "2": "called of",
    "3": "By server",
    "4": r"\d lines",
    "5": "from this session",
    "6": "Needs the",
    "1": "status",
}


def cpu_seconds(terminal):
    fields = Path(f"/proc/{terminal.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def cpu_percent(terminal, seconds=10):
    before = cpu_seconds(terminal)
    terminal.idle(seconds)
    return (cpu_seconds(terminal) - before) / seconds * 100


def settle(terminal):
    """Wait until the app has nothing left to do."""
    while cpu_percent(terminal, seconds=2) > 4:
        pass


def key(terminal, keys, pattern=r"\S"):
    terminal.idle(0.4)
    return terminal.press(keys).wait_for(pattern)


def live():
    with clean_home():
        command = [MCPWATCH, "tee", "--", sys.executable, "-c", ECHO]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as tee:
            replies = open(tee.stdout.fileno(), "rb", closefd=False)  # noqa: SIM115

            def call(number, name="lookup"):
                params = {"name": name, "arguments": {"id": number}}
                request = {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}
                tee.stdin.write(json.dumps(request).encode() + b"\n")
                replies.readline()

            call(0)
            paints = []
            for _ in range(5):
                with Terminal(MCPWATCH, "watch") as terminal:
                    paints.append((terminal.wait_for("mcpwatch"), terminal.wait_for("lookup")))
            frames, calls = zip(*paints, strict=True)
            show(
                "first paint",
                {"frame": statistics.median(frames), "calls": statistics.median(calls)},
                "ms",
                1e3,
            )
            with Terminal(MCPWATCH, "watch") as terminal:
                terminal.idle(2)
                show("idle on a live session", {"CPU": cpu_percent(terminal)}, "%")
                delays = []
                for number in range(1, 31):
                    terminal.idle(0.2 + number / 700)
                    call(number, f"tool_{number}_")
                    terminal.mark()
                    delays.append(terminal.wait_for(f"tool_{number}_.*✓ ok"))
                show(
                    "reply to screen", {"median": statistics.median(delays), "worst": max(delays)}, "ms", 1e3
                )
                flood(terminal, call, first=31)


def flood(terminal, call, first, rate=2_000, seconds=15):
    def send():
        start = time.perf_counter()
        for index in range(rate * seconds):
            time.sleep(max(0, start + index / rate - time.perf_counter())) if index % 20 == 0 else None
            call(first + index)

    started, sender = time.perf_counter(), threading.Thread(target=send)
    sender.start()
    while sender.is_alive():
        terminal.raw = b""
        terminal.read(0.01)
    took, terminal.since = time.perf_counter() - started, time.perf_counter()
    behind = terminal.wait_for(f"{first + rate * seconds:,} calls")
    show(
        f"{rate * seconds / took:,.0f} calls a second for {took:.0f} s",
        {"behind at the end": behind},
        "ms",
        1e3,
    )


def tour(terminal, label):
    for visit in ("first", "again"):
        times = {name: key(terminal, name, pattern) for name, pattern in VIEWS.items()}
        show(f"{label}: views, {visit}", times, "ms", 1e3)
        terminal.idle(2)


def large():
    with clean_home() as home:
        traffic = usual(100_000)
        path = traffic.save(home / ".mcpwatch")
        if MCPSNOOP:
            with Terminal(MCPSNOOP, "open", write_peer_log([traffic], home / "peer.jsonl")) as terminal:
                opened = terminal.wait_for("1 session", timeout=120)
                show("mcpsnoop opens it", {"s": opened, "MB": resident_megabytes(terminal.process.pid)}, "")
        with Terminal(MCPWATCH, "watch") as terminal:
            start, usable = terminal.since, terminal.wait_for("✓ ok")
            keys = [key(terminal, "f", "paused|following") for _ in range(6)]
            terminal.wait_for(r"\d in 100,000 calls")
            show("100,000 calls", {"list usable": usable, "all counted": time.perf_counter() - start}, "s")
            show("    keys while reading", {"median": statistics.median(keys), "worst": max(keys)}, "ms", 1e3)
            terminal.idle(2)
            show("    memory", {"resident": resident_megabytes(terminal.process.pid)}, "MB")
            keys = {"up": key(terminal, UP), "top": key(terminal, "g"), "sort": key(terminal, "o", "▼result")}
            show("    keys", keys, "ms", 1e3)
            tour(terminal, "   ")
            for text in ("status:error", "tool:query tokens:>300", "must"):
                key(terminal, "/")
                took = key(terminal, f"\x1b[200~{text}\x1b[201~", r"[1-9][\d,]* of 100,000")
                show(f"    filter {text}", {"mcpwatch": took}, "ms", 1e3)
                key(terminal, ESCAPE)
        with Terminal(MCPWATCH, "watch") as terminal:
            opened = terminal.wait_for(r"\d in 100,000 calls")
            show("    from the cache", {"s": opened, "MB": resident_megabytes(terminal.process.pid)}, "")
        with Terminal(MCPWATCH, "replay", path) as terminal:
            terminal.wait_for(r"of 200,0")
            key(terminal, " ")
            terminal.idle(2)
            seeks = [key(terminal, direction, r"in [\d,]+ calls") for direction in "]]]]]]]]][[[<>"]
            show("    seek in replay", {"median": statistics.median(seeks), "worst": max(seeks)}, "ms", 1e3)


def shapes():
    for name, (make, sizes) in list(SHAPES.items())[1:]:
        with clean_home() as home:
            for traffic in make(sizes[-1]):
                traffic.save(home / ".mcpwatch")
            with Terminal(MCPWATCH, "watch") as terminal:
                times = {
                    "list usable": terminal.wait_for("✓ ok|✗ error"),
                    "counted": terminal.wait_for(r"\d in [\d,]+ calls"),
                }
                terminal.idle(3)
                show(f"{sizes[-1]:,} {name}", times | {"up": key(terminal, UP)}, "ms", 1e3)
                tour(terminal, "   ")


def stored():
    with clean_home() as home:
        for seed in range(5_000):
            usual(10, seed).save(home / ".mcpwatch")
        with Terminal(MCPWATCH, "watch") as terminal:
            times = {"first paint": terminal.wait_for("mcpwatch"), "calls": terminal.wait_for("✓ ok")}
            terminal.idle(2)
            show("5,000 stored sessions", {"idle CPU": cpu_percent(terminal)}, "%")
            show("    screens", times | {"picker": key(terminal, "p", "last active")}, "ms", 1e3)


def chat_with_usage(calls, seed):
    """One call in ten differs from seed to seed."""
    chat = ClaudeCodeChat(f"chat-{seed}")
    for index in range(calls):
        chat.call("db", "query", {"id": index}, prose(200, seed + index if index % 10 < 1 else 0))
    return chat.finish()


def arms():
    for kind in ("recordings", "transcripts"):
        with clean_home() as home:
            paths = [
                usual(10_000, seed).save(home / ".mcpwatch")
                if kind == "recordings"
                else chat_with_usage(10_000, seed).write(home / f"{seed}.jsonl")
                for seed in range(2)
            ]
            with Terminal(MCPWATCH, "replay", f"a={paths[0]}", f"b={paths[1]}") as terminal:
                show(f"two {kind} of 10,000 calls", {"open": terminal.wait_for("step ", timeout=120)}, "s")
                key(terminal, " ")
                terminal.idle(2)
                seeks = [key(terminal, direction, "step ") for direction in "]]]]]]]]][[[<>["]
                show("    seek", {"median": statistics.median(seeks), "worst": max(seeks)}, "ms", 1e3)
                presses = {
                    "step": ("\x1b[D", "step "),
                    "up": (UP, "▌"),
                    "difference": ("d", "step "),
                    "failure": ("n", "step |no later"),
                    "biggest": ("b", "biggest"),
                    "fold": ("f", r"\S"),
                    "align": ("a", "by time"),
                    "why": ("w", "c copy"),
                }
                show("    keys", {name: key(terminal, *press) for name, press in presses.items()}, "ms", 1e3)


if __name__ == "__main__":
    for bench in (live, large, shapes, stored, arms):
        if "".join(sys.argv[1:]) in bench.__name__:
            bench()
