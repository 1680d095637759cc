"""The intervals, against published values, a plain permutation test and a simulation."""

import random
from itertools import combinations, product

import pytest

from mcpwatch.compare.estimates import _score_interval, rate_change, ratio_change
from tests.bench.verdicts import ANSWERS, simulate


@pytest.mark.parametrize(
    ("old", "new", "interval"),
    [((48, 80), (56, 70), (0.0528, 0.3382)), ((0, 20), (0, 10), (-0.1658, 0.2844))],
)
def test_the_score_interval_is_miettinen_and_nurminens(old, new, interval):
    """Two of the worked examples in Newcombe, Statistics in Medicine 17 (1998), 873-890."""
    change = new[0] / new[1] - old[0] / old[1]
    assert _score_interval([([old], [new])], change) == pytest.approx(interval, abs=1e-4)


def plain_p(tasks, factor):
    """The test written out, with the arm's tokens divided by a supposed factor."""

    def statistic(split):
        sums = [[0, 0], [0, 0]]
        for arms in split:
            weight = len(arms[0]) * len(arms[1]) / (len(arms[0]) + len(arms[1]))
            for side, runs in zip(sums, arms, strict=True):
                side[0] += weight * sum(tokens for tokens, _ in runs) / len(runs)
                side[1] += weight * sum(passed for _, passed in runs) / len(runs)
        return (sums[1][0] / sums[1][1]) / (sums[0][0] / sums[0][1])

    def splits(old, new):
        runs = old + new
        for chosen in combinations(range(len(runs)), len(new)):
            yield [run for at, run in enumerate(runs) if at not in chosen], [runs[at] for at in chosen]

    scaled = [(old, [(tokens / factor, passed) for tokens, passed in new]) for old, new in tasks]
    real, shuffled = statistic(scaled), [*map(statistic, product(*(splits(*task) for task in scaled)))]
    tails = sum(each >= real - 1e-12 for each in shuffled), sum(each <= real + 1e-12 for each in shuffled)
    return 2 * min(tails) / len(shuffled)


@pytest.mark.parametrize("seed", range(3))
def test_the_interval_holds_just_the_changes_that_the_test_does_not_reject(seed):
    generator = random.Random(seed)
    tasks = [
        tuple(
            [(generator.randrange(size, 3 * size), int(run != 1)) for run in range(runs)] for runs in counts
        )
        for size, counts in ((100, (3, 4)), (700, (3, 2)))
    ]
    estimate = ratio_change(tasks)
    assert estimate.p == pytest.approx(min(1, plain_p(tasks, 1)))
    for bound, outwards in ((estimate.low, 0.999), (estimate.high, 1.001)):
        assert plain_p(tasks, (1 + bound) * outwards) < 0.05 <= plain_p(tasks, (1 + bound) / outwards)


def test_runs_that_all_passed_still_leave_doubt():
    estimate = rate_change([([(1, 1)] * 4, [(1, 1)] * 4)])
    assert estimate.low < -0.4 and estimate.high > 0.4 and estimate.more_runs is None


def test_too_few_ways_to_shuffle_give_no_interval():
    """Five pairs can fall 32 ways, so even the most extreme has p = 1/16."""
    pair = ([(100, 1)], [(10, 1)])
    five, six = ratio_change([pair] * 5), ratio_change([pair] * 6)
    assert (five.low, five.high, five.more_runs, six.direction) == (None, None, 1, -1)


def test_the_runs_asked_for_usually_settle_it():
    """The same runs again and again keep the change and the spread as they were."""
    old, new = [(size, 1) for size in range(80, 140, 10)], [(size, 1) for size in range(70, 130, 10)]
    more = ratio_change([(old, new)]).more_runs
    times = 1 + more // len(old)
    assert ratio_change([(old, new)] * times).direction == -1
    assert ratio_change([(old, new)] * (times // 6)).direction == 0


@pytest.mark.parametrize(("shape", "pass_rate"), [((3, 4), 0.8), ((12, 1), 0.5)])
def test_identical_arms_seldom_get_a_false_answer(shape, pass_rate):
    shares = simulate(shape, pass_rate, trials=150, seed=0, shuffles=200)
    for name in ANSWERS:
        assert max(shares[name, "up"], shares[name, "down"]) <= 0.06 and shares[name, "covered"] >= 0.9


def test_real_changes_are_found_and_covered():
    shares = simulate((17, 5), 1.0, trials=30, seed=0, drop=0.2, shuffles=200)
    assert shares["completion", "down"] > 0.8 and shares["first_attempt", "down"] > 0.8
    assert all(shares[name, "covered"] > 0.8 for name in ANSWERS)
