"""Reprice sessions and arms under the setups in `whatif.setups`."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from mcpwatch.compare.accounting import accounting_for
from mcpwatch.compare.arms import session_of, store_for
from mcpwatch.compare.runs import Arm
from mcpwatch.errors import UserError
from mcpwatch.metrics.session import metrics_of
from mcpwatch.metrics.summarize import summarize
from mcpwatch.model import Session, ToolKey
from mcpwatch.sessions.payloads import Payloads
from mcpwatch.sessions.store import SessionStore
from mcpwatch.whatif.reprice import reprice
from mcpwatch.whatif.setups import RESULT_SETUPS, SETUPS


def what_if(store: SessionStore, session: Session, name: str, used: Collection[ToolKey] = ()) -> Session:
    """A repriced copy. Its payloads are still the recorded ones. `used` are more tools for used-tools to keep."""
    if name not in SETUPS:
        raise UserError(f"There is no what-if called {name}; choose from {', '.join(SETUPS)}.")
    with Payloads(session).kept_open() as payloads:
        return reprice(session, payloads, name, store.counter(session.model), used)


def with_what_ifs(store: SessionStore, arms: list[Arm], names: Sequence[str]) -> list[Arm]:
    """The arms, and after them the first one repriced under each named setup."""
    if not names:
        return arms
    store = store_for(arms[0].runs, store)
    baseline = Arm(arms[0].name, [run for run in arms[0].runs if run.complete or run.measured])
    sessions = []
    for run in baseline.runs:
        if (session := session_of(store, run)) is None:
            raise UserError(f"--what-if needs the files of {baseline.name}, and those of {run.id} are gone.")
        sessions.append(session)
    used = {(call.server, call.listed_tool) for session in sessions for call in session.calls}
    added = []
    for name in dict.fromkeys(names):
        if name not in RESULT_SETUPS and accounting_for([baseline]).menu is None:
            raise UserError(
                f"--what-if {name} needs the menu of every run of {baseline.name}, and some were not recorded. "
                f"Record with `mcpwatch wrap`, or try {' or '.join(RESULT_SETUPS)}."
            )
        title = f"what-if {name}" if any(arm.name == name for arm in arms) else name
        runs = []
        for run, session in zip(baseline.runs, sessions, strict=True):
            copy = what_if(store, session, name, used)
            copy.labels = replace(copy.labels, arm=title, task=run.task, run=run.run)
            summary = summarize(metrics_of(copy))
            requests = summary.model_requests if summary.bill else run.model_requests
            runs.append(replace(summary, state=run.state, model_requests=requests))
        added.append(Arm(title, runs))
    return [*arms, *added]
