"""One attempt at a cell: a fresh home and workspace, the agent, then the scorer."""

import json
import platform
import shlex
import shutil
import subprocess
import time
from dataclasses import asdict, replace
from hashlib import sha256
from pathlib import Path

import anyio

from mcpwatch import __version__
from mcpwatch.compare.accounting import accounting_for
from mcpwatch.compare.runs import Arm
from mcpwatch.errors import UserError
from mcpwatch.experiment import home
from mcpwatch.experiment.credentials import Credentials
from mcpwatch.experiment.git import git_environment
from mcpwatch.experiment.placeholders import filled, fixed_values
from mcpwatch.experiment.plan import Cell, Experiment
from mcpwatch.experiment.presets import PRESETS, Launch, preset_named, write_json
from mcpwatch.experiment.results import FORMAT_VERSION, INTERRUPTED, Record
from mcpwatch.experiment.targets import PYTHON_MODULE, Target, new_group, tee_command
from mcpwatch.experiment.workspace import Fixture
from mcpwatch.metrics.session import metrics_of
from mcpwatch.metrics.summary import summarize
from mcpwatch.model import Session, State
from mcpwatch.redact.commands import redact_command, redact_url
from mcpwatch.redact.text import mask
from mcpwatch.sessions.labels import save_labels
from mcpwatch.sessions.store import SessionStore
from mcpwatch.wrap.servers import Local, Remote

TIMED_OUT = "timed out"
# As for git bisect: 125 is "cannot tell", 126 and 127 are "could not start", and the rest are signals.
NO_VERDICT_STATUSES = range(125, 193)


def definition_of(experiment: Experiment, cell: Cell, fixture_version: str | None) -> str:
    """A digest of all that could change a cell's figures. Moving the experiment's folder does not change it."""
    task = replace(experiment.tasks[cell.task], fixture=None, commit=None, timeout=0)
    parts = [asdict(experiment.arms[cell.arm]), asdict(task), fixture_version]
    return sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


class Attempt:
    """Runs one cell once, and fills in its record."""

    def __init__(
        self, experiment: Experiment, cell: Cell, folder: Path, fixture: Fixture, store: SessionStore
    ) -> None:
        self._cell, self._folder, self._fixture, self._store = cell, folder, fixture, store
        self._agent, self._task = experiment.arms[cell.arm], experiment.tasks[cell.task]
        self._preset = preset_named(self._agent.preset)
        self._output = folder / ("output.jsonl" if self._preset.prints_transcript else "output.txt")
        self._values = fixed_values(experiment.path) | {"run": str(cell.run)}
        self._credentials = Credentials(lambda texts: store.counter().count_now(texts))
        versions = {
            "mcpwatch": __version__,
            "python": platform.python_version(),
            "system": platform.platform(),
        }
        self.record = Record(
            format=FORMAT_VERSION,
            arm=cell.arm,
            task=cell.task,
            run=cell.run,
            state="partial",
            note=INTERRUPTED,
            definition=definition_of(experiment, cell, fixture.version),
            versions=versions | ({"fixture": fixture.version} if fixture.version else {}),
        )

    async def run(self, agent_home: Path, workspace: Path) -> None:
        """The outcome is in `record`, also after a cancellation."""
        self._values["workspace"] = str(workspace)
        await anyio.to_thread.run_sync(self._fixture.copy_to, workspace)
        sessions: list[Session] = []
        try:
            try:
                status = await self._run_agent(agent_home, workspace)
            finally:
                self._keep_transcripts(agent_home)
                sessions = self._measure()
            if problem := self._why_partial(status, sessions):
                self.record.note = problem
                return
            await self._score(workspace)
        finally:
            # Last, so that the scorer judges what the agent really said.
            self._remove_credentials(sessions)
        sessions = self._store.sessions([self._folder])
        labels = {"arm": self._cell.arm, "task": self._cell.task, "run": str(self._cell.run)}
        save_labels(sessions[0], self._store.folder, labels | {"verdict": self.record.verdict or ""})
        self.record.state = "complete"

    async def _run_agent(self, agent_home: Path, workspace: Path) -> int | None:
        agent, group = self._agent, new_group("cell")
        servers = filled(agent.servers, self._values, variables=True)
        launch = Launch(
            agent_home,
            filled(self._task.prompt, self._values),
            agent.model,
            {name: self._through_tee(name, server, group) for name, server in servers.items()},
            filled(agent.settings, self._values),
        )
        write_json(launch.mcp_config, {"mcpServers": launch.server_entries})
        write_json(agent_home / "settings.json", launch.settings)
        values = self._values | {
            "prompt": launch.prompt,
            "model": agent.model or "",
            "mcp_config": str(launch.mcp_config),
            "settings": str(agent_home / "settings.json"),
        }
        command = filled(agent.command, values) + self._preset.prepare(launch, filled(agent.args, values))
        env = home.agent_environment(agent_home, workspace) | filled(agent.env, values, variables=True)
        env["PWD"] = str(workspace)
        self.record.commands = {"agent": redact_command(command)} | {
            f"server {name}": _redacted_target(server) for name, server in servers.items()
        }
        with home.sharing(home.shared_paths(self._preset, agent.keep), agent_home):
            self._note_credentials(agent_home, env, list(servers.values()))
            started = time.monotonic()
            try:
                return await _run_supervised(
                    command, workspace, env, self._task.timeout, self._output, self._folder / "stderr.txt"
                )
            finally:
                self.record.seconds = round(time.monotonic() - started, 3)
                self._note_credentials(agent_home, env, [])  # the agent may have renewed its sign-in

    def _through_tee(self, name: str, server: Target, group: str) -> Local:
        arm, task, run = self._cell
        local = tee_command(server, self._folder, name=name, group=group, arm=arm, task=task, run=str(run))
        return replace(local, env=home.server_environment() | local.env)

    def _note_credentials(self, agent_home: Path, env: dict[str, str], servers: list[Target]) -> None:
        tables = [server.headers if isinstance(server, Remote) else server.env for server in servers]
        files = [*agent_home.iterdir(), *(agent_home / self._preset.folder).glob("*")]
        files += [agent_home / name for name in (".aws/credentials", *self._agent.keep)]
        self._credentials.add_variables(env, *tables)
        self._credentials.add_files(files)

    def _remove_credentials(self, sessions: list[Session]) -> None:
        names = {self._cell.arm, self._cell.task, *self._agent.servers}
        names |= {name for session in sessions for call in session.calls for name in (call.server, call.tool)}
        measured = self.record.tokens
        if self._credentials.remove_from(self._folder, names) and sessions:
            self._measure()
            if self.record.tokens != measured and not self.record.note:
                self.record.note = f"{measured} tokens were measured before credentials were replaced"

    def _last_line(self, text: str) -> str:
        lines = mask(self._credentials.redacted(text[-100_000:])).strip().splitlines()
        return lines[-1][:200] if lines else ""

    def _keep_transcripts(self, agent_home: Path) -> None:
        """Copy the transcripts of every known client: a custom command may start any of them."""
        for preset in PRESETS.values():
            saved = agent_home / preset.folder / preset.transcripts
            if saved.resolve().is_relative_to(agent_home.resolve()):  # not the user's own, shared by `keep`
                for path in saved.rglob("*.jsonl"):
                    kept = self._folder / "transcript" / path.relative_to(saved)
                    kept.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(path, kept)

    def _measure(self) -> list[Session]:
        try:
            sessions = self._store.sessions([self._folder])
        except UserError:
            return []
        runs = [summarize(metrics_of(session)) for session in sessions]
        accounting = accounting_for([Arm(self._cell.arm, runs)])
        tokens = [count for run in runs if (count := accounting.tokens(run)) is not None]
        costs = [run.cost for run in runs if run.cost is not None]
        self.record.tokens, self.record.cost = sum(tokens) if tokens else None, sum(costs) if costs else None
        for run in runs:
            known = {run.client: run.client_version, "model": run.model}
            known |= {f"server {each.name}": each.version for each in run.servers}
            known |= {f"protocol {each.name}": each.protocol for each in run.servers}
            self.record.versions |= {key: value for key, value in known.items() if key and value}
        return sessions

    def _why_partial(self, status: int | None, sessions: list[Session]) -> str | None:
        if status is None:
            return f"{TIMED_OUT} after {self._task.timeout:g} s"
        if status:
            said = self._last_line(_read(self._folder / "stderr.txt")) or self._last_line(self._answer())
            return f"the agent exited with status {status}" + (f": {said}" if said else "")
        if not sessions:
            return "nothing was recorded: the agent started no server of {mcp_config} and left no transcript"
        if len(sessions) > 1:
            return f"the agent held {len(sessions)} conversations, and a cell has one"
        session = sessions[0]
        dead = [server.name for server in session.servers if server.exits and not server.protocol]
        if missing := dict.fromkeys([*session.missing_servers, *dead]):
            return f"the server {', '.join(missing)} did not start"
        return None if session.state is State.COMPLETE else "the session did not end normally"

    def _answer(self) -> str:
        return self._preset.answer(_read(self._output))

    async def _score(self, workspace: Path) -> None:
        answer, scorer = self._folder / "answer.txt", self._task.scorer
        answer.write_text(self._answer(), encoding="utf-8", errors="replace")
        if scorer is None:
            self.record.note = "the task has no scorer"
            return
        values = self._values | {"answer": str(answer)}
        if isinstance(scorer, str):
            command = [
                "sh",
                "-c",
                filled(scorer, {name: shlex.quote(value) for name, value in values.items()}),
            ]
        else:
            command = filled(scorer, values)
        self.record.commands["scorer"] = redact_command(command)
        log, env = self._folder / "scorer.txt", git_environment(workspace) | {"PWD": str(workspace)}
        status = await _run_supervised(command, workspace, env, self._task.timeout, log, log)
        if status is None:
            self.record.note = f"the scorer {TIMED_OUT}"
        elif status in NO_VERDICT_STATUSES:
            said = self._last_line(_read(log))
            self.record.note = f"the scorer could not run (status {status}): {said}".rstrip(": ")
        else:
            self.record.verdict, self.record.note = "fail" if status else "pass", None


async def _run_supervised(
    command: list[str], cwd: Path, env: dict[str, str], timeout: float, stdout: Path, stderr: Path
) -> int | None:
    """The exit status, or None after a timeout. However this ends, none of the command's processes is left."""
    with stdout.open("ab") as out, stderr.open("ab") as errors:
        supervisor = await anyio.open_process(
            [*PYTHON_MODULE, "mcpwatch.experiment.supervisor", *command],
            stdin=subprocess.PIPE,
            stdout=out,
            stderr=errors,
            cwd=cwd,
            env=env,
            start_new_session=True,
        )
    try:
        with anyio.move_on_after(timeout):
            return await supervisor.wait()
        return None
    finally:
        with anyio.CancelScope(shield=True):
            await supervisor.aclose()


def _redacted_target(server: Target) -> list[str]:
    return [redact_url(server.url)] if isinstance(server, Remote) else redact_command(server.command)


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")
