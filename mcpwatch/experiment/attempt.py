"""One attempt at a cell: a fresh home and workspace, the arm's set-up, the agent, then the scoring."""

import platform
import re
import shutil
import time
from dataclasses import replace
from pathlib import Path

import anyio
from msgspec import structs

from mcpwatch import __version__
from mcpwatch.clients.own_agent.rows import EndRow, PromptRow, TranscriptWriter
from mcpwatch.compare.accounting import accounting_for
from mcpwatch.compare.runs import Arm
from mcpwatch.errors import UserError
from mcpwatch.experiment import home, kept_workspace, scoring
from mcpwatch.experiment.changes import Digests
from mcpwatch.experiment.credentials import Credentials
from mcpwatch.experiment.git import git_environment
from mcpwatch.experiment.life_cycle import LifeCycle
from mcpwatch.experiment.placeholders import command_of, filled, fixed_values
from mcpwatch.experiment.plan import BuiltIn, Cell, Command, Experiment
from mcpwatch.experiment.presets import PRESETS, Launch, preset_named, write_json
from mcpwatch.experiment.processes import output_in, run_supervised
from mcpwatch.experiment.results import FORMAT_VERSION, INTERRUPTED, Record
from mcpwatch.experiment.targets import Target, new_group, tee_command
from mcpwatch.experiment.usage import USAGE_VARIABLE, read_usage_file, write_conversation
from mcpwatch.experiment.workspace import Fixture
from mcpwatch.metrics.session import metrics_of
from mcpwatch.metrics.summarize import summarize
from mcpwatch.model import Session, State
from mcpwatch.redact.commands import redact_command, redact_url
from mcpwatch.sessions.labels import save_labels
from mcpwatch.sessions.store import SessionStore
from mcpwatch.wrap.servers import Local, Remote

# As for git bisect: 125 is "cannot tell", 126 and 127 are "could not start", and the rest are signals.
NO_VERDICT_STATUSES = range(125, 193)
SET_UP_STATUSES = range(125, 128)
PROVIDER_TROUBLE = re.compile(
    r"rate.limit|usage limit|overloaded|quota|credit balance|API Error: (429|5\d\d)", re.I
)


class Attempt:
    """Runs one cell once, or scores a kept one again, and fills in its record."""

    def __init__(
        self,
        experiment: Experiment,
        cell: Cell,
        folder: Path,
        fixture: Fixture,
        digests: Digests,
        store: SessionStore,
    ) -> None:
        self._cell, self._folder, self._fixture, self._store = cell, folder, fixture, store
        self._agent, self._task = experiment.arms[cell.arm], experiment.tasks[cell.task]
        self._preset = preset_named(self._agent.preset)
        self._output = folder / ("output.jsonl" if self._preset.prints_transcript else "output.txt")
        self._values = fixed_values(experiment.path) | {"run": str(cell.run)}
        self._credentials = Credentials(lambda texts: store.counter().count_now(texts))
        self._group, self._varies_model = new_group("cell"), experiment.varies_model
        self._status: int | None = None  # of an agent that is a program and has exited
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
            versions=versions | ({"fixture": fixture.version} if fixture.version else {}),
            **digests._asdict(),
        )

    async def run(self, agent_home: Path, workspace: Path) -> None:
        """The outcome is in `record`, also after a cancellation. A failure of the set-up raises UserError."""
        record, sessions = self.record, []
        await self._fill(workspace)
        untouched = await anyio.to_thread.run_sync(kept_workspace.stamps_of, workspace)
        life = LifeCycle(
            self._agent, self._values, self._folder, self._task.timeout, self._credentials.last_line
        )
        self._note_servers(life)
        try:
            async with life.around_cell():
                try:
                    failure = await self._run_agent(agent_home, workspace, life.servers)
                finally:
                    sessions = self._measure()
                self._check_set_up(failure, sessions)
                record.has_workspace = await anyio.to_thread.run_sync(
                    kept_workspace.keep_changes,
                    workspace,
                    untouched,
                    self._folder,
                    self._credentials.redacted,
                )
                answer = self._preset.answer(output_in(self._output))
                (self._folder / "answer.txt").write_text(answer, encoding="utf-8", errors="replace")
                if failure:
                    record.verdict, record.failure, record.note = "fail", failure, f"the agent {failure}"
                else:
                    await self._score(sessions[0], workspace)
        except UserError as error:
            raise UserError(self._credentials.redacted(str(error))) from error
        finally:
            # Last, so that the scorer judges what the agent really said.
            self._remove_credentials(sessions)
        record.note = "; ".join(filter(None, (record.note, life.teardown_problem))) or None
        self._save_labels()
        record.state = "complete"

    async def score_again(self, kept: Record, workspace: Path) -> None:
        self.record = structs.replace(kept, definition=self.record.definition, scoring=self.record.scoring)
        await self._fill(workspace)
        await anyio.to_thread.run_sync(kept_workspace.restore_changes, workspace, self._folder)
        session = self._store.session(self._folder)
        try:
            await self._score(session, workspace)
        finally:
            self._remove_credentials([session])
        self._save_labels()

    async def _fill(self, workspace: Path) -> None:
        self._values["workspace"] = str(workspace)
        env = filled(self._agent.env, self._values, variables=True)
        self._credentials.add_variables(git_environment(), env)
        await anyio.to_thread.run_sync(self._fixture.copy_to, workspace)

    def _note_servers(self, life: LifeCycle) -> None:
        for name, server in (*life.servers.items(), *life.started.items()):
            self._credentials.add_variables(server.headers if isinstance(server, Remote) else server.env)
            shown = [redact_url(server.url)] if isinstance(server, Remote) else redact_command(server.command)
            self.record.commands[f"server {name}"] = shown

    async def _run_agent(self, agent_home: Path, workspace: Path, servers: dict[str, Target]) -> str | None:
        """How the agent failed, if it did."""
        launch = Launch(
            agent_home,
            filled(self._task.prompt, self._values),
            self._agent.model,
            {name: self._through_tee(name, server) for name, server in servers.items()},
            filled(self._agent.settings, self._values),
        )
        if self._agent.built_in:
            return await self._run_built_in(self._agent.built_in, launch, workspace)
        started = time.time()
        try:
            return await self._run_program(launch, workspace)
        finally:
            self._keep_transcripts(agent_home)
            self._write_transcript(launch, workspace, started)

    async def _run_built_in(self, options: BuiltIn, launch: Launch, workspace: Path) -> str | None:
        from mcpwatch.experiment.agent_loop import AgentLoop  # the mcp SDK is slow to import
        from mcpwatch.experiment.chat import model_at

        self._credentials.add_key(options.endpoint.key)
        self.record.commands["agent"] = [str(options.endpoint)]
        env = git_environment(workspace) | filled(self._agent.env, self._values, variables=True)
        env.pop(options.endpoint.api_key_env or "", None)
        servers = {name: replace(server, cwd=str(workspace)) for name, server in launch.servers.items()}
        model = model_at(options.endpoint, launch.model or "", launch.settings)
        loop = AgentLoop(options, model, self._agent.reads or "text", self._new_transcript(workspace))
        started = time.monotonic()
        try:
            outcome = await loop.run(
                launch.prompt, servers, env | {"PWD": str(workspace)}, self._task.timeout
            )
        finally:
            self.record.seconds = round(max(0, time.monotonic() - started - loop.delay), 3)
        self._output.write_text(outcome.answer, encoding="utf-8", errors="replace")
        return outcome.failure

    async def _run_program(self, launch: Launch, workspace: Path) -> str | None:
        agent, agent_home, stderr = self._agent, launch.home, self._folder / "stderr.txt"
        write_json(launch.mcp_config, {"mcpServers": launch.server_entries})
        write_json(agent_home / "settings.json", launch.settings)
        values = self._values | {
            "prompt": launch.prompt,
            "model": agent.model or "",
            "mcp_config": str(launch.mcp_config),
            "settings": str(agent_home / "settings.json"),
            "usage": str(self._folder / "usage.jsonl"),
        }
        command = filled(agent.command, values) + self._preset.prepare(launch, filled(agent.args, values))
        env = home.agent_environment(agent_home, workspace) | filled(agent.env, values, variables=True)
        env[USAGE_VARIABLE] = values["usage"]
        self.record.commands["agent"] = redact_command(command)
        with home.sharing(home.shared_paths(self._preset, agent.keep), agent_home):
            self._note_sign_in(agent_home)
            started = time.monotonic()
            try:
                self._status = await run_supervised(
                    command, workspace, env, self._task.timeout, self._output, stderr
                )
            finally:
                self.record.seconds = round(time.monotonic() - started, 3)
                self._note_sign_in(agent_home)  # the agent may have renewed it
        if self._status is None:
            return f"timed out after {self._task.timeout:g} s"
        if self._status == 0:
            return None
        last_line = self._credentials.last_line
        said = last_line(output_in(stderr)) or last_line(self._preset.answer(output_in(self._output)))
        return f"exited with status {self._status}" + (f": {said}" if said else "")

    def _through_tee(self, name: str, server: Target) -> Local:
        arm, task, run = self._cell
        local = tee_command(
            server, self._folder, name=name, group=self._group, arm=arm, task=task, run=str(run)
        )
        return replace(local, env=home.server_environment() | local.env)

    def _note_sign_in(self, agent_home: Path) -> None:
        files = [*agent_home.iterdir(), *(agent_home / self._preset.folder).glob("*")]
        self._credentials.add_files(
            files + [agent_home / name for name in (".aws/credentials", *self._agent.keep)]
        )

    def _remove_credentials(self, sessions: list[Session]) -> None:
        names = {self._cell.arm, self._cell.task, *self._agent.servers}
        names |= {name for session in sessions for call in session.calls for name in (call.server, call.tool)}
        measured = self.record.tokens
        if self._credentials.remove_from(self._folder, names) and sessions:
            self._measure()
            if self.record.tokens != measured and not self.record.note:
                self.record.note = f"{measured} tokens were measured before credentials were replaced"

    def _keep_transcripts(self, agent_home: Path) -> None:
        """Copy the transcripts of every known client: a custom command may start any of them."""
        for preset in PRESETS.values():
            saved = agent_home / preset.folder / preset.transcripts
            if saved.resolve().is_relative_to(agent_home.resolve()):  # not the user's own, shared by `keep`
                for path in saved.rglob("*.jsonl"):
                    kept = self._folder / "transcript" / path.relative_to(saved)
                    kept.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(path, kept)

    def _new_transcript(self, workspace: Path, started: float | None = None) -> TranscriptWriter:
        return TranscriptWriter(
            self._folder / "transcript", self._group, str(workspace), self._agent.model, started
        )

    def _write_transcript(self, launch: Launch, workspace: Path, started: float) -> None:
        """For an agent that reports on itself, and for one that failed before it left anything to load."""
        has_failed = self._status != 0
        reported = read_usage_file(self._folder / "usage.jsonl", may_be_torn=has_failed)
        reported.reads = reported.reads or self._agent.reads
        if not (reported.replies or reported.reads or has_failed):
            return
        sessions = self._sessions()
        if len(sessions) > 1 or any(session.has_transcript for session in sessions):
            return
        if reported.replies or reported.reads or not sessions:
            transcript = self._new_transcript(workspace, started)
            transcript.write(PromptRow(launch.prompt), started)
            write_conversation(transcript, reported, sessions[0] if sessions else None, started)
            transcript.write(EndRow())

    def _sessions(self) -> list[Session]:
        try:
            return self._store.sessions([self._folder])
        except UserError:
            return []

    def _measure(self) -> list[Session]:
        sessions = self._sessions()
        runs = [summarize(metrics_of(session)) for session in sessions]
        accounting = accounting_for([Arm(self._cell.arm, runs)])
        tokens = [count for run in runs if (count := accounting.tokens(run)) is not None]
        costs = [cost for run in runs if (cost := run.spent) is not None]
        self.record.tokens, self.record.cost = sum(tokens) if tokens else None, sum(costs) if costs else None
        for run in runs:
            known = {run.client: run.client_version, "model": run.model}
            known |= {f"server {each.name}": each.version for each in run.servers}
            known |= {f"protocol {each.name}": each.protocol for each in run.servers}
            self.record.versions |= {key: value for key, value in known.items() if key and value}
        return sessions

    def _check_set_up(self, failure: str | None, sessions: list[Session]) -> None:
        """Raise if the cell says nothing about its arm."""
        if not sessions:
            raise UserError(
                "nothing was recorded: the agent started no server of {mcp_config} and left no transcript"
            )
        if len(sessions) > 1:
            raise UserError(f"the agent held {len(sessions)} conversations, and a cell has one")
        session = sessions[0]
        dead = [server.name for server in session.servers if server.exits and not server.protocol]
        if missing := dict.fromkeys([*session.missing_servers, *dead]):
            raise UserError(f"the server {', '.join(missing)} did not start")
        if not failure:
            if session.state is not State.COMPLETE:
                raise UserError("the session did not end normally")
        elif self._status in SET_UP_STATUSES:
            raise UserError(f"the agent {failure}")
        elif self._agent.preset in PRESETS:  # a vendor's client exits when it is signed out or turned away
            has_reached_model = session.calls or any(request.usage.total for request in session.requests)
            if not has_reached_model or PROVIDER_TROUBLE.search(failure):
                raise UserError(f"the agent could not reach its model, and {failure}")

    async def _score(self, session: Session, workspace: Path) -> None:
        record, task = self.record, self._task
        record.verdict, record.note, record.scores = "pass", None, {}
        if task.scorer:
            await self._run_scorer(task.scorer, session, workspace)
        elif not task.expected:
            record.verdict, record.note = None, "the task has no answer and no scorer"
        answer = output_in(self._folder / "answer.txt")
        if task.expected and (unmet := list(scoring.unmet(task.expected, answer, session))):
            record.verdict, record.note = "fail", "; ".join(unmet)

    async def _run_scorer(self, scorer: Command, session: Session, workspace: Path) -> None:
        record, log, calls = self.record, self._folder / "scorer.txt", workspace.parent / ".calls.json"
        command = command_of(
            scorer, self._values | {"answer": str(self._folder / "answer.txt"), "calls": str(calls)}
        )
        if any(calls.name in word for word in command):
            scoring.write_calls(session, calls)
        record.commands = record.commands | {"scorer": redact_command(command)}
        log.unlink(missing_ok=True)
        status = await run_supervised(
            command, workspace, git_environment(workspace), self._task.timeout, log, log
        )
        if status is None:
            record.verdict, record.note = None, "the scorer timed out"
        elif status in NO_VERDICT_STATUSES:
            said = self._credentials.last_line(output_in(log))
            record.verdict, record.note = (
                None,
                f"the scorer could not run (status {status}): {said}".rstrip(": "),
            )
        else:
            record.verdict, record.scores = "fail" if status else "pass", scoring.scores_in(output_in(log))

    def _save_labels(self) -> None:
        record = self.record
        labels = {
            "arm": record.arm,
            "task": record.task,
            "run": str(record.run),
            "verdict": record.verdict or "",
        }
        if record.failure:
            labels["failure"] = record.failure.partition(": ")[0]  # labels are published, and stderr is not
        if self._varies_model:
            labels["varied"] = "model"
        save_labels(
            self._store.session(self._folder), self._store.folder, labels, record.scores, is_copy=True
        )
