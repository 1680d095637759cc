"""Read a model's reply, or just its usage, as providers and agent frameworks write it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mcpwatch.clients.fields import as_text, seconds, usage_including_cache
from mcpwatch.errors import BadRecord
from mcpwatch.jsontext import Json, as_object, validate
from mcpwatch.model import Amount, Tokens, Usage


class ToolCall(NamedTuple):
    """A call that the model asked for."""

    name: str  # empty where only the number of calls is known
    id: str = ""
    arguments: Any = None  # an object, or its JSON


@dataclass
class Reply:
    """The answer to one request. What was not reported is None."""

    usage: Usage | None
    model: str | None = None
    cost: float | None = None
    time: float | None = None
    text: str = ""
    calls: list[ToolCall] | None = None
    body: Json = field(default_factory=dict)


def reply_of(body: Json) -> Reply:
    """From Chat Completions, Responses, Anthropic's Messages, pydantic-ai or a usage file. Raises BadRecord."""
    counts = as_object(body, "usage") or body
    reply = Reply(usage_of(counts), as_text(body.get("model") or body.get("model_name")) or None, body=body)
    if body.get("cost") is not None:
        reply.cost = _checked(body, "cost", Amount, "a number of dollars")
    if isinstance(body.get("time"), str):
        reply.time = seconds(body["time"])
    elif body.get("time") is not None:
        reply.time = _checked(body, "time", Amount, "seconds since the epoch, or an ISO 8601 time")
    choices = _objects(body.get("choices"))
    message = as_object(choices[0], "message") if choices else body
    parts = _objects(message.get("content") or body.get("output") or body.get("parts"))
    reply.text = as_text(message.get("content")) or as_text(body.get("text")) or _text_of(parts)
    if choices or parts or "tool_calls" in body:
        reply.calls = _listed_calls(message.get("tool_calls")) + _calls_among(parts)
    return reply


def usage_of(counts: Json) -> Usage | None:
    """Anthropic's input count leaves the cached tokens out. Everyone else's includes them."""
    input = _count(counts, "input_tokens", "prompt_tokens")
    if input is None or counts.get("unmeasured_requests"):
        return None
    if (_count(counts, "requests") or 0) > 1:
        raise BadRecord("this is the sum of several requests; give the usage of each")
    output = _count(counts, "output_tokens", "completion_tokens")
    if output is None:
        raise BadRecord("output_tokens is missing")
    read, written = _count(counts, "cache_read_input_tokens"), _count(counts, "cache_creation_input_tokens")
    if counts.get("prompt_tokens") is None and (read is not None or written is not None):
        return Usage(input, read or 0, written, output)
    details = counts | as_object(counts, "prompt_tokens_details") | as_object(counts, "input_tokens_details")
    read = _count(details, "cache_read_tokens", "cached_tokens", "cache_read_input_tokens")
    written = _count(details, "cache_write_tokens", "cache_creation_input_tokens")
    return usage_including_cache(input, read or 0, written, output)


def _count(counts: Json, *names: str) -> int | None:
    name = next((name for name in names if counts.get(name) is not None), None)
    if name is None:
        return None
    if isinstance(value := counts[name], float) and value.is_integer():
        counts = {name: int(value)}
    return int(_checked(counts, name, Tokens, "a whole number, 0 or more"))


def _checked(values: Json, name: str, shape: Any, expected: str) -> float:
    try:
        number: float = validate(values[name], shape)
    except BadRecord as error:
        raise BadRecord(f"{name} must be {expected}") from error
    return number


def _objects(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _kind(part: Json) -> Any:
    return part.get("type") or part.get("part_kind")


def _text_of(parts: list[Json]) -> str:
    texts = []
    for part in parts:
        if _kind(part) == "message":
            texts.append(_text_of(_objects(part.get("content"))))
        elif _kind(part) in ("text", "output_text"):
            texts.append(as_text(part.get("text") or part.get("content")))
    return "\n".join(filter(None, texts))


def _calls_among(parts: list[Json]) -> list[ToolCall]:
    return [
        ToolCall(
            as_text(part.get("name") or part.get("tool_name")), as_text(part.get("id")), part.get("input")
        )
        for part in parts
        if _kind(part) in ("tool_use", "function_call", "tool-call")
    ]


def _listed_calls(listed: Any) -> list[ToolCall]:
    """Chat Completions' objects; in a usage file also names, or how many there were."""
    if type(listed) is int and 0 <= listed <= 10_000:
        return [ToolCall("")] * listed
    if not isinstance(listed, list | None):
        raise BadRecord("tool_calls must be a list of names, or a whole number")
    calls = []
    for each in listed or []:
        function = as_object(each, "function") or as_object(each)
        name = as_text(each) or as_text(function.get("name"))
        calls.append(ToolCall(name, as_text(as_object(each).get("id")), function.get("arguments")))
    return calls
