"""An arm's runs, and the ways to group them. A run is one session's summary."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from mcpwatch.metrics.summary import SessionSummary, ToolSummary


@dataclass(frozen=True)
class Arm:
    """A setup under comparison."""

    name: str
    runs: list[SessionSummary]

    @property
    def is_counterfactual(self) -> bool:
        return any(run.counterfactual for run in self.runs)

    @property
    def is_menu_only(self) -> bool:
        """Whether its runs only listed tools, as a probe does."""
        return not any(run.call_count or run.usage or run.verdict for run in self.runs)


def with_inferred_tasks(arms: Sequence[Arm]) -> list[Arm]:
    """Give runs with no task one for each project and first prompt, so that unrelated work is not pooled.

    A fact that one arm lacks altogether, as an old snapshot does, tells nothing apart.
    """
    real = [arm for arm in arms if not (arm.is_counterfactual or arm.is_menu_only)]
    unlabelled = [
        runs for arm in real if (runs := [run for run in arm.runs if run.complete and not run.task])
    ]
    by_project = all(any(run.project for run in runs) for runs in unlabelled)
    by_prompt = all(any(run.prompt_digest for run in runs) for runs in unlabelled)

    def work(run: SessionSummary) -> tuple[str, str]:
        return (by_project and run.project) or "", (by_prompt and run.prompt_digest) or ""

    if len(real) < 2 or len({work(run) for runs in unlabelled for run in runs}) < 2:
        return list(arms)

    def with_task(run: SessionSummary) -> SessionSummary:
        project, digest = work(run)  # reports are shared, so the name does not quote the prompt
        name = ", ".join(filter(None, (project, digest and f"prompt {digest[:8]}")))
        return run if run.task or not name else replace(run, task=name)

    return [Arm(arm.name, [*map(with_task, arm.runs)]) for arm in arms]


def by_task(runs: list[SessionSummary]) -> dict[str, list[SessionSummary]]:
    """Runs with no task are all one task, named ""."""
    tasks: dict[str, list[SessionSummary]] = {}
    for run in runs:
        tasks.setdefault(run.task or "", []).append(run)
    return tasks


def tool_names(runs: list[SessionSummary]) -> dict[tuple[str, str], str]:
    """A name for each (server, tool). A tool whose server goes by several names is known by its own alone."""
    servers: dict[str, set[str]] = {}
    shared: set[str] = set()
    for run in runs:
        seen: set[str] = set()
        for row in run.tools:
            servers.setdefault(row.tool, set()).add(row.server)
            (shared if row.tool in seen else seen).add(row.tool)
    return {
        (server, tool): f"{server}.{tool}" if server and (len(known) == 1 or tool in shared) else tool
        for tool, known in servers.items()
        for server in known
    }


def listed_tools(
    runs: list[SessionSummary], names: dict[tuple[str, str], str]
) -> dict[str, ToolSummary] | None:
    """The tools on these runs' menus, each as it was last listed. None unless every menu was seen whole."""
    if not runs or not all(run.menu.complete and not run.absent_servers for run in runs):
        return None
    return {
        names[tool.server, tool.tool]: tool
        for run in sorted(runs, key=lambda run: run.started or 0.0)
        for tool in run.tools
        if tool.definition_tokens is not None
    }
