"""Read an experiment file. Every error names the key at fault."""

import json
import os
import re
import shlex
from pathlib import Path
from typing import Any

from mcpwatch.config import Kinds, checked_table
from mcpwatch.errors import UserError
from mcpwatch.experiment.placeholders import EVERYWHERE, FOR_AGENT, FOR_SCORER, PLACEHOLDER, VARIABLE
from mcpwatch.experiment.plan import Agent, Experiment, Task, merged
from mcpwatch.experiment.presets import PRESETS
from mcpwatch.experiment.targets import Target
from mcpwatch.files import read_toml
from mcpwatch.wrap.servers import Local, Remote

FORMAT_VERSION = 1
DEFAULT_RUNS = 4
MAX_RUNS = 1000
DEFAULT_TIMEOUT = 900
NAME = re.compile(r"\w([\w .+-]{0,78}[\w+-])?")
PRESET_ALIASES = {"claude": "claude-code", "gemini": "gemini-cli"}

TOP_KEYS: Kinds = {"format": int, "description": str, "runs": int, "agent": dict, "arms": dict, "tasks": dict}
ARM_KEYS: Kinds = {"env": dict, "args": list, "settings": dict, "servers": dict}
AGENT_KEYS: Kinds = {"preset": str, "command": (str, list), "model": str, "keep": list, **ARM_KEYS}
SERVER_KEYS: Kinds = {"command": (str, list), "args": list, "env": dict, "url": str, "headers": dict}
TASK_KEYS: Kinds = {
    "prompt": str,
    "fixture": str,
    "commit": str,
    "scorer": (str, list),
    "timeout": (int, float),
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
    agent = _agent(checked_table(top["agent"], AGENT_KEYS, "agent."))
    arms = {name: _in_arm(agent, arm, f"arms.{name}") for name, arm in _named(top["arms"], ARM_KEYS, "arms")}
    tasks = {name: _task(name, task, path.parent) for name, task in _named(top["tasks"], TASK_KEYS, "tasks")}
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


def _agent(table: Table) -> Agent:
    preset = re.sub("[ _]", "-", table.get("preset", "").strip().lower()) or None
    preset = PRESET_ALIASES.get(preset or "", preset)
    if preset and preset not in PRESETS:
        raise ValueError(f"agent.preset must be one of {', '.join(PRESETS)}")
    if not preset and "command" not in table:
        raise ValueError(f"agent needs a preset ({', '.join(PRESETS)}) or a command")
    command = _command(table.get("command", PRESETS[preset].program if preset else ""), "agent.command")
    _check_references(command, "agent.command", FOR_AGENT)
    if "model" not in table and any("{model}" in word for word in command):
        raise ValueError("agent.command uses {model}, but agent.model is missing")
    keep = [path.removeprefix("~/") for path in _words(table.get("keep", []), "agent.keep")]
    if outside := [path for path in keep if Path(path).is_absolute() or ".." in path or not Path(path).parts]:
        raise ValueError(f"agent.keep takes paths inside your home folder, such as .cargo, not {outside[0]}")
    return _in_arm(Agent(preset, command, table.get("model"), keep=keep), table, "agent")


def _in_arm(agent: Agent, table: Table, where: str) -> Agent:
    """The agent with this table's additions."""
    env, args = _texts(table.get("env", {}), f"{where}.env"), _words(table.get("args", []), f"{where}.args")
    _check_references(env, f"{where}.env", FOR_AGENT, variables=True)
    _check_references(args, f"{where}.args", FOR_AGENT)
    _check_references(table.get("settings", {}), f"{where}.settings", EVERYWHERE)
    servers = {
        name: _server(server, f"{where}.servers.{name}")
        for name, server in _named(table.get("servers", {}), SERVER_KEYS, f"{where}.servers")
    }
    if odd := [name for name in servers if not re.fullmatch(r"[\w-]+", name, re.ASCII)]:
        raise ValueError(
            f"{where}.servers.{odd[0]!r}: agents take only A-Z, a-z, 0-9, _ and - in a server's name"
        )
    settings = merged(agent.settings, table.get("settings", {}))
    return Agent(
        agent.preset,
        agent.command,
        agent.model,
        agent.env | env,
        agent.args + args,
        settings,
        agent.servers | servers,
        agent.keep,
    )


def _server(table: Table, where: str) -> Target:
    for key, value in table.items():
        _check_references(value, f"{where}.{key}", EVERYWHERE, variables=True)
    if "url" in table and not table.keys() - {"url", "headers"}:
        if not table["url"].lower().startswith(("http://", "https://", "${")):
            raise ValueError(f"{where}.url must start with http:// or https://")
        return Remote(table["url"], _texts(table.get("headers", {}), f"{where}.headers"), False)
    if "command" not in table or table.keys() & {"url", "headers"}:
        raise ValueError(f"{where} needs either a command (with args and env) or a url (with headers)")
    command = table["command"]
    # Beside `args`, as in a client's config, a command is one word even if it holds a space.
    command = [command] if "args" in table and isinstance(command, str) else command
    words = _command(command, f"{where}.command") + _words(table.get("args", []), f"{where}.args")
    return Local(words, _texts(table.get("env", {}), f"{where}.env"), None)


def _task(name: str, table: Table, here: Path) -> Task:
    where = f"tasks.{name}"
    if not table.get("prompt", "").strip():
        raise ValueError(f"{where}.prompt is missing")
    _check_references(table["prompt"], f"{where}.prompt", EVERYWHERE)
    timeout = table.get("timeout", DEFAULT_TIMEOUT)
    if not timeout > 0:
        raise ValueError(f"{where}.timeout must be a number of seconds above 0")
    fixture = None
    if "fixture" in table or "commit" in table:
        written = table.get("fixture", ".").replace("{here}", ".").replace("\\", "/")
        fixture = Path(os.path.abspath(here / os.path.expanduser(written)))
        if not fixture.is_dir():
            raise ValueError(f"{where}.fixture must be a folder, and {fixture} is not one")
    if (scorer := table.get("scorer")) is not None:
        words = _command(scorer, f"{where}.scorer")
        _check_references(words, f"{where}.scorer", FOR_SCORER)
        scorer = scorer if isinstance(scorer, str) else words
    return Task(name, table["prompt"], fixture, table.get("commit"), scorer, timeout)


def _command(value: str | list[Any], where: str) -> list[str]:
    try:
        words = shlex.split(value) if isinstance(value, str) else value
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
    if misplaced := [name for name in PLACEHOLDER.findall(text) if name not in allowed]:
        raise ValueError(f"{where} cannot use {{{misplaced[0]}}}; it can use {{{'}, {'.join(allowed)}}}")
    if variables and (unset := [name for name in VARIABLE.findall(text) if name not in os.environ]):
        raise ValueError(f"{where} needs the variable {unset[0]}, which is not set")
