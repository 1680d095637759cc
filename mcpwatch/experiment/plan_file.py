"""Read an experiment file. Every error names the key at fault."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from mcpwatch.command_lines import split_command
from mcpwatch.config import Kinds, checked_table
from mcpwatch.errors import BadRecord, UserError
from mcpwatch.experiment.endpoint import DEFAULT_RETRIES, endpoint_for
from mcpwatch.experiment.placeholders import (
    EVERYWHERE,
    FOR_AGENT,
    FOR_SCORER,
    FOR_STARTED_SERVER,
    PLACEHOLDER,
    VARIABLE,
    filled,
)
from mcpwatch.experiment.plan import Agent, BuiltIn, Command, Expected, Experiment, Task, merged
from mcpwatch.experiment.presets import BUILT_IN, PRESETS, preset_named
from mcpwatch.experiment.targets import Target
from mcpwatch.experiment.tasks_file import read_tasks
from mcpwatch.experiment.usage import result_form
from mcpwatch.files import read_toml
from mcpwatch.wrap.servers import Local, Remote

FORMAT_VERSION = 1
DEFAULT_RUNS = 4
MAX_RUNS = 1000
DEFAULT_TIMEOUT = 900
DEFAULT_MAX_TURNS = 30
NAME = re.compile(r"\w([\w .+-]{0,78}[\w+-])?")
PRESET_ALIASES = {"claude": "claude-code", "gemini": "gemini-cli"}

TOP_KEYS: Kinds = {
    **{"format": int, "description": str, "runs": int},
    **{"agent": dict, "arms": dict, "tasks": (dict, str)},
}
BUILT_IN_KEYS: Kinds = {
    **dict.fromkeys(("base_url", "api_key_env", "api", "system"), str),
    **{"max_turns": int, "retries": int},
}
ARM_KEYS: Kinds = {
    **{"env": dict, "args": list, "settings": dict, "servers": dict, "sources": list},
    **{"model": str, "reads": str, "setup": (str, list), "teardown": (str, list)},
    **BUILT_IN_KEYS,
}
AGENT_KEYS: Kinds = {"preset": str, "command": (str, list), "keep": list, **ARM_KEYS}
SERVER_KEYS: Kinds = {"command": (str, list), "args": list, "env": dict, "url": str, "headers": dict}
EXPECTED_KEYS: Kinds = {
    **{"answer": (str, int, float, bool, list), "answer_pattern": str},
    **{"must_call": (list, str), "must_not_call": (list, str), "max_calls": int},
}
TASK_KEYS: Kinds = {
    **{"prompt": str, "fixture": str, "commit": str, "scorer": (str, list), "timeout": (int, float)},
    **EXPECTED_KEYS,
}

Table = dict[str, Any]


def read_experiment(path: Path) -> Experiment:
    table = read_toml(path)
    try:
        return _experiment(Path(os.path.abspath(path)), table)
    except ValueError as error:
        raise UserError(f"{path}: {error}.") from error


def _experiment(path: Path, table: Table) -> Experiment:
    version = next((value for key, value in table.items() if key.lower() == "format"), FORMAT_VERSION)
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ValueError(f"format is {version}, which is newer than this mcpwatch. Upgrade mcpwatch")
    top = checked_table(table, TOP_KEYS)
    runs = top.get("runs", DEFAULT_RUNS)
    if not 1 <= runs <= MAX_RUNS:
        raise ValueError(f"runs must be between 1 and {MAX_RUNS}")
    for key, example in (("agent", "[agent]"), ("arms", "[arms.baseline]"), ("tasks", "[tasks.NAME]")):
        if not top.get(key):
            raise ValueError(f"{key} is missing or empty; add a table {example}")
    here, shared = path.parent, checked_table(top["agent"], AGENT_KEYS, "agent.")
    agent = _agent(shared, here)
    arms = {
        name: _with_model(
            _in_arm(agent, arm, f"arms.{name}", here),
            _model_keys(shared, arm),
            f"arms.{name}" if arm else "agent",
        )
        for name, arm in _named(top["arms"], ARM_KEYS, "arms")
    }
    tasks = _tasks({"task": {"file": top["tasks"]}} if isinstance(top["tasks"], str) else top["tasks"], here)
    return Experiment(path, top.get("description"), runs, arms, tasks)


def _named(tables: Table, keys: Kinds, where: str) -> list[tuple[str, Table]]:
    """The names become folders, and not every file system tells letter case apart."""
    found: dict[str, tuple[str, Table]] = {}
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise ValueError(f"{where}.{name} must be a table; write [{where}.NAME] above it")
        if not NAME.fullmatch(name):
            raise ValueError(f"{where}.{name!r} may hold only letters, digits, spaces and . _ + -")
        if name.casefold() in found:
            raise ValueError(f"{where}.{name} differs from {found[name.casefold()][0]} only in letter case")
        found[name.casefold()] = name, checked_table(table, keys, f"{where}.{name}.")
    return list(found.values())


def _agent(table: Table, here: Path) -> Agent:
    preset = re.sub("[ _]", "-", table.get("preset", "").strip().lower()) or None
    preset, known = PRESET_ALIASES.get(preset or "", preset), (BUILT_IN, *PRESETS)
    if preset and preset not in known:
        raise ValueError(f"agent.preset must be one of {', '.join(known)}")
    if not preset and "command" not in table:
        raise ValueError(f"agent needs a preset ({', '.join(known)}) or a command")
    command = []
    if preset != BUILT_IN:
        command = _command(table.get("command", preset_named(preset).program), "agent.command")
    _check_references(command, "agent.command", FOR_AGENT)
    keep = [path.removeprefix("~/") for path in _words(table.get("keep", []), "agent.keep")]
    if outside := [path for path in keep if Path(path).anchor or ".." in path or not Path(path).parts]:
        raise ValueError(f"agent.keep takes paths inside your home folder, such as .cargo, not {outside[0]}")
    return _in_arm(Agent(preset, command, None, keep=keep), table, "agent", here)


def _model_keys(shared: Table, arm: Table) -> Table:
    """An arm with an endpoint of its own gets neither the key nor the API that are meant for the agent's."""
    is_elsewhere = "base_url" in arm and arm["base_url"] != shared.get("base_url")
    return {
        key: value for key, value in shared.items() if not (is_elsewhere and key in ("api_key_env", "api"))
    } | arm


def _with_model(agent: Agent, table: Table, where: str) -> Agent:
    """`table` is the arm's, over the agent's."""
    if not agent.model and any("{model}" in word for word in agent.command):
        raise ValueError("agent.command uses {model}, but agent.model is missing")
    if agent.preset != BUILT_IN:
        if odd := [key for key in table if key in BUILT_IN_KEYS]:
            raise ValueError(f'{odd[0]} is only for the built-in agent, preset = "{BUILT_IN}"')
        return agent
    if odd := [key for key in table if key in ("command", "args", "keep")]:
        raise ValueError(f"{odd[0]} is for an agent that is a program, and the built-in one is not")
    if not agent.model:
        raise ValueError(f"agent.model is missing, and {where} needs one")
    max_turns, retries = table.get("max_turns", DEFAULT_MAX_TURNS), table.get("retries", DEFAULT_RETRIES)
    if max_turns < 1 or not 0 <= retries <= 100:
        raise ValueError("max_turns must be 1 or more, and retries between 0 and 100")
    _check_references(table.get("base_url", ""), "base_url", (), variables=True)
    base_url = filled(table.get("base_url", ""), {}, variables=True)
    endpoint = endpoint_for(agent.model, base_url, table.get("api_key_env"), table.get("api"), retries)
    return replace(agent, built_in=BuiltIn(endpoint, max_turns, table.get("system")))


def _in_arm(agent: Agent, table: Table, where: str, here: Path) -> Agent:
    """The agent with this table's additions."""
    env, args = _texts(table.get("env", {}), f"{where}.env"), _words(table.get("args", []), f"{where}.args")
    _check_references(env, f"{where}.env", FOR_AGENT, variables=True)
    _check_references(args, f"{where}.args", FOR_AGENT)
    _check_references(table.get("settings", {}), f"{where}.settings", EVERYWHERE)
    servers, started = dict(agent.servers), dict(agent.started)
    for name, server in _named(table.get("servers", {}), SERVER_KEYS, f"{where}.servers"):
        started.pop(name, None)
        servers[name], program = _server(server, f"{where}.servers.{name}")
        if program:
            started[name] = program
    if odd := [name for name in servers if not re.fullmatch(r"[\w-]+", name, re.ASCII)]:
        raise ValueError(
            f"{where}.servers.{odd[0]!r}: agents take only A-Z, a-z, 0-9, _ and - in a server's name"
        )
    sources = [_path(each, here) for each in _words(table.get("sources", []), f"{where}.sources")]
    if missing := [path for path in sources if not os.path.exists(path)]:
        raise ValueError(f"{where}.sources names {missing[0]}, which does not exist")
    try:
        reads = result_form(table["reads"]) if "reads" in table else agent.reads
    except BadRecord as error:
        raise ValueError(f"{where}.{error}") from error
    return replace(
        agent,
        model=table.get("model", agent.model),
        env=agent.env | env,
        args=agent.args + args,
        settings=merged(agent.settings, table.get("settings", {})),
        servers=servers,
        started=started,
        reads=reads,
        setup=_script(table, "setup", where, EVERYWHERE) or agent.setup,
        teardown=_script(table, "teardown", where, EVERYWHERE) or agent.teardown,
        sources=agent.sources + [str(path) for path in sources],
    )


def _server(table: Table, where: str) -> tuple[Target, Local | None]:
    """The server, and the command that starts it if it is at a URL."""
    is_started = {"command", "url"} <= table.keys()
    for key, value in table.items():
        _check_references(
            value, f"{where}.{key}", FOR_STARTED_SERVER if is_started else EVERYWHERE, variables=True
        )
    if is_started or ("url" in table and not table.keys() - {"url", "headers"}):
        if not table["url"].lower().startswith(("http://", "https://", "${")):
            raise ValueError(f"{where}.url must start with http:// or https://")
        remote = Remote(table["url"], _texts(table.get("headers", {}), f"{where}.headers"), False)
        return remote, _local(table, where) if is_started else None
    if "command" not in table or "headers" in table:
        raise ValueError(f"{where} needs a command (with args and env), a url (with headers), or both")
    return _local(table, where), None


def _local(table: Table, where: str) -> Local:
    command = table["command"]
    # Beside `args`, as in a client's config, a command is one word even if it holds a space.
    command = [command] if "args" in table and isinstance(command, str) else command
    words = _command(command, f"{where}.command") + _words(table.get("args", []), f"{where}.args")
    return Local(words, _texts(table.get("env", {}), f"{where}.env"), None)


def _tasks(tables: Table, here: Path) -> dict[str, Task]:
    """A table with a `file` stands for the tasks in it, and its other keys are their defaults."""
    tasks: dict[str, Task] = {}
    for group, table in _named(tables, {**TASK_KEYS, "file": str}, "tasks"):
        listed = [(f"tasks.{group}", group, table)]
        if "file" in table:
            path, listed = _path(table.pop("file"), here), []
            for number, (line, row) in enumerate(read_tasks(path), 1):
                where, name = f"{path.name}, line {line}: task", row.pop("name", f"{group}-{number}")
                if not (isinstance(name, str) and NAME.fullmatch(name := name.strip())):
                    raise ValueError(f"{where}.name may hold only letters, digits, spaces and . _ + -")
                listed.append((where, name, table | checked_table(row, TASK_KEYS, f"{where}.")))
        for where, name, own in listed:
            if name.casefold() in tasks:
                raise ValueError(f"{where} is called {name}, as another task is")
            tasks[name.casefold()] = _task(name, own, where, here)
    return {task.name: task for task in tasks.values()}


def _task(name: str, table: Table, where: str, here: Path) -> Task:
    if not table.get("prompt", "").strip():
        raise ValueError(f"{where}.prompt is missing")
    _check_references(table["prompt"], f"{where}.prompt", EVERYWHERE)
    timeout = table.get("timeout", DEFAULT_TIMEOUT)
    if not timeout > 0:
        raise ValueError(f"{where}.timeout must be a number of seconds above 0")
    fixture = None
    if "fixture" in table or "commit" in table:
        fixture = _path(table.get("fixture", "."), here)
        if not fixture.is_dir():
            raise ValueError(f"{where}.fixture must be a folder, and {fixture} is not one")
    scorer = _script(table, "scorer", where, FOR_SCORER)
    return Task(name, table["prompt"], fixture, table.get("commit"), scorer, timeout, _expected(table, where))


def _expected(table: Table, where: str) -> Expected | None:
    def listed(key: str) -> list[str]:
        value = table.get(key, [])
        words = _words(value if isinstance(value, list) else [value], f"{where}.{key}")
        if not all(word.strip() for word in words):
            raise ValueError(f"{where}.{key} is empty")
        return words

    try:
        re.compile(table.get("answer_pattern", ""))
    except re.error as error:
        raise ValueError(f"{where}.answer_pattern is not a regular expression: {error}") from error
    if table.get("max_calls", 0) < 0:
        raise ValueError(f"{where}.max_calls must be 0 or more")
    expected = Expected(
        listed("answer"),
        table.get("answer_pattern") or None,
        listed("must_call"),
        listed("must_not_call"),
        table.get("max_calls"),
    )
    return None if expected == Expected() else expected


def _path(written: str, here: Path) -> Path:
    return Path(os.path.abspath(here / os.path.expanduser(written.replace("{here}", ".").replace("\\", "/"))))


def _script(table: Table, key: str, where: str, allowed: tuple[str, ...]) -> Command | None:
    if key not in table:
        return None
    words = _command(table[key], f"{where}.{key}")
    _check_references(words, f"{where}.{key}", allowed)
    return table[key] if isinstance(table[key], str) else words


def _command(value: str | list[Any], where: str) -> list[str]:
    try:
        words = split_command(value) if isinstance(value, str) else value
    except ValueError as error:
        raise ValueError(f"{where} cannot be split into words: {str(error).lower()}") from error
    if not words or not words[0]:
        raise ValueError(f"{where} is empty")
    return _words(words, where)


def _words(values: list[Any], where: str) -> list[str]:
    return [_text(value, f"each item of {where}") for value in values]


def _texts(table: Table, where: str) -> dict[str, str]:
    if odd := [key for key in table if not re.fullmatch(r"[\w.-]+", key)]:
        raise ValueError(f"{where}.{odd[0]!r} is not a valid name")
    return {key: _text(value, f"{where}.{key}") for key, value in table.items()}


def _text(value: object, where: str) -> str:
    if not isinstance(value, str | int | float):
        raise ValueError(f"{where} must be text in quotes")
    return value if isinstance(value, str) else json.dumps(value)


def _check_references(value: object, where: str, allowed: tuple[str, ...], variables: bool = False) -> None:
    try:
        text = json.dumps(value)
    except TypeError as error:
        raise ValueError(f"{where} holds a date or a time; put it in quotes") from error
    if re.search(r"(?<!\\)\\u0000", text):
        raise ValueError(f"{where} holds a NUL character")
    # 0.1.0 took these for plain text, as they still are where they have no meaning.
    if misplaced := [
        name for name in PLACEHOLDER.findall(text) if name not in (*allowed, "usage", "calls", "port")
    ]:
        raise ValueError(f"{where} cannot use {{{misplaced[0]}}}; it can use {{{'}, {'.join(allowed)}}}")
    if variables and (unset := [name for name in VARIABLE.findall(text) if name not in os.environ]):
        raise ValueError(f"{where} needs the variable {unset[0]}, which is not set")
