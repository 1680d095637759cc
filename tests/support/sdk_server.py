"""A stdio server on the mcp SDK, which speaks both eras."""

from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel

server = MCPServer("shop")


class Consent(BaseModel):
    sure: bool


def ask() -> Elicit[Consent]:
    return Elicit("Really?", Consent)


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
async def count(context: Context) -> str:
    """Count to two, with progress."""
    for step in (1, 2):
        await context.report_progress(step, 2)
    return "counted"


@server.tool()
def drop(consent: Annotated[Consent, Resolve(ask)]) -> str:
    """Ask first."""
    return "dropped"


@server.resource("shop://notes")
def notes() -> str:
    return "Nothing is in stock."


server.run()
