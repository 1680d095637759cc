"""Share out what a script printed among the MCP calls that it made. The model sees nothing else of them."""

import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from mcpwatch.clients.codex.results import joined, output_parts
from mcpwatch.clients.codex.rows import Part
from mcpwatch.clients.events import ModelContent, ToolResult
from mcpwatch.clients.fields import split_name
from mcpwatch.jsontext import Json, as_object, compact

HEADER = re.compile(r"Script (completed|failed|running|terminated)[^\n]*\nWall time [^\n]*\nOutput:\n?")
TOOL_IN_SOURCE = re.compile(r"\btools\.(\w+)\(")
NEVER_RAN = re.compile(r"Script error:\n(?:SyntaxError|TypeError: tools\.(\w+) is not a function)")
RESOURCE_TOOL = "read_mcp_resource"
COMPARED_LENGTH = 2_000


@dataclass(slots=True)
class Script:
    """JavaScript that the model wrote to call tools."""

    id: str
    source: str
    turn: str
    time: float | None

    @property
    def looks_up_tools(self) -> bool:
        return "ALL_TOOLS" in self.source

    @property
    def does_other_work(self) -> bool:
        names = TOOL_IN_SOURCE.findall(self.source)
        return self.looks_up_tools or any(not split_name(name) and name != RESOURCE_TOOL for name in names)

    def refused_call(self, printed: str) -> tuple[str, str, Any] | None:
        """The server, tool and arguments of an MCP call that this script was too broken to send."""
        error = NEVER_RAN.search(printed)
        if error is None:
            return None
        for call in TOOL_IN_SOURCE.finditer(self.source):
            if error[1] in (None, call[1]) and (key := split_name(call[1])):
                try:
                    return *key, json.JSONDecoder().raw_decode(self.source, call.end())[0]
                except ValueError:
                    return *key, self.source
        return None


@dataclass
class NestedCall:
    """An MCP call that a script made, with the parts of the printout that are its result."""

    result: ToolResult  # as a direct call would have shown it
    sent: Json
    parts: list[ModelContent] = field(default_factory=list)

    @cached_property
    def _json_start(self) -> str:
        """Only the start of the result as JSON is compared, since a long printout loses its middle."""
        return compact(self.sent.get("content", []))[:COMPARED_LENGTH]

    def is_printed_in(self, part: ModelContent) -> bool:
        own = self.result.shown
        if part.images:
            return part.images[0] in own.images
        content = self.sent.get("content", [])
        blocks = content if isinstance(content, list) else []
        if part.text in (own.text, *(as_object(block).get("text") for block in blocks)):
            return True
        return self._json_start in part.text[: 2 * COMPARED_LENGTH]

    def as_printed(self) -> ToolResult:
        own, shown = self.result.shown, joined(self.parts)
        shown.unwrapped = own.text
        shown.cut = shown.cut or (len(shown.text) < len(own.text) and not own.cut)
        return ToolResult(
            self.result.time, self.result.id, shown, self.result.is_error, self.result.cancelled
        )


def split_output(output: str | list[Part]) -> tuple[ModelContent, str, list[ModelContent]]:
    """The client's header, the script's state, and what the script printed."""
    parts = output_parts(output)
    header = HEADER.match(parts[0].text) if parts else None
    if header is None:
        return ModelContent(""), "failed", parts
    parts[0].text = parts[0].text[header.end() :]
    return ModelContent(header[0]), header[1], [part for part in parts if part.text or part.images]


def share_out(printed: list[ModelContent], calls: list[NestedCall], keep_rest: bool) -> list[ModelContent]:
    """Give each part to the call whose result it is, and return the parts that are the script's own.

    Unless `keep_rest` is set, parts that match nothing are taken to be digests of the calls left over.
    """
    rest = []
    for part in printed:
        matching = [call for call in calls if call.is_printed_in(part)]
        if matching:
            min(matching, key=lambda call: len(call.parts)).parts.append(part)
        else:
            rest.append(part)
    if keep_rest or not calls:
        return rest
    takers = [call for call in calls if not call.parts] or calls
    for position, part in enumerate(rest):
        takers[position * len(takers) // len(rest)].parts.append(part)
    return []
