"""Turn the usage that an agent reports, and the calls that its tees recorded, into a transcript."""

import dataclasses
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mcpwatch.clients.own_agent import rows
from mcpwatch.clients.own_agent.profile import RESULT_FORMS, ResultForm, show_form
from mcpwatch.errors import BadRecord, UserError
from mcpwatch.experiment.replies import Reply, reply_of
from mcpwatch.files import read_json_lines
from mcpwatch.jsontext import Json, as_object
from mcpwatch.model import Call, Session
from mcpwatch.sessions.payloads import Payloads

USAGE_VARIABLE = "MCPWATCH_USAGE"  # in a cell, the path of the usage file
TICK = 1e-5  # seconds between rows whose order is known, but not their time
NO_USAGE = "it has no input_tokens and output_tokens (or prompt_tokens and completion_tokens)"


@dataclasses.dataclass
class Reported:
    """What an agent says of itself."""

    replies: list[Reply] = dataclasses.field(default_factory=list)
    reads: ResultForm | None = None


def read_usage_file(path: Path, may_be_torn: bool = False) -> Reported:
    """One JSON object a line. An agent that was killed may have left half of the last one."""
    reported = Reported()
    for line, row in read_json_lines(path, may_be_torn) if path.exists() else ():
        try:
            _add_line(reported, row)
        except BadRecord as error:
            raise UserError(f"{path.name}, line {line}: {error}.") from error
    return reported


def _add_line(reported: Reported, row: Json) -> None:
    row = {key.strip().lower(): value for key, value in row.items()}
    if (reads := row.pop("reads", None)) is not None:
        reported.reads = result_form(reads)
    reply = reply_of(row)
    if reads and not reply.usage and "usage" not in row:
        return
    if not _accounts_for_usage(reply):
        raise BadRecord(NO_USAGE)
    reported.replies.append(reply)


def _accounts_for_usage(reply: Reply) -> bool:
    """Whether it has its usage, or says that the provider gave none."""
    given = reply.body.get("usage", reply.body)
    return bool(reply.usage or given is None or as_object(given).get("unmeasured_requests"))


def result_form(written: object) -> ResultForm:
    for form in RESULT_FORMS:
        if str(written).strip().lower() == form:
            return form
    raise BadRecord(f"reads must be one of {', '.join(RESULT_FORMS)}")


def replies_in(source: object) -> list[Reply]:
    """The replies in a pydantic-ai or openai-agents result, or the one that this response or usage is."""
    if hasattr(source, "new_messages"):
        messages = [message for message in source.new_messages() if message.kind == "response"]
    else:
        messages = getattr(source, "raw_responses", [source])
    try:
        replies = [reply_of(as_object(_plain(message))) for message in messages]
    except BadRecord as error:
        raise UserError(f"The usage cannot be read: {error}.") from error
    if not all(map(_accounts_for_usage, replies)):
        raise UserError(f"The usage cannot be read: {NO_USAGE}.")
    return replies


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if dataclasses.is_dataclass(value):
        return {each.name: _plain(getattr(value, each.name)) for each in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    return [_plain(each) for each in value] if isinstance(value, list | tuple) else value


def usage_line(reply: Reply) -> Json:
    """The reply as a line of a usage file."""
    usage = reply.usage and {
        "input_tokens": reply.usage.context,
        "cache_read_tokens": reply.usage.cache_read,
        "cache_write_tokens": reply.usage.cache_write,
        "output_tokens": reply.usage.output,
    }
    line = {"usage": usage, "model": reply.model, "cost": reply.cost, "time": reply.time, "text": reply.text}
    return line if reply.calls is None else line | {"tool_calls": [call.name for call in reply.calls]}


def write_conversation(
    transcript: rows.TranscriptWriter, reported: Reported, session: Session | None, started: float
) -> None:
    """`session` is what the tees recorded. Results are written only if the agent has said which form it reads."""
    time = started
    for number, (reply, calls) in enumerate(_turns(reported.replies, session.calls if session else []), 1):
        turn = f"{transcript.id}-{number}"
        time = max(time + TICK, calls[0].started - TICK if calls else (reply and reply.time) or 0.0)
        if reply:
            request = rows.RequestRow(turn, reply.model, reply.usage, reply.cost, reply.text)
            transcript.write(request, time)
        if session:
            timed = _call_rows(session, calls, turn, reported.reads)
            for at, row in sorted(timed, key=lambda pair: pair[0]):
                transcript.write(row, at)
        time = max([time, *(call.ended or call.started for call in calls)])


def _call_rows(
    session: Session, calls: list[Call], turn: str, reads: ResultForm | None
) -> Iterator[tuple[float, rows.Row]]:
    payloads = Payloads(session)
    for call in calls:
        id = f"{turn}.{call.n}"
        yield call.started, rows.CallRow(id, turn, call.server, call.listed_tool, payloads.arguments(call))
        if reads and (result := as_object(as_object(payloads.reply(call)).get("result"))):
            with suppress(RecursionError):  # then it is counted as the server sent it
                shown = show_form(result, reads)
                row = rows.ResultRow(id, shown.text, shown.images, bool(result.get("isError")))
                yield call.ended or call.started, row


def _turns(replies: list[Reply], calls: list[Call]) -> list[tuple[Reply | None, list[Call]]]:
    """Each reply with the calls that it asked for. Calls that none accounts for come with no reply."""
    turns: list[tuple[Reply | None, list[Call]]] = []
    waiting = list(calls)
    if any(reply.calls for reply in replies):
        for reply in replies:
            names = [call.name for call in reply.calls or []]
            turns.append((reply, _take_named(waiting, names)))
    elif replies and len(times := [reply.time for reply in replies if reply.time]) == len(replies):
        turns = [(reply, []) for reply in replies]
        for call in calls:
            turns[max(0, bisect_right(times, call.started) - 1)][1].append(call)
        waiting = []
    else:
        # Every reply but the last asked for something, and calls that overlap were asked for together.
        groups = _overlapping(calls)
        turns = [(reply, groups.pop(0) if groups else []) for reply in replies[:-1]]
        return [*turns, *((None, group) for group in groups), *((reply, []) for reply in replies[-1:])]
    return turns + [(None, group) for group in _overlapping(waiting)]


def _take_named(waiting: list[Call], names: list[str]) -> list[Call]:
    """Frameworks put a server's name before a tool's, and also list the agent's own tools, which no tee sees."""
    names, taken = [re.sub(r"[\W_]", "", name) for name in names], []
    while waiting:
        tool = re.sub(r"[\W_]", "", waiting[0].listed_tool)
        name = next((name for name in names if not name or name.endswith(tool)), None)
        if name is None:
            break
        names.remove(name)
        taken.append(waiting.pop(0))
    return taken


def _overlapping(calls: list[Call]) -> list[list[Call]]:
    groups: list[list[Call]] = []
    for call in calls:
        if groups and any(call.started < (earlier.ended or 0) for earlier in groups[-1]):
            groups[-1].append(call)
        else:
            groups.append([call])
    return groups
