"""The user's config file."""

import difflib
import fnmatch
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from mcpwatch.errors import UserError
from mcpwatch.files import read_text, read_toml, write_atomically
from mcpwatch.folders import data_folder, make_private_folder

TOKENIZERS = ("o200k_base", "cl100k_base", "claude")

Kinds = Mapping[str, type | tuple[type, ...]]  # the types that each key of a table may have


class ToolRule(NamedTuple):
    """What the user has taught about a tool."""

    failure: re.Pattern[str] | None = None
    repeats_are_normal: bool = False
    gateway: bool | None = None  # None leaves it to the call's shape, here and for `lookup`
    tool_in: str | None = None  # a gateway's argument that names the inner tool
    arguments_in: str | None = None  # and the one that holds its arguments
    lookup: bool | None = None


NO_RULE = ToolRule()
_RULE_KEYS = {"failure": str, "repeats_are_normal": bool}
_RULE_KEYS |= {"gateway": bool, "tool_in": str, "arguments_in": str, "lookup": bool}
# In the order of `model.Rates`.
PRICE_KEYS = ("input", "cache_read", "cache_write", "cache_write_1h", "output")


@dataclass(frozen=True)
class Config:
    """The settings in config.toml, checked and with their defaults."""

    theme: str = "dark"
    tokenizer: str = TOKENIZERS[0]
    context_window: int | None = None
    tools: dict[str, ToolRule] = field(default_factory=dict)
    prices: dict[str, tuple[float, ...]] = field(default_factory=dict)  # by model pattern: dollars per token

    def rule_for(self, server: str, tool: str) -> ToolRule:
        for pattern, rule in self.tools.items():
            if fnmatch.fnmatchcase(f"{server}.{tool}", pattern) or fnmatch.fnmatchcase(tool, pattern):
                return rule
        return NO_RULE


def config_path() -> Path:
    return Path(data_folder(), "config.toml")


def load_config() -> Config:
    path = config_path()
    if not path.exists():
        return Config()
    try:
        values = checked_table(
            read_toml(path),
            {"theme": str, "tokenizer": str, "context_window": int, "tools": dict, "prices": dict},
        )
        values["tokenizer"] = values.get("tokenizer", TOKENIZERS[0]).strip().lower()
        if values["tokenizer"] not in TOKENIZERS:
            raise ValueError(f"tokenizer must be one of {', '.join(TOKENIZERS)}")
        if values.get("context_window", 1) <= 0:
            raise ValueError("context_window must be above 0")
        values["tools"] = dict(_rules(values.get("tools", {})))
        values["prices"] = dict(_prices(values.get("prices", {})))
    except ValueError as error:
        raise UserError(f"{path}: {error}.") from error
    return Config(**values)


def save_setting(key: str, value: str | int) -> None:
    """Change one setting, keeping the user's comments."""
    import tomlkit

    path = config_path()
    load_config()  # never overwrite a file that the user has to repair
    document = tomlkit.parse(read_text(path) if path.exists() else "")
    document[next((known for known in document if _plain_key(known) == key), key)] = value
    make_private_folder(path.parent)
    write_atomically(path, tomlkit.dumps(document).encode())


def checked_table(table: dict[str, Any], types: Kinds, prefix: str = "") -> dict[str, Any]:
    """The table with its keys in plain form. Raises ValueError on an unknown key or a wrong type."""
    words = {str: "text in quotes", int: "a whole number", bool: "true or false", dict: "a table"}
    words |= {float: "a decimal", list: "a list in [brackets]"}
    checked = {}
    for written, value in table.items():
        key = _plain_key(written)
        if key not in types:
            choices = difflib.get_close_matches(key, types, n=1) or list(types)
            raise ValueError(f"unknown key {prefix}{written}; expected {', '.join(choices)}")
        kinds = kind if isinstance(kind := types[key], tuple) else (kind,)
        if type(value) not in kinds:
            raise ValueError(f"{prefix}{written} must be {' or '.join(words[each] for each in kinds)}")
        checked[key] = value
    return checked


def _plain_key(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def _prices(tables: dict[str, Any], prefix: str = "") -> list[tuple[str, tuple[float, ...]]]:
    prices = []
    for key, table in tables.items():
        name = prefix + key
        if not isinstance(table, dict):
            raise ValueError(f'prices.{name} must be a table, such as [prices."my-model"]')
        if table and all(isinstance(value, dict) for value in table.values()):
            prices += _prices(table, f"{name}.")  # [prices.gpt-4.1], written without the quotes
            continue
        given = checked_table(table, dict.fromkeys(PRICE_KEYS, (float, int)), f"prices.{name}.")
        if not {"input", "output"} <= given.keys() or not all(0 <= price < 1e6 for price in given.values()):
            raise ValueError(
                f"prices.{name} needs input and output, in dollars per million tokens, 0 or more"
            )
        given = dict.fromkeys(("cache_read", "cache_write"), given["input"]) | given
        given.setdefault("cache_write_1h", given["cache_write"])
        prices.append((name.strip().lower(), tuple(given[kind] / 1e6 for kind in PRICE_KEYS)))
    return prices


def _rules(tables: dict[str, Any], prefix: str = "") -> list[tuple[str, ToolRule]]:
    rules = []
    for key, table in tables.items():
        name = prefix + key
        if not isinstance(table, dict):
            raise ValueError(f'tools.{name} must be a table, such as [tools."db.query"]')
        if table and all(isinstance(value, dict) for value in table.values()):
            rules += _rules(table, f"{name}.")  # [tools.db.query], written without the quotes
            continue
        values = checked_table(table, _RULE_KEYS, f"tools.{name}.")
        try:
            values["failure"] = re.compile(values["failure"]) if values.get("failure") else None
        except re.error as error:
            raise ValueError(f"tools.{name}.failure is not a regular expression: {error}") from error
        rules.append((name, ToolRule(**values)))
    return rules
