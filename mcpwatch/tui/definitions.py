"""Describe a listed tool."""

from mcpwatch.metrics.session import Metrics
from mcpwatch.sessions.payloads import Payloads
from mcpwatch.text import counted
from mcpwatch.tui.detail import Mask, heading, indented, payload
from mcpwatch.tui.widgets.page import JSON, Block, Code, Prose


def describe_definition(
    metrics: Metrics, payloads: Payloads, server: str, name: str, mask: Mask, limit: int
) -> list[Block]:
    listing = metrics.menu.listings.get(server)
    index = (
        next((index for index, tool in enumerate(listing.tools) if tool.name == name), None)
        if listing
        else None
    )
    if listing is None or index is None:
        return [[], Prose("No recorded listing has this tool's definition.", "muted")]
    _, description, schema = listing.tools[index].parts
    tool = payloads.tools(listing)[index]
    return [
        *heading("Description", counted(description, "token")),
        Prose(mask(str(tool.get("description") or ""))[:limit]),
        *heading("Input schema", counted(schema, "token")),
        *payload(Code(indented(tool.get("inputSchema")), JSON), mask, limit),
    ]
