"""An arm's runs, and the ways to group them. A run is one session's summary."""

from dataclasses import dataclass

from mcpwatch.metrics.summary import SessionSummary


@dataclass(frozen=True)
class Arm:
    """A setup under comparison."""

    name: str
    runs: list[SessionSummary]

    @property
    def is_counterfactual(self) -> bool:
        return any(run.counterfactual for run in self.runs)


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
