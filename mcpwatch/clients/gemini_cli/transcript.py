"""Read a Gemini CLI chat file. It writes a message again each time one of its calls moves on."""

import re
from collections.abc import Iterator

from mcpwatch.clients.events import (
    AgentText,
    Event,
    Finished,
    Metadata,
    ModelContent,
    ModelRequest,
    ToolKind,
    ToolResult,
    ToolUse,
)
from mcpwatch.clients.fields import seconds
from mcpwatch.jsontext import Json
from mcpwatch.model import Usage

OPEN_TAG = "<untrusted_context>\n"
CLOSE_TAG = "\n</untrusted_context>"
ORDERING_ARGUMENT = "wait_for_previous"
RESOURCE_TOOL = "read_mcp_resource"
CUT_NOTICE = "Output too large. Showing first"

DISPLAY_NAME = re.compile(r"(?P<tool>.+?) \((?P<server>.+) MCP Server\)")
FULL_NAME = re.compile(r"mcp_(?P<server>[^_]+)_(?P<tool>.+)")
RESOURCE_SERVER = re.compile(r'from server "(.+)"')
WORKSPACE = re.compile(r"Workspace Directories:\*\*\n +- (.+)")


def unwrapped(text: str) -> str:
    return text.replace(OPEN_TAG, "").replace(CLOSE_TAG, "")


class GeminiCliReader:
    def __init__(self) -> None:
        self._agent = ""
        self._has_folder = False
        self._model: str | None = None
        self._used: set[str] = set()
        self._answered: set[str] = set()

    def read(self, row: Json) -> Iterator[Event]:
        if row.get("type") == "gemini":
            yield from self._reply(row)
        elif row.get("type") == "user" and not self._has_folder:
            opening = row["content"] if isinstance(row["content"], str) else row["content"][0].get("text", "")
            if workspace := WORKSPACE.search(opening):
                self._has_folder = True
                yield Metadata(seconds(row.get("timestamp")), cwd=workspace[1])
        elif "projectHash" in row:
            folder = next(iter(row.get("directories") or ()), None)
            self._has_folder = folder is not None
            # A subagent's file names its parent only by the folder that it is in.
            self._agent = row["sessionId"] if row.get("kind") == "subagent" else ""
            yield Metadata(seconds(row.get("startTime")), None if self._agent else row["sessionId"], folder)

    def _reply(self, message: Json) -> Iterator[Event]:
        time, turn = seconds(message.get("timestamp")), message["id"]
        if not self._agent and message.get("model") not in (None, self._model):
            self._model = message["model"]
            yield Metadata(model=self._model)
        if tokens := message.get("tokens"):
            yield ModelRequest(time, turn, self._agent, _usage(tokens))
        if isinstance(text := message.get("content"), str) and text and turn not in self._used:
            self._used.add(turn)
            yield AgentText(time, turn, self._agent, text)
        calls = message.get("toolCalls") or []
        for call in calls:
            id = call["id"]
            if id not in self._used:
                self._used.add(id)
                yield ToolUse(time, id, turn, self._agent, *_identify(call), call.get("args"))
            status = call.get("status")
            if status in ("success", "error", "cancelled") and id not in self._answered:
                self._answered.add(id)
                shown = _show(call.get("result") or [])
                yield ToolResult(
                    seconds(call.get("timestamp")), id, shown, status != "success", status == "cancelled"
                )
        # Calls may still be added to this message, which takes the ending back.
        if not calls and message.get("content") and not self._agent:
            yield Finished(time)


def _usage(tokens: Json) -> Usage:
    cached = tokens.get("cached") or 0
    output = tokens["output"] + (tokens.get("thoughts") or 0)
    return Usage(tokens["input"] + (tokens.get("tool") or 0) - cached, cached, None, output)


def _identify(call: Json) -> tuple[ToolKind, str, str]:
    name = call["name"]
    if match := DISPLAY_NAME.fullmatch(call.get("displayName") or "") or FULL_NAME.fullmatch(name):
        return "tool", match["server"], match["tool"]
    if name == RESOURCE_TOOL:
        server = RESOURCE_SERVER.search(call.get("description") or "")
        return "resource", server[1] if server else "", str(call["args"].get("uri", name))
    return "builtin", "", name


def _show(parts: list[Json]) -> ModelContent:
    texts: list[str] = []
    images: list[str] = []
    for part in parts:
        if response := part.get("functionResponse"):
            texts += map(str, response["response"].values())
        elif "text" in part:
            texts.append(part["text"])
        # Newer models take their images inside the response.
        for holder in (part, *(response or {}).get("parts", ())):
            if holder.get("inlineData", {}).get("mimeType", "").startswith("image/"):
                images.append(holder["inlineData"]["data"])
    text = "\n".join(texts)
    return ModelContent(text, images, cut=text.startswith(CUT_NOTICE), bare=unwrapped(text))
