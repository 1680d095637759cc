"""Reprice a session's results, as a proxy that rewrites them would."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from mcpwatch.analysis.calls import Call, Outcome
from mcpwatch.analysis.measures import MALFORMED, digest_of
from mcpwatch.analysis.session import Session
from mcpwatch.findings.diffs import apply_diff, make_diff
from mcpwatch.findings.evidence import CountTokens, Seen

DIFFS_BETWEEN_FULL = 5

_STRING_OR_SPACE = re.compile(r'("(?:[^"\\]++|\\.)*+")|[ \t\r\n]++')


class Rewritten(NamedTuple):
    call: Call
    text: str  # as the model got it
    new: str


def _texts(seen: Seen, calls: Iterable[Call]) -> Iterator[tuple[Call, str]]:
    """Errors and withheld results pass through as they are."""
    for call in calls:
        if call.outcome is Outcome.OK and (shown := seen.payloads.received(call)):
            yield call, shown.text


def minify(text: str) -> str:
    """Numbers and escapes stay as they were written. Text that is not JSON is left alone."""
    decoder, rest, values = json.JSONDecoder(), text.strip(), []
    while rest:  # several blocks of content come one after another
        try:
            end = decoder.raw_decode(rest)[1] if rest.startswith(("{", "[")) else 0
        except MALFORMED:
            end = 0
        if not end:
            return text
        values.append(_STRING_OR_SPACE.sub(r"\1", rest[:end]))
        rest = rest[end:].lstrip()
    return "\n".join(values)


def minified(seen: Seen) -> Iterator[Rewritten]:
    return (
        Rewritten(call, text, new) for call, text in _texts(seen, seen.calls) if (new := minify(text)) != text
    )


@dataclass
class _Chain:
    text: str
    diffs: int = 0


def diffed(seen: Seen, count_tokens: CountTokens) -> Iterator[Rewritten]:
    """A proxy remembers the last result of each call for each agent, and forgets them when it is restarted."""

    def chain_of(call: Call) -> object:
        return call.source, call.agent, call.server, call.tool, call.argument_digest

    sizes: dict[object, int] = {}
    for call in seen.calls:
        sizes[chain_of(call)] = sizes.get(chain_of(call), 0) + 1
    repeated = [call for call in seen.calls if sizes[chain_of(call)] > 1]
    chains: dict[object, _Chain] = {}
    for call, text in _texts(seen, sorted(repeated, key=lambda call: call.ended or 0.0)):
        last = chains.get(chain_of(call))
        chain = chains[chain_of(call)] = _Chain(text)
        if last and last.diffs < DIFFS_BETWEEN_FULL:
            diff = make_diff(last.text, text)
            diff_tokens, full_tokens = count_tokens([diff, text])
            if diff_tokens < full_tokens and apply_diff(last.text, diff) == text:
                chain.diffs = last.diffs + 1
                yield Rewritten(call, text, diff)


def rewrite_results(copy: Session, rewritten: Iterable[Rewritten], count_tokens: CountTokens) -> None:
    for call, text, new in rewritten:
        if result := call.result:
            before, after = count_tokens([text, new])
            data = new.encode(errors="replace")
            tokens = (result.tokens or before) - before + after  # any images stay
            copy.calls[call.n].received = replace(
                result, tokens=tokens, size=len(data), digest=digest_of(data)
            )
