"""Follow the messages between one client and one server, and pair them into calls."""

from dataclasses import dataclass, field

from mcpwatch.clients.fields import table
from mcpwatch.clients.registry import UNKNOWN, client_named
from mcpwatch.jsontext import Json
from mcpwatch.metrics.measure import MALFORMED, optional_name, plain_name
from mcpwatch.model import Call, CallKind, Count, Fault, FaultKind, Location, Outcome, Result
from mcpwatch.protocol import replies
from mcpwatch.protocol.continuations import SIGN_IN_STATUSES, Continuations
from mcpwatch.protocol.file_parser import FileParser
from mcpwatch.protocol.listings import ListingTracker
from mcpwatch.recording.format import is_transport_status

CALL_KINDS: dict[str, CallKind] = {
    "tools/call": "tool",
    "resources/read": "resource",
    "prompts/get": "prompt",
}
CANCELLED = "cancelled"  # stands in for the method of a request that needs no reply now
MAY_GO_UNANSWERED = ("subscriptions/listen", "server/discover", "tasks/result", CANCELLED)
PLACES_KEPT = 20
META = "io.modelcontextprotocol/"
NOTHING: Json = {}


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
class Waiting:
    """A request of the client's that has no reply yet."""

    method: str
    time: float
    offset: int
    call: Call | None = None
    detail: object = None  # a listing's cursor, or a call's progress token


class Connection:
    def __init__(self, trace: FileParser, name: str, conversation: str | None) -> None:
        self.trace = trace
        self.name = name
        self.conversation = conversation  # set where one tee serves several clients
        self.started = self.last_answered = trace.time
        self.client = UNKNOWN
        self.client_info: Json = {}
        self.server_info: Json = {}
        self.protocol: str | None = None
        self.instructions: Count | None = None
        self.first_answer: float | None = None
        self.is_probe = True  # nothing but server/discover has been asked
        self.threads: set[str] = set()  # the conversations that its calls name, or that a transcript shows
        self.menu = ListingTracker(trace.measurer)
        self.faults: dict[FaultKind, Fault] = {}
        self.offset = self.item = self.size = 0  # of the message in hand
        self._waiting: dict[tuple[object, object], Waiting] = {}
        self._by_progress_token: dict[object, Call] = {}
        self._tasks: dict[object, Call] = {}
        self._sequels = Continuations()

    @property
    def stands_alone(self) -> bool:
        """Whether this is a conversation of its own, with nothing to tell otherwise."""
        return not self.is_probe and not self.threads and self.first_answer is not None

    def note_fault(self, kind: FaultKind, offset: int | None = None) -> None:
        fault = self.faults.setdefault(kind, Fault(kind, "", self.trace.time, 0, []))
        fault.count += 1
        if len(fault.places) < PLACES_KEPT:
            fault.places.append(Location(self.trace.source, self.offset if offset is None else offset))

    def from_client(self, message: Json, exchange: Exchange) -> None:
        method = message.get("method")
        if method is None:
            return  # a reply to the server's own request, whose ids are another space
        params = message.get("params") or NOTHING
        if "id" in message:
            self._request(method, message["id"], params, exchange)
        elif method == "notifications/cancelled":
            waiting = self._waiting.get((exchange.scope, params.get("requestId")))
            if waiting:
                self._cancel(waiting, bool(replies.TIMEOUT.search(str(params.get("reason")))))

    def from_server(self, message: Json, exchange: Exchange) -> None:
        method = message.get("method")
        if method is None:
            self._reply(message, exchange)
        elif method == "notifications/progress":
            params = message["params"]
            if call := self._by_progress_token.get((exchange.scope, params.get("progressToken"))):
                done, total = params.get("progress"), params.get("total")
                call.progress = f"{done:g} of {total:g}" if total else f"{done:g}"
                self.trace.touch(call)
        elif method.startswith("notifications/tasks") and (
            call := self._tasks.get(message["params"]["taskId"])
        ):
            self._task_status(call, message["params"], exchange)

    def exchange_closed(self, exchange: Exchange, reason: str, is_resumable: bool) -> None:
        status, stateless = exchange.status, exchange.session is None
        is_final = status != 202 and (stateless or not is_resumable)  # no reply can come on another stream
        if not (stateless or exchange.requests or exchange.scope == exchange.session):
            self._session_stream_closed(exchange, reason)
        for request_id in exchange.requests:
            key = (exchange.scope, request_id)
            if (waiting := self._waiting.get(key)) is None:
                continue
            refused = status is not None and status >= 400
            if reason == "unreadable" and not refused:
                self._end(waiting, Outcome.UNKNOWN, "the reply could not be decoded")
            elif refused or reason == "upstream" or (is_final and reason == "done"):
                cause = f"HTTP {status}" if refused else "the stream ended with no reply"
                self._end(waiting, Outcome.INFRASTRUCTURE, cause)
                if waiting.call:
                    self._sequels.note_failure(
                        waiting.call, self.trace.time, request_id, None, status, not refused
                    )
            elif stateless and reason == "client":
                self._cancel(waiting, timed_out=False)
            # In a session the reply may still come, on a resumed stream.
            if refused or is_final:
                del self._waiting[key]

    def _session_stream_closed(self, stream: Exchange, reason: str) -> None:
        """In HTTP+SSE every reply comes on the stream that opened the session, and it cannot be resumed."""
        for waiting in [self._waiting.pop(key) for key in list(self._waiting) if key[0] == stream.session]:
            if reason == "client":
                self._cancel(waiting, timed_out=False)
            else:
                self._end(waiting, Outcome.INFRASTRUCTURE, "the stream ended with no reply")

    def server_ended(self, cause: str | None) -> None:
        """The tee ended; `cause` is set if that was the server's doing."""
        for waiting in self._waiting.values():
            overtaken = waiting.time < self.last_answered and not (
                waiting.call and waiting.call.server_result
            )
            if cause:
                self._end(waiting, Outcome.INFRASTRUCTURE, cause)
            elif overtaken and waiting.method not in MAY_GO_UNANSWERED:
                self.note_fault("unanswered", waiting.offset)
        self._waiting.clear()

    def _request(self, method: str, request_id: object, params: Json, exchange: Exchange) -> None:
        waiting = Waiting(method, self.trace.time, self.offset)
        meta = table(params.get("_meta"))
        if not self.client_info:
            self._meet_client(params.get("clientInfo") or meta.get(META + "clientInfo"))
        if self.is_probe and method != "server/discover":
            self.is_probe = False
            self.protocol = optional_name(meta.get(META + "protocolVersion"))
        if kind := CALL_KINDS.get(method):
            waiting.call = self._call(kind, request_id, params, meta)
            if isinstance(token := meta.get("progressToken"), str | int):
                waiting.detail = (exchange.scope, token)
                self._by_progress_token[waiting.detail] = waiting.call
        elif method == "tools/list":
            waiting.detail = params.get("cursor")
        elif method == "initialize":
            self._sequels.handshakes += 1
        elif method.startswith("tasks/") and (call := self._tasks.get(params.get("taskId"))):
            waiting.call = call
            call.rounds += 1
        key = (exchange.scope, request_id)
        if (earlier := self._waiting.get(key)) and earlier.method != CANCELLED:
            self.note_fault("duplicate-id")
            self._end(earlier, Outcome.UNKNOWN, "its id was used again before the reply")
        self._waiting[key] = waiting
        if exchange.is_http:
            exchange.requests.append(request_id)

    def _meet_client(self, info: object) -> None:
        if isinstance(info, dict):
            self.client_info = info
            self.client = client_named(str(info.get("name")))

    def _call(self, kind: CallKind, request_id: object, params: Json, meta: Json) -> Call:
        trace = self.trace
        if kind == "resource":
            call = trace.measurer.call(kind, self.name, "read", {"uri": params.get("uri")}, trace.time)
        else:
            call = trace.measurer.call(
                kind, self.name, params.get("name"), params.get("arguments"), trace.time
            )
        call.conversation = self.conversation
        if meta:
            use_id, turn, conversation = self.client.wire_keys(meta)
            call.use_id, call.turn = optional_name(use_id), optional_name(turn)
            call.conversation = optional_name(conversation) or self.conversation
            if conversation:
                self.threads.add(plain_name(conversation))
        if ("requestState" in params or "inputResponses" in params) and (
            earlier := self._sequels.continued(call, params)
        ):
            call = earlier
            call.rounds += 1
        elif earlier := self._sequels.resent(call, request_id):
            call = earlier
            call.resends += 1
            call.server_result = call.model_result = None
        else:
            call.source, call.offset, call.item, call.on_wire = trace.source, self.offset, self.item, True
            trace.calls.append(call)
        trace.touch(call)
        return call

    def _reply(self, reply: Json, exchange: Exchange) -> None:
        if "error" not in reply and (exchange.status or 0) >= 400:
            return  # clients go by the status, and discard the result
        request_id = reply.get("id")
        if request_id is None and exchange.requests:
            request_id = exchange.requests[0]  # an error about the whole HTTP request
        waiting = self._waiting.pop((exchange.scope, request_id), None)
        if waiting is None and exchange.session:
            waiting = self._waiting.pop((exchange.session, request_id), None)
        if waiting is None and request_id is not None:
            self.note_fault("unknown-id")
            if isinstance(request_id, str) and request_id.isdecimal():  # the SDKs take "1" for 1
                waiting = self._waiting.pop((exchange.scope, int(request_id)), None)
        if waiting is None:
            return
        self.last_answered = max(self.last_answered, waiting.time)
        if self.first_answer is None and exchange.status not in SIGN_IN_STATUSES:
            self.first_answer = self.trace.time
        result = reply.get("result")
        if not self.server_info and isinstance(result, dict):
            self._meet_server(result.get("serverInfo") or table(result.get("_meta")).get(META + "serverInfo"))
        if waiting.call:
            try:
                self._answer(waiting, waiting.call, request_id, reply, exchange)
            except MALFORMED:
                self._end(waiting, Outcome.UNKNOWN, "the reply could not be read")
                raise
        elif result is None:
            return
        elif waiting.method == "tools/list":
            place = Location(self.trace.source, self.offset, self.item)
            if self.menu.add_page(waiting.detail, result, self.trace.time, place, self.size):
                self.note_fault("stuck-cursor")
        elif waiting.method in ("initialize", "server/discover"):
            self.protocol = optional_name(result.get("protocolVersion")) or self.protocol
            self.instructions = self.trace.measurer.counter.count(str(result.get("instructions") or ""))

    def _meet_server(self, info: object) -> None:
        if isinstance(info, dict) and info.get("name"):
            self.server_info = info
            self.name = self.name or plain_name(info["name"])

    def _answer(
        self, waiting: Waiting, call: Call, request_id: object, reply: Json, exchange: Exchange
    ) -> None:
        if waiting.detail:
            self._by_progress_token.pop(waiting.detail, None)
        self.trace.touch(call)
        result = reply.get("result")
        if waiting.method == CANCELLED:
            call.late = True
        elif waiting.method in CALL_KINDS and (cause := replies.own_error_cause(reply)):
            self._end(waiting, Outcome.INFRASTRUCTURE, plain_name(cause))
            self._sequels.note_failure(call, self.trace.time, request_id, None, exchange.status, False)
        elif waiting.method in CALL_KINDS:
            call.latency = (call.latency or 0.0) + self.trace.time - waiting.time
            result_type = result.get("resultType", "complete") if result else "complete"
            if result_type == "input_required":
                self._sequels.await_input(call, result or NOTHING)
            elif result and (result_type == "task" or ("task" in result and "content" not in result)):
                task = result.get("task") or result
                self._tasks[task["taskId"]] = call
                self._task_status(call, task, exchange)
            elif result_type == "complete":
                self._finish(call, reply, exchange)
                if result is None:
                    code = replies.error_code(reply)
                    self._sequels.note_failure(
                        call, self.trace.time, request_id, code, exchange.status, False
                    )
            else:
                self._end(waiting, Outcome.UNKNOWN, "the reply is of an unknown type")
        elif waiting.method == "tasks/result":
            self._task_payload(call, reply, exchange)
        elif result is not None:
            self._task_status(call, result, exchange)

    def _task_status(self, call: Call, task: Json, exchange: Exchange) -> None:
        if "result" in task or "error" in task:
            self._task_payload(call, task, exchange)
        elif call.server_result is None and task.get("status") in ("cancelled", "failed"):
            outcome = Outcome.CANCELLED if task["status"] == "cancelled" else Outcome.ERROR
            call.server_result = Result(
                self.trace.time, outcome, cause=f"its task was reported {task['status']}"
            )
        if call.server_result is None or call.server_result.offset < 0:
            call.latency = None  # the handle came quickly; the work did not
        self.trace.touch(call)

    def _task_payload(self, call: Call, reply: Json, exchange: Exchange) -> None:
        """Counted once, however often it is fetched."""
        if call.server_result is None or (
            call.server_result.offset < 0 and call.server_result.outcome != Outcome.CANCELLED
        ):
            call.latency = self.trace.time - call.started
            self._finish(call, reply, exchange)

    def _finish(self, call: Call, reply: Json, exchange: Exchange) -> None:
        trace = self.trace
        failed = reply.get("error") is not None
        flagged = failed or reply["result"].get("isError") is True
        shown = replies.shown_reply(call.kind, reply)
        sent = call.server_result = trace.measurer.result(call, shown, trace.time, flagged)
        sent.source, sent.offset, sent.item = trace.source, self.offset, self.item
        if failed:
            has_session = exchange.session is not None
            if replies.is_transport_error(reply) or is_transport_status(exchange.status, has_session):
                sent.outcome = Outcome.INFRASTRUCTURE
            return
        sent.structured = "structuredContent" in reply["result"]
        if self.client is not UNKNOWN and call.model_result is None:
            expected = replies.shown_reply(call.kind, reply, self.client, self.menu.known.get(call.tool))
            if expected.text != shown.text or len(expected.images) != len(shown.images):
                received = call.model_result = trace.measurer.result(call, expected, trace.time, flagged)
                received.source, received.offset, received.item = trace.source, self.offset, self.item
                received.estimated = True

    def _cancel(self, waiting: Waiting, timed_out: bool) -> None:
        if waiting.method in CALL_KINDS and timed_out:
            self._end(waiting, Outcome.INFRASTRUCTURE, "the client timed out")
        elif waiting.method in CALL_KINDS:
            self._end(waiting, Outcome.CANCELLED, "the client cancelled it")
        waiting.method = CANCELLED

    def _end(self, waiting: Waiting, outcome: Outcome, cause: str) -> None:
        """End a call that has no reply."""
        if waiting.call and waiting.call.server_result is None and waiting.method in CALL_KINDS:
            waiting.call.server_result = Result(self.trace.time, outcome, cause=cause)
            self.trace.touch(waiting.call)
        self._by_progress_token.pop(waiting.detail, None)
