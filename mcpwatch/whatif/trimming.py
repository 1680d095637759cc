"""Ways to make one tool's definition smaller. A definition is {name, description, input_schema}."""

import re
from collections.abc import Callable
from typing import Any

from mcpwatch.jsontext import Json

Trim = Callable[[Json], Json]

NO_SCHEMA = {"type": "object"}  # the least that a model's API accepts
DEEPEST_TYPE = 6
DEEPEST_SCHEMA = 100
_SENTENCE = re.compile(r".*?(?:[.!?。](?=\s|$)|\n|$)")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_VALUES = ("default", "const", "enum", "examples")


def compact_signature(definition: Json) -> Json:
    sentence = _SENTENCE.match(str(definition.get("description") or "").strip())
    signature = f"({_fields(definition.get('input_schema'), 0)}) {sentence[0] if sentence else ''}"
    return {"name": definition["name"], "description": signature.strip(), "input_schema": NO_SCHEMA}


def _fields(schema: Any, depth: int) -> str:
    if not isinstance(schema, dict) or not isinstance(fields := schema.get("properties"), dict):
        return ""
    required = schema["required"] if isinstance(schema.get("required"), list) else []
    return ", ".join(
        f"{name}{'' if name in required else '?'}: {_type(field, depth + 1)}"
        for name, field in fields.items()
    )


def _type(schema: Any, depth: int) -> str:
    if not isinstance(schema, dict) or depth > DEEPEST_TYPE:
        return "any"
    if isinstance(values := schema.get("enum"), list):
        return "|".join(map(str, values))
    if isinstance(choices := schema.get("anyOf") or schema.get("oneOf"), list):
        return "|".join(_type(choice, depth + 1) for choice in choices)
    if fields := _fields(schema, depth):
        return f"{{{fields}}}"
    kind = schema.get("type") or str(schema.get("$ref", "any")).rpartition("/")[2]
    if kind == "array":
        return f"{_type(schema.get('items'), depth + 1)}[]"
    return "|".join(map(str, kind)) if isinstance(kind, list) else str(kind)


def without_descriptions(definition: Json) -> Json:
    return {"name": definition["name"], "input_schema": _undescribed(definition.get("input_schema"))}


def _undescribed(schema: Any, depth: int = 0, holds_names: bool = False) -> Any:
    """An argument may itself be called "description", and so may a field of a default value."""
    if not isinstance(schema, dict | list) or depth > DEEPEST_SCHEMA:
        return schema
    if isinstance(schema, list):
        return [_undescribed(each, depth + 1) for each in schema]
    if holds_names:
        return {name: _undescribed(each, depth + 1) for name, each in schema.items()}
    return {
        key: each if key in _VALUES else _undescribed(each, depth + 1, key in _NAMED_SCHEMAS)
        for key, each in schema.items()
        if key != "description"
    }


def without_schema(definition: Json) -> Json:
    return definition | {"input_schema": NO_SCHEMA}


TRIMS: dict[str, Trim] = {
    "compact": compact_signature,
    "no-descriptions": without_descriptions,
    "no-schemas": without_schema,
}
