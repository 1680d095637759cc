"""Address a recorded call to a server that may offer its tool directly, or only through a gateway."""

import re
from typing import Any, NamedTuple

from mcp.types import Tool

from mcpwatch.clients.base import Client
from mcpwatch.config import Config
from mcpwatch.experiment.workload import Request
from mcpwatch.jsontext import as_object, compact
from mcpwatch.model import Gateway
from mcpwatch.retries.gateways import gateway_listed, inner_arguments


class Route(NamedTuple):
    """The listed tool to call, and what to send it."""

    tool: Tool
    arguments: dict[str, Any]


class Router:
    """Knows one server's tools, and which of them are gateways."""

    def __init__(self, server: str, tools: dict[str, Tool], client: Client, config: Config) -> None:
        # A transcript spells a tool's name in its client's way.
        self._tools = {client.tool_name(name): tool for name, tool in tools.items()} | tools
        found = (
            gateway_listed(name, tool.input_schema, config.rule_for(server, name))
            for name, tool in tools.items()
        )
        self._gateways = [gateway for gateway in found if gateway]

    def route(self, request: Request) -> Route | None:
        """None if the server has no way to take this call."""
        call, arguments = request.call, request.arguments
        if call.listed_tool in self._tools:
            return Route(self._tools[call.listed_tool], arguments)
        if call.gateway:
            arguments = inner_arguments(call.gateway, arguments)
        if call.is_lookup or not isinstance(arguments, dict):
            return None
        if call.tool in self._tools:
            return Route(self._tools[call.tool], arguments)
        gateway = self._gateway_for(call.tool)
        return self._through(gateway, call.tool, arguments) if gateway else None

    def _gateway_for(self, tool: str) -> Gateway | None:
        """Of several, the one that describes this tool, itself or in a look-up that is named like it."""
        if len(self._gateways) == 1:
            return self._gateways[0]
        mention = re.compile(rf"(?<![\w-]){re.escape(tool)}(?![\w-])")
        telling = {
            _prefix(name) for name, each in self._tools.items() if mention.search(each.description or "")
        }
        fitting = [gateway for gateway in self._gateways if _prefix(gateway.name) in telling]
        return fitting[0] if len(fitting) == 1 else None

    def _through(self, gateway: Gateway, name: str, arguments: dict[str, Any]) -> Route:
        tool = self._tools[gateway.name]
        if gateway.arguments_in is None:
            return Route(tool, arguments | {gateway.tool_in: name})
        holder = as_object(as_object(tool.input_schema.get("properties")).get(gateway.arguments_in))
        held = compact(arguments) if holder.get("type") == "string" else arguments
        return Route(tool, {gateway.tool_in: name, gateway.arguments_in: held})


def _prefix(name: str) -> str:
    """What stands before the verb, as the server's name does in `db_invoke_tool` and `db_get_tool_schema`."""
    return re.split(r"(?:^|[_.-])(?:call|invoke|execute|run|use|get|list|search|describe)[_.-]", name)[0]
