"""Time the alignment of two arms, one interval and `compare`: `python -m tests.bench.comparison`."""

import random
import subprocess
from functools import partial

from mcpwatch.compare.alignment import align
from mcpwatch.compare.estimates import ratio_change
from mcpwatch.model import Call
from tests.bench.harness import clean_home, cpu_seconds, medians, show
from tests.support.command import MCPWATCH
from tests.support.runs import recordings

generator = random.Random(0)


def arm(length, tools, arguments, prefix="tool"):
    return [
        Call(
            "tool",
            "db",
            f"{prefix}{generator.randrange(tools)}",
            0.0,
            argument_digest=generator.randrange(arguments),
        )
        for _ in range(length)
    ]


def shapes(length):
    base = arm(length, 20, 10**9)
    yield "1% of calls changed", [base, [call if generator.random() > 0.01 else base[0] for call in base]]
    yield "reversed", [base, base[::-1]]
    yield "one tool, equal arguments", [arm(length, 1, 1), arm(length, 1, 1)]
    yield "one tool, other arguments", [arm(length, 1, 10**9), arm(length, 1, 10**9)]
    yield "unrelated, 20 tools", [arm(length, 20, 5), arm(length, 20, 5)]
    yield "no tool in common", [base, arm(length, 20, 5, "other")]


def trials(runs):
    return [(generator.randrange(10**5, 10**6), generator.random() < 0.8) for _ in range(runs)]


def main():
    for (label, usual), (_, large) in zip(shapes(10_000), shapes(100_000), strict=True):
        times = medians(
            {"10,000": partial(align, usual), "100,000": partial(align, large)}, rounds=3, timer=cpu_seconds
        )
        show(f"align: {label}", times, "ms of CPU", 1e3)
    designs = {"17x5": (17, 5), "170x5": (170, 5), "1x100": (1, 100)}
    tests = {
        name: partial(ratio_change, [(trials(runs), trials(runs)) for _ in range(tasks)])
        for name, (tasks, runs) in designs.items()
    }
    show("10,000 shuffles, tasks x runs", medians(tests, rounds=3, timer=cpu_seconds), "ms of CPU", 1e3)
    with clean_home():
        commands = {}
        for tasks in (2, 20, 200):
            for task in range(tasks):
                for name in ("base", "lean"):
                    recordings(name, generator.sample(range(2000), 5), folder=str(tasks), task=str(task))
            command = [MCPWATCH, "compare", str(tasks)]
            commands[f"{tasks * 10} runs"] = partial(subprocess.run, command, capture_output=True, check=True)
        show("compare, first time", medians(commands, rounds=1, timer=cpu_seconds), "ms of CPU", 1e3)
        show("compare, cached", medians(commands, rounds=3, timer=cpu_seconds), "ms of CPU", 1e3)


if __name__ == "__main__":
    main()
