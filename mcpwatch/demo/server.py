"""What the demo's two servers share: an SDK server that can offer a compact menu."""

import sys
from collections.abc import Callable
from inspect import cleandoc
from typing import Any, TypeVar

from mcp.server.mcpserver import MCPServer
from mcp.types import Tool, ToolAnnotations

Function = TypeVar("Function", bound=Callable[..., Any])


class DemoServer(MCPServer[None]):
    """With `--compact` it lists the same tools, each with one line of description and bare parameters."""

    def __init__(self, name: str, instructions: str) -> None:
        super().__init__(name, instructions=instructions, version="1.0.0", log_level="WARNING")

    def reads(self, function: Function) -> Function:
        return self._offer(function, read_only=True)

    def writes(self, function: Function) -> Function:
        return self._offer(function, read_only=False)

    def log(self, line: str) -> None:
        print(f"[{self.name}] {line}", file=sys.stderr, flush=True)

    async def list_tools(self) -> list[Tool]:
        tools = await super().list_tools()
        return [_compact(tool) for tool in tools] if "--compact" in sys.argv else tools

    def _offer(self, function: Function, read_only: bool) -> Function:
        self.add_tool(
            function,
            description=cleandoc(function.__doc__ or ""),
            annotations=ToolAnnotations(read_only_hint=read_only),
            structured_output=False,
        )
        return function


def _compact(tool: Tool) -> Tool:
    properties = {
        name: {key: value for key, value in schema.items() if key not in ("description", "title")}
        for name, schema in tool.input_schema["properties"].items()
    }
    schema = {"type": "object", "properties": properties, "required": tool.input_schema.get("required", [])}
    summary = (tool.description or "").splitlines()[0]
    return tool.model_copy(update={"description": summary, "input_schema": schema})
