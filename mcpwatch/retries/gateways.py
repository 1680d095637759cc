"""Recognise a gateway, a tool that calls other tools, and the look-ups that go with one."""

import json
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

from mcpwatch.config import ToolRule
from mcpwatch.jsontext import Json, as_object
from mcpwatch.model import Gateway

_NAME_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[\W_]+")
_RUNS = r"\b(?:call|invoke|execute|exec|run|use)\b"
_RUNS_TOOLS = re.compile(_RUNS + r".*\btool\b|\btool call$|^(?:mcp )?(?:call|invoke|execute|exec)$")
_RUNS_ACTIONS = re.compile(_RUNS + r" (?:action|operation)$")
_NAMES_TOOL = re.compile(r"tool(?: name| id| slug)?")
_NAMES_ACTION = re.compile(r"(?:action|operation) (?:name|id)")
_NAMES_ANYTHING = re.compile(r"name|action|operation")
_HOLDS_ARGUMENTS = re.compile(r"(?:tool )?(?:arguments|args|input|params|parameters)(?: json)?")
_LOOKS_UP = r"\b(?:get|list|search|find|discover|describe|retrieve)\b"
_ASKS_ABOUT_TOOLS = re.compile(_LOOKS_UP + r"(?: \w+)? tools?(?: (?:schemas?|details|info|definitions?))?$")
_ASKS_ABOUT_ACTIONS = re.compile(_LOOKS_UP + r".*\b(?:tools?|actions?|operations?|documentation)\b")


@lru_cache(maxsize=1024)
def gateway_of(tool: str, names: tuple[str, ...], rule: ToolRule) -> Gateway | None:
    """`names` are the arguments of a call, or the properties of a definition."""
    words = _spaced(tool)
    holder = rule.arguments_in or _first(_HOLDS_ARGUMENTS, names)
    name = rule.tool_in or _first(_NAMES_TOOL, names)
    runs_tools = (
        rule.gateway or rule.tool_in or (_RUNS_TOOLS.search(words) and not re.match(_LOOKS_UP, words))
    )
    if runs_tools or _RUNS_ACTIONS.search(words):
        name = name or _first(_NAMES_ACTION, names)
        if holder or rule.gateway or "tool" in words:
            name = name or _first(_NAMES_ANYTHING, names)
    elif not holder or re.search(_LOOKS_UP + r"|\b(?:log|record|check|validate|create|add)\b", words):
        return None
    return Gateway(tool, name, holder) if name and name in names and rule.gateway is not False else None


def gateway_called(tool: str, arguments: Any, rule: ToolRule) -> Gateway | None:
    """The gateway, if this call names a tool for one to run."""
    gateway = gateway_of(tool, tuple(arguments), rule) if isinstance(arguments, dict) else None
    inner = gateway and arguments[gateway.tool_in]
    return gateway if inner and isinstance(inner, str) else None


def gateway_listed(tool: str, schema: object, rule: ToolRule) -> Gateway | None:
    return gateway_of(tool, tuple(as_object(as_object(schema).get("properties"))), rule)


def inner_arguments(gateway: Gateway, arguments: Json) -> Any:
    if gateway.arguments_in is None:
        return {name: value for name, value in arguments.items() if name != gateway.tool_in}
    inner = arguments.get(gateway.arguments_in)
    if isinstance(inner, str):
        with suppress(ValueError, RecursionError):
            inner = json.loads(inner)
    return {} if inner is None else inner


@lru_cache(maxsize=1024)
def is_lookup(tool: str, beside_gateway: bool) -> bool:
    """Beside a gateway, a question about actions or documentation is about its tools too."""
    return bool((_ASKS_ABOUT_ACTIONS if beside_gateway else _ASKS_ABOUT_TOOLS).search(_spaced(tool)))


def _first(pattern: re.Pattern[str], names: tuple[str, ...]) -> str | None:
    return next((name for name in names if pattern.fullmatch(_spaced(name))), None)


def _spaced(name: str) -> str:
    return _NAME_BREAK.sub(" ", name[:100]).lower().strip()
