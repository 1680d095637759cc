"""Follow what Claude Code shows of the menu. Each version leaves different evidence of it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from mcpwatch.clients.claude_code.rows import AttachmentBody, Request, RequestShape, ToolDefinition
from mcpwatch.clients.events import MenuShown
from mcpwatch.clients.fields import definition, split_name
from mcpwatch.jsontext import Json

SEARCH_TOOL = "ToolSearch"
SEARCH_TOOL_TOKENS = 330  # its definition in 2.1.358, in o200k_base
# The built-in tools that 2.1.358 defers along with MCP's.
DEFERRED_BUILTINS = {
    *("CronCreate", "CronDelete", "CronList", "EnterWorktree", "ExitWorktree", "Monitor", "NotebookEdit"),
    *("ListMcpResourcesTool", "ReadMcpResourceDirTool", "ReadMcpResourceTool"),
    *("SendMessage", "TaskStop", "WebFetch", "WebSearch"),
}
FIRST_DEFERRING_VERSION = (2, 1, 7)

ToolKey = tuple[str, str]


def menu_shown(
    time: float | None, loaded: dict[ToolKey, Json | None], announced: dict[ToolKey, str], deferral: bool
) -> MenuShown:
    """A tool's line stays in the announced list after a search has loaded it."""
    lines = defaultdict(list)
    for (server, _), line in announced.items():
        lines[server].append(line)
    return MenuShown(
        time,
        definitions=dict(loaded),
        deferred=[key for key in announced if key not in loaded],
        texts={server: "\n".join(names) for server, names in lines.items()},
        deferral=deferral,
    )


@lru_cache(maxsize=1 << 12)
def _name_in(line: str) -> str:
    return re.split(r"[\s:]", line.lstrip("- "), maxsplit=1)[0]


class MenuTracker:
    """The menu so far. The best evidence is a recorded request, then a list of names, then the calls."""

    def __init__(self) -> None:
        self._loaded: dict[ToolKey, Json | None] = {}
        self._announced: dict[ToolKey, str] = {}
        self._compacted_away: set[ToolKey] = (
            set()
        )  # still in the request, but unseen until searched for again
        self._called_unsearched: set[str] = set()
        self._instructions: dict[str, str] | None = None
        self._searched: set[str] = set()
        self._has_names = False
        self._deferral = False
        self._all_loaded = False
        self._changed = False
        self._tools_by_shape: dict[str, list[ToolDefinition]] = {}
        self._shape_by_request: dict[str, str] = {}
        self._shape: str | None = None

    def note_version(self, version: str) -> None:
        numbers = tuple(map(int, re.findall(r"\d{1,9}", version)))
        if numbers and numbers < FIRST_DEFERRING_VERSION:
            self._all_loaded = self._changed = True

    def start_stream(self, names: list[str]) -> None:
        """The `init` row of stream-json names every tool, loaded or not."""
        tools = {key: name for name in names if (key := split_name(name))}
        self._deferral = SEARCH_TOOL in names
        if self._deferral:
            self._announced = tools
        else:
            self._announced, self._loaded = {}, dict.fromkeys(tools)
        self._all_loaded = False
        self._has_names = self._changed = True

    def announce(self, delta: AttachmentBody) -> None:
        """Apply a `deferred_tools_delta` attachment."""
        # The lines are not in step with the names: a tool that comes back is named without a new line.
        lines = {_name_in(line): line for line in delta.addedLines}
        for name in delta.addedNames:
            if key := split_name(name):
                self._announced[key] = lines.get(name, name)
        for key in filter(None, map(split_name, delta.removedNames)):
            self._announced.pop(key, None)
            self._loaded.pop(key, None)
        self._compacted_away.update(filter(None, map(split_name, delta.loadedBeforeSummaryNames)))
        self._all_loaded = False
        self._has_names = self._deferral = self._changed = True

    def instruct(self, delta: AttachmentBody) -> None:
        """Apply an `mcp_instructions_delta` attachment."""
        kept = {
            name: text for name, text in (self._instructions or {}).items() if name not in delta.removedNames
        }
        self._instructions = kept | dict(zip(delta.addedNames, delta.addedBlocks, strict=False))
        self._changed |= self._has_names or self._all_loaded or self._shape is not None

    def note_found(self, names: Iterable[str]) -> None:
        """A search loaded these tools."""
        found = [*filter(None, map(split_name, names))]
        self._changed |= not self._compacted_away.isdisjoint(found)
        self._compacted_away.difference_update(found)
        if self._shape is None:
            for key in found:
                self._loaded.setdefault(key, None)
                self._searched.add(key[0])
            # Without the list of names most of the menu would be missing, so the profile knows better.
            self._changed |= self._has_names or self._all_loaded
            self._deferral, self._all_loaded = True, False

    def note_called(self, key: ToolKey) -> None:
        """A tool that is called without a search was there from the start."""
        if self._shape is not None or key in self._loaded or self._all_loaded:
            return
        if key in self._announced:
            self._loaded[key] = None
            self._called_unsearched.add(key[0])
            self._changed = True
        elif not self._has_names and not self._deferral:
            self._all_loaded = self._changed = True

    def define(self, tools: list[ToolDefinition]) -> None:
        for tool in tools:
            if key := split_name(tool.name):
                self._loaded[key] = definition(tool.name, tool.description, tool.input_schema)
                self._changed = True

    def note_shape(self, row: RequestShape) -> None:
        self._tools_by_shape[row.shapeHash] = row.shape.tools or []

    def note_request(self, row: Request) -> None:
        self._shape_by_request[row.id] = row.shapeHash

    def note_reply(self, request: str | None) -> None:
        """Only a reply tells the main thread's requests from side requests, which have other tools."""
        shape = self._shape_by_request.pop(request or "", None)
        if shape != self._shape and shape in self._tools_by_shape:
            tools = self._tools_by_shape[shape]
            self._shape, self._loaded, self._all_loaded, self._changed = shape, {}, False, True
            self._deferral = any(tool.name == SEARCH_TOOL for tool in tools)
            self.define(tools)

    def take_change(self, time: float | None, agent: str) -> MenuShown | None:
        """The menu, if it has changed since this was last asked."""
        if not self._changed:
            return None
        self._changed = False
        # A list of names does not say which servers are pinned, or under the `auto` threshold.
        up_front = self._called_unsearched - self._searched if self._shape is None else set()
        announced = {key: line for key, line in self._announced.items() if key[0] not in up_front}
        loaded = {key: None for key in self._announced if key not in announced} | self._loaded
        loaded = {key: tool for key, tool in loaded.items() if key not in self._compacted_away}
        menu = menu_shown(time, loaded, announced, self._deferral)
        menu.all_loaded, menu.estimated = self._all_loaded, self._shape is None
        menu.instructions, menu.agent = self._instructions, agent
        if self._shape and not self._deferral:
            menu.deferrable_builtins = [
                definition(tool.name, tool.description, tool.input_schema)
                for tool in self._tools_by_shape[self._shape]
                if tool.name in DEFERRED_BUILTINS
            ]
        return menu
