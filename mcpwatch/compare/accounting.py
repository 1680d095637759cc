"""Choose one way to count every run of a comparison."""

from dataclasses import dataclass
from typing import Literal

from mcpwatch.compare.runs import Arm
from mcpwatch.metrics.summary import SessionSummary

MenuBasis = Literal["in context", "offered"]  # as JSON has them
MENU_WORDS: dict[MenuBasis, str] = {"in context": "in context", "offered": "as listed"}


@dataclass(frozen=True)
class Accounting:
    """Which tokens a comparison counts."""

    provider: bool  # the headline is provider usage; otherwise MCP tokens
    menu: MenuBasis | None  # the size that every run has; with neither, MCP tokens are calls only

    @property
    def mcp_unit(self) -> str:
        return "MCP tokens" if self.menu else "MCP call tokens"

    @property
    def unit(self) -> str:
        return "tokens" if self.provider else self.mcp_unit

    def menu_tokens(self, run: SessionSummary) -> int | None:
        if self.menu is None:
            return None
        return menu_in_context(run) if self.menu == "in context" else menu_offered(run)

    def mcp_tokens(self, run: SessionSummary) -> int | None:
        return (self.menu_tokens(run) or 0) + run.call_tokens if run.measured else None

    def tokens(self, run: SessionSummary) -> int | None:
        if not self.provider:
            return self.mcp_tokens(run)
        return 0 if run.failed_at_once else run.provider_tokens


def menu_offered(run: SessionSummary) -> int | None:
    """The definitions and the servers' instructions, so that moving text between them saves nothing."""
    return None if run.menu.tokens is None else run.menu.tokens + (run.menu.instruction_tokens or 0)


def menu_in_context(run: SessionSummary) -> int | None:
    """A transcript shows whatever instructions the model was given. Without one, all are taken to be."""
    if run.menu.in_context is None or run.model_requests is not None:
        return run.menu.in_context
    return run.menu.in_context + (run.menu.instruction_tokens or 0)


def accounting_for(arms: list[Arm]) -> Accounting:
    """An arm that was rerun has no usage, but does not keep two real arms from being compared in theirs."""
    real = [arm for arm in arms if not arm.is_counterfactual]
    runs = [run for arm in (real if len(real) > 1 else arms) for run in arm.runs if not run.failed_at_once]
    return Accounting(
        provider=bool(runs) and all(run.provider_tokens for run in runs),
        menu=_menu_basis(
            [run for arm in arms for run in arm.runs if run.measured and not run.failed_at_once]
        ),
    )


def _menu_basis(runs: list[SessionSummary]) -> MenuBasis | None:
    if all(run.menu.in_context is not None for run in runs):
        return "in context"
    return "offered" if all(run.menu.tokens is not None for run in runs) else None
