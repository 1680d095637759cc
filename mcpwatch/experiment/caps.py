"""Stop an experiment before it spends too much."""

from collections.abc import Callable
from dataclasses import dataclass

from mcpwatch.errors import UserError
from mcpwatch.experiment.plan import Experiment
from mcpwatch.experiment.presets import preset_named
from mcpwatch.experiment.results import Record
from mcpwatch.text import money, number


@dataclass(frozen=True)
class Cap:
    """A limit on the spending of all attempts in the results folder, including those before a resume."""

    option: str
    limit: float
    spent_by: Callable[[Record], float | None]
    format: Callable[[float], str]

    def reason_to_stop(self, attempts: list[Record], running: int) -> str | None:
        """Why no further cell may start now. One whose spending is unknown counts as the costliest so far."""
        known = [amount for attempt in attempts if (amount := self.spent_by(attempt)) is not None]
        if not known:
            if running or any(attempt.state == "complete" and not attempt.failure for attempt in attempts):
                return f"The agent does not report what {self.option} limits, so the cap cannot be kept."
            return None
        unknown = len(attempts) - len(known) + running
        if sum(known) + (unknown + 1) * max(known) <= self.limit:
            return None
        return (
            f"Stopped at the cap: {self.format(sum(known))} of {self.format(self.limit)} is spent, and another cell "
            f"could go over. Raise {self.option} to go on."
        )


def caps_of(experiment: Experiment, dollars: float | None, tokens: int | None) -> list[Cap]:
    preset = next(iter(experiment.arms.values())).preset
    if dollars is not None and not preset_named(preset).reports_cost:
        raise UserError(f"{preset} reports no cost, so --max-cost cannot be kept. Use --max-tokens.")
    caps = []
    if dollars is not None:
        caps.append(Cap("--max-cost", dollars, lambda record: record.cost, money))
    if tokens is not None:
        caps.append(Cap("--max-tokens", tokens, lambda record: record.tokens, number))
    return caps
