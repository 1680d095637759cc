"""What a session shows of each server's version and menu, in the form that the index keeps."""

from collections.abc import Iterator

from msgspec import Struct

from mcpwatch.model import Argument, Session


class Definition(Struct, omit_defaults=True):
    """What is known of one tool. Its text is not kept."""

    tokens: int
    digest: int | None = None  # of its description and schema
    arguments: list[Argument] | None = None


class Menu(Struct, omit_defaults=True):
    """A server as one session saw it."""

    is_listed: bool  # from the wire; a transcript spells and sizes the same tools differently
    version: str | None = None
    names: list[str] | None = None  # of all its tools, where they are known
    definitions: dict[str, Definition] = {}


def menus_of(session: Session) -> Iterator[tuple[str, float, Menu]]:
    """Each server's last menu in the session, and since when it was there."""
    for server in session.servers:
        listing = server.listing_at(session.ended)
        menu = Menu(True, server.version)
        if listing and listing.complete:
            menu.names = sorted(tool.name for tool in listing.tools)
            menu.definitions = {
                tool.name: Definition(
                    tool.tokens, tool.description_digest ^ tool.schema_digest, list(tool.arguments)
                )
                for tool in listing.tools
            }
        if menu.names or menu.version:
            yield server.name, listing.time if listing else server.started, menu
    if session.servers or not session.menus_in_context:
        return
    last = session.menus_in_context[-1]
    menus = {name: Menu(False, names=tools) for name, tools in session.shown_tools.items()}
    for tool in last.loaded:
        if tool.count and tool.count.tokens and not tool.is_from_listing:
            menus.setdefault(tool.server, Menu(False)).definitions[tool.tool] = Definition(tool.count.tokens)
    for name, menu in menus.items():
        yield name, session.started, menu
