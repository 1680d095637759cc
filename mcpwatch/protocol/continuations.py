"""Recognise a request that carries an earlier call on: a continuation, or an automatic resend."""

from typing import NamedTuple

from mcpwatch.model import Call
from mcpwatch.protocol.messages import InputRequired, RequestParams

RESENT_CODES = (-32020, -32022, -32042)  # header mismatch, unsupported version, URL elicitation
SIGN_IN_STATUSES = (401, 403)
AT_ONCE = 1.0  # seconds; no model answers this fast
AFTER_HANDSHAKE = 5.0
AFTER_SIGN_IN = 600.0
MAX_WAITING = 1000

_Key = tuple[str, str, int]


class _Question(NamedTuple):
    """A call that was answered with `input_required`."""

    call: Call
    state: object
    asked: frozenset[str]


class _Failure(NamedTuple):
    """A failed call that the client may send again by itself."""

    call: Call
    until: float
    request_id: object  # set when only the same id is a resend
    needs_handshake: int  # set when a resend follows a new `initialize`: how many there will have been


class Continuations:
    """The calls on one connection that a later request may carry on. docs/definitions.md has the rules."""

    def __init__(self) -> None:
        self.handshakes = 0
        self._questions: list[_Question] = []
        self._failures: dict[_Key, _Failure] = {}

    def await_input(self, call: Call, result: InputRequired) -> None:
        asked = frozenset(result.input_requests or ())
        self._questions.append(_Question(call, result.request_state, asked))
        del self._questions[:-MAX_WAITING]

    def continued(self, new: Call, params: RequestParams) -> Call | None:
        """The one call that this request answers. A tie is left unlinked."""
        state, answered = params.request_state, frozenset(params.input_responses or ())
        matches = [
            question
            for question in self._questions
            if (question.call.kind, question.call.tool, question.state) == (new.kind, new.tool, state)
            and (state is not None or question.asked == answered)
        ]
        if state is None or len(matches) > 1:
            matches = [match for match in matches if match.call.argument_digest == new.argument_digest]
        if len(matches) != 1:
            return None
        self._questions = [question for question in self._questions if question is not matches[0]]
        return matches[0].call

    def note_failure(
        self, call: Call, time: float, request_id: object, code: object, status: int | None, broken: bool
    ) -> None:
        if status in SIGN_IN_STATUSES:
            failure = _Failure(call, time + AFTER_SIGN_IN, request_id, 0)
        elif code in RESENT_CODES:
            failure = _Failure(call, time + (AFTER_SIGN_IN if code == -32042 else AFTER_HANDSHAKE), None, 0)
        elif status == 404:
            failure = _Failure(call, time + AFTER_HANDSHAKE, None, self.handshakes + 1)
        elif broken:
            failure = _Failure(call, time + AT_ONCE, None, 0)
        elif call.use_id:
            failure = _Failure(call, time + AFTER_SIGN_IN, None, 0)
        else:
            return
        self._failures[call.kind, call.tool, call.argument_digest] = failure

    def resent(self, new: Call, request_id: object) -> Call | None:
        """The failed call that the client is sending again by itself, if this is one."""
        failure = (
            self._failures.pop((new.kind, new.tool, new.argument_digest), None) if self._failures else None
        )
        if failure is None:
            return None
        if new.use_id:
            return failure.call if new.use_id == failure.call.use_id else None
        same_id = (
            failure.request_id in (None, request_id) or new.started - (failure.call.ended or 0) < AT_ONCE
        )
        in_time = new.started <= failure.until and self.handshakes >= failure.needs_handshake
        return failure.call if same_id and in_time else None
