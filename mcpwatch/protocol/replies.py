"""Read a call's response: what the model would be shown, and whether the server or the transport failed."""

from typing import Any

from msgspec import Struct

from mcpwatch.clients.base import Client
from mcpwatch.clients.events import ModelContent
from mcpwatch.clients.registry import UNKNOWN
from mcpwatch.errors import BadRecord
from mcpwatch.jsontext import Json, as_object, validate
from mcpwatch.model import CallKind
from mcpwatch.protocol.messages import Response
from mcpwatch.recording.format import OWN_ERROR_PREFIX, TRANSPORT_FAILURE


class _PromptMessage(Struct):
    """One message of a `prompts/get` result."""

    content: Any


class _Contents(Struct):
    """The result of `resources/read` or `prompts/get`."""

    contents: list[Any] | None = None
    messages: list[_PromptMessage] | None = None


def content_of(
    kind: CallKind, response: Response, client: Client = UNKNOWN, tool: Json | None = None
) -> ModelContent:
    """`tool` is the called one, as listed."""
    if (error := response.error) is not None:
        if not isinstance(error, dict):
            return ModelContent(f"MCP error: {error}")
        return ModelContent(f"MCP error {error.get('code')}: {error.get('message')}")
    if not isinstance(response.result, dict):
        raise BadRecord("the result is not an object")
    if kind == "tool":
        return client.show_result(response.result, tool)
    result = validate(response.result, _Contents)
    blocks = [{"type": "resource", "resource": part} for part in result.contents or ()]
    return UNKNOWN.show_result({"content": blocks + [each.content for each in result.messages or ()]})


def payload_of(message: Json) -> Json:
    """The part of a message that holds a call's `result` or `error`: the message, or the task inside it."""
    inner = as_object(message.get("params") or message.get("result"))
    return inner if "taskId" in inner and ("result" in inner or "error" in inner) else message


def is_transport_error(response: Response) -> bool:
    """Whether the bridge or the tap marked this error as a failure of the transport."""
    return TRANSPORT_FAILURE.items() <= as_object(as_object(response.error).get("data")).items()


def own_error_cause(response: Response) -> str | None:
    """What went wrong, if mcpwatch wrote this error because the server sent no reply."""
    if response.error is None or not is_transport_error(response):
        return None
    message = str(response.error.get("message"))
    return message.removeprefix(OWN_ERROR_PREFIX) if message.startswith(OWN_ERROR_PREFIX) else None
