"""The dialog that corrects a call's outcome or retry link."""

from typing import cast, get_args

from mcpwatch.errors import UserError
from mcpwatch.model import Call, Session
from mcpwatch.sessions.corrections import CorrectedOutcome, Correction, earlier_attempt, key_of
from mcpwatch.sessions.labels import save_correction
from mcpwatch.tui.base import BaseApp
from mcpwatch.tui.modals.form import FormScreen

OUTCOMES = get_args(CorrectedOutcome)
OUTCOME_WORDS = f"{', '.join(OUTCOMES[:-1])} or {OUTCOMES[-1]}"


def correction_dialog(app: BaseApp, session: Session, call: Call) -> FormScreen:
    def save(values: dict[str, str]) -> None:
        typed, earlier = values["outcome"].lower(), values["retry of"].lower().removeprefix("#")
        outcomes = [each for each in OUTCOMES if each.startswith(typed)] if typed else [None]
        if len(outcomes) != 1:
            raise UserError(f"The outcome is {OUTCOME_WORDS}.")
        if typed and call.result is None:
            raise UserError("This call has no result yet.")
        correction = Correction(key_of(call), cast(CorrectedOutcome | None, outcomes[0]))
        if earlier == "none":
            correction.retry_of = "none"
        elif earlier.isdecimal() and len(earlier) < 12:
            correction.retry_of = earlier_attempt(session, call, int(earlier))
        elif earlier:
            raise UserError("Beside retry of, give an earlier call's number, or none.")
        save_correction(session, app.store.folder, call, correction)

    link = str(call.retry.of) if call.retry else "none"
    now = f"a retry of #{link}" if call.retry else "not a retry"
    words = (
        f"Now: {call.outcome}, and {now}.\n\n"
        f"outcome: {OUTCOME_WORDS}\n"
        "  (infrastructure is an outage: a timeout, a rate limit or a dead server)\n"
        "retry of: an earlier call's number, or none\n"
        "Leave a field empty to let mcpwatch decide."
    )
    fields = {"outcome": call.corrected_outcome or "", "retry of": link if call.is_link_corrected else ""}
    return FormScreen(f"Correct #{call.n} {call.name}", words, fields, save)
