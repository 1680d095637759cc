"""Make text that can take a secret's place in a recording: as many bytes, and as many tokens."""

import json
import random
import re
from collections.abc import Callable

CountTokens = Callable[[list[str]], list[int]]

MARK = "redacted"
FILLER = "x"  # runs of it take few tokens
BREAKS = "0123456789qzQZ_-"  # each tends to start a new token
MAX_CONTEXTS = 16
MAX_TRIES = 2000
JSON_ESCAPE = re.compile(r'\\(["\\/nrt])')


def stand_in(secret: str, contexts: list[tuple[str, str]], count_tokens: CountTokens, seed: int) -> str:
    """It keeps only the secret's size, quotes and backslashes, which take more room in JSON than in text.

    `contexts` hold the JSON before and after each occurrence.
    A tokenizer cannot be run backwards, so this changes letters at random and keeps what comes no further off.
    """
    edges = {(_unescaped(before)[-12:], _unescaped(after)[:12]) for before, after in contexts}
    edges |= {(before[-12:], after[:12]) for before, after in contexts}
    # Only the characters that touch the secret matter, so one context of each such kind is enough.
    kinds = [*{(before[-2:], after[:2]): (before, after) for before, after in sorted(edges)}.values()]

    def counts(text: str) -> list[int]:
        forms = dict.fromkeys((text, json.dumps(text, ensure_ascii=False)[1:-1]))
        texts = (before + form + after for before, after in kinds[:MAX_CONTEXTS] for form in forms)
        return count_tokens([each.encode(errors="replace").decode() for each in texts])

    wanted = counts(secret)

    encoded = secret.encode(errors="replace")
    size, kept = len(encoded), {at: chr(byte) for at, byte in enumerate(encoded) if byte in b'"\\'}

    def joined(letters: list[str]) -> str:
        return "".join(kept.get(at, letter) for at, letter in enumerate(letters))

    def errors(letters: list[str]) -> list[int]:
        return [got - want for got, want in zip(counts(joined(letters)), wanted, strict=False)]

    best = [*MARK.ljust(size, FILLER)[:size]]
    best_errors = errors(best)
    generator = random.Random(seed)
    for attempt in range(MAX_TRIES):
        if not any(best_errors):
            break
        first = len(MARK) if size > len(MARK) and attempt < MAX_TRIES // 4 else 0  # keep the mark if possible
        letters = best.copy()
        for _ in range(generator.randint(1, max(2, abs(best_errors[0]) // 2))):
            wants_more = generator.random() < (0.8 if sum(best_errors) < 0 else 0.2)
            letters[generator.randrange(first, size)] = generator.choice(BREAKS) if wants_more else FILLER
        if attempt == MAX_TRIES // 2:
            letters = [FILLER] * size  # the mark itself may take too many tokens
        new_errors = errors(letters)
        if sum(map(abs, new_errors)) <= sum(map(abs, best_errors)):
            best, best_errors = letters, new_errors
    return joined(best)


def _unescaped(text: str) -> str:
    return JSON_ESCAPE.sub(lambda escape: {"n": "\n", "r": "\r", "t": "\t"}.get(escape[1], escape[1]), text)
