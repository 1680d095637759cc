"""What a result says became of its call. Only a bounded part of the text is ever read."""

import re
from typing import Any

import msgspec

from mcpwatch.analysis import wording
from mcpwatch.analysis.calls import Outcome, Result

# Result.marks
EMPTY = 1  # it succeeded and holds nothing
ABSENT = 2  # it failed because the thing asked for is not there
UNFINISHED = 4  # it says that the work is still going on
BRIEF = 8  # it succeeded in a line or two

_EXCERPT_LENGTH = 300
_OPENING_LENGTH = 160
_BRIEF_LENGTH = 200
_MESSAGE_LENGTH = 2000  # anything longer is content, unless it is a stack trace
_PATTERN_REACH = 4000  # how far the user's failure pattern looks

_FAILED_STATES = frozenset({"error", "failed", "fail", "failure"})
_RECORD_FIELDS = frozenset({"id", "uuid", "number", "level", "created_at", "createdAt", "conclusion"})
_PAYLOAD_FIELDS = frozenset({"data", "result", "results", "items", "rows", "hits", "matches", "records"})
_COUNT_FIELDS = frozenset({"count", "total", "total_count", "totalCount", "total_results", "totalResults"})
_FAILED_ENVELOPE = re.compile(
    r'\{\s*"(?:error"\s*:\s*(?:"[^"]|\{\s*")|(?:success|ok)"\s*:\s*false|status"\s*:\s*"error")'
)
_decode = msgspec.json.Decoder().decode


def judge(
    text: str,
    time: float,
    *,
    flagged: bool,
    has_images: bool = False,
    withheld: bool = False,
    failure: re.Pattern[str] | None = None,
) -> Result:
    """`flagged` is isError or a JSON-RPC error; `failure` is the user's pattern for this tool."""
    head = text[:_MESSAGE_LENGTH].strip()
    opening = head[:_OPENING_LENGTH].lower()
    if withheld or wording.WITHHELD.match(opening):
        return Result(time, Outcome.OVERSIZE)
    if flagged or (failure and failure.search(text, 0, _PATTERN_REACH)):
        return _failed(head, time)
    if has_images:
        return Result(time, Outcome.OK)
    whole = len(text) <= _MESSAGE_LENGTH
    value = _parsed(head) if whole and opening.startswith(("{", "[")) else None
    if value is not None:
        failed, empty = _reports_failure(value), _holds_nothing(value)
    elif opening.startswith("{"):
        failed, empty = bool(_FAILED_ENVELOPE.match(opening)), False
    else:
        failed = _reads_as_failure(head, opening, whole)
        empty = len(text) <= _EXCERPT_LENGTH and _says_nothing(head)
    if failed:
        return _failed(head, time)
    return Result(time, Outcome.OK, (EMPTY if empty else 0) | (BRIEF if len(text) <= _BRIEF_LENGTH else 0))


def _failed(head: str, time: float) -> Result:
    message = head[: 2 * _EXCERPT_LENGTH].lower()
    outcome, marks = Outcome.ERROR, 0
    # A complaint about the arguments may quote anything, such as an argument called "timeout".
    if not wording.BAD_ARGUMENTS.search(message):
        if wording.OUTAGE.search(message):
            outcome = Outcome.INFRASTRUCTURE
        elif wording.UNFINISHED.search(message):
            marks = UNFINISHED
        elif wording.ABSENT.search(message):
            marks = ABSENT
    return Result(time, outcome, marks, excerpt=head[:_EXCERPT_LENGTH])


def _parsed(text: str) -> Any:
    try:
        return _decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def _reads_as_failure(head: str, opening: str, whole: bool) -> bool:
    if wording.FAILURE.match(opening):
        rest = head.partition("\n")[2].lower()
        if wording.DOCUMENT.search(rest):
            return False
        return whole or not rest or bool(wording.STACK_TRACE.search("\n" + rest))
    return len(head) <= _OPENING_LENGTH and "\n" not in head and bool(wording.ABSENT_THING.fullmatch(opening))


def _reports_failure(value: Any) -> bool:
    """Whether this JSON is an envelope round a failure, as opposed to a record of something that failed."""
    if not isinstance(value, dict):
        return False
    if value.get("success") is False or value.get("ok") is False or value.get("isError") is True:
        return True
    if value.get("success") is True or not _RECORD_FIELDS.isdisjoint(value):
        return False
    status = value.get("status")
    if isinstance(status, str) and status.lower() in _FAILED_STATES:
        return True
    error = value.get("error") or value.get("errors") or value.get("error_message")
    return isinstance(error, str | dict | list) and not any(map(value.get, _PAYLOAD_FIELDS))


def _holds_nothing(value: Any) -> bool:
    if not isinstance(value, dict):
        return not value
    if not _RECORD_FIELDS.isdisjoint(value):
        return False
    empty = not value
    for name, field in value.items():
        if isinstance(field, list):
            if field:
                return False
            empty = empty or name in _PAYLOAD_FIELDS or len(value) <= 2
        elif name in _COUNT_FIELDS:
            empty = empty or field == 0
        elif name in _PAYLOAD_FIELDS:
            empty = empty or _holds_nothing(field)
    return empty


def _says_nothing(text: str) -> bool:
    """Whether a short text is blank or says so, perhaps after a heading or inside a code fence."""
    text = text.lower()
    if "\n" in text:
        if wording.NOTHING.match(text):
            return True
        text = text.removesuffix("```").rstrip().rpartition("\n")[2]
    text = text.strip("\"'()*")
    return text in ("", "[]", "{}") or bool(wording.NOTHING.match(text))
