"""Follow what Codex shows of the menu: a line for each server, and the tools that were looked up."""

import re
from collections.abc import Iterator

from mcpwatch.clients.codex.results import APPS_SERVER, tool_key
from mcpwatch.clients.events import MenuShown
from mcpwatch.clients.fields import MCP_PREFIX, as_text, definition, listed_name
from mcpwatch.jsontext import Json, as_object, parse_json

PRINTED_TOOL = re.compile(r'\{"name":"\w+","description":"(?:[^"\\…]|\\.|…(?!\d+ tokens truncated))*+"\},?')
MENTIONED_SERVER = re.compile(rf"{MCP_PREFIX}(\w+?)__\w")
DECLARED_TOOL = re.compile(
    rf"^### `({MCP_PREFIX}\w+)`[^\n]*\n(.*?^declare const tools: .*?^```)", re.M | re.S
)


def namespace_line(namespace: str, description: str) -> str:
    return f"- {namespace}: {description}"


class MenuTracker:
    """The menu so far."""

    def __init__(self) -> None:
        self._loaded: dict[tuple[str, str], Json | None] = {}
        self._declared: dict[tuple[str, str], Json | None] = {}
        self._lines: dict[str, str] = {}
        self._printed: dict[str, str] = {}
        self._deferral = False
        self._scripted = False
        self._called_unlisted = False

    def note_namespaces(self, namespaces: dict[str, str | None]) -> None:
        """A `world_state` lists the deferred namespaces. A later one has only the changes."""
        for namespace, description in namespaces.items():
            self._deferral = True
            if not namespace.startswith(MCP_PREFIX):
                continue
            name = namespace.removeprefix(MCP_PREFIX)
            if description is None:
                self._lines.pop(name, None)
            else:
                self._lines[name] = namespace_line(namespace, description)

    def note_own_tools(self, namespaces: list[Json]) -> None:
        """Tools that are not deferred are declared inside the description of the script tool."""
        self._scripted = True
        for _, tool in _tools(namespaces):
            for name, text in DECLARED_TOOL.findall(as_text(tool.get("description"))):
                if key := tool_key("", name):
                    self._declared[key] = {"name": name, "description": text}
        self._declared |= _definitions(namespaces)

    def note_search(self, namespaces: list[Json]) -> None:
        self._deferral = True
        self._loaded |= _definitions(namespaces)

    def note_called(self, server: str, tool: str) -> bool:
        """A tool that was neither deferred nor looked up was there all along. True the first time."""
        key = server, tool
        is_deferred = server in self._lines or server == APPS_SERVER
        if self._called_unlisted or is_deferred or key in self._declared or key in self._loaded:
            return False
        self._called_unlisted = True
        return True

    def note_printout(self, text: str) -> None:
        """A script printed entries of `ALL_TOOLS`. Any that it reshaped, or that were cut, count as text."""
        for entry in PRINTED_TOOL.findall(text):
            tool = parse_json(entry.rstrip(",").encode(errors="replace"))
            if key := tool_key("", tool["name"]):
                self._loaded[key] = tool
        rest = PRINTED_TOOL.sub("", text)
        if mention := MENTIONED_SERVER.search(rest):
            self._printed[mention[1]] = self._printed.get(mention[1], "") + "\n" + rest

    def forget_lookups(self) -> bool:
        """Compaction drops them. Returns whether there were any."""
        had_any = bool(self._loaded or self._printed)
        self._loaded, self._printed = {}, {}
        return had_any

    def shown(self, time: float | None) -> MenuShown:
        servers = self._lines | self._printed
        return MenuShown(
            time,
            definitions=self._declared | self._loaded,
            texts={server: self._lines.get(server, "") + self._printed.get(server, "") for server in servers},
            deferral=self._deferral,
            all_loaded=self._called_unlisted or not (self._deferral or self._scripted),
        )


def _tools(namespaces: list[Json]) -> Iterator[tuple[str, Json]]:
    for namespace in namespaces:
        if isinstance(tools := namespace.get("tools"), list):
            yield from ((listed_name(namespace), as_object(tool)) for tool in tools)


def _definitions(namespaces: list[Json]) -> dict[tuple[str, str], Json | None]:
    return {
        key: definition(listed_name(tool), tool.get("description"), tool.get("parameters"))
        for namespace, tool in _tools(namespaces)
        if (key := tool_key(namespace, listed_name(tool)))
    }
