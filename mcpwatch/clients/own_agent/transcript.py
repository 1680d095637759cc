"""Read a transcript in mcpwatch's own format."""

from collections.abc import Iterator

from msgspec import Struct

from mcpwatch.clients import events
from mcpwatch.clients.fields import seconds
from mcpwatch.clients.own_agent import rows
from mcpwatch.clients.rows import RowReader, TaggedDecoder
from mcpwatch.model import Usage


class OtherRow(Struct):
    """A row of a type that this version does not know."""

    type: str = ""


_decode = TaggedDecoder(
    OtherRow,
    rows.Header,
    rows.PromptRow,
    rows.MenuRow,
    rows.RequestRow,
    rows.CallRow,
    rows.ResultRow,
    rows.EndRow,
)


class OwnAgentReader(RowReader):
    """Each row is one event, or nearly so. The totals are kept for the last row."""

    def __init__(self) -> None:
        self._requests: list[tuple[Usage | None, float | None]] = []  # each with its cost

    def _events(self, line: bytes) -> Iterator[events.Event]:
        row = _decode(line)
        if isinstance(row, OtherRow):
            return
        time = seconds(row.timestamp)
        match row:
            case rows.Header():
                yield events.Metadata(time, row.id, row.cwd)
                yield from self._use_model(row.model, "")
            case rows.PromptRow():
                yield events.Prompt(time, "", row.text)
            case rows.MenuRow():
                definitions = {(each.server, each.tool): each.definition for each in row.tools}
                yield events.MenuShown(time, {**definitions}, instructions=row.instructions)
            case rows.RequestRow():
                self._requests.append((row.usage, row.cost))
                yield from self._use_model(row.model, "")
                if row.usage:
                    yield events.ModelRequest(time, row.id, "", row.usage, row.model, row.cost)
                if row.text:
                    yield events.AgentText(time, row.id, "", row.text)
            case rows.CallRow():
                yield events.ToolUse(time, row.id, row.turn, "", "tool", row.server, row.tool, row.arguments)
            case rows.ResultRow():
                yield events.ToolResult(time, row.id, events.ModelContent(row.text, row.images), row.is_error)
            case rows.EndRow():
                yield events.Finished(time, self._total_usage(), self._total_cost(), row.seconds)

    def _total_usage(self) -> Usage | None:
        """If any request lacks its usage, the output is left unknown, so that the sum is not taken as whole."""
        known = [usage for usage, _ in self._requests if usage]
        if not known:
            return None
        written = [usage.cache_write for usage in known if usage.cache_write is not None]
        output = [usage.output for usage in known if usage.output is not None]
        return Usage(
            sum(usage.input for usage in known),
            sum(usage.cache_read for usage in known),
            sum(written) if written else None,
            sum(output) if len(output) == len(self._requests) else None,
        )

    def _total_cost(self) -> float | None:
        costs = [cost for _, cost in self._requests if cost is not None]
        return sum(costs) if costs and len(costs) == len(self._requests) else None
