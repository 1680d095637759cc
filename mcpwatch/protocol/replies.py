"""Read a JSON-RPC reply: what the model would be shown, and whether the server or the road to it failed."""

import re

from mcpwatch.clients.base import Client
from mcpwatch.clients.events import ModelContent
from mcpwatch.clients.fields import table
from mcpwatch.clients.registry import UNKNOWN
from mcpwatch.jsontext import Json
from mcpwatch.model import CallKind
from mcpwatch.recording.format import TRANSPORT_FAILURE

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
    """Whether the stdio front made this error up, because the remote server did not answer."""
    return TRANSPORT_FAILURE.items() <= table(table(reply.get("error")).get("data")).items()


def is_infrastructure_status(status: int | None, has_session: bool) -> bool:
    """Modern servers put ordinary JSON-RPC errors on 400 and 404; with a session, 404 means that it expired."""
    if status is None:
        return False
    return status >= 500 or status in (401, 403, 408, 429) or (status == 404 and has_session)
