"""A change to an entry as lines to show. Only the keys that change appear, so other secrets never do."""

from collections.abc import Iterator
from typing import Any

from mcpwatch.redact.commands import REDACTED, redact_command, redact_url
from mcpwatch.redact.text import mask
from mcpwatch.wrap import entries
from mcpwatch.wrap.clients import Client
from mcpwatch.wrap.entries import Entry
from mcpwatch.wrap.syntax import Syntax


def diff_lines(before: Entry, after: Entry, client: Client, syntax: Syntax) -> Iterator[str]:
    for sign, entry, other in (("-", before, after), ("+", after, before)):
        tee = entries.parse_tee(entries.command_of(entry) or [])
        # The tee's own words are no secret, though a random folder name may look like one.
        plain = set(tee.words[: len(tee.words) - len(tee.server)]) if tee else set()
        plain -= {tee.option("--url") or ""} if tee else set()
        for key, value in entry.items():
            if key not in other or other[key] != value:
                yield f"{sign} {syntax.member(key, _without_secrets(key, value, client, plain), {})}"


def _without_secrets(key: str, value: Any, client: Client, plain: set[str]) -> Any:
    if isinstance(value, dict) and key in (client.env_key, client.headers_key):
        return {name: _reference_or_hidden(str(text), client) for name, text in value.items()}
    if isinstance(value, dict):
        return {name: _without_secrets(name, inner, client, plain) for name, inner in value.items()}
    if isinstance(value, list):
        words = list(map(str, value))
        hidden = (
            mask(word, replacement=REDACTED) if REDACTED not in word else word
            for word in redact_command(words)
        )
        return [word if word in plain else shown for word, shown in zip(words, hidden, strict=True)]
    if isinstance(value, str) and "://" in value:
        return redact_url(value)
    return value


def _reference_or_hidden(value: str, client: Client) -> str:
    bare = value.removeprefix("Bearer ")
    is_reference = (
        client.variables and client.variables.fullmatch(bare) and ":-" not in bare.removesuffix(":-}")
    )
    return value if is_reference else REDACTED
