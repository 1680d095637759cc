"""Turn a transcript's events into calls, model requests and what the model was shown of the menu."""

from dataclasses import fields

from msgspec.structs import replace

from mcpwatch.clients import events
from mcpwatch.clients.registry import client_of
from mcpwatch.clients.transcript import Transcript
from mcpwatch.metrics.measure import Measurer, digest_of, optional_name, plain_name
from mcpwatch.model import Basis, Call, Outcome, Request, Totals
from mcpwatch.protocol.file_parser import FileParser
from mcpwatch.retries.wording import cues_in
from mcpwatch.sessions.matching import is_saved

TITLE_LENGTH = 120
CHARACTERS_PER_TOKEN = 4
TIMED_TICK = 1e-5  # keeps rows without a time in order
UNTIMED_TICK = 0.25  # a pace to replay at, where no row has a time


class TranscriptParser(FileParser):
    """Reads one transcript through its client's event source."""

    def __init__(self, source: int, measurer: Measurer, transcript: Transcript, untimed_start: float) -> None:
        super().__init__(source, measurer, transcript.started or untimed_start)
        self.client = client_of(transcript.client)
        self.path = transcript.key.path
        self.conversation = plain_name(transcript.conversation)
        self.is_saved = is_saved(transcript)
        self.timed = bool(transcript.started)
        self.metadata = events.Metadata()
        self.requests: dict[str, Request] = {}
        self.menus: dict[str, list[events.MenuShown]] = {}  # by agent
        self.title: str | None = None
        self.prompt_digest: str | None = None
        self.totals: Totals | None = None  # set while the last thing that the agent did was to finish
        self._events = self.client.open(transcript)
        self._uses: dict[str, Call] = {}
        self._last_words: dict[str, events.AgentText] = {}  # by agent
        # By agent, what happened since its last request.
        self._typed: dict[str, int] = {}
        self._compacted: dict[str, events.Compacted] = {}

    @property
    def progress(self) -> tuple[int, int]:
        return self._events.progress

    @property
    def is_torn(self) -> bool:
        return self.is_closed and self._events.is_torn

    def has_more(self) -> bool:
        return self._events.has_more()

    def read(self) -> bool:
        for position, event in self._events.read():
            self._apply(event, position)
        if self.is_closed:
            self.release()
        return self.has_more()

    def release(self) -> None:
        self._events.close()

    def _apply(self, event: events.Event, position: int) -> None:
        if isinstance(event, events.Unreadable):
            self.unreadable_lines += 1
            return
        if isinstance(event, events.AgentText):
            self._last_words[event.agent] = event
            return
        if isinstance(event, events.Prompt):
            self._prompt(event)
            return
        if isinstance(event, events.Compacted):
            self._compacted[event.agent] = event
            return
        self.is_closed = False  # a conversation can be resumed
        if event.time is None:
            self.time += TIMED_TICK if self.timed else UNTIMED_TICK
        else:
            self.time = max(self.time, event.time)
        match event:
            case events.ToolUse() if event.id not in self._uses:
                self.totals = None
                self._use(event, position)
            case events.ToolResult() if event.id in self._uses:
                self._result(self._uses[event.id], event, position)
            case events.ModelRequest():
                self._request(event)
            case events.MenuShown():
                event.time = self.time
                self.menus.setdefault(event.agent, []).append(event)
            case events.Finished():
                self.totals = Totals(self.time, event.usage, event.cost, event.seconds)
            case events.Metadata():
                for fact in fields(event):
                    if (value := getattr(event, fact.name)) is not None:
                        setattr(self.metadata, fact.name, value)

    def _prompt(self, prompt: events.Prompt) -> None:
        self._typed[prompt.agent] = (
            self._typed.get(prompt.agent, 0) + len(prompt.text) // CHARACTERS_PER_TOKEN + 1
        )
        if self.title is None and not prompt.agent:
            from mcpwatch.redact.text import mask  # its patterns take 7 ms to compile

            words = " ".join(prompt.text.split())
            self.prompt_digest = f"{digest_of(words.encode(errors='replace')):014x}"
            # Masked well past the cut, so that the cut cannot hide what marks a secret.
            self.title = plain_name(" ".join(mask(prompt.text[: TITLE_LENGTH * 20]).split())[:TITLE_LENGTH])

    def _request(self, event: events.ModelRequest) -> None:
        request = self.requests.get(event.id)
        if request is None:
            self.totals = None
            request = Request(self.time, plain_name(event.id), plain_name(event.agent), event.usage)
            if not event.is_side:
                request.prompt_size = self._typed.pop(event.agent, 0)
                if compacted := self._compacted.pop(event.agent, None):
                    request.after_compaction, request.keeps_last_calls = True, compacted.keeps_last_calls
        self.requests[event.id] = replace(
            request,
            usage=event.usage,
            is_side=event.is_side,
            resends_context=event.resends_context,
            model=optional_name(event.model or self.metadata.model),
            cost=event.cost,
            cache_write_1h=event.cache_write_1h,
        )

    def _use(self, use: events.ToolUse, position: int) -> None:
        call = self.measurer.call(use.kind, plain_name(use.server), use.tool, use.arguments, self.time)
        call.source, call.offset, call.conversation = self.source, position, self.conversation
        call.use_id, call.turn, call.agent = plain_name(use.id), plain_name(use.turn), plain_name(use.agent)
        if use.kind == "tool" and (words := self._last_words.get(use.agent)) and words.turn == use.turn:
            call.cues = cues_in(words.text)
        self._uses[use.id] = call
        self.calls.append(call)
        self.touch(call)

    def _result(self, call: Call, event: events.ToolResult, position: int) -> None:
        result = call.model_result = self.measurer.result(call, event.shown, self.time, event.is_error)
        result.source, result.offset = self.source, position
        if event.cancelled:
            result.outcome, result.basis = Outcome.CANCELLED, Basis.CLIENT
        self.touch(call)
