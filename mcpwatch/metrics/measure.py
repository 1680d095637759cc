"""Turn arguments and results into the small records that a session keeps."""

import re
import sys
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from mcpwatch.clients.content import byte_size
from mcpwatch.clients.events import ModelContent
from mcpwatch.config import Config
from mcpwatch.jsontext import Json
from mcpwatch.metrics.arguments import arguments_text, describe
from mcpwatch.model import Call, CallKind, Outcome, Result
from mcpwatch.retries.gateways import gateway_called, gateway_listed, inner_arguments
from mcpwatch.retries.outcomes import judge
from mcpwatch.tokens.counter import Counter


def digest_of(data: bytes) -> int:
    return int.from_bytes(blake2b(data, digest_size=7).digest())


def plain_name(value: object) -> str:
    """A recorded name as text that can be encoded, stored once however often it recurs."""
    text = str(value)
    return sys.intern(text if text.isascii() else text.encode(errors="replace").decode())


def optional_name(value: object) -> str | None:
    return None if value is None else plain_name(value)


@dataclass
class Measurer:
    """Makes calls and results: it judges each result, and has every text counted in the background."""

    counter: Counter
    config: Config
    claude_counter: Counter | None = None  # for a second count of menus
    # A bill sizes built-in tools by bytes and a menu piece by piece, so their texts need no more work.
    is_for_bill: bool = False

    def __post_init__(self) -> None:
        self.rule_for = lru_cache(maxsize=None)(self.config.rule_for)

    @property
    def _counters(self) -> list[Counter]:
        return [counter for counter in (self.counter, self.claude_counter) if counter]

    @property
    def is_busy(self) -> bool:
        return any(counter.is_busy for counter in self._counters)

    def collect(self) -> bool:
        """Write the counts that are ready. Returns whether there were any."""
        return sum(counter.collect() for counter in self._counters) > 0

    def finish(self) -> None:
        for counter in self._counters:
            counter.finish()

    def call(self, kind: CallKind, server: str, tool: object, arguments: Any, time: float) -> Call:
        if kind == "builtin" and self.is_for_bill:
            size = len(arguments_text({} if arguments is None else arguments))
            return Call(kind, server, plain_name(tool), time, argument_bytes=size)
        whole, kept, digest = describe({} if arguments is None else arguments)
        call = Call(kind, server, plain_name(tool), time, kept, digest, argument_bytes=len(whole))
        if kind == "tool" and (
            gateway := gateway_called(call.tool, arguments, self.rule_for(server, call.tool))
        ):
            call.gateway, call.tool = gateway, plain_name(arguments[gateway.tool_in])
            _, call.arguments, call.argument_digest = describe(inner_arguments(gateway, arguments))
        self.counter.count_into(call, "argument_tokens", whole)
        return call

    def has_gateway(self, server: str, definitions: dict[str, Json]) -> bool:
        return any(
            gateway_listed(name, definition.get("inputSchema"), self.rule_for(server, name))
            for name, definition in definitions.items()
        )

    def result(self, call: Call, shown: ModelContent, time: float, flagged: bool) -> Result:
        if call.kind == "builtin" and self.is_for_bill:
            pictured = shown.image_tokens if shown.images else 0
            return Result(time, Outcome.UNKNOWN, size=byte_size(shown.text), image_tokens=pictured)
        failure: re.Pattern[str] | None = self.rule_for(call.server, call.tool).failure
        text, images = shown.text, shown.images
        result = judge(
            shown.tool_text,
            time,
            flagged=flagged,
            has_images=bool(images),
            withheld=shown.withheld,
            failure=failure,
        )
        data = text.encode(errors="replace")
        result.size = len(data)
        result.other_form_size = shown.other_form_size
        result.cut = shown.cut
        pictured = 0
        if images:
            result.estimated = True
            pictured = result.image_tokens = shown.image_tokens
            data += "".join(images).encode(errors="replace")
        result.digest = digest_of(data)
        self.counter.count_into(result, "tokens", text, pictured)
        return result
