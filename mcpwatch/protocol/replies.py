"""Read a JSON-RPC reply: what the model would be shown, and whether the server or the road to it failed."""

import re

from mcpwatch.clients.base import Client
from mcpwatch.clients.events import ModelContent
from mcpwatch.clients.fields import table
from mcpwatch.clients.registry import UNKNOWN
from mcpwatch.jsontext import Json
from mcpwatch.model import CallKind
from mcpwatch.recording.format import OWN_ERROR_PREFIX, TRANSPORT_FAILURE

TIMEOUT = re.compile(r"time[d_ -]*out|deadline", re.IGNORECASE)


def shown_reply(
    kind: CallKind, reply: Json, client: Client = UNKNOWN, tool: Json | None = None
) -> ModelContent:
    """`reply` is anything with a `result` or an `error`, so a finished task is one too."""
    if (error := reply.get("error")) is not None:
        if not isinstance(error, dict):
            return ModelContent(f"MCP error: {error}")
        return ModelContent(f"MCP error {error.get('code')}: {error.get('message')}")
    result = reply["result"]
    if kind == "resource":
        blocks = [{"type": "resource", "resource": part} for part in result.get("contents") or ()]
        return UNKNOWN.show_result({"content": blocks})
    if kind == "prompt":
        return UNKNOWN.show_result(
            {"content": [message["content"] for message in result.get("messages") or ()]}
        )
    return client.show_result(result, tool)


def payload_of(message: Json) -> Json:
    """The part of a message that holds a call's `result` or `error`: the message, or the task inside it."""
    inner = message.get("params") or message.get("result")
    is_task = isinstance(inner, dict) and "taskId" in inner and ("result" in inner or "error" in inner)
    return inner if is_task and inner else message


def error_code(reply: Json) -> object:
    return table(reply.get("error")).get("code")


def is_transport_error(reply: Json) -> bool:
    """Whether the bridge or the tap marked this error as a failure of the transport."""
    return TRANSPORT_FAILURE.items() <= table(table(reply.get("error")).get("data")).items()


def own_error_cause(reply: Json) -> str | None:
    """What went wrong, if mcpwatch wrote this error because the server sent no reply."""
    message = str(table(reply.get("error")).get("message"))
    if message.startswith(OWN_ERROR_PREFIX) and is_transport_error(reply):
        return message.removeprefix(OWN_ERROR_PREFIX)
    return None
