"""The user's corrections of outcomes and retry links, laid over a session."""

from itertools import chain
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from mcpwatch.errors import UserError
from mcpwatch.model import Call, Outcome, Retry, Session
from mcpwatch.retries.links import REACH, find_link, link_to

CorrectedOutcome = Literal["ok", "error", "infrastructure", "oversize", "cancelled"]


class CallKey(Struct, frozen=True):
    """Finds a call again, although a late transcript can renumber it."""

    id: str
    n: int = 0  # where to look first


class Correction(Struct, omit_defaults=True):
    """What the user says of one call. None leaves the decision to mcpwatch."""

    call: CallKey
    outcome: CorrectedOutcome | None = None
    retry_of: CallKey | Literal["none"] | None = None


def _ids(call: Call) -> tuple[str, ...]:
    """Its place in a recording, and the client's id for it, as far as it has them."""
    place = (f"{call.started:.6f}/{call.offset}/{call.item}",) if call.on_wire else ()
    return (*place, call.use_id) if call.use_id else place


def key_of(call: Call) -> CallKey:
    return CallKey(_ids(call)[0], call.n)


def is_about(key: CallKey, call: Call) -> bool:
    return key.id in _ids(call)


def _find(calls: list[Call], key: CallKey) -> Call | None:
    return next((call for call in chain(calls[key.n : key.n + 1], calls) if is_about(key, call)), None)


def earlier_attempt(session: Session, call: Call, n: int) -> CallKey:
    """The key of call `n`, if this call can be a retry of it."""
    if not 0 <= n < call.n:
        raise UserError(f"A retry follows what it retries, so give a number below {call.n}.")
    for each in (call, session.calls[n]):
        if not each.is_attempt:
            raise UserError(f"#{each.n} is a look-up or was never sent, so it is not an attempt.")
    return key_of(session.calls[n])


def corrected(session: Session, corrections: list[Correction]) -> Session:
    """A copy with these applied. Those for another session's calls are passed over."""
    calls = list(session.calls)
    by_number = {call.n: each for each in corrections if (call := _find(calls, each.call))}
    for n, correction in sorted(by_number.items()):
        if correction.outcome and calls[n].result:
            _set_outcome(calls, n, Outcome(correction.outcome))
    for n, correction in by_number.items():
        if correction.retry_of == "none":
            calls[n] = replace(calls[n], retry=None, is_link_corrected=True)
        elif correction.retry_of and (earlier := _find(calls[:n], correction.retry_of)):
            is_repeat = earlier.argument_digest == calls[n].argument_digest
            link = Retry(
                earlier.n, is_repeat and earlier.outcome is Outcome.INFRASTRUCTURE, "you marked it so"
            )
            calls[n] = replace(calls[n], retry=link, is_link_corrected=True)
    retried_at = {call.retry.of: call.started for call in reversed(calls) if call.retry}
    for call in calls:
        if call.retried_at != retried_at.get(call.n):
            calls[call.n] = replace(call, retried_at=retried_at.get(call.n))
    return replace(session, calls=calls)


def _set_outcome(calls: list[Call], n: int, outcome: Outcome) -> None:
    """Links that rested on the old outcome follow it. A cached session has no arguments, so only plain rules can."""
    was, earlier = calls[n].outcome, replace(calls[n], corrected_outcome=outcome)
    calls[n] = earlier
    if outcome is was:
        return
    attempts = [earlier]
    for call in calls[n + 1 :]:
        if len(attempts) > REACH or not earlier.is_attempt:
            return
        if not call.is_attempt:
            continue
        attempts.append(call)
        is_linked = call.retry is not None and call.retry.of == n
        is_repeat = (call.name, call.argument_digest) == (earlier.name, earlier.argument_digest)
        if is_linked and outcome is Outcome.OK:
            calls[call.n] = replace(call, retry=None)
        elif is_repeat and (is_linked or call.retry is None):
            link = find_link(attempts, repeats_are_normal=False, weights={})
            attempts[-1] = calls[call.n] = replace(call, retry=link if link and link.of == n else None)
        elif is_linked and call.retry:
            calls[call.n] = replace(call, retry=link_to(earlier, call.retry.changed))
