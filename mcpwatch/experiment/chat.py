"""Talk to a model through its maker's library, and wait out rate limits and outages."""

import os
import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import anyio

from mcpwatch.clients.fields import as_text
from mcpwatch.errors import BadRecord, UserError
from mcpwatch.experiment.endpoint import Endpoint
from mcpwatch.experiment.replies import Reply, ToolCall, reply_of
from mcpwatch.experiment.results import ENDPOINT_FAULT
from mcpwatch.jsontext import Json, as_object, parse_json
from mcpwatch.redact.commands import REDACTED
from mcpwatch.redact.text import mask
from mcpwatch.text import counted, one_line

REQUEST_SECONDS = 600
FIRST_WAIT, LONGEST_WAIT, LONGEST_ASKED_WAIT = 0.5, 30, 300  # seconds
MAX_OUTPUT_TOKENS = 8192  # Anthropic's API has no default
PASSING_STATUSES = (408, 409, 425, 429)  # beside all from 500 up
TOO_LONG = re.compile(r"context.(length|size|window|limit)|(prompt|input|request) is too (long|large)", re.I)


class EndpointFailure(UserError):
    """The endpoint refused a request or stayed out of reach. That says nothing about an arm."""


class ContextOverflow(UserError):
    """The conversation no longer fits the model."""


class ToolAnswer(NamedTuple):
    """What goes back to the model for one of its calls."""

    call: ToolCall
    text: str
    is_error: bool = False
    images: tuple[tuple[str, str], ...] = ()  # each a media type and base64


class Model:
    """One model at one endpoint. A subclass knows the shapes of one API."""

    def __init__(self, endpoint: Endpoint, name: str, settings: Json) -> None:
        self.endpoint, self.name, self._settings = endpoint, name, settings
        self._key = endpoint.key
        with _without_library_variables():
            # `ask` retries, and not the library, because it has to know how long that took.
            self._library, self._client, self._create = self._open(
                api_key=self._key or "none",
                base_url=endpoint.base_url,
                max_retries=0,
                timeout=REQUEST_SECONDS,
            )

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._client.close()

    async def ask(
        self,
        system: str,
        messages: list[Json],
        tools: list[Json],
        on_delay: Callable[[float], None] = lambda _seconds: None,
    ) -> Reply:
        """`on_delay` is told of the time that a failed try took and that the wait for the next will take."""
        for tries in range(1, self.endpoint.retries + 2):
            started, wait = time.monotonic(), min(LONGEST_WAIT, FIRST_WAIT * 2 ** (tries - 1))
            wait *= random.uniform(0.75, 1)
            try:
                body = as_object(
                    parse_json((await self._send(system, messages, tools)).http_response.content)
                )
                if not self._is_reply(body):
                    raise BadRecord(_message_in(body) or f"not in the shape of the {self.endpoint.api} API")
                return reply_of(body)
            except self._library.APIStatusError as error:
                status, said = error.status_code, _message_in(error.body) or error.response.text
                problem = f"answered HTTP {status}: {self._fit_to_show(said)}".rstrip(": ")
                if status == 413 or (status in (400, 422) and TOO_LONG.search(said)):
                    raise ContextOverflow(f"outgrew the model's context: {self._fit_to_show(said)}") from None
                if status < 500 and status not in PASSING_STATUSES:
                    raise EndpointFailure(f"{ENDPOINT_FAULT} {problem}") from None
                if re.fullmatch(r"\d+(\.\d+)?", asked := error.response.headers.get("retry-after", "")):
                    wait = min(float(asked), LONGEST_ASKED_WAIT)
            except self._library.APIConnectionError as error:
                problem = (
                    f"could not be reached: {self._fit_to_show(str(error.__cause__ or '') or str(error))}"
                )
            except BadRecord as error:
                problem = f"sent no reply that can be read: {self._fit_to_show(str(error))}"
            if tries <= self.endpoint.retries:
                on_delay(time.monotonic() - started + wait)
                await anyio.sleep(wait)
        raise EndpointFailure(f"{ENDPOINT_FAULT} {problem} ({counted(tries, 'try', 'tries')})")

    def _fit_to_show(self, text: str) -> str:
        """Endpoints quote the key that they refuse."""
        return one_line(mask(text.replace(self._key, REDACTED) if self._key else text))[:200].rstrip(".")

    def _open(self, **options: Any) -> tuple[Any, Any, Any]:
        """The library, its client, and the method that sends a request. They are slow to import."""
        raise NotImplementedError

    async def _send(self, system: str, messages: list[Json], tools: list[Json]) -> Any:
        raise NotImplementedError

    def _is_reply(self, body: Json) -> bool:
        raise NotImplementedError

    def turn_messages(self, reply: Reply, answers: list[ToolAnswer]) -> list[Json]:
        """The reply and the results of its calls, to add to the conversation."""
        raise NotImplementedError


class OpenAiModel(Model):
    """Chat Completions, which most other providers and local servers also offer."""

    def _open(self, **options: Any) -> tuple[Any, Any, Any]:
        import openai

        client = openai.AsyncOpenAI(**options)
        return openai, client, client.chat.completions.with_raw_response.create

    async def _send(self, system: str, messages: list[Json], tools: list[Json]) -> Any:
        body: Json = {"messages": [{"role": "system", "content": system}, *messages] if system else messages}
        if tools:
            body["tools"] = [{"type": "function", "function": _function(tool)} for tool in tools]
        # As `extra_body`, the conversation is spared the library's slow checks of each message.
        return await self._create(model=self.name, messages=[], extra_body=self._settings | body)

    def _is_reply(self, body: Json) -> bool:
        choices = body.get("choices")
        return isinstance(choices, list) and bool(choices) and bool(as_object(choices[0], "message"))

    def turn_messages(self, reply: Reply, answers: list[ToolAnswer]) -> list[Json]:
        said = {key: value for key, value in reply.body["choices"][0]["message"].items() if value is not None}
        messages = [{"content": None} | said]
        messages += [{"role": "tool", "tool_call_id": each.call.id, "content": each.text} for each in answers]
        images = [f"data:{kind};base64,{data}" for each in answers for kind, data in each.images]
        if images:  # a tool's message can hold only text
            parts = [{"type": "image_url", "image_url": {"url": url}} for url in images]
            messages.append({"role": "user", "content": parts})
        return messages


class AnthropicModel(Model):
    """Anthropic's Messages API."""

    def _open(self, **options: Any) -> tuple[Any, Any, Any]:
        import anthropic

        # The library sends a bearer token, and other endpoints with this API may know only the older header.
        client = anthropic.AsyncAnthropic(**options, default_headers={"x-api-key": options["api_key"]})
        return anthropic, client, client.messages.with_raw_response.create

    async def _send(self, system: str, messages: list[Json], tools: list[Json]) -> Any:
        parts = {"system": system, "messages": messages, "tools": tools}
        body = {key: value for key, value in parts.items() if value}
        return await self._create(
            model=self.name, max_tokens=MAX_OUTPUT_TOKENS, messages=[], extra_body=self._settings | body
        )

    def _is_reply(self, body: Json) -> bool:
        return isinstance(body.get("content"), list)

    def turn_messages(self, reply: Reply, answers: list[ToolAnswer]) -> list[Json]:
        results = []
        for each in answers:
            blocks: list[Json] = [{"type": "text", "text": each.text}] if each.text.strip() else []
            for kind, data in each.images:
                blocks.append(
                    {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}
                )
            results.append(
                {
                    "type": "tool_result",
                    "tool_use_id": each.call.id,
                    "content": blocks,
                    "is_error": each.is_error,
                }
            )
        return [{"role": "assistant", "content": reply.body["content"]}, {"role": "user", "content": results}]


def model_at(endpoint: Endpoint, name: str, settings: Json | None = None) -> Model:
    """`settings` are added to the body of each request."""
    return (AnthropicModel if endpoint.api == "anthropic" else OpenAiModel)(endpoint, name, settings or {})


def _function(tool: Json) -> Json:
    return {"name": tool["name"], "description": tool["description"], "parameters": tool["input_schema"]}


def _message_in(body: object) -> str:
    error = as_object(body).get("error", body)
    return as_text(error) or as_text(as_object(error).get("message"))


@contextmanager
def _without_library_variables() -> Iterator[None]:
    """The libraries would add headers from these, meant for their makers, to requests for any endpoint."""
    hidden = {
        name: os.environ.pop(name) for name in list(os.environ) if name.startswith(("OPENAI_", "ANTHROPIC_"))
    }
    try:
        yield
    finally:
        os.environ.update(hidden)
