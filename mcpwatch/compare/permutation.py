"""Two-sided permutation tests that shuffle arm labels within each task."""

import math
import random
from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

Trial = tuple[int, bool]  # a run's tokens, and whether it passed
_TOKENS = 1 << 32  # a trial is packed into one number, so that one sum adds up tokens and passes
_MAX_LISTED = 200_000  # with fewer ways than this to split a task, listing them all beats shuffling
_TIE = 1e-12


class Chances(NamedTuple):
    """How often shuffled labels give a difference at least as large as the real one."""

    tokens: float  # in the log ratio of tokens per pass
    completion: float


def permutation_test(tasks: list[tuple[list[Trial], list[Trial]]], shuffles: int, seed: int) -> Chances:
    """Each task has the trials of two arms. Their order within an arm makes no difference."""
    generator = random.Random(seed)
    packed = [(_packed(first), _packed(second)) for first, second in tasks]
    draws = [_draw_sums(sorted(first + second), len(first), shuffles, generator) for first, second in packed]
    shuffled = list(map(sum, zip(*draws, strict=True)))
    observed = sum(sum(first) for first, _ in packed)
    whole = observed + sum(sum(second) for _, second in packed)
    first_runs, second_runs = (sum(map(len, side)) for side in zip(*packed, strict=True))

    def log_ratio(first: int) -> float:
        tokens, passes = divmod(first, _TOKENS)
        other_tokens, other_passes = divmod(whole - first, _TOKENS)
        above, below = other_tokens * passes, tokens * other_passes
        return abs(math.log(above / below)) if above and below else math.inf

    def completion_gap(first: int) -> float:
        return abs(first % _TOKENS / first_runs - (whole - first) % _TOKENS / second_runs)

    def chance(statistic: Callable[[int], float]) -> float:
        bar = statistic(observed) - _TIE
        return (1 + sum(value >= bar for value in map(statistic, shuffled))) / (1 + shuffles)

    return Chances(chance(log_ratio), chance(completion_gap))


def _packed(trials: list[Trial]) -> list[int]:
    return [tokens * _TOKENS + passed for tokens, passed in trials]


def _draw_sums(values: list[int], size: int, shuffles: int, generator: random.Random) -> list[int]:
    """The sums of random subsets of that size."""
    if size > len(values) - size:
        whole = sum(values)
        return [whole - rest for rest in _draw_sums(values, len(values) - size, shuffles, generator)]
    if math.comb(len(values), size) <= _MAX_LISTED:
        return generator.choices(list(map(sum, combinations(values, size))), k=shuffles)
    return [sum(generator.sample(values, size)) for _ in range(shuffles)]
