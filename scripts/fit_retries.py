"""Fit the retry model, and score it on servers that it was not fitted on. Needs numpy and scipy.

    python scripts/fit_retries.py LABELLED.jsonl... [--set-aside] [--output mcpwatch/retries/weights.toml]

Each line of input is a conversation, {"calls": [...]}. A call has `n` (its position), `turn`, `server`, `tool`,
`arguments`, `text` and `is_error` (its result), `said` (the agent's words before it; optional), and the labels
`outcome` and `retry_of` (an earlier `n`, or null).
"""

import argparse
import json
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from mcpwatch.config import NO_RULE
from mcpwatch.metrics.arguments import describe
from mcpwatch.model import FAILED, Call, Outcome, Retry
from mcpwatch.retries.features import Features
from mcpwatch.retries.gateways import gateway_called, inner_arguments, is_lookup
from mcpwatch.retries.links import Weights, candidates, find_link, look_back
from mcpwatch.retries.outcomes import judge
from mcpwatch.retries.wording import cues_in

Labelled = dict[str, Any]
Conversation = list[Labelled]

PENALTY = 2.0  # on the square of each weight
PENALTY_APART = 1.0  # on the square of the gap between a feature's two weights
FOLDS = 10
# Where a feature can only speak for a retry, or only against, the fit may not say otherwise.
FOR = """next_call earlier_rejected earlier_empty only_options_changed limit_raised empty_search_changed target_likeness
    whole_likeness words_only_added_or_dropped same_opening same_ending same_name closer_than_run closer_than_others
    failed_before said_try said_again said_another_way said_fix said_wider_or_narrower said_the_rest said_trouble
    said_lack said_doubt"""
AGAINST = """log_distance earlier_confirmed earlier_blank action_changed counted_up only_digits_changed
    only_target_swapped several_targets_changed tool_used_since tool_worked_since run_of_items
    said_praise said_moving_on said_checking"""
HEADER = """# The retry model, written by scripts/fit_retries.py. features.py defines each name.
# name = [log-odds after a failure, log-odds after a success]
# A call retries the earlier call with the highest sum of weight times feature, if that is above 0.
"""


class Example(NamedTuple):
    """A call and an earlier one that it may retry."""

    server: str
    after_success: bool
    features: Features
    is_retry: bool


def server_of(call: Labelled) -> str:
    """The first telling word of the name, so that one server under two names is never on both sides."""
    name = re.sub(r"^(?:mcp-(?:server-|simple-)?|npx_|rail_)", "", call["server"].lower())
    return re.split(r"[^a-z0-9]", name)[0]


def is_set_aside(server: str) -> bool:
    """A quarter of the servers, not to be looked at while features or settings are being chosen."""
    return zlib.crc32(server.encode()) % 4 == 0


def attempts_of(conversation: Conversation, has_transcript: bool) -> Iterator[tuple[Labelled, list[Call]]]:
    """Each attempt, with the attempts up to it as a session would hold them."""
    attempts: list[Call] = []
    cues: dict[int, int] = {}
    gateways = {
        each["server"] for each in conversation if gateway_called(each["tool"], each["arguments"], NO_RULE)
    }
    for each in conversation:
        tool, arguments = each["tool"], each["arguments"]
        if gateway := gateway_called(tool, arguments, NO_RULE):
            tool, arguments = arguments[gateway.tool_in], inner_arguments(gateway, arguments)
        elif is_lookup(tool, each["server"] in gateways):
            continue
        _, kept, digest = describe(arguments)
        call = Call("tool", each["server"], tool, each["n"], kept, digest, n=each["n"])
        call.model_result = judge(each["text"], each["n"] + 0.5, flagged=each["is_error"])
        if has_transcript:
            call.turn = str(each["turn"])
            call.cues = cues.setdefault(each["turn"], cues_in(each.get("said", "")))
        attempts.append(call)
        yield each, attempts


def examples_of(conversation: Conversation, has_transcript: bool) -> Iterator[Example]:
    for each, attempts in attempts_of(conversation, has_transcript):
        for earlier, found in candidates(attempts[-1], *look_back(attempts)):
            yield Example(
                server_of(each), earlier.outcome is Outcome.OK, found, each["retry_of"] == earlier.n
            )
        if each["retry_of"] is not None:
            attempts[-1].retry = Retry(each["retry_of"], False, "")


def fit(examples: list[Example]) -> Weights:
    """Logistic regression, with one weight after a failure and one after a success, drawn towards each other."""
    names = list(dict.fromkeys(name for example in examples for name in example.features))
    values = np.array([[example.features.get(name, 0) for name in names] for example in examples], float)
    after_success = np.array([[example.after_success] for example in examples])
    inputs = np.hstack([values * ~after_success, values * after_success])
    labels = np.array([example.is_retry for example in examples], float)
    # A server with many calls must not decide for all the others.
    sizes = Counter(example.server for example in examples)
    shares = np.array([(sizes[example.server] + 40) ** -0.5 for example in examples])
    shares /= shares.mean()
    penalized = np.array([name != "base" for name in names], float)

    def loss(weights: Any) -> tuple[float, Any]:
        odds = inputs @ weights
        pairs = weights.reshape(2, -1) * penalized
        gap = pairs[0] - pairs[1]
        value = shares @ (np.logaddexp(0, odds) - labels * odds)
        value += PENALTY * (pairs**2).sum() / 2 + PENALTY_APART * (gap**2).sum() / 2
        slope = inputs.T @ (shares * (expit(odds) - labels))
        return value, slope + PENALTY * pairs.ravel() + PENALTY_APART * np.concatenate([gap, -gap])

    bounds = [(0 if name in FOR.split() else None, 0 if name in AGAINST.split() else None) for name in names]
    best = minimize(loss, np.zeros(2 * len(names)), jac=True, method="L-BFGS-B", bounds=bounds * 2).x
    pairs = best.reshape(2, -1).T
    return {
        name: [round(float(weight), 2) + 0.0 for weight in pair]
        for name, pair in zip(names, pairs, strict=True)
    }


def tally(
    conversation: Conversation, has_transcript: bool, weights: Weights, servers: set[str]
) -> Counter[Any]:
    """The counts behind the scores, for the calls to these servers."""
    calls = {}
    for each, attempts in attempts_of(conversation, has_transcript):
        calls[each["n"]] = attempts[-1]
        attempts[-1].retry = find_link(attempts, False, weights)
    labelled = {each["n"]: (each["outcome"], each["retry_of"]) for each in conversation if each["n"] in calls}
    reported = {n: (call.outcome, call.retry.of if call.retry else None) for n, call in calls.items()}
    counts: Counter[Any] = Counter()
    for n in (each["n"] for each in conversation if server_of(each) in servers and each["n"] in calls):
        counts["retry", labelled[n][1] is not None, reported[n][1] is not None] += 1
        counts["failure", labelled[n][0] in FAILED, reported[n][0] in FAILED] += 1
        counts["right link"] += labelled[n][1] is not None and labelled[n][1] == reported[n][1]
        for side, verdicts in (("labelled", labelled), ("reported", reported)):
            outcome, retry_of = verdicts[n]
            if retry_of is None and outcome in ("ok", "error", "oversize"):
                counts[side, outcome == "ok" and all(of != n for _, of in verdicts.values())] += 1
    return counts


def scores(counts: Counter[Any]) -> dict[str, float]:
    def f1(what: str) -> float:
        hits = 2 * counts[what, True, True]
        return hits / (hits + counts[what, True, False] + counts[what, False, True])

    def success(side: str) -> float:
        return 100 * counts[side, True] / (counts[side, True] + counts[side, False])

    hits, retries = counts["retry", True, True], counts["retry", True, True] + counts["retry", True, False]
    return {
        "attempts": retries + counts["retry", False, True] + counts["retry", False, False],
        "retries": retries,
        "retry precision": hits / (hits + counts["retry", False, True]),
        "retry recall": hits / retries,
        "retry F1": f1("retry"),
        "linked to the right call": counts["right link"] / hits,
        "failure F1": f1("failure"),
        "first attempt, labelled": success("labelled"),
        "first attempt, reported": success("reported"),
    }


def report(title: str, conversations: list[Conversation], fits: list[tuple[set[str], Weights]]) -> None:
    """Each group of servers is scored with the weights that were fitted without it."""
    columns = []
    for has_transcript in (True, False):
        counts: Counter[Any] = Counter()
        for servers, weights in fits:
            for conversation in conversations:
                if any(server_of(each) in servers for each in conversation):
                    counts += tally(conversation, has_transcript, weights, servers)
        columns.append(scores(counts))
    print(f"\n{title:32}{'transcript':>12}{'wire':>10}")
    for name, value in columns[0].items():
        print(f"{name:32}{value:12.4g}{columns[1][name]:10.4g}")


def leave_out(examples: list[Example], sizes: Counter[str]) -> list[tuple[set[str], Weights]]:
    folds: list[set[str]] = [set() for _ in range(FOLDS)]
    for server, _ in sizes.most_common():
        min(folds, key=lambda fold: sum(sizes[each] for each in fold)).add(server)
    return [(fold, fit(where(examples, lambda s, fold=fold: s in sizes and s not in fold))) for fold in folds]


def where(examples: list[Example], is_wanted: Callable[[str], bool]) -> list[Example]:
    return [example for example in examples if is_wanted(example.server)]


def write(weights: Weights, path: Path) -> None:
    path.write_text(
        HEADER + "".join(f"{name} = {pair}\n" for name, pair in weights.items()), encoding="utf-8"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("labelled", nargs="+", type=Path)
    parser.add_argument("--set-aside", action="store_true", help="also use the servers kept for a last look")
    parser.add_argument("--output", type=Path, help="write the weights here")
    options = parser.parse_args()
    lines = [line for path in options.labelled for line in path.read_bytes().splitlines()]
    conversations = [json.loads(line)["calls"] for line in lines]
    examples = [
        each for calls in conversations for view in (True, False) for each in examples_of(calls, view)
    ]
    sizes = Counter(server_of(each) for calls in conversations for each in calls)
    working = Counter({server: size for server, size in sizes.items() if not is_set_aside(server)})
    report(f"{len(working)} working servers", conversations, leave_out(examples, working))
    weights = fit(where(examples, working.__contains__))
    if options.set_aside:
        aside = sizes.keys() - working.keys()
        report(f"{len(aside)} servers set aside", conversations, [(aside, weights)])
        report(f"all {len(sizes)} servers", conversations, leave_out(examples, sizes))
        weights = fit(examples)
    if options.output:
        write(weights, options.output)


if __name__ == "__main__":
    main()
