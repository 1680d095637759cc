"""Hide the values that look like secrets in JSON or free text. JSON stays valid, and time stays linear."""

import re
from collections.abc import Iterable
from functools import lru_cache

from mcpwatch.redact.assignments import mask_assignments
from mcpwatch.redact.forms import mask_echoes, mask_labelled_values
from mcpwatch.redact.names import SECRET_ENDINGS, VARIABLE_WORDS
from mcpwatch.redact.private_keys import mask_private_keys
from mcpwatch.redact.shapes import mask_shapes, secret_spans

MASK = "[masked]"

VARIABLE_WORD = re.compile("|".join(f"{word.upper()}(?![A-Z])" for word in VARIABLE_WORDS))
NOT_LETTERS = bytes(code for code in range(128) if not chr(code).isalpha())


def mask(
    text: str,
    keys: Iterable[str] = (),
    patterns: Iterable[str | re.Pattern[str]] = (),
    replacement: str = MASK,
    objects: bool = False,
) -> str:
    """`keys` are further field names whose values are hidden, and `patterns` further text to hide.

    With `objects`, so is all that an object under a secret name holds, though in a schema that is no secret.
    """
    keys = tuple(keys)
    has_name = _has_secret_word(text, keys)
    text = mask_shapes(mask_private_keys(text, replacement), replacement)
    if has_name:
        text = mask_echoes(mask_labelled_values(text, replacement), replacement)
        text = mask_assignments(text, keys, replacement, objects)
    for pattern in patterns:
        text = re.sub(pattern, lambda match: replacement if match[0] else "", text)
    return text


def may_hold_secret(text: str, keys: tuple[str, ...] = ()) -> bool:
    """Quick, and never false for text in which `mask` would find a secret."""
    return _has_secret_word(text, keys) or any(secret_spans(text))


def _has_secret_word(text: str, keys: tuple[str, ...]) -> bool:
    """Looking for names at every word is slow, so most text is cleared by these plain searches."""
    letters = _letters(text)
    return any(map(letters.__contains__, _secret_words(keys))) or VARIABLE_WORD.search(text) is not None


def _letters(text: str) -> str:
    return text.lower().encode("ascii", "ignore").translate(None, NOT_LETTERS).decode()


@lru_cache(8)
def _secret_words(keys: tuple[str, ...]) -> list[str]:
    """Without those that hold a shorter one."""
    words = {*map(_letters, (*SECRET_ENDINGS, *keys))}
    return [word for word in words if not any(other in word for other in words - {word})]
