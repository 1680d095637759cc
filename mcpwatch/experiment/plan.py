"""An experiment: every task, in every arm, several times."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from mcpwatch.clients.own_agent.profile import ResultForm
from mcpwatch.experiment.endpoint import Endpoint
from mcpwatch.experiment.targets import Target
from mcpwatch.wrap.servers import Local

Command = str | list[str]  # a string is for the shell


@dataclass(frozen=True)
class BuiltIn:
    """The options of the built-in agent."""

    endpoint: Endpoint
    max_turns: int
    system: str | None


@dataclass(frozen=True)
class Agent:
    """An agent as one arm runs it. Texts still hold their placeholders and variables."""

    preset: str | None
    command: list[str]  # with a preset, only the program
    model: str | None
    env: dict[str, str] = field(default_factory=dict)
    args: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    servers: dict[str, Target] = field(default_factory=dict)
    keep: list[str] = field(default_factory=list)  # paths in the user's home that the agent may use
    built_in: BuiltIn | None = None
    reads: ResultForm | None = None
    setup: Command | None = None
    teardown: Command | None = None
    started: dict[str, Local] = field(default_factory=dict)  # HTTP servers that each cell starts, by name
    sources: list[str] = field(default_factory=list)  # further files whose change makes the arm run again


@dataclass(frozen=True)
class Expected:
    """What a run of a task must do to pass, apart from what its scorer asks."""

    answer: list[str] = field(default_factory=list)
    answer_pattern: str | None = None
    must_call: list[str] = field(default_factory=list)
    must_not_call: list[str] = field(default_factory=list)
    max_calls: int | None = None


@dataclass(frozen=True)
class Task:
    """A prompt, the workspace that it starts in, and how its result is scored."""

    name: str
    prompt: str
    fixture: Path | None  # a folder to copy; with `commit`, a git repository
    commit: str | None
    scorer: Command | None
    timeout: float
    expected: Expected | None = None


class Cell(NamedTuple):
    """One run of one task in one arm."""

    arm: str
    task: str
    run: int

    def __str__(self) -> str:
        return f"{self.arm} · {self.task} · run {self.run}"


@dataclass(frozen=True)
class Experiment:
    """An experiment file, checked."""

    path: Path
    description: str | None
    runs: int
    arms: dict[str, Agent]
    tasks: dict[str, Task]

    @property
    def varies_model(self) -> bool:
        return len({agent.model for agent in self.arms.values()}) > 1

    @property
    def cells(self) -> list[Cell]:
        """In running order. The order of the arms rotates, so that drift over time favours none."""
        arms = list(self.arms)
        return [
            Cell(arms[(run + number + place) % len(arms)], task, run + 1)
            for run in range(self.runs)
            for number, task in enumerate(self.tasks)
            for place in range(len(arms))
        ]


def merged(base: dict[str, Any], extra: dict[str, Any]) -> dict[str, Any]:
    """Tables are merged key by key; otherwise `extra` wins."""
    result = dict(base)
    for key, value in extra.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_tables else value
    return result
