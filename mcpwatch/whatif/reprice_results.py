"""Reprice a session's results, as a proxy that rewrites them would."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from mcpwatch.clients.events import ModelContent
from mcpwatch.findings.diffs import apply_diff, make_diff
from mcpwatch.findings.evidence import CountTokens
from mcpwatch.metrics.measure import digest_of
from mcpwatch.model import Call, Outcome, Session
from mcpwatch.sessions.payloads import Payloads
from mcpwatch.tokens.counter import Counter

DIFFS_BETWEEN_FULL = 5

_NEXT = re.compile(r"\S")
_value_at = json.JSONDecoder().raw_decode


class Rewritten(NamedTuple):
    """A call's result, and the text that would be sent in its place."""

    call: Call
    shown: ModelContent  # as the model got it
    new: str


def _results(payloads: Payloads, calls: Iterable[Call]) -> Iterator[tuple[Call, ModelContent]]:
    """Errors and withheld results pass through as they are."""
    for call in calls:
        if call.outcome is Outcome.OK and (shown := payloads.model_content(call)):
            yield call, shown


def minify(text: str) -> str:
    """Numbers and escapes stay as they were written. Text that is not JSON is left alone."""
    values, start = [], 0
    while following := _NEXT.search(text, start):  # several blocks of content come one after another
        if following[0] not in "{[":
            return text
        try:
            start = _value_at(text, following.start())[1]
            values.append(msgspec.json.format(text[following.start() : start], indent=-1))
        except (ValueError, RecursionError):
            return text
    return "\n".join(values) or text


def minified(payloads: Payloads) -> Iterator[Rewritten]:
    for call, shown in _results(payloads, payloads.session.calls):
        if (new := minify(shown.text)) != shown.text:
            yield Rewritten(call, shown, new)


@dataclass
class _Chain:
    """A call's last result, and how many diffs were sent since the last full one."""

    text: str
    diffs: int = 0


def diffed(payloads: Payloads, count_tokens: CountTokens) -> Iterator[Rewritten]:
    """A proxy remembers the last result of each call for each agent, and forgets them when it is restarted."""

    def chain_of(call: Call) -> object:
        return call.source, call.agent, call.server, call.tool, call.argument_digest

    sizes: dict[object, int] = {}
    for call in payloads.session.calls:
        sizes[chain_of(call)] = sizes.get(chain_of(call), 0) + 1
    repeated = [call for call in payloads.session.calls if sizes[chain_of(call)] > 1]
    chains: dict[object, _Chain] = {}
    for call, shown in _results(payloads, sorted(repeated, key=lambda call: call.ended or 0.0)):
        text = shown.text
        last = chains.get(chain_of(call))
        chain = chains[chain_of(call)] = _Chain(text)
        if last and last.diffs < DIFFS_BETWEEN_FULL:
            diff = make_diff(last.text, text)
            diff_tokens, full_tokens = count_tokens([diff, text])
            if diff_tokens < full_tokens and apply_diff(last.text, diff) == text:
                chain.diffs = last.diffs + 1
                yield Rewritten(call, shown, diff)


def rewrite_results(copy: Session, rewritten: Iterable[Rewritten], counter: Counter) -> None:
    for call, shown, new in rewritten:
        if call.result:
            data = new.encode(errors="replace")
            result = copy.calls[call.n].model_result = replace(
                call.result, size=len(data), digest=digest_of(data)
            )
            counter.count_into(result, "tokens", new, shown.image_tokens)
            if counter.is_full:
                counter.collect(wait=True)
