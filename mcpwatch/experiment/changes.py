"""Tell whether a kept cell still stands for the experiment as it is now."""

import json
from collections.abc import Callable
from dataclasses import asdict
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from mcpwatch.experiment.placeholders import command_of, filled, fixed_values
from mcpwatch.experiment.plan import Cell, Command, Experiment
from mcpwatch.experiment.results import Record
from mcpwatch.experiment.sources import digest_of, files_behind, files_in
from mcpwatch.wrap.servers import Local

# A key of a later release enters a digest only when it is set, so that old results can be resumed.
LATER_KEYS = ("built_in", "reads", "setup", "teardown", "started")


class Digests(NamedTuple):
    """Of all that could change a cell's figures. Moving the experiment's folder changes none."""

    definition: str  # the agent, the arm and the task, as the file has them
    sources: str  # the files behind the arm's commands
    scoring: str  # the task's expectations, its scorer and the files behind that


def definition_of(
    experiment: Experiment, cell: Cell, fixture_version: str | None, with_scorer: bool = False
) -> str:
    """0.1.0 stored it with the scorer."""
    agent, task = asdict(experiment.arms[cell.arm]), experiment.tasks[cell.task]
    agent = {
        key: value for key, value in agent.items() if key != "sources" and (value or key not in LATER_KEYS)
    }
    if "built_in" in agent:
        agent["built_in"]["endpoint"] |= {"api_key_env": None, "retries": None}
    asked = {"name": task.name, "prompt": task.prompt, "fixture": None, "commit": None, "timeout": 0}
    return _digest([agent, asked | {"scorer": task.scorer if with_scorer else None}, fixture_version])


def _digest(value: object) -> str:
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


class Changes:
    """Reads the source files once, before any cell runs."""

    def __init__(self, experiment: Experiment, fixture_version: Callable[[str], str | None]) -> None:
        self._experiment, self._fixture_version = experiment, fixture_version
        self._values = fixed_values(experiment.path)
        self._sources = {arm: digest_of(self._arm_files(arm)) for arm in experiment.arms}
        scorer_sources = cache(
            lambda text: digest_of(self._files(json.loads(text), {}))
        )  # tasks share scorers
        self._scoring = {
            name: _digest(
                [
                    task.scorer,
                    task.expected and asdict(task.expected),
                    scorer_sources(json.dumps(task.scorer)),
                ]
            )
            for name, task in experiment.tasks.items()
        }

    def digests(self, cell: Cell) -> Digests:
        definition = definition_of(self._experiment, cell, self._fixture_version(cell.task))
        return Digests(definition, self._sources[cell.arm], self._scoring[cell.task])

    def is_current(self, record: Record) -> bool:
        now = self.digests(record.cell)
        is_same = record.definition in (now.definition, self._first_release_definition(record.cell))
        return is_same and record.sources in ("", now.sources)

    def is_scored_as_now(self, record: Record) -> bool:
        if record.failure:  # no scorer has a say
            return True
        if record.scoring:
            return record.scoring == self._scoring[record.task]
        has_same_scorer = record.definition == self._first_release_definition(record.cell)
        return has_same_scorer and not self._experiment.tasks[record.task].expected

    def _first_release_definition(self, cell: Cell) -> str:
        return definition_of(self._experiment, cell, self._fixture_version(cell.task), with_scorer=True)

    def _arm_files(self, arm: str) -> set[Path]:
        agent = self._experiment.arms[arm]
        program = [] if agent.preset else agent.command  # a vendor's client updates itself
        files = self._files(program + agent.args, agent.env)
        files |= self._files(agent.setup, agent.env) | self._files(agent.teardown, agent.env)
        for server in (*agent.servers.values(), *agent.started.values()):
            if isinstance(server, Local):
                files |= self._files(server.command, agent.env | server.env)
        files.update(file for path in agent.sources for file in files_in(Path(path)))
        return files - {self._experiment.path, self._experiment.path.resolve()}

    def _files(self, command: Command | None, env: dict[str, str]) -> set[Path]:
        if not command:
            return set()
        words = command_of(command, self._values)
        if not isinstance(command, str):
            words = filled(words, {}, variables=True)
        return files_behind(words, filled(env, self._values, variables=True))
