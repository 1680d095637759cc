"""Time per call of the outcome and retry rules, at two session lengths: python tests/bench/retries.py"""

import json
import time
from functools import partial
from random import Random
from timeit import timeit

from mcpwatch.metrics.arguments import describe
from mcpwatch.model import Call
from mcpwatch.retries.links import find_link
from mcpwatch.retries.outcomes import judge

WORDS = ["red", "green", "blue", "fast", "slow", "cat", "dog", "river", "stone", "cloud", "north", "south"]
phrase = partial(Random(0).sample, WORDS, 4)

SESSIONS = {
    "successes, varied ids": lambda n: ({"project": "shop", "id": n * 7}, "a record", False),
    "successes, varied searches": lambda n: ({"query": " ".join(phrase())}, "three hits", False),
    "one failure repeated": lambda n: ({"id": 1}, "boom", True),
    "failures, varied values": lambda n: ({"name": "-".join(phrase())}, "boom", True),
    "missing items": lambda n: ({"id": n}, "not found", True),
    "one in ten fails": lambda n: ({"path": f"src/{n}.py"}, "boom", n % 10 == 0),
}
RESULTS = {
    "a line": "The sum of 1 and 2 is 3.",
    "400 bytes of prose": "The river runs north past the stone. " * 11,
    "1 KB of JSON": json.dumps([{"id": n, "title": "a title", "open": True} for n in range(24)]),
    "50 MB": "x" * 50_000_000,
    "a failure": "Error: the column nmae is unknown in this table",
}


def link_microseconds(make, length, turns):
    calls = []
    for n in range(length):
        arguments, text, flagged = make(n)
        _, kept, digest = describe(arguments)
        call = Call("tool", "server", "tool", n / 100, kept, digest, n=n, turn=str(n) if turns else None)
        call.server_result = judge(text, call.started, flagged=flagged)
        calls.append(call)
    start = time.process_time()
    for call in calls:
        call.retry = find_link(calls[max(0, call.n - 24) : call.n + 1], False)
    return (time.process_time() - start) / length * 1e6


def microseconds(function):
    return timeit(function, number=5000, timer=time.process_time) / 5000 * 1e6


if __name__ == "__main__":
    print(f"{'find_link, µs a call':30}{'2,000':>8}{'20,000':>8}{'no turns':>10}")
    for name, make in SESSIONS.items():
        short, long = link_microseconds(make, 2000, True), link_microseconds(make, 20_000, True)
        print(f"{name:30}{short:8.1f}{long:8.1f}{link_microseconds(make, 20_000, False):10.1f}")
    for name, text in RESULTS.items():
        print(f"{'judge, ' + name:30}{microseconds(partial(judge, text, 0, flagged=False)):8.1f}")
    usual = {"project": "shop", "query": "open orders", "limit": 20}
    print(f"{'describe':30}{microseconds(partial(describe, usual)):8.1f}")
    print(f"{'json.dumps, for scale':30}{microseconds(partial(json.dumps, usual)):8.1f}")
