"""How many of the provider's tokens one of ours stands for, learnt from how a session's context grew."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median_low
from typing import NamedTuple

from mcpwatch.model import Call, Request, Session
from mcpwatch.tokens.claude import MENU_RATIO, family_of

BYTES_PER_TOKEN = 3.5  # of a built-in tool's text, which is mostly code
GOOD_SAMPLE = 150  # tokens; in a smaller result, the provider's framing would pass for a higher ratio
LOWEST = 0.5
HIGHEST = 1.5  # times the published ratio; more than that is an attachment, not the tokenizer
SAME_TOKENIZER = 0.05  # a ratio this close to 1


class Ratios(NamedTuple):
    """The provider's tokens for each of ours."""

    text: float  # for arguments and results
    menu: float

    @property
    def is_same_tokenizer(self) -> bool:
        return abs(self.text - 1) < SAME_TOKENIZER


def argument_size(call: Call) -> float:
    """Built-in tools go by bytes, so that a bill is the same whether or not their texts were tokenized."""
    if call.kind == "builtin" or call.argument_tokens is None:
        return call.argument_bytes / BYTES_PER_TOKEN
    return call.argument_tokens


def result_size(call: Call) -> float:
    if (result := call.result) is None:
        return 0
    if call.kind == "builtin" or result.tokens is None:
        return result.size / BYTES_PER_TOKEN + result.image_tokens
    return result.tokens


def added_size(call: Call) -> float:
    """What a tool search finds is menu, and is sized as that."""
    return 0 if call.kind == "search" else result_size(call)


def token_ratios(
    session: Session, requests: Sequence[Request], by_turn: Mapping[str | None, list[Call]]
) -> dict[str | None, Ratios]:
    """By model. Only growth that follows nothing but MCP calls is evidence."""
    samples: dict[str | None, list[tuple[float, float]]] = defaultdict(list)  # measured over size, and size
    previous: dict[str, Request] = {}
    for request in requests:
        if request.is_side:
            continue
        before, previous[request.agent] = previous.get(request.agent), request
        is_plain = not (request.prompt_size or request.after_compaction)
        calls = by_turn.get(before.id) if before else None
        if before and calls and is_plain and all(call.kind == "tool" for call in calls):
            size = sum(map(result_size, calls))
            size += sum(map(argument_size, calls)) if before.usage.output is None else 0
            if size:
                samples[request.model].append(((request.usage.context - before.usage.total) / size, size))
    return {model: _ratios(session, model, samples[model]) for model in {each.model for each in requests}}


def _ratios(session: Session, model: str | None, samples: list[tuple[float, float]]) -> Ratios:
    is_claude = "claude" in (model or session.client or "").lower() and session.tokenizer != "claude"
    published = MENU_RATIO[family_of(model)] if is_claude else 1.0
    plausible = [(ratio, size) for ratio, size in samples if LOWEST <= ratio <= HIGHEST * published]
    good = [ratio for ratio, size in plausible if size >= GOOD_SAMPLE]
    if good:
        text = median_low(good)
    else:  # a few tokens either way sway a small sample, so it only chooses between our count and Claude's
        text = max(1.0, min(published, median_low([each for each, _ in plausible] or [published])))
    # Claude counts definitions higher than prose. But a gateway may serve another model under its name.
    return Ratios(text, max(text, published) if is_claude and text > 1 + SAME_TOKENIZER else text)
