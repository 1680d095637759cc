"""Send spans to an OTLP/HTTP collector, once or as calls finish. The recordings are only read."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult

from mcpwatch.errors import UserError
from mcpwatch.export.spans import SpanBuilder, identity
from mcpwatch.model import Session, State
from mcpwatch.redact.commands import redact_path, redact_url
from mcpwatch.redact.redactor import Redactor
from mcpwatch.sessions.store import SessionStore
from mcpwatch.text import counted, one_line

TRACES_PATH = "/v1/traces"
BATCH_SIZE = 512
POLL_SECONDS = 1.0
SETTLE_SECONDS = 2.0  # a transcript says what the model got a moment after the server has answered
MAX_CPU_SHARE = 0.1  # each poll reads changed sessions afresh, so polls slow down as those grow
CAUSES = {"refused": "connection refused", "due to timeout": "it is down, out of reach or overloaded"}


class CollectorDown(UserError):
    """The collector did not accept a batch of spans."""


class _FirstLogMessage(logging.Handler):
    """Keeps the first message logged, since the SDK says why an export failed only in its log."""

    message = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.message = self.message or record.getMessage()


def traces_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise UserError("--otlp takes the URL of an OTLP/HTTP collector, such as http://localhost:4318.")
    path = parts.path.rstrip("/")
    return parts._replace(path=path if path.endswith(TRACES_PATH) else path + TRACES_PATH).geturl()


class Sender:
    """Sends each finished call to the collector once."""

    def __init__(self, url: str, redactor: Redactor | None) -> None:
        self._url, self._redactor = traces_url(url), redactor
        self._exporter = OTLPSpanExporter(self._url)
        self._log = _FirstLogMessage(logging.WARNING)
        logging.getLogger("opentelemetry").addHandler(self._log)
        self._sent: set[bytes] = set()

    @property
    def summary(self) -> str:
        return f"Sent {counted(len(self._sent), 'span')} to {redact_url(self._url)}."

    def send(self, session: Session, settled_by: float = math.inf) -> bool:
        """Send the finished calls that have not been sent. Returns whether any are left for later."""
        waiting = [call for call in session.calls if identity(session, call) not in self._sent]
        is_over = session.state is not State.LIVE
        ready = [call for call in waiting if call.ended and (is_over or call.ended <= settled_by)]
        spans = SpanBuilder(session, self._redactor)
        for start in range(0, len(ready), BATCH_SIZE):
            calls = ready[start : start + BATCH_SIZE]
            batch = {identity(session, call): spans.build(call) for call in calls}
            # On a thread, so that Ctrl-C cannot come between sending a batch and noting that it was sent.
            with ThreadPoolExecutor(1) as worker:
                worker.submit(self._send_batch, batch).result()
        return len(ready) < len(waiting)

    def _send_batch(self, batch: dict[bytes, ReadableSpan]) -> None:
        self._log.message = ""
        if self._exporter.export(list(batch.values())) is not SpanExportResult.SUCCESS:
            raise CollectorDown(self._failure_message())
        self._sent.update(batch)

    def _failure_message(self) -> str:
        said = self._log.message
        parts = urlsplit(self._url)
        target = parts.path + (f"?{parts.query}" if parts.query else "")
        said = said.replace(self._url, redact_url(self._url)).replace(target, redact_path(target))
        known = (words for sign, words in CAUSES.items() if sign in said.lower())
        cause = next(known, one_line(said)[:300].rstrip("."))
        return (
            f"The collector at {redact_url(self._url)} did not take the spans ({cause}). "
            f"It has {counted(len(self._sent), 'span')} so far; the recordings are untouched."
        )


def follow(store: SessionStore, paths: Sequence[str], sender: Sender, say: Callable[[str], None]) -> None:
    """Until interrupted. Whatever the collector refuses is sent again later, from the files."""
    since = min([time.time(), *(ref.active for ref in store.refs()[:1])])
    is_down = False

    def send_new_calls(settled_by: float) -> float:
        """Returns the time from which files have to be read next time."""
        began = time.time()
        store.catalog.refresh()
        sessions = store.sessions(paths) if paths else store.recent(since)
        unfinished = [session.ended for session in sessions if sender.send(session, settled_by)]
        return min([began, *unfinished]) - SETTLE_SECONDS

    try:
        while True:
            worked = time.process_time()
            try:
                since = send_new_calls(time.time() - SETTLE_SECONDS)
                if is_down:
                    say("The collector is back, and has caught up.")
                is_down = False
            except CollectorDown as error:
                if not is_down:
                    say(f"{error} Trying again until it does.")
                is_down = True
            time.sleep(max(POLL_SECONDS, (time.process_time() - worked) / MAX_CPU_SHARE))
    except KeyboardInterrupt:
        send_new_calls(math.inf)
