"""How Codex spells names and passes results on."""

import json
import re
from contextlib import suppress

from mcpwatch.clients.codex.rows import Part
from mcpwatch.clients.content import Described, cut_middle, describe_block, show_content
from mcpwatch.clients.events import ModelContent
from mcpwatch.clients.fields import MCP_PREFIX, split_name
from mcpwatch.jsontext import Json, compact

# All in characters.
OUTPUT_LIMIT = 40_000
HISTORY_LIMIT = 48_000

APPS_SERVER = "codex_apps"  # the server behind all of ChatGPT's apps
UNSAFE_IN_NAME = re.compile(r"[^A-Za-z0-9_]")
CALL_HEADER = re.compile(r"Wall time: [^\n]*\nOutput:\n?")
CUT = re.compile(r"…\d+ (tokens|chars) truncated…")


def identifier(name: str) -> str:
    return UNSAFE_IN_NAME.sub("_", name)


def tool_key(namespace: str, name: str) -> tuple[str, str] | None:
    """The server and the tool behind a function's name, or None for a built-in tool."""
    if namespace.startswith(MCP_PREFIX):
        name = f"{namespace.removesuffix('__')}__{name}"
    if not (key := split_name(name)):
        return None
    server, tool = map(identifier, key)
    # Each app has a namespace of its own: `depot.stock` is `_stock` in `mcp__codex_apps__depot`.
    return server, re.sub("___?", ".", tool, count=1) if server == APPS_SERVER else tool


def show_result(result: Json) -> ModelContent:
    """As for a direct call. A script shows whatever it prints, which only the transcript tells."""
    shown = show_content(result, _describe, prefer_structured=True)
    return cut_middle(shown, OUTPUT_LIMIT // 2, OUTPUT_LIMIT // 2)


def output_parts(output: str | list[Part]) -> list[ModelContent]:
    """The pieces of a call's output as the model got them."""
    parts = []
    for part in [Part(output)] if isinstance(output, str) else output:
        if part.text is not None:
            parts.append(ModelContent(part.text, cut=CUT.search(part.text) is not None))
        elif part.image_url and part.image_url.startswith("data:"):
            parts.append(ModelContent("", [part.image_url.partition(",")[2]]))
    return parts


def direct_output(output: str | list[Part]) -> ModelContent:
    """The output of a call that the model made itself."""
    shown = joined(output_parts(output))
    header = CALL_HEADER.match(shown.text)
    shown.unwrapped = shown.text[header.end() if header else 0 :]
    # Older versions pass the blocks on as JSON, and save an output before they cut it.
    if shown.unwrapped.startswith('[{"type":"text"'):
        with suppress(ValueError):
            shown.unwrapped = show_content({"content": json.loads(shown.unwrapped)}, _describe).text
    return shown if shown.cut else cut_middle(shown, HISTORY_LIMIT // 2, HISTORY_LIMIT // 2)


def joined(parts: list[ModelContent]) -> ModelContent:
    text = "\n".join(part.text for part in parts if part.text)
    return ModelContent(
        text, [image for part in parts for image in part.images], cut=any(part.cut for part in parts)
    )


def _describe(block: Json) -> Described:
    resource = block.get("resource")
    if isinstance(resource, dict) and "blob" not in resource:
        return compact(block), None
    return describe_block(block)
