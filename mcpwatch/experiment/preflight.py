"""Find what would make cells fail, before any money is spent."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from mcpwatch.command_lines import split_command
from mcpwatch.errors import UserError
from mcpwatch.experiment.placeholders import filled, fixed_values
from mcpwatch.experiment.plan import Command, Experiment, Task
from mcpwatch.experiment.sources import CODE_SUFFIXES
from mcpwatch.wrap.servers import Local


def check_commands(experiment: Experiment, runs_agents: bool = True) -> None:
    tasks = list(experiment.tasks.values())
    try:
        for arm, agent in experiment.arms.items() if runs_agents else ():
            path = filled(agent.env, fixed_values(experiment.path), variables=True).get("PATH")
            if agent.built_in:
                agent.built_in.endpoint.check()
            else:
                _check(experiment, agent.command, "agent.command", tasks, path)
            for key, command in (("setup", agent.setup), ("teardown", agent.teardown)):
                scripts = [word for word in _words(command)[:2] if word.endswith(CODE_SUFFIXES)]
                _check_files(experiment, scripts, f"arms.{arm}.{key}", tasks)
            for name, server in (agent.servers | agent.started).items():
                if isinstance(server, Local):
                    _check(experiment, server.command, f"arms.{arm}.servers.{name}.command", tasks, path)
        for task in tasks:
            if task.scorer:
                # Whether a scorer's program exists shows when it runs: the agent may have to build it.
                _check_files(experiment, _words(task.scorer), f"tasks.{task.name}.scorer", [task])
    except ValueError as error:
        raise UserError(f"{experiment.path.name}: {error}.") from error


def _words(command: Command | None) -> list[str]:
    return split_command(command) if isinstance(command, str) else command or []


def _check(experiment: Experiment, words: list[str], where: str, tasks: list[Task], path: str | None) -> None:
    _check_files(experiment, words, where, tasks)
    program = filled(words[0], fixed_values(experiment.path))
    depends_on_cell = "{" in program or (os.sep in program and not os.path.isabs(program))
    if not depends_on_cell and not shutil.which(program, path=path):
        raise ValueError(f"{where} starts {program}, which is not installed or cannot be run")


def _check_files(experiment: Experiment, words: list[str], where: str, tasks: Iterable[Task]) -> None:
    """An interpreter that cannot find its script exits like a scorer that says "fail"."""
    here = experiment.path.parent
    for word in words[:2]:
        if word.startswith("{here}/") and "{" not in word[1:]:
            if not os.path.exists(path := filled(word.rstrip(";"), fixed_values(experiment.path))):
                raise ValueError(f"{where} names {path}, which does not exist")
        elif (
            not os.path.isabs(word) and os.path.isfile(here / word) and not _may_be_in_workspace(word, tasks)
        ):
            raise ValueError(f"{where} runs in a fresh workspace, so write {{here}}/{Path(word)} for {word}")


def _may_be_in_workspace(name: str, tasks: Iterable[Task]) -> bool:
    return any(task.commit or (task.fixture and (task.fixture / name).exists()) for task in tasks)
