"""Make questions with exact answers from a workload's plain results."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle
from typing import Any, Literal

from mcpwatch.errors import BadRecord
from mcpwatch.experiment.hops import Hop, text_of
from mcpwatch.jsontext import compact, parse_json

Kind = Literal["count", "look-up", "newest"]
Fact = tuple[Kind, str, str]  # with its question and its answer

DEPTHS = range(1, 6)
# Half are about what changed: an answer that says "no change" gets all the others right.
MIX: tuple[Kind, ...] = ("newest", "count", "newest", "look-up")
MAX_WINDOWS = 60  # read for each depth
MAX_RECORDS = 500  # read of each list
MAX_NESTING = 4
MAX_ANSWER_LENGTH = 80
KEY_NAMES = ("id", "key", "name", "path", "sku", "number")
SEED = 1


@dataclass(frozen=True)
class Question:
    """About the last of these hops. The first had a full answer."""

    first: int  # indexes of hops
    last: int
    depth: int  # how many times the same call was answered after the first
    kind: Kind
    text: str
    answer: str
    has_changed: bool  # the answer was another at the first hop


def questions_for(hops: list[Hop], wanted: int) -> list[Question]:
    """About as many at each depth. The same hops always give the same questions."""
    generator = random.Random(SEED)
    questions: list[Question] = []
    for depth in DEPTHS:
        windows = [(first, hop) for hop in hops if (first := _before(hop, depth)) and first.depth == 0]
        # Where the proxy does send diffs, a second full answer on the way would make the question easy.
        windows = [window for window in windows if window[1].depth >= depth] or windows
        generator.shuffle(windows)
        windows.sort(key=lambda window: window[0].plain == window[1].plain)
        pools: dict[Kind, list[Question]] = {kind: [] for kind in MIX}
        for first, last in windows[:MAX_WINDOWS]:
            known = {text: answer for _, text, answer in facts_in(text_of(first.plain))}
            for kind, text, answer in facts_in(text_of(last.plain)):
                has_changed = known.get(text) != answer
                kind = "newest" if has_changed and kind == "look-up" else kind
                pools[kind].append(
                    Question(first.number - 1, last.number - 1, depth, kind, text, answer, has_changed)
                )
        for pool in pools.values():
            generator.shuffle(pool)
        goal = len(questions) + min(-(-wanted // len(DEPTHS)), sum(map(len, pools.values())))
        for kind in cycle(MIX):
            if len(questions) == goal:
                break
            if pools[kind]:
                questions.append(pools[kind].pop())
    return questions


def _before(hop: Hop, steps: int) -> Hop | None:
    earlier: Hop | None = hop
    for _ in range(steps):
        earlier = earlier and earlier.previous
    return earlier


def facts_in(text: str) -> list[Fact]:
    try:
        value = parse_json(text.encode(errors="replace"))
    except BadRecord:
        value = None
    facts = _json_facts(value, "", 0) if isinstance(value, dict | list) else _text_facts(text)
    return [fact for fact in facts if 0 < len(fact[2].strip()) <= MAX_ANSWER_LENGTH and "\n" not in fact[2]]


def _json_facts(value: Any, path: str, nesting: int) -> Iterator[Fact]:
    place = f'the list "{path}"' if path else "the list"
    if isinstance(value, dict):
        for key, each in list(value.items())[:MAX_RECORDS] if nesting < MAX_NESTING else ():
            yield from _json_facts(each, f"{path}.{key}" if path else key, nesting + 1)
    elif isinstance(value, list):
        yield "count", f"How many items are in {place}?", str(len(value))
        if key := _key_field(value):
            yield "look-up", f'What is the "{key}" of the last item in {place}?', _written(value[-1][key])
            for record in value[:MAX_RECORDS]:
                whose = f'the item in {place} whose "{key}" is {compact(record[key])}'
                for name, each in record.items():
                    if name != key and _is_plain(each):
                        yield "look-up", f'What is the "{name}" of {whose}?', _written(each)
        elif value and _is_plain(value[-1]):
            yield "look-up", f"What is the last item in {place}?", _written(value[-1])
    elif _is_plain(value):
        yield "look-up", f'What is the value of "{path}"?', _written(value)


def _key_field(records: list[Any]) -> str | None:
    """A field that tells the records apart."""
    if not records or not all(isinstance(record, dict) for record in records):
        return None
    for name in sorted(records[0], key=lambda name: name.lower() not in KEY_NAMES):
        values = [record.get(name) for record in records]
        if all(type(each) in (str, int) for each in values) and len(set(values)) == len(values):
            return str(name)
    return None


def _text_facts(text: str) -> Iterator[Fact]:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    yield "count", "How many lines that are not blank does it have?", str(len(lines))
    if lines:
        yield "look-up", "What is its last line?", lines[-1]
    pairs = [
        found.groups()
        for line in lines[:MAX_RECORDS]
        if (found := re.fullmatch(r"(.+?\s*[:=,\t])\s*(.+)", line))
    ]
    starts = [start for start, _ in pairs]
    for start, rest in pairs:
        if starts.count(start) == 1:
            yield "look-up", f"What is the rest of the line that starts with {compact(start)}?", rest


def _is_plain(value: Any) -> bool:
    return isinstance(value, str | int | float)


def _written(value: Any) -> str:
    return value if isinstance(value, str) else compact(value)
