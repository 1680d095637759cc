"""Findings over 1,000 sessions, and over one of 100,000 calls, against the time it takes to load them."""

import random
import subprocess
import time

from mcpwatch.findings.collect import findings_of
from mcpwatch.findings.record import record_of
from mcpwatch.sessions.store import SessionStore
from tests.bench.harness import clean_home, cpu_seconds, medians, show
from tests.support.command import MCPWATCH
from tests.support.traffic import Traffic, prose, tool
from tests.support.transcripts import ClaudeCodeChat

SESSIONS, CALLS, LONG = 1_000, 30, 100_000
MENU = [tool(f"t{number}", 150, outputSchema={"type": "object"}) for number in range(60)]


def calls(count, chance):
    """Failures with their retries, and repeats that are equal or nearly so."""
    for _ in range(count):
        name, key = f"t{chance.randrange(12)}", chance.randrange(4)
        if chance.random() < (0.5 if name == "t0" else 0.05):
            yield name, {"id": f"item{key}_"}, f"no such item {chance.random()}", True
        yield name, {"id": f"item{key}"}, f"{prose(200, key)} at {chance.randrange(2)}", False


def record(data, count, chance, **options):
    traffic = Traffic(MENU, **options)
    for call in calls(count, chance):
        traffic.call(*call, structuredContent={"ok": True})
    traffic.save(data)


def command(*arguments):
    return lambda: subprocess.run([MCPWATCH, *arguments], stdout=subprocess.DEVNULL, check=True)


def main():
    chance = random.Random(0)
    with clean_home() as home:
        for number in range(SESSIONS // 2):
            record(home / ".mcpwatch", CALLS, chance, cwd=f"/recorded/{number % 20}")
            chat = ClaudeCodeChat(f"chat{number:04}", f"/told/{number % 20}", time.time() - 90_000 + number)
            chat.load("db", MENU)
            for call in calls(CALLS, chance):
                chat.call("db", *call)
            chat.finish().save(home)
        cold = cpu_seconds(command("findings"))
        warm = medians(
            {"findings": command("findings"), "sessions --all": command("sessions", "--all")},
            rounds=3,
            timer=cpu_seconds,
        )
        show(f"{SESSIONS:,} sessions", {"cold": cold, **warm}, "s of CPU")
    with clean_home() as home:
        record(home / ".mcpwatch", LONG, chance)
        store = SessionStore()
        sessions = store.sessions()
        times = medians(
            {
                "findings_of": lambda: findings_of(store, [record_of(sessions[0], store.config)]),
                "load": store.sessions,
            },
            rounds=3,
            timer=cpu_seconds,
        )
        show(f"{len(sessions[0].calls):,} calls", times, "ms of CPU", 1000)


if __name__ == "__main__":
    main()
