"""Fill in an experiment file's {placeholders} and ${VARIABLES}."""

import os
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

from mcpwatch.command_lines import shell_command, shell_quote
from mcpwatch.wrap.servers import Local, Remote

Value = TypeVar("Value")

EVERYWHERE = ("here", "python", "workspace", "run")
FOR_AGENT = (*EVERYWHERE, "prompt", "model", "mcp_config", "settings", "usage")
FOR_SCORER = (*EVERYWHERE, "answer", "calls")
FOR_STARTED_SERVER = (*EVERYWHERE, "port")
PLACEHOLDER = re.compile(r"(?<!\$)\{(" + "|".join({*FOR_AGENT, *FOR_SCORER, *FOR_STARTED_SERVER}) + r")\}")
VARIABLE = re.compile(r"\$\{(\w+)\}")
_EITHER = re.compile(f"{PLACEHOLDER.pattern}|{VARIABLE.pattern}")


def fixed_values(experiment_file: Path) -> dict[str, str]:
    return {"here": str(experiment_file.parent), "python": sys.executable}


def command_of(written: str | list[str], values: dict[str, str]) -> list[str]:
    """A string goes to the shell, with its placeholders quoted."""
    if isinstance(written, str):
        return shell_command(filled(written, {name: shell_quote(value) for name, value in values.items()}))
    return filled(written, values)


def filled(value: Value, values: dict[str, str], variables: bool = False) -> Value:
    """In one pass, so that a prompt which holds a placeholder stays as it is. Unknown ones stay too."""

    def substitute(match: re.Match[str]) -> str:
        if match[1]:
            return values.get(match[1], match[0])
        return os.environ.get(match[2], match[0]) if variables else match[0]

    def fill(item: Any) -> Any:
        if isinstance(item, str):
            return _EITHER.sub(substitute, item)
        if isinstance(item, list):
            return [fill(each) for each in item]
        if isinstance(item, dict):
            return {key: fill(each) for key, each in item.items()}
        return replace(item, **fill(vars(item))) if isinstance(item, Local | Remote) else item

    return cast(Value, fill(value))
