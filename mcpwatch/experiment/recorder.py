"""Record one run of a program's own agent: its servers' traffic, and its model's usage."""

import json
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from mcpwatch.capture.tap import RecordedTransport, VerdictValue, record, verdict_label
from mcpwatch.clients.own_agent import rows
from mcpwatch.clients.own_agent.profile import ResultForm
from mcpwatch.errors import BadRecord, UserError
from mcpwatch.experiment.targets import new_group, sessions_of_group, target_of, tee_command
from mcpwatch.experiment.usage import (
    USAGE_VARIABLE,
    Reported,
    replies_in,
    result_form,
    usage_line,
    write_conversation,
)
from mcpwatch.sessions.labels import save_labels
from mcpwatch.sessions.store import SessionStore
from mcpwatch.wrap.servers import Local, Remote

if TYPE_CHECKING:
    from mcp.client import Transport


class Recorder:
    """A `with` block that is one session. `path` is its transcript, once the block has ended.

    `reads` says which form of a tool's result the agent gives its model: "text", "structured" or "both".
    """

    def __init__(
        self,
        *,
        arm: str | None = None,
        task: str | None = None,
        run: str | int | None = None,
        reads: ResultForm | None = None,
        model: str | None = None,
        prompt: str | None = None,
        folder: str | os.PathLike[str] | None = None,
    ) -> None:
        self.verdict: VerdictValue | None = None
        self.scores: dict[str, float] = {}
        self.path: Path | None = None
        self._labels = {"arm": arm, "task": task, "run": None if run is None else str(run)}
        self._reported, self._model, self._prompt = Reported(reads=_checked(reads)), model, prompt
        self._store = SessionStore(None if folder is None else Path(folder))
        self._group, self._started = new_group("agent"), time.time()

    def server(
        self,
        name: str,
        command_or_url: str | Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> dict[str, Any]:
        """The `command`, `args` and `env` with which any MCP client reaches this server through the tee."""
        target = target_of([command_or_url] if isinstance(command_or_url, str) else command_or_url)
        if isinstance(target, Remote):
            target = Remote(target.url, dict(headers or {}), False)
        else:
            target = Local(target.command, dict(env or {}), None)
        tee = tee_command(target, self._store.folder, name=name, group=self._group, **self._labels)
        return {"command": tee.command[0], "args": tee.command[1:], "env": tee.env}

    def record(self, transport: "Transport", *, name: str | None = None) -> RecordedTransport:
        """As `api.record`, for a program that opens the mcp SDK's transports itself."""
        arm, task, run = self._labels.values()
        return record(
            transport, name=name, folder=self._store.folder, group=self._group, arm=arm, task=task, run=run
        )

    def add_usage(self, source: object) -> None:
        """Add a pydantic-ai or openai-agents result, an OpenAI or Anthropic response, or one request's usage."""
        if self.path:
            raise RuntimeError("The recording has ended. Add the usage inside the `with` block.")
        replies = replies_in(source)
        if len(replies) == 1 and replies[0].time is None:  # it has just arrived, so its calls are yet to come
            replies[0].time = time.time()
        self._reported.replies += replies

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        store, wire = self._store, None
        with suppress(UserError):  # it used no server
            wire = sessions_of_group(store, self._group)[0]
        folder = store.folder / rows.SUBFOLDER
        transcript = rows.TranscriptWriter(folder, self._group, os.getcwd(), self._model, self._started)
        self.path = transcript.path
        if self._prompt:
            transcript.write(rows.PromptRow(self._prompt), self._started)
        write_conversation(transcript, self._reported, wire, self._started)
        if kind is None or self.verdict is not None:  # a run that raised before it was judged is not complete
            transcript.write(rows.EndRow())
        labels = {
            key: value
            for key, value in (self._labels | {"verdict": verdict_label(self.verdict)}).items()
            if value
        }
        if labels or self.scores:
            store.catalog.refresh()
            scores = {name: float(value) for name, value in self.scores.items()}
            save_labels(store.session(transcript.path), store.folder, labels, scores)


def write_usage(
    source: object, *, reads: ResultForm | None = None, path: str | os.PathLike[str] | None = None
) -> None:
    """In an agent that `mcpwatch run` started, add to the cell's usage file. Elsewhere it does nothing.

    `source` is as for `Recorder.add_usage`.
    """
    lines = [usage_line(reply) for reply in replies_in(source)]
    if _checked(reads):
        lines.append({"reads": reads})
    if path := path or os.environ.get(USAGE_VARIABLE):
        with open(path, "a", encoding="utf-8") as file:
            file.writelines(json.dumps(line) + "\n" for line in lines)


def _checked(reads: ResultForm | None) -> ResultForm | None:
    try:
        return None if reads is None else result_form(reads)
    except BadRecord as error:
        raise UserError(f"{error}.") from error
