"""The scripted client's transcript, with the usage that a provider would report for its requests."""

import os
from pathlib import Path
from typing import Any

from mcpwatch.clients.fields import definition
from mcpwatch.clients.own_agent import rows
from mcpwatch.demo.script import ANSWER, PROMPT, SYSTEM_PROMPT
from mcpwatch.experiment.client import Connection
from mcpwatch.jsontext import compact
from mcpwatch.model import Rates, Usage
from mcpwatch.tokens.counter import Counter, tokenizer_named

MODEL = "scripted"
EXAMPLE_PRICES = Rates(input=3, cache_read=0.3, cache_write=3.75, cache_write_1h=6, output=15)  # per million


class Conversation:
    """Each request holds all that came before it. What the last request held is read from the cache."""

    def __init__(self, data_folder: Path, id: str) -> None:
        self._transcript = rows.TranscriptWriter(data_folder / rows.SUBFOLDER, id, os.getcwd(), MODEL)
        self._transcript.write(rows.PromptRow(PROMPT))
        self._counter = Counter(tokenizer_named("o200k_base", None, data_folder / "cache"))
        self._tools: list[rows.ShownTool] = []
        self._menu_tokens = self._cached_tokens = self._requests = 0
        self._message_tokens = self._count(SYSTEM_PROMPT, PROMPT)

    def show_menu(self, servers: dict[str, Connection]) -> None:
        """A menu comes first in a request, so a change to it empties the cache."""
        tools = [
            rows.ShownTool(server, tool.name, definition(tool.name, tool.description, tool.input_schema))
            for server, connection in sorted(servers.items())
            for tool in connection.tools.values()
        ]
        if tools != self._tools:
            instructions = {name: each.client.instructions or "" for name, each in servers.items()}
            self._transcript.write(rows.MenuRow(tools, instructions))
            definitions = [compact(tool.definition) for tool in tools]
            self._menu_tokens = self._count(*definitions, *instructions.values())
            self._tools, self._cached_tokens = tools, 0

    def call(self, server: str, tool: str, arguments: dict[str, Any]) -> str:
        """One request, whose reply is this call. Returns the call's id."""
        turn = self._request(tool, compact(arguments))
        self._transcript.write(rows.CallRow(f"{turn}.1", turn, server, tool, arguments))
        return f"{turn}.1"

    def result(self, call_id: str, text: str, is_error: bool) -> None:
        self._message_tokens += self._count(text)
        self._transcript.write(rows.ResultRow(call_id, text, is_error=is_error))

    def finish(self) -> None:
        self._request(ANSWER)
        self._transcript.write(rows.EndRow())

    def _request(self, *reply: str) -> str:
        context, output = self._menu_tokens + self._message_tokens, self._count(*reply)
        cached, written, prices = self._cached_tokens, context - self._cached_tokens, EXAMPLE_PRICES
        cost = (cached * prices.cache_read + written * prices.cache_write + output * prices.output) / 1e6
        self._requests += 1
        self._cached_tokens = context
        self._message_tokens += output
        turn = f"{self._transcript.id}-{self._requests}"
        self._transcript.write(rows.RequestRow(turn, MODEL, Usage(0, cached, written, output), cost))
        return turn

    def _count(self, *texts: str) -> int:
        return sum(self._counter.count_now(list(texts)))
