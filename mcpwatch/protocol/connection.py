"""Follow the messages between one client and one server, and pair them into calls."""

import re
from dataclasses import dataclass, field

from msgspec import UNSET

from mcpwatch.clients.registry import UNKNOWN, client_named
from mcpwatch.errors import BadRecord
from mcpwatch.jsontext import Json, as_object, validate
from mcpwatch.metrics.measure import optional_name, plain_name
from mcpwatch.model import Call, CallKind, Count, Fault, FaultKind, Location, Outcome, Result
from mcpwatch.protocol import replies
from mcpwatch.protocol.continuations import SIGN_IN_STATUSES, Continuations
from mcpwatch.protocol.file_parser import FileParser
from mcpwatch.protocol.listings import ListingTracker
from mcpwatch.protocol.messages import (
    META_PREFIX,
    Cancellation,
    InputRequired,
    Notification,
    Progress,
    Request,
    RequestParams,
    Response,
    Task,
    ToolsPage,
)
from mcpwatch.recording.format import is_transport_status
from mcpwatch.retries.gateways import is_lookup

CALL_KINDS: dict[str, CallKind] = {
    "tools/call": "tool",
    "resources/read": "resource",
    "prompts/get": "prompt",
}
CANCELLED = "cancelled"  # stands in for the method of a request that needs no reply now
MAY_GO_UNANSWERED = ("subscriptions/listen", "server/discover", "tasks/result", CANCELLED)
MAX_FAULT_LOCATIONS = 20
TIMEOUT = re.compile(r"time[d_ -]*out|deadline", re.IGNORECASE)  # in the reason for a cancellation


@dataclass(slots=True)
class Exchange:
    """One HTTP request and its response, or the whole of a stdio stream."""

    scope: object  # what request ids are unique within
    session: str | None = None
    status: int | None = None
    requests: list[object] = field(default_factory=list)
    is_http: bool = False
    agent: object = None  # the request's User-Agent


@dataclass(slots=True)
class PendingRequest:
    """A request of the client's that has no reply yet."""

    method: str
    time: float
    offset: int
    call: Call | None = None
    detail: object = None  # a listing's cursor, or a call's progress token


class Connection:
    """One client talking to one server: it pairs requests with responses, and adds the calls to its parser."""

    def __init__(self, parser: FileParser, name: str, conversation: str | None) -> None:
        self.parser = parser
        self.name = name
        self.conversation = conversation  # set where one tee serves several clients
        self.started = self.last_answered = parser.time
        self.client = UNKNOWN
        self.client_info: Json = {}
        self.server_info: Json = {}
        self.protocol: str | None = None
        self.instructions: Count | None = None
        self.first_answer: float | None = None
        self.is_probe = True  # nothing but server/discover has been asked
        self.threads: set[str] = set()  # the conversations that its calls name, or that a transcript shows
        self.menu = ListingTracker(parser.measurer)
        self.faults: dict[FaultKind, Fault] = {}
        self.offset = self.item = self.size = 0  # of the message being read
        self._pending: dict[tuple[object, object], PendingRequest] = {}
        self._by_progress_token: dict[object, Call] = {}
        self._tasks: dict[object, Call] = {}
        self._continuations = Continuations()

    @property
    def stands_alone(self) -> bool:
        """Whether this client is a conversation of its own: it is no mere probe, and names no thread."""
        return not self.is_probe and not self.threads and self.first_answer is not None

    def note_fault(self, kind: FaultKind, offset: int | None = None) -> None:
        fault = self.faults.setdefault(kind, Fault(kind, "", self.parser.time, 0, []))
        fault.count += 1
        if len(fault.places) < MAX_FAULT_LOCATIONS:
            fault.places.append(Location(self.parser.source, self.offset if offset is None else offset))

    def from_client(self, message: Request | Notification | Response, exchange: Exchange) -> None:
        """A response here answers the server's own request, whose ids are another space."""
        if isinstance(message, Request):
            self._request(message, exchange)
        elif isinstance(message, Notification) and message.method == "notifications/cancelled":
            cancelled = validate(message.params or {}, Cancellation)
            if pending := self._pending.get((exchange.scope, cancelled.request_id)):
                self._cancel(pending, timed_out=bool(TIMEOUT.search(str(cancelled.reason))))

    def from_server(self, message: Request | Notification | Response, exchange: Exchange) -> None:
        if isinstance(message, Response):
            self._reply(message, exchange)
        elif message.method == "notifications/progress":
            report = validate(message.params, Progress)
            if call := self._by_progress_token.get((exchange.scope, report.progress_token)):
                call.progress = f"{report.progress:g}" + (f" of {report.total:g}" if report.total else "")
                self.parser.touch(call)
        elif message.method.startswith("notifications/tasks"):
            task = validate(message.params, Task)
            if call := self._tasks.get(task.task_id):
                self._task_status(call, task, exchange)

    def exchange_closed(self, exchange: Exchange, reason: str, is_resumable: bool) -> None:
        status, stateless = exchange.status, exchange.session is None
        is_final = status != 202 and (stateless or not is_resumable)  # no reply can come on another stream
        if not (stateless or exchange.requests or exchange.scope == exchange.session):
            self._session_stream_closed(exchange, reason)
        for request_id in exchange.requests:
            key = (exchange.scope, request_id)
            if (pending := self._pending.get(key)) is None:
                continue
            refused = status is not None and status >= 400
            if reason == "unreadable" and not refused:
                self._end(pending, Outcome.UNKNOWN, "the reply could not be decoded")
            elif refused or reason == "upstream" or (is_final and reason == "done"):
                cause = f"HTTP {status}" if refused else "the stream ended with no reply"
                self._end(pending, Outcome.INFRASTRUCTURE, cause)
                if pending.call:
                    self._continuations.note_failure(
                        pending.call, self.parser.time, request_id, None, status, not refused
                    )
            elif stateless and reason == "client":
                self._cancel(pending, timed_out=False)
            # In a session the reply may still come, on a resumed stream.
            if refused or is_final:
                del self._pending[key]

    def _session_stream_closed(self, stream: Exchange, reason: str) -> None:
        """In HTTP+SSE every reply comes on the stream that opened the session, and it cannot be resumed."""
        for pending in [self._pending.pop(key) for key in list(self._pending) if key[0] == stream.session]:
            if reason == "client":
                self._cancel(pending, timed_out=False)
            else:
                self._end(pending, Outcome.INFRASTRUCTURE, "the stream ended with no reply")

    def server_ended(self, cause: str | None) -> None:
        """The tee ended; `cause` is set if that was the server's doing."""
        for pending in self._pending.values():
            overtaken = pending.time < self.last_answered and not (
                pending.call and pending.call.server_result
            )
            if cause:
                self._end(pending, Outcome.INFRASTRUCTURE, cause)
            elif overtaken and pending.method not in MAY_GO_UNANSWERED:
                self.note_fault("unanswered", pending.offset)
        self._pending.clear()

    def _request(self, request: Request, exchange: Exchange) -> None:
        method, request_id, params = request.method, request.id, request.read_params()
        pending, meta = PendingRequest(method, self.parser.time, self.offset), params.meta
        if not self.client_info and params.client_info:
            self.client_info = params.client_info
            self.client = client_named(str(self.client_info.get("name")))
        if self.is_probe and method != "server/discover":
            self.is_probe = False
            self.protocol = optional_name(meta.get(META_PREFIX + "protocolVersion"))
        if kind := CALL_KINDS.get(method):
            pending.call = self._call(kind, request_id, params, meta)
            if isinstance(token := meta.get("progressToken"), str | int):
                pending.detail = (exchange.scope, token)
                self._by_progress_token[pending.detail] = pending.call
        elif method == "tools/list":
            pending.detail = params.cursor
        elif method == "initialize":
            self._continuations.handshakes += 1
        elif method.startswith("tasks/") and (call := self._tasks.get(params.task_id)):
            pending.call = call
            call.rounds += 1
        key = (exchange.scope, request_id)
        if (earlier := self._pending.get(key)) and earlier.method != CANCELLED:
            self.note_fault("duplicate-id")
            self._end(earlier, Outcome.UNKNOWN, "its id was used again before the reply")
        self._pending[key] = pending
        if exchange.is_http:
            exchange.requests.append(request_id)

    def _call(self, kind: CallKind, request_id: object, params: RequestParams, meta: Json) -> Call:
        parser = self.parser
        if kind == "resource":
            call = parser.measurer.call(kind, self.name, "read", {"uri": params.uri}, parser.time)
        else:
            call = parser.measurer.call(kind, self.name, params.name, params.arguments, parser.time)
            if self.menu.known and is_lookup(call.tool, beside_gateway=True):
                call.gateway_in_menu = parser.measurer.has_gateway(self.name, self.menu.known)
        call.conversation = self.conversation
        if meta:
            use_id, turn, conversation = self.client.wire_keys(meta)
            call.use_id, call.turn = optional_name(use_id), optional_name(turn)
            call.conversation = optional_name(conversation) or self.conversation
            if conversation:
                self.threads.add(plain_name(conversation))
        if (params.request_state is not None or params.input_responses is not UNSET) and (
            earlier := self._continuations.continued(call, params)
        ):
            call = earlier
            call.rounds += 1
        elif earlier := self._continuations.resent(call, request_id):
            call = earlier
            call.resends += 1
            call.server_result = call.model_result = None
        else:
            call.source, call.offset, call.item, call.on_wire = parser.source, self.offset, self.item, True
            parser.calls.append(call)
        parser.touch(call)
        return call

    def _reply(self, reply: Response, exchange: Exchange) -> None:
        if reply.error is None and (exchange.status or 0) >= 400:
            return  # clients go by the status, and discard the result
        request_id: object = reply.id
        if request_id is None and exchange.requests:
            request_id = exchange.requests[0]  # an error about the whole HTTP request
        pending = self._pending.pop((exchange.scope, request_id), None)
        if pending is None and exchange.session:
            pending = self._pending.pop((exchange.session, request_id), None)
        if pending is None and request_id is not None:
            self.note_fault("unknown-id")
            if isinstance(request_id, str) and request_id.isdecimal():  # the SDKs take "1" for 1
                pending = self._pending.pop((exchange.scope, int(request_id)), None)
        if pending is None:
            return
        self.last_answered = max(self.last_answered, pending.time)
        if self.first_answer is None and exchange.status not in SIGN_IN_STATUSES:
            self.first_answer = self.parser.time
        result = reply.result
        if not self.server_info and reply.server_info.get("name"):
            self.server_info = reply.server_info
            self.name = self.name or plain_name(self.server_info["name"])
        if pending.call:
            try:
                self._answer(pending, pending.call, request_id, reply, exchange)
            except (BadRecord, RecursionError):
                self._end(pending, Outcome.UNKNOWN, "the reply could not be read")
                raise
        elif result is None:
            return
        elif pending.method == "tools/list":
            place = Location(self.parser.source, self.offset, self.item)
            if self.menu.add_page(
                pending.detail, validate(result, ToolsPage), self.parser.time, place, self.size
            ):
                self.note_fault("stuck-cursor")
        elif pending.method in ("initialize", "server/discover"):
            result = as_object(result)
            self.protocol = optional_name(result.get("protocolVersion")) or self.protocol
            text = result.get("instructions")
            self.instructions = self.parser.measurer.counter.count(str(text)) if text else Count(0)

    def _answer(
        self, pending: PendingRequest, call: Call, request_id: object, reply: Response, exchange: Exchange
    ) -> None:
        if pending.detail:
            self._by_progress_token.pop(pending.detail, None)
        self.parser.touch(call)
        result = reply.result
        if pending.method == CANCELLED:
            call.late = True
        elif pending.method in CALL_KINDS and (cause := replies.own_error_cause(reply)):
            self._end(pending, Outcome.INFRASTRUCTURE, plain_name(cause))
            self._continuations.note_failure(call, self.parser.time, request_id, None, exchange.status, False)
        elif pending.method in CALL_KINDS:
            call.latency = (call.latency or 0.0) + self.parser.time - pending.time
            fields = as_object(result)
            result_type = fields.get("resultType", "complete")
            if result_type == "input_required":
                self._continuations.await_input(call, validate(result, InputRequired))
            elif result_type == "task" or ("task" in fields and "content" not in fields):
                task = validate(fields.get("task") or fields, Task)
                self._tasks[task.task_id] = call
                self._task_status(call, task, exchange)
            elif result_type == "complete":
                self._finish(call, reply, exchange)
                if result is None:
                    code = reply.error_code
                    self._continuations.note_failure(
                        call, self.parser.time, request_id, code, exchange.status, False
                    )
            else:
                self._end(pending, Outcome.UNKNOWN, "the reply is of an unknown type")
        elif pending.method == "tasks/result":
            self._task_payload(call, reply, exchange)
        elif result is not None:
            self._task_status(call, validate(result, Task), exchange)

    def _task_status(self, call: Call, task: Task, exchange: Exchange) -> None:
        if task.result is not None or task.error is not None:
            self._task_payload(call, Response(None, task.result, task.error), exchange)
        elif call.server_result is None and task.status in ("cancelled", "failed"):
            outcome = Outcome.CANCELLED if task.status == "cancelled" else Outcome.ERROR
            call.server_result = Result(
                self.parser.time, outcome, cause=f"its task was reported {task.status}"
            )
        if call.server_result is None or call.server_result.offset < 0:
            call.latency = None  # the time to get a task handle says nothing about the work
        self.parser.touch(call)

    def _task_payload(self, call: Call, reply: Response, exchange: Exchange) -> None:
        """Counted once, however often it is fetched."""
        if call.server_result is None or (
            call.server_result.offset < 0 and call.server_result.outcome != Outcome.CANCELLED
        ):
            call.latency = self.parser.time - call.started
            self._finish(call, reply, exchange)

    def _finish(self, call: Call, reply: Response, exchange: Exchange) -> None:
        parser = self.parser
        failed = reply.error is not None
        flagged = failed or as_object(reply.result).get("isError") is True
        shown = replies.content_of(call.kind, reply)
        sent = call.server_result = parser.measurer.result(call, shown, parser.time, flagged)
        sent.source, sent.offset, sent.item = parser.source, self.offset, self.item
        if failed:
            has_session = exchange.session is not None
            if replies.is_transport_error(reply) or is_transport_status(exchange.status, has_session):
                sent.outcome = Outcome.INFRASTRUCTURE
            return
        sent.structured = "structuredContent" in reply.result
        if self.client is not UNKNOWN and call.model_result is None:
            expected = replies.content_of(
                call.kind, reply, self.client, self.menu.known.get(call.listed_tool)
            )
            if expected.text != shown.text or len(expected.images) != len(shown.images):
                received = call.model_result = parser.measurer.result(call, expected, parser.time, flagged)
                received.source, received.offset, received.item = parser.source, self.offset, self.item
                received.estimated = True

    def _cancel(self, pending: PendingRequest, timed_out: bool) -> None:
        if pending.method in CALL_KINDS and timed_out:
            self._end(pending, Outcome.INFRASTRUCTURE, "the client timed out")
        elif pending.method in CALL_KINDS:
            self._end(pending, Outcome.CANCELLED, "the client cancelled it")
        pending.method = CANCELLED

    def _end(self, pending: PendingRequest, outcome: Outcome, cause: str) -> None:
        """End a call that has no reply."""
        if pending.call and pending.call.server_result is None and pending.method in CALL_KINDS:
            pending.call.server_result = Result(self.parser.time, outcome, cause=cause)
            self.parser.touch(pending.call)
        self._by_progress_token.pop(pending.detail, None)
