"""What a result says became of its call. Only a bounded part of the text is ever read."""

import re
from typing import Any

import msgspec

from mcpwatch.model import Basis, Outcome, Result
from mcpwatch.retries import wording

# Result.marks
EMPTY = 1  # it succeeded and holds nothing
BLANK = 2  # empty, without even saying that it looked for something
BRIEF = 4  # it answered in a line or two
DONE = 8  # it confirmed an action in a line or two
ABSENT = 16  # it failed because the thing asked for is not there
REJECTED = 32  # it failed because of the form of its arguments

_OPENING_LENGTH = 160
_BRIEF_LENGTH = 200
_NOTICE_LENGTH = 600
_MESSAGE_LENGTH = 2000  # anything longer is content, unless diagnostics make it so
_ENVELOPE_LENGTH = 20_000  # JSON that mentions an error early is parsed up to this length
_PATTERN_REACH = 4000  # how far the user's failure pattern looks

_BLANKS = frozenset({"", "{}", "null", "none", "undefined"})
_FAILED_STATES = frozenset({"error", "failed", "fail", "failure"})
_RECORD_FIELDS = frozenset(
    {"id", "uuid", "number", "level", "created_at", "createdAt", "conclusion", "timestamp"}
)
_PAYLOAD_FIELDS = frozenset({"data", "result", "results", "items", "rows", "hits", "matches", "records"})
_COUNT_FIELDS = frozenset({"count", "total", "total_count", "totalCount", "total_results", "totalResults"})
_ERROR_FIELDS = ("error", "errors", "Error", "error_message", "errorMessage", "errorMessages")
_MESSAGE_FIELDS = ("message", "detail")
_STATUS_FIELDS = ("status", "code", "statusCode", "status_code")
_VERDICT_FIELDS = frozenset({"success", "ok", "isError", *_ERROR_FIELDS, *_MESSAGE_FIELDS, *_STATUS_FIELDS})
_RESULT_FIELD = re.compile(r"(?:\w+_)?(?:result|response)")
_HTTP_FAILURE = re.compile(r"[45]\d\d")
# For an object that is too long to parse, or is printed the way Python does.
_FAILED_ENVELOPE = re.compile(
    r"""\{(?:[^{}]*(?:result|response)":\s*\{)?\s*["'](?:error["']\s*:\s*(?:["'][^"']|\{\s*["'])|(?:success|ok)["']\s*:\s*false"""
    r"""|status["']\s*:\s*["']error["'])"""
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
    if withheld or wording.WITHHELD.match(head):
        return Result(time, Outcome.OVERSIZE, basis=Basis.CLIENT)
    if flagged or (failure and failure.search(text, 0, _PATTERN_REACH)):
        return _failed(head, time, Basis.FLAG if flagged else Basis.PATTERN)
    whole = len(text) <= _MESSAGE_LENGTH
    if not whole and len(text) <= _ENVELOPE_LENGTH and head.startswith(("{", "[")) and '"error"' in head:
        head, whole = text.strip(), True
    marks = 0 if has_images else _read(head, whole)
    return _failed(head, time, Basis.WORDING) if marks is None else Result(time, Outcome.OK, marks)


def _read(head: str, whole: bool) -> int | None:
    """The marks of a result without an error flag, or None if it reports a failure all the same."""
    if preamble := wording.PREAMBLE.match(head):
        head = head[preamble.end() :].removesuffix("```").rstrip()
    value = _parsed(head) if whole and head.startswith(("{", "[", '"')) else None
    if isinstance(value, dict) and not _reports_failure(value):
        value = _unwrapped(value)
    if isinstance(value, str):
        return _read(value.strip(), whole)
    if value:
        if _reports_failure(value) or _whole_batch_failed(value):
            return None
        return EMPTY if _holds_nothing(value) else BRIEF if len(head) <= _BRIEF_LENGTH else 0
    if _reads_as_failure(head, whole):
        return None
    return _notice_marks(head.lower()) if whole and len(head) <= _NOTICE_LENGTH else 0


def _unwrapped(envelope: dict[str, Any]) -> Any:
    """The tool's own answer, where an SDK wraps it as {"result": ...} or a gateway adds names round it."""
    if len(envelope) > 4 or not _RECORD_FIELDS.isdisjoint(envelope):
        return envelope
    content = envelope.get("content")
    if isinstance(content, list) and len(content) == 1 and isinstance(content[0], dict):  # a whole MCP result
        return content[0].get("text") or envelope
    inner = next((value for name, value in envelope.items() if _RESULT_FIELD.fullmatch(name)), None)
    return inner if isinstance(inner, dict) or (isinstance(inner, str) and len(envelope) == 1) else envelope


def _failed(head: str, time: float, basis: Basis) -> Result:
    message = head[:_NOTICE_LENGTH].lower()
    outcome, marks = Outcome.ERROR, 0
    # First, because it may quote anything, such as an argument called "timeout".
    if wording.BAD_ARGUMENTS.search(message):
        marks = REJECTED
    elif wording.OUTAGE.search(message) and not wording.MISSED_ELEMENT.search(message):
        outcome = Outcome.INFRASTRUCTURE
    elif wording.ABSENT.search(message):
        marks = ABSENT
    elif wording.BAD_VALUE.search(message):
        marks = REJECTED
    return Result(time, outcome, marks, basis=basis)


def _parsed(text: str) -> Any:
    try:
        return _decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def _reads_as_failure(head: str, whole: bool) -> bool:
    opening = head[:_OPENING_LENGTH].lower()
    if opening.startswith("{"):
        return bool(_FAILED_ENVELOPE.match(opening))
    if whole and wording.FAILED_ENDING.fullmatch(head.rpartition("\n")[2].lower()):
        return not head.endswith("</error>") or head.count("\n") < 2  # after a page, it only notes a cut
    if wording.FAILURE.match(opening) and not wording.TALLY.match(opening):
        rest = head[:_MESSAGE_LENGTH].partition("\n")[2].lower()
        if wording.DOCUMENT.search(rest):
            return False
        return whole or not rest or bool(wording.DIAGNOSTICS.search("\n" + rest))
    return len(head) <= _OPENING_LENGTH and bool(wording.ABSENT_THING.fullmatch(opening))


def _reports_failure(value: Any) -> bool:
    """Whether this JSON is an envelope round a failure, as opposed to a record of something that failed."""
    if not isinstance(value, dict) or _VERDICT_FIELDS.isdisjoint(value):
        return False
    if value.get("success") is False or value.get("ok") is False or value.get("isError") is True:
        return True
    if value.get("success") is True or not _RECORD_FIELDS.isdisjoint(value):
        return False
    status = value.get("status")
    if isinstance(status, str) and status.lower() in _FAILED_STATES:
        return True
    if any(map(value.get, _PAYLOAD_FIELDS)):
        return False
    error = next(filter(None, map(value.get, _ERROR_FIELDS)), None)
    if error is True or (error and isinstance(error, str | dict | list)):
        return True
    message = next(filter(None, map(value.get, _MESSAGE_FIELDS)), None)
    if not isinstance(message, str):
        return False
    if any(_HTTP_FAILURE.fullmatch(str(value.get(name))) for name in _STATUS_FIELDS):
        return True
    return _VERDICT_FIELDS.issuperset(filter(value.get, value)) and _reads_as_failure(message, whole=True)


def _whole_batch_failed(value: Any) -> bool:
    """Whether every item failed, in a list of outcomes or a table of them by name."""
    if isinstance(value, dict):
        value = value["results"] if "results" in value else list(value.values())
    return isinstance(value, list) and bool(value) and all(map(_item_failed, value))


def _item_failed(item: Any) -> bool:
    if not isinstance(item, dict) or not _RECORD_FIELDS.isdisjoint(item):
        return False
    # A status of "failed" is how a listing of tests or jobs reports on them.
    verdict = item.get("status") or item.get("result")
    return verdict == "error" or (not verdict and _reports_failure(item))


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


def _notice_marks(text: str) -> int:
    """The marks of a short text, whose answer may follow a heading or stand in a code fence."""
    answer = text.removesuffix("```").rstrip().rpartition("\n")[2].strip("\"'()*")
    if text in _BLANKS or answer == "undefined":
        return EMPTY | BLANK
    if wording.NOTHING.match(text):
        return EMPTY
    if len(text) > _BRIEF_LENGTH:
        return 0
    if answer in ("", "[]", "{}") or (answer != text and wording.NOTHING.match(answer)):
        return EMPTY
    return DONE if wording.DONE.search(text) else BRIEF
