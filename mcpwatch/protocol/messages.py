"""The parts of JSON-RPC and MCP messages that mcpwatch reads. One of the wrong shape raises `BadRecord`."""

from typing import Any

from msgspec import UNSET, Struct, UnsetType, field

from mcpwatch.jsontext import Json, as_object, validate

META_PREFIX = "io.modelcontextprotocol/"

Id = int | float | str | None  # of a request, a task, a page or a progress report


class RequestParams(Struct):
    """What the requests that matter may carry. Names and arguments are kept as sent, right or wrong."""

    name: Any = None
    arguments: Any = None
    uri: Any = None
    cursor: Id = None
    task_id: Id = field(default=None, name="taskId")
    request_state: Any = field(default=None, name="requestState")
    input_responses: Json | UnsetType | None = field(default=UNSET, name="inputResponses")
    given_client_info: Any = field(default=None, name="clientInfo")
    given_meta: Any = field(default=None, name="_meta")

    @property
    def meta(self) -> Json:
        return as_object(self.given_meta)

    @property
    def client_info(self) -> Json:
        return as_object(self.given_client_info or self.meta.get(META_PREFIX + "clientInfo"))


class Request(Struct):
    """A message that expects a response."""

    id: Id
    method: str
    params: Any = None

    def read_params(self) -> RequestParams:
        return validate(self.params or {}, RequestParams)


class Notification(Struct):
    """A message that expects no response."""

    method: str
    params: Any = None


class Response(Struct):
    """Also what a finished task holds."""

    id: Id = None
    result: Any = None
    error: Any = None

    @property
    def error_code(self) -> object:
        return as_object(self.error).get("code")

    @property
    def server_info(self) -> Json:
        result = as_object(self.result)
        return as_object(
            result.get("serverInfo") or as_object(result.get("_meta")).get(META_PREFIX + "serverInfo")
        )


class Cancellation(Struct, rename="camel"):
    """The parameters of `notifications/cancelled`."""

    request_id: Id = None
    reason: Any = None


class Progress(Struct, rename="camel"):
    """The parameters of `notifications/progress`."""

    progress: float
    progress_token: Id = None
    total: float | None = None


class Task(Struct, rename="camel"):
    """A call that the server finishes later, and the client polls."""

    task_id: Id = None
    status: str | None = None
    result: Any = None
    error: Any = None


class InputRequired(Struct, rename="camel"):
    """A result that asks the client for more before the call can finish."""

    input_requests: Json | None = None
    request_state: Any = None


class ToolsPage(Struct, rename="camel"):
    """One page of a `tools/list` result."""

    tools: list[Any]
    next_cursor: Id = None

    @property
    def by_name(self) -> dict[str, Json]:
        return {tool["name"]: tool for tool in self.tools if isinstance(as_object(tool).get("name"), str)}


def parse_message(value: Any) -> Request | Notification | Response | None:
    """None for JSON that is no message, such as a log line."""
    if not isinstance(value, dict):
        return None
    if value.get("method") is not None:
        return validate(value, Request) if "id" in value else validate(value, Notification)
    if "result" in value or "error" in value:
        return validate(value, Response)
    return None
