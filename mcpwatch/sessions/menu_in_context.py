"""Work out how much of the menu the model was shown: from the transcript, or else from the client's habits."""

from collections.abc import Iterator
from contextlib import suppress

from mcpwatch.clients.base import Client
from mcpwatch.clients.events import MenuShown
from mcpwatch.clients.settings import SettingsScope
from mcpwatch.jsontext import Json
from mcpwatch.metrics.measure import Measurer, plain_name
from mcpwatch.model import Call, Count, LoadedTool, MenuInContext
from mcpwatch.protocol.listings import count_menu
from mcpwatch.sessions.servers import ServerLog
from mcpwatch.tokens.counter import Counter

# Each step recounts the whole menu, so only the first steps and the last are priced.
MAX_STEPS = 100
MAX_TOOLS_PRICED = 20_000  # over all the steps that are estimated

_Listed = dict[tuple[str, str], tuple[ServerLog, Json]]


class MenuPricer:
    """Counts each state of one conversation's menu in context, again only when what it rests on changes."""

    def __init__(self, measurer: Measurer) -> None:
        self._measurer = measurer
        self._basis: object = None
        self._steps: list[MenuInContext] = []

    def steps(
        self,
        client: Client,
        reported: list[MenuShown],
        servers: list[ServerLog],
        first_uses: list[Call],
        scope: SettingsScope,
    ) -> list[MenuInContext]:
        basis = (
            client,
            (len(reported), reported[-1:]),
            [(log.server.name, log.alias, [listing for listing, _ in log.listed]) for log in servers],
            None if reported else [(call.server, call.listed_tool, call.started) for call in first_uses],
        )
        if basis != self._basis:
            self._basis = basis
            servers = [_allowed(log, client, scope, first_uses) for log in servers]
            shown = list(_kept(reported) if reported else _predicted(client, servers, first_uses))
            listed = _listed_tools(client, servers)
            self._steps = [self._step(step, client, listed, servers, bool(reported)) for step in shown]
        return self._steps

    def _step(
        self,
        step: MenuShown | float,
        client: Client,
        listed: _Listed,
        servers: list[ServerLog],
        from_transcript: bool,
    ) -> MenuInContext:
        if isinstance(step, MenuShown):
            with suppress(RecursionError):
                return self._price(step, client, listed, servers, from_transcript)
            step = step.time or 0.0
        return MenuInContext(step, None, [], 0, deferral=False, estimated=True)

    def _price(
        self,
        shown: MenuShown,
        client: Client,
        listed: _Listed,
        servers: list[ServerLog],
        from_transcript: bool,
    ) -> MenuInContext:
        estimated = shown.estimated or not from_transcript
        counter, second = self._measurer.counter, self._measurer.claude_counter
        definitions, loaded = [], []
        wanted = shown.definitions
        is_known = True
        if shown.all_loaded:
            menus = _menus_at(servers, shown.time or 0.0)
            unnamed = [
                (log.server.name, client.tool_name(tool["name"]))
                for log in servers
                if client.tool_name(log.alias) not in shown.texts
                for tool in menus.get(log.server.name, ())
            ]
            wanted, is_known = dict.fromkeys(unnamed) if menus else wanted, bool(menus)
        for (server, tool), definition in wanted.items():
            is_from_listing = definition is None
            if own := listed.get((server, tool)):
                log, on_wire = own
                server, tool = log.server.name, on_wire["name"]
            if definition is None and (own := own or listed.get(("", tool))):
                definition, estimated = client.show_definition(own[0].alias, own[1]), True
            if definition is not None:
                definitions.append(definition)
            count = count_menu([definition], counter) if definition is not None else None
            loaded.append(LoadedTool(plain_name(server), plain_name(tool), count, is_from_listing))

        def counts(counter: Counter | None) -> list[Count] | None:
            if counter is None or not is_known or len(definitions) < len(loaded):
                return None
            if self._measurer.is_for_bill:
                return []
            return [count_menu(definitions, counter), *map(counter.count, shown.texts.values())]

        def own_name(server: str) -> str:
            spelt = client.tool_name(server)
            return next(
                (log.server.name for log in servers if client.tool_name(log.alias) == spelt),
                plain_name(spelt),
            )

        builtins = shown.deferrable_builtins
        instructions = {log.server.name: log.server.instructions for log in servers}
        if shown.instructions is not None:
            instructions = {
                own_name(server): counter.count(text) for server, text in shown.instructions.items()
            }
        return MenuInContext(
            shown.time or 0.0,
            counts(counter),
            loaded,
            len(shown.deferred),
            shown.deferral,
            estimated,
            counts(second),
            from_transcript,
            announced=bool(shown.texts),
            framing=client.definition_framing,
            names={own_name(server): [counter.count(text)] for server, text in shown.texts.items()},
            instructions={
                server: [count, Count(client.instruction_framing)]
                for server, count in instructions.items()
                if count and count.tokens != 0 and client.instruction_framing is not None
            },
            deferrable_builtins=count_menu(builtins, counter) if builtins else None,
        )


def _allowed(log: ServerLog, client: Client, scope: SettingsScope, first_uses: list[Call]) -> ServerLog:
    """The server without the tools that the client's settings hide. One that was called was not hidden."""
    is_shown, called = client.tool_filter(log.alias, scope), {call.tool for call in first_uses}
    listed = [
        (listing, [tool for tool in tools if tool["name"] in called or is_shown(tool["name"])])
        for listing, tools in log.listed
    ]
    return ServerLog(log.server, log.alias, listed)


def _kept(reported: list[MenuShown], most: int = MAX_STEPS) -> list[MenuShown | float]:
    """The steps to price. A bare time starts a stretch whose size is not known."""
    if len(reported) <= most:
        return list(reported)
    return [*reported[: most - 1], reported[most - 1].time or 0.0, reported[-1]]


def _predicted(
    client: Client, servers: list[ServerLog], first_uses: list[Call]
) -> Iterator[MenuShown | float]:
    listed_at = [listing.time for log in servers for listing, _ in log.listed]
    if not listed_at:
        return
    timestamps = sorted({*listed_at, *(call.started for call in first_uses if call.started > min(listed_at))})
    size = sum(len(log.listed[-1][1]) for log in servers if log.listed)
    most = min(MAX_STEPS, 2 + MAX_TOOLS_PRICED // max(1, size))
    for step in _kept([MenuShown(timestamp) for timestamp in timestamps], most):
        if not isinstance(step, MenuShown):
            yield step
            continue
        timestamp = step.time or 0.0
        used = {(call.server, call.listed_tool) for call in first_uses if call.started <= timestamp}
        try:
            shown = client.show_menu(_menus_at(servers, timestamp), used)
        except RecursionError:
            yield timestamp
            continue
        if shown is None:
            return
        shown.time = timestamp
        yield shown


def _menus_at(servers: list[ServerLog], timestamp: float) -> dict[str, list[Json]]:
    current = [log.server.listing_at(timestamp) for log in servers]
    return {
        log.server.name: tools
        for log, wanted in zip(servers, current, strict=True)
        for listing, tools in log.listed
        if listing is wanted
    }


def _listed_tools(client: Client, servers: list[ServerLog]) -> _Listed:
    """Every listed tool under the client's name for it; also with no server, for one that it names otherwise."""
    return {
        (server, client.tool_name(tool["name"])): (log, tool)
        for log in servers
        for _, tools in log.listed
        for tool in tools
        for server in (log.server.name, client.tool_name(log.alias), "")
    }
