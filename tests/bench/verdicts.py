"""Simulate comparisons whose truth is known: `python -m tests.bench.verdicts [TRIALS] [SEED]`.

For each shape and pass rate it prints how often identical arms get a false answer, how often the intervals
cover the truth, and the power for a 30% saving and for a 20-point drop.
"""

import math
import random
import sys
from collections import Counter

from mcpwatch.compare.estimates import rate_change, ratio_change

SHAPES = ((1, 4), (3, 4), (17, 5), (40, 1))  # tasks, and runs of each in each arm
PASS_RATES = (0.5, 0.8, 0.95, 1.0)
ANSWERS = ("cost", "completion", "first_attempt")
SHUFFLES = 1000  # fewer than `compare` uses, for time; the test keeps its level with any number
TASK_SPREAD, RUN_SPREAD = 1.0, 0.5  # standard deviations of log tokens
FAILURE_COST = 1.5  # a failed run takes this many times the tokens
FIRST_ATTEMPT = 0.8


def draw_run(generator, size, pass_rate, first_attempt):
    """Tokens, a pass, and intents that tend to go well or badly together."""
    passed = generator.random() < pass_rate
    tokens = size * generator.lognormvariate(0, RUN_SPREAD) * (1 if passed else FAILURE_COST)
    intents, luck = (
        generator.randint(1, 9),
        generator.betavariate(4 * first_attempt, 4 * (1 - first_attempt)),
    )
    first_time = sum(generator.random() < luck for _ in range(intents))
    return {
        "cost": (math.ceil(tokens), int(passed)),
        "completion": (int(passed), 1),
        "first_attempt": (first_time, intents),
    }


def tokens_per_pass(tasks):
    return sum(size * (rate + (1 - rate) * FAILURE_COST) for size, rate in tasks) / sum(
        rate for _, rate in tasks
    )


def trial(generator, shape, pass_rate, saving, drop, shuffles):
    """Each answer's estimate and its true value. A drop lowers completion and first-attempt success alike."""
    count, runs = shape
    room = min(0.25, 1 - pass_rate) if count > 1 else 0  # tasks differ in difficulty
    old = [
        (50_000 * generator.lognormvariate(0, TASK_SPREAD), pass_rate + generator.uniform(-room, room))
        for _ in range(count)
    ]
    new = [(size * (1 - saving), rate - drop) for size, rate in old]
    drawn = [
        (
            [draw_run(generator, *before, FIRST_ATTEMPT) for _ in range(runs)],
            [draw_run(generator, *after, FIRST_ATTEMPT - drop) for _ in range(runs)],
        )
        for before, after in zip(old, new, strict=True)
    ]
    truths = (tokens_per_pass(new) / tokens_per_pass(old) - 1, -drop, -drop)
    for name, method, truth in zip(ANSWERS, (ratio_change, rate_change, rate_change), truths, strict=True):
        tasks = [tuple([run[name] for run in arm] for arm in task) for task in drawn]
        yield name, method(tasks, shuffles), truth


def simulate(shape, pass_rate, trials, seed, saving=0.0, drop=0.0, shuffles=SHUFFLES):
    """The share of trials in which each answer was `up`, was `down`, and `covered` the truth."""
    generator, counts = random.Random(f"{seed} {shape} {pass_rate} {saving} {drop}"), Counter()
    for _ in range(trials):
        for name, estimate, truth in trial(generator, shape, pass_rate, saving, drop, shuffles):
            low = -math.inf if estimate.low is None else estimate.low
            high = math.inf if estimate.high is None else estimate.high
            counts[name, "up"] += estimate.direction > 0
            counts[name, "down"] += estimate.direction < 0
            counts[name, "covered"] += low - 1e-9 <= truth <= high + 1e-9
    return {key: count / trials for key, count in counts.items()}


def main(trials=1000, seed=2027):
    print(f"{trials:,} trials a cell, seed {seed}. Figures are in %, for {', '.join(ANSWERS)}.")
    print("shape  pass | false better     | false worse      | least coverage   | power: saving, drop, drop")
    for shape in SHAPES:
        for pass_rate in PASS_RATES:
            same, cheaper, failing = (
                simulate(shape, pass_rate, trials, seed, **effect)
                for effect in ({}, {"saving": 0.3}, {"drop": 0.2})
            )
            groups = (
                [same[name, "down" if name == "cost" else "up"] for name in ANSWERS],
                [same[name, "up" if name == "cost" else "down"] for name in ANSWERS],
                [min(each[name, "covered"] for each in (same, cheaper, failing)) for name in ANSWERS],
                [cheaper["cost", "down"], failing["completion", "down"], failing["first_attempt", "down"]],
            )
            figures = " |".join("".join(f"{100 * share:6.1f}" for share in group) for group in groups)
            print(f"{shape[0]:>2}x{shape[1]}  {pass_rate:5.0%} |{figures}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
