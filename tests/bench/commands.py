"""Time the commands on every shape of input, beside mcpsnoop's export and an earlier mcpwatch where there is one.

python -m tests.bench.commands [WORD]    only the shapes whose name has WORD; or "start", "export", "every", "stored"
"""

import os
import shutil
import sys
import time
from functools import partial

from tests.bench.harness import MCPSNOOP, VERSIONS, clean_home, least_of, measure, show_measured
from tests.bench.inputs import SHAPES, Conversation, usual, write_peer_log
from tests.support.transcripts import ClaudeCodeChat


def first_and_cached(home, *arguments):
    """Each version's runs without its cache and with it. They share one cache folder, so the order matters."""

    def first(mcpwatch):
        shutil.rmtree(home / ".mcpwatch/cache", ignore_errors=True)
        return measure(mcpwatch, *arguments)

    runs = {}
    for name, mcpwatch in VERSIONS.items():
        runs[name] = partial(first, mcpwatch)
        runs[f"{name} cached"] = partial(measure, mcpwatch, *arguments)
    return runs


def peer_export(home, traffics):
    if not MCPSNOOP:
        return {}
    return {"mcpsnoop": partial(measure, MCPSNOOP, "export", write_peer_log(traffics, home / "peer.jsonl"))}


def reports(name, make, size):
    with clean_home() as home:
        traffics = make(size)
        megabytes = sum(traffic.save(home / ".mcpwatch").stat().st_size for traffic in traffics) / 1e6
        runs = first_and_cached(home, "report", "--json") | peer_export(home, traffics)
        rounds = 7 if megabytes < 1 else 3 if megabytes < 20 else 1
        show_measured(f"{size:,} {name}, {megabytes:.1f} MB", least_of(runs, rounds))


def exports(calls):
    with clean_home() as home:
        traffic = usual(calls)
        traffic.save(home / ".mcpwatch")
        for kind in ("csv", "recording"):
            runs = first_and_cached(home, "export", "--payloads", "--format", kind)
            runs |= peer_export(home, [traffic]) if kind == "recording" else {}
            show_measured(f"export of {calls:,} calls as {kind}", least_of(runs, rounds=2))


def start_up():
    with clean_home():
        runs = {name: partial(measure, mcpwatch, "--help") for name, mcpwatch in VERSIONS.items()}
        show_measured("--help", least_of(runs | {"python": partial(measure, sys.executable, "-c", "")}, 15))


def from_the_cache(label, commands):
    """Each version keeps its own cache, which an untimed run fills."""
    for arguments in commands:
        runs = {name: partial(in_own_cache, name, *arguments) for name in VERSIONS}
        words = " ".join(word for word in arguments if isinstance(word, str))
        show_measured(f"{label}: {words}", least_of(runs, rounds=3), memory=False)


def in_own_cache(version, *arguments):
    own, shared = f".mcpwatch/cache-{version}", ".mcpwatch/cache"
    os.makedirs(own, exist_ok=True)
    os.rename(own, shared)
    try:
        return measure(VERSIONS[version], *arguments)
    finally:
        os.rename(shared, own)


def every_command(requests):
    """On two conversations, each with its transcript and its recording."""
    with clean_home() as home:
        base, new = (
            Conversation(seed, arm=arm).add_requests(requests).finish().save_both(home)[1]
            for seed, arm in enumerate(("base", "new"))
        )
        (home / ".mcp.json").write_text('{"mcpServers": {"db": {"command": "cat"}}}')
        what_ifs = ("minified", "diffs", "compact", "deferred")
        commands = [
            ["report", base],
            ["report", base, "--json"],
            ["snapshot", base, "-o", "base.toml"],
            ["check", base, "--against", "base.toml"],
            ["compare"],
            *(["compare", base, "--what-if", name] for name in what_ifs),
            ["findings", base],
            ["export", "--payloads", base, "-o", "calls.csv"],
            ["export", "--payloads", base, "-o", "shared.mcpwatch"],
            ["mark", new, "--pass"],
            ["sessions"],
            ["wrap", "--dry-run"],
            ["doctor"],
        ]
        from_the_cache(f"{requests:,} requests", commands)


def stored(sessions):
    with clean_home() as home:
        for seed in range(sessions):
            start = time.time() - 100 * (seed + 1)
            chat = ClaudeCodeChat(f"{seed:08}-chat", start=start).builtin("Bash", {}, "ok").finish()
            traffic = usual(10, seed, start=start, client="claude-code", arm="ab"[seed % 2])
            recording = traffic.save(home / ".mcpwatch")
            for path in (recording, chat.save(home)):
                os.utime(path, (start + 30,) * 2)
        first = {name: in_own_cache(name, "findings") for name in VERSIONS}
        show_measured(f"{sessions:,} stored: findings, first", first, memory=False)
        commands = ("findings", "report", "sessions", "doctor", "sessions --all", "compare")
        from_the_cache(f"{sessions:,} stored", map(str.split, commands))


def main(word=""):
    if word in "start":
        start_up()
    for name, (make, sizes) in SHAPES.items():
        for size in sizes if word in name else ():
            reports(name, make, size)
    for calls in (2_000, 20_000) if word in "export" else ():
        exports(calls)
    for requests in (30, 300, 3_000) if word in "every" else ():
        every_command(requests)
    for sessions in (500, 5_000) if word in "stored" else ():
        stored(sessions)


if __name__ == "__main__":
    main(*sys.argv[1:])
