"""Estimate how two arms differ, with a 95% interval, by shuffling the arm labels within each task.

An interval holds every difference that the permutation test would not reject, so the two never disagree.
docs/compare.md gives the method, and tests/bench/verdicts.py measures how often it is wrong.
"""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, product
from statistics import NormalDist
from typing import NamedTuple

SIGNIFICANCE = 0.05
MIN_RUNS = 4  # in each arm, over all tasks
SHUFFLES = 10_000
SEED = 0

_Z = NormalDist().inv_cdf(1 - SIGNIFICANCE / 2)
_POWER_FACTOR = (1 + NormalDist().inv_cdf(0.8) / _Z) ** 2  # from an even chance of a clear answer to 80%
_TIE = 1e-9  # a difference this small is a rounding error

# A run's part in an arm's ratio: its tokens and its passes, or its successes and its attempts.
Run = tuple[int, int]
Task = tuple[list[Run], list[Run]]  # the baseline's runs, and the other arm's


class Estimate(NamedTuple):
    """An arm's figure beside the baseline's. A bound is None where the runs are too few to set one."""

    before: float | None = None
    after: float | None = None
    change: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    more_runs: int | None = None  # for each arm, to settle a change of this size that is still unclear

    @property
    def direction(self) -> int:
        """1 for a clear rise, -1 for a clear fall, and 0 when the interval holds no change."""
        if self.low is not None and self.low > 0:
            return 1
        return -1 if self.high is not None and self.high < 0 else 0


class _Side(NamedTuple):
    """The weighted sums of the runs that a shuffle put in one arm, by the arm that they really came from."""

    old_above: int
    old_below: int
    new_above: int
    new_below: int

    @property
    def below(self) -> int:
        return self.old_below + self.new_below


def task_weight(baseline_runs: int, arm_runs: int) -> float:
    """Mantel and Haenszel's weight. A task has the same weight in both arms, however often each ran it."""
    return baseline_runs * arm_runs / (baseline_runs + arm_runs)


def ratio_change(tasks: Sequence[Task], shuffles: int = SHUFFLES) -> Estimate:
    """The relative change of a ratio such as tokens per pass: -0.2 is a fifth less."""
    before, after = _ratios(tasks)
    if not (before and after):
        return Estimate(before, after)
    factor = after / before
    if missing := _missing_runs(tasks):
        return Estimate(before, after, factor - 1, more_runs=missing)

    def crossing(first: _Side, second: _Side) -> tuple[float, float]:
        if not (first.below and second.below):
            return (-1.0, -1.0) if first.below else (math.inf, math.inf)
        # With the arm's tokens divided by x, the shuffled and the real ratios are equal where this is 0.
        skew = first.below / second.below
        a = skew * second.old_above
        b = skew * second.new_above - factor * first.old_above
        c = -factor * first.new_above
        if not a:
            return -1.0, math.inf
        return ((math.sqrt(b * b - 4 * a * c) - b) / (2 * a) - 1,) * 2

    low, high, p = _invert(tasks, crossing, shuffles)
    low, high = min(low, factor - 1), max(high, factor - 1)
    estimate = Estimate(before, after, factor - 1, low, None if high == math.inf else high, p)
    width = math.log((1 + high) / (1 + low)) if low > -1 else math.inf
    return _with_more_runs(estimate, tasks, abs(math.log(factor)), width / 2)


def rate_change(tasks: Sequence[Task], shuffles: int = SHUFFLES) -> Estimate:
    """The change of a rate such as passes per run: -0.2 is 20 points lower."""
    before, after = _ratios(tasks)
    if before is None or after is None:
        return Estimate(before, after)
    change = _rounded(after - before)
    if missing := _missing_runs(tasks):
        return Estimate(before, after, change, more_runs=missing)

    def crossing(first: _Side, second: _Side) -> tuple[float, float]:
        if not (first.below and second.below and (second.old_below or first.new_below)):
            return -1.0, 1.0
        shuffled = (second.old_above + second.new_above) / second.below
        shuffled -= (first.old_above + first.new_above) / first.below
        return ((change - shuffled) / (second.old_below / second.below + first.new_below / first.below),) * 2

    low, high, p = _invert(tasks, crossing, shuffles)
    # Shuffling sees no doubt where every run passed, though the next one may well fail.
    score_low, score_high = _score_interval(tasks, change)
    low, high = max(-1.0, min(low, score_low)), min(1.0, max(high, score_high))
    estimate = Estimate(before, after, change, low, high, p)
    return _with_more_runs(estimate, tasks, abs(change), (high - low) / 2)


def _ratios(tasks: Sequence[Task]) -> tuple[float | None, float | None]:
    def ratio(arm: int) -> float | None:
        above, below = (_weighted_sum(tasks, arm, part) for part in (0, 1))
        return above / below if below else None

    return ratio(0), ratio(1)


def _weighted_sum(tasks: Sequence[Task], arm: int, part: int) -> float:
    return math.fsum(_run_weight(task, arm) * sum(run[part] for run in task[arm]) for task in tasks)


def _run_weight(task: Task, arm: int) -> float:
    return task_weight(*map(len, task)) / len(task[arm])


def _rounded(value: float) -> float:
    return 0.0 if abs(value) < _TIE else value


def _missing_runs(tasks: Sequence[Task]) -> int:
    """How many more runs each arm needs before any result could be clear."""
    sizes = [[len(old), len(new)] for old, new in tasks]
    added = 0
    while (
        min(map(sum, zip(*sizes, strict=True))) < MIN_RUNS
        or math.prod(math.comb(old + new, new) for old, new in sizes) <= 2 / SIGNIFICANCE
    ):
        smallest = min(sizes, key=sum)
        smallest[:] = [size + 1 for size in smallest]
        added += 1
    return added


def _with_more_runs(estimate: Estimate, tasks: Sequence[Task], effect: float, margin: float) -> Estimate:
    """An interval narrows with the square root of the runs. One with no bound gives no size, so they double."""
    if estimate.direction or effect < _TIE:
        return estimate
    runs = 2 * sum(task_weight(*map(len, task)) for task in tasks)
    growth = 2.0 if margin == math.inf else _POWER_FACTOR * max(1.0, margin / effect) ** 2
    more = math.ceil(runs * (growth - 1))
    return estimate._replace(more_runs=round(more, min(0, 2 - len(str(more)))))


def _invert(
    tasks: Sequence[Task], crossing: Callable[[_Side, _Side], tuple[float, float]], shuffles: int
) -> tuple[float, float, float]:
    """The interval, and the two-sided p of no change.

    Were a supposed change taken out of the arm's runs, a shuffle would differ by more than the real labels
    do on one side of some value, and by less on the other. `crossing` gives that value twice, or the whole
    range for a shuffle that always ties. The interval leaves 2.5% of these values out at each end.
    """
    lows: list[float] = []
    highs: list[float] = []
    for first, second, count in _shuffled(tasks, shuffles):
        low, high = crossing(first, second)
        lows += [_rounded(low)] * count
        highs += [_rounded(high)] * count
    lows.sort()
    highs.sort(reverse=True)
    left_out = math.ceil(len(lows) * SIGNIFICANCE / 2) - 1
    tail = min(sum(low <= 0 for low in lows), sum(high >= 0 for high in highs))
    return lows[left_out], highs[left_out], min(1.0, 2 * tail / len(lows))


def _shuffled(tasks: Sequence[Task], shuffles: int) -> Iterator[tuple[_Side, _Side, int]]:
    """Every way to relabel the runs, or a seeded sample and the real labels, and how often each came up.

    The eight sums of a shuffle are packed into one integer, so that one addition takes in a whole task.
    """
    scale = math.lcm(*(len(old) + len(new) for old, new in tasks))
    bits = (scale * sum(max(run) for old, new in tasks for run in old + new)).bit_length()
    start, real, moves = 0, 0, []
    for old, new in tasks:
        unit = scale // (len(old) + len(new))
        packed = [above + (below << bits) for above, below in sorted(old)]
        packed += [(above + (below << bits)) << 2 * bits for above, below in sorted(new)]
        # All start in the first arm. A move takes a run from there to the second.
        start += unit * len(new) * sum(packed)
        move = [unit * ((len(old) * run << 4 * bits) - len(new) * run) for run in packed]
        real += sum(move[len(old) :])
        moves.append((move, len(new)))
    if math.prod(math.comb(len(move), size) for move, size in moves) <= shuffles:
        totals = Counter(map(sum, product(*(map(sum, combinations(*each)) for each in moves))))
    else:
        generator = random.Random(SEED)
        draws = [_random_sums(move, size, shuffles - 1, generator) for move, size in moves]
        totals = Counter([real, *map(sum, zip(*draws, strict=True))])
    mask, shifts = (1 << bits) - 1, range(0, 8 * bits, bits)
    for total, count in totals.items():
        sums = [(start + total) >> shift & mask for shift in shifts]
        yield _Side(*sums[:4]), _Side(*sums[4:]), count


def _random_sums(values: list[int], size: int, count: int, generator: random.Random) -> list[int]:
    """The sums of `count` random subsets of that size."""
    if math.comb(len(values), size) <= 10 * count:  # listing them all is quicker than sampling
        return generator.choices(list(map(sum, combinations(values, size))), k=count)
    return [sum(generator.sample(values, size)) for _ in range(count)]


def _score_interval(tasks: Sequence[Task], change: float) -> tuple[float, float]:
    """Miettinen and Nurminen's stratified interval for a difference of rates, with attempts as independent."""
    wholes = [_weighted_sum(tasks, arm, 1) for arm in (0, 1)]
    strata = Counter(
        tuple(
            (sum(run[0] for run in runs), sum(run[1] for run in runs), _run_weight(task, arm) / wholes[arm])
            for arm, runs in enumerate(task)
        )
        for task in tasks
    )

    def variance(difference: float) -> float:
        total = 0.0
        for ((old_hits, old_tries, old_weight), (new_hits, new_tries, new_weight)), count in strata.items():
            if (tries := old_tries + new_tries) > 1:
                old = _likeliest_rate(old_hits, old_tries, new_hits, new_tries, difference)
                new = old + difference
                spread = old_weight**2 * old_tries * old * (1 - old)
                spread += new_weight**2 * new_tries * new * (1 - new)
                total += count * spread * tries / (tries - 1)
        return total

    def bound(outside: float) -> float:
        inside = change
        for _ in range(20):
            middle = (inside + outside) / 2
            if (middle - change) ** 2 <= _Z**2 * variance(middle):
                inside = middle
            else:
                outside = middle
        return outside

    return bound(-1.0), bound(1.0)


def _likeliest_rate(old_hits: int, old_tries: int, new_hits: int, new_tries: int, difference: float) -> float:
    """The baseline's maximum-likelihood rate, given the difference. It is a root of a cubic."""
    tries, hits = old_tries + new_tries, old_hits + new_hits
    b = ((new_tries + 2 * old_tries) * difference - tries - hits) / tries
    c = ((old_tries * difference - tries - 2 * old_hits) * difference + hits) / tries
    d = old_hits * difference * (1 - difference) / tries
    q = b**3 / 27 - b * c / 6 + d / 2
    radius = math.sqrt(max(_TIE, b * b / 9 - c / 3))
    angle = (math.pi + math.acos(max(-1.0, min(1.0, q / radius**3)))) / 3
    return max(0.0, -difference, min(1.0, 1 - difference, 2 * radius * math.cos(angle) - b / 3))
