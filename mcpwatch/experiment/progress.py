"""An experiment in the terminal: what it will run, and how far it has come."""

import shlex
from collections.abc import Iterator
from dataclasses import asdict
from statistics import mean

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from mcpwatch.experiment.placeholders import PLACEHOLDER, VARIABLE
from mcpwatch.experiment.plan import Agent, Cell, Command, Task
from mcpwatch.experiment.results import Record
from mcpwatch.experiment.runner import Runner
from mcpwatch.experiment.targets import Target
from mcpwatch.redact.commands import redact_command, redact_url
from mcpwatch.terminal import table
from mcpwatch.text import UNKNOWN, counted, duration, money, number, one_line
from mcpwatch.wrap.servers import Remote

MARKS = {"pass": ("✓", "green"), "fail": ("✗", "red"), None: ("?", "yellow")}
PARTIAL, RUNNING, WAITING = ("!", "yellow"), ("▸", "bold cyan"), ("·", "dim")
MAX_NAMES = 6  # of tasks; more are counted in the plan, and share one column of the table
MAX_MARKS = 40
LEGEND = "✓ pass  ✗ fail  ? no verdict  ! partial  ▸ running"


def plan_lines(runner: Runner) -> Iterator[RenderableType]:
    """The commands are shown, since the file may be someone else's."""
    experiment = runner.experiment
    sizes = [(len(experiment.arms), "arm"), (len(experiment.tasks), "task"), (experiment.runs, "run")]
    product = " × ".join(counted(*size) for size in sizes)
    yield Text(f"{product} = {counted(len(experiment.cells), 'cell')}", "bold")
    if experiment.description:
        yield one_line(experiment.description)
    agent = next(iter(experiment.arms.values()))
    rows = Table.grid(padding=(0, 2))
    for overflow in ("ellipsis", "ellipsis", "fold"):
        rows.add_column(overflow=overflow, no_wrap=overflow != "fold")
    models = {name: _model(arm) for name, arm in experiment.arms.items()}
    shared = "" if len(set(models.values())) > 1 else _model(agent)
    rows.add_row(
        "Agent", agent.preset or "command", ", ".join(filter(None, (_command(agent.command), shared)))
    )
    for index, (name, arm) in enumerate(experiment.arms.items()):
        parts = [f"{server}: {_target(target)}" for server, target in arm.servers.items()] or ["no servers"]
        parts += [f"{server} starts as: {_target(target)}" for server, target in arm.started.items()]
        extras = {"env": ", ".join(arm.env), "args": _command(arm.args), "settings": ", ".join(arm.settings)}
        extras |= {"setup": _script(arm.setup), "teardown": _script(arm.teardown)}
        parts += [f"{label}: {one_line(text)}" for label, text in extras.items() if text]
        rows.add_row(
            "" if index else "Arms", name, "\n".join(filter(None, ["" if shared else models[name], *parts]))
        )
    scorings: dict[str, list[str]] = {}
    for task in experiment.tasks.values():
        scorings.setdefault(_scoring(task), []).append(task.name)
    for index, (scoring, names) in enumerate(scorings.items()):
        more = [f"and {len(names) - MAX_NAMES:,} more"] if len(names) > MAX_NAMES else []
        rows.add_row("" if index else "Tasks", "\n".join(names[:MAX_NAMES] + more), scoring)
    yield ""
    yield rows
    yield ""
    done = ""
    if runner.complete:
        done = f"; {counted(len(runner.complete), 'cell is', 'cells are')} complete already"
    yield one_line(f"Results go to {runner.results.folder}{done}.")
    if runner.outdated:
        arms = ", ".join(dict.fromkeys(cell.arm for cell in runner.outdated))
        fate = "left out" if runner.rescore else "set aside and run again"
        yield f"{counted(len(runner.outdated), 'cell')} of {arms} will be {fate}: the arm or the task has changed."
    if runner.to_score:
        yield f"{counted(len(runner.to_score), 'cell')} will be scored again, with no agent."
    if runner.rescore and (kept := len(runner.complete) - len(runner.to_score)):
        yield f"No new verdict for {counted(kept, 'cell')} whose agent failed or whose workspace was not kept."


def _model(agent: Agent) -> str:
    endpoint = f" at {agent.built_in.endpoint}" if agent.built_in else ""
    return one_line(f"model {agent.model}{endpoint}") if agent.model else ""


def _scoring(task: Task) -> str:
    keys = (
        [key for key, value in asdict(task.expected).items() if value or value == 0] if task.expected else []
    )
    parts = [
        f"checks: {', '.join(keys)}" if keys else "",
        f"scorer: {_script(task.scorer)}" if task.scorer else "",
    ]
    return "\n".join(filter(None, parts)) or "no answer and no scorer, so no verdicts"


def _script(command: Command | None) -> str:
    return one_line(command) if isinstance(command, str) else _command(command or [])


def _command(words: list[str]) -> str:
    # A placeholder or a variable is no secret, and masking could hide what the command runs.
    shown = (
        word if PLACEHOLDER.search(word) or VARIABLE.search(word) else hidden
        for word, hidden in zip(words, redact_command(words), strict=True)
    )
    return one_line(" ".join(shlex.quote(word) if " " in word else word for word in shown))


def _target(target: Target) -> str:
    return one_line(redact_url(target.url)) if isinstance(target, Remote) else _command(target.command)


def cell_line(runner: Runner, cell: Cell, record: Record) -> Text:
    mark, style = PARTIAL if record.state == "partial" else MARKS[record.verdict]
    outcome = "partial" if record.state == "partial" else record.verdict or "no verdict"
    facts = []
    if record.seconds is not None:
        facts.append(duration(record.seconds))
    if record.tokens is not None:
        facts.append(f"{number(record.tokens)} tokens")
    if record.cost is not None:
        facts.append(money(record.cost))
    facts += [f"{one_line(name)} {value:g}" for name, value in record.scores.items()]
    total = len(runner.experiment.cells)
    return Text.assemble(
        (f"{len(runner.complete):>{len(str(total))}}/{total} ", "dim"),
        (f"{mark} {outcome:<4}", style),
        f"  {cell}  ",
        (", ".join(facts), "dim"),
        f"  {one_line(record.note)}" if record.note else "",
    )


def progress_table(runner: Runner) -> RenderableType:
    experiment = runner.experiment
    has_few_tasks = len(experiment.tasks) <= MAX_NAMES
    columns = list(experiment.tasks) if has_few_tasks else ["cells"]
    grid = table("Arm", *columns, "passed", "tokens per run", "spent", left=1 + len(columns))
    for arm in experiment.arms:
        runs = range(1, experiment.runs + 1)
        marks = [
            Text.assemble(*(_mark(runner, Cell(arm, task, run)) for run in runs)) for task in experiment.tasks
        ]
        records = [record for cell, record in list(runner.complete.items()) if cell.arm == arm]
        if not has_few_tasks:
            total = len(experiment.tasks) * experiment.runs
            marks = [
                Text.assemble(*marks) if total <= MAX_MARKS else Text(f"{len(records):,} of {total:,} done")
            ]
        verdicts = [record.verdict for record in records if record.verdict]
        tokens = [record.tokens for record in records if record.tokens is not None]
        costs = [each.cost for each in runner.attempts if each.arm == arm and each.cost is not None]
        grid.add_row(
            arm,
            *marks,
            f"{verdicts.count('pass')} of {len(verdicts)}" if verdicts else UNKNOWN,
            number(mean(tokens) if tokens else None),
            money(sum(costs) if costs else None),
        )
    return Group("", grid, Text(LEGEND, "dim"))


def _mark(runner: Runner, cell: Cell) -> tuple[str, str]:
    if cell in runner.complete:
        return MARKS[runner.complete[cell].verdict]
    return RUNNING if cell in runner.running else PARTIAL if cell in runner.partial else WAITING
