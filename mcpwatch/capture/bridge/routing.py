"""The headers in which stateless MCP repeats parts of a request, so that gateways can route it."""

import base64
import json
import re
from collections.abc import Iterator
from typing import Any

from mcpwatch.capture.bridge.message import Message, object_at

NAME_PARAMETERS = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class RoutingHeaders:
    """Builds a request's `Mcp-*` headers from its body and the tools listed so far."""

    def __init__(self) -> None:
        self._schemas: dict[str, dict[str, Any]] = {}

    def learn(self, reply: dict[str, Any]) -> None:
        """Tool schemas say which arguments are repeated."""
        tools = object_at(reply, "result").get("tools")
        for tool in tools if isinstance(tools, list) else ():
            self._schemas[str(object_at(tool).get("name"))] = object_at(tool, "inputSchema")

    def of(self, message: Message) -> dict[str, str]:
        headers = {"mcp-protocol-version": message.modern_version, "mcp-method": message.method}
        name = message.params.get(NAME_PARAMETERS.get(message.method, ""))
        if isinstance(name, str):
            headers["mcp-name"] = name
            if message.method == "tools/call":
                headers.update(_repeated(self._schemas.get(name, {}), object_at(message.params, "arguments")))
        return {header: _fit_for_header(value) for header, value in headers.items()}


def _repeated(schema: dict[str, Any], arguments: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in arguments.items():
        field = object_at(schema, "properties", name)
        header = field.get("x-mcp-header")
        if isinstance(value, dict) and field:
            yield from _repeated(field, value)
        elif (
            isinstance(value, str | int | float) and isinstance(header, str) and HEADER_NAME.fullmatch(header)
        ):
            yield f"mcp-param-{header}", value if isinstance(value, str) else json.dumps(value)


def _fit_for_header(value: str) -> str:
    is_plain = value.isascii() and value.isprintable() and value == value.strip()
    if is_plain and not (value.startswith("=?base64?") and value.endswith("?=")):
        return value
    return f"=?base64?{base64.b64encode(value.encode(errors='replace')).decode()}?="
