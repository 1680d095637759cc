"""Read the arguments of a tool from its input schema."""

from collections import deque

from mcpwatch.jsontext import Json, as_object
from mcpwatch.metrics.measure import plain_name
from mcpwatch.model import Argument

MAX_DEPTH = 3  # schemas can refer to themselves
MAX_ARGUMENTS = 500


def arguments_of(input_schema: object) -> list[Argument]:
    """Outer arguments first. One inside an object, or a list of objects, is named like `filter.state`."""
    root = as_object(input_schema)
    arguments: list[Argument] = []
    waiting = deque([("", 1, _resolve(root, root))])
    while waiting and len(arguments) < MAX_ARGUMENTS:
        prefix, depth, schema = waiting.popleft()
        required = schema.get("required")
        for name, value in as_object(schema.get("properties")).items():
            own = _resolve(as_object(value), root)
            kind = own.get("type")
            argument = Argument(
                name=prefix + plain_name(name),
                type=plain_name(kind) if isinstance(kind, str) else "",
                required=isinstance(required, list) and name in required,
            )
            arguments.append(argument)
            if depth < MAX_DEPTH:
                inner = _resolve(as_object(own.get("items")), root) if kind == "array" else own
                waiting.append((f"{argument.name}.", depth + 1, inner))
    return arguments


def _resolve(schema: Json, root: Json) -> Json:
    """The schema behind an optional value or a local reference, as Pydantic and Zod write them."""
    choices = schema.get("anyOf") or schema.get("allOf")
    if isinstance(choices, list) and "properties" not in schema:
        real = [each for each in map(as_object, choices) if each.get("type") != "null"]
        schema = real[0] if len(real) == 1 else schema
    if isinstance(reference := schema.get("$ref"), str) and reference.startswith("#/"):
        schema = root
        for key in reference.split("/")[1:]:
            schema = as_object(schema.get(key))
    return schema
