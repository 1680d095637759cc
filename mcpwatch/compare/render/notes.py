"""What a reader must know before trusting a comparison."""

from collections import Counter
from collections.abc import Callable, Iterator

from mcpwatch.compare.accounting import MENU_WORDS
from mcpwatch.compare.comparison import ArmResult, Comparison
from mcpwatch.metrics.summary import SessionSummary
from mcpwatch.text import counted, one_line


def setup_of(comparison: Comparison) -> list[str]:
    """A line each for the models, the clients and the servers, by arm where the arms differ."""
    facts: dict[str, Callable[[SessionSummary], list[str]]] = {
        "Model": lambda run: [run.model or ""],
        "Client": lambda run: [_with_version(run.client, run.client_version)],
        "Servers": lambda run: [_with_version(server.name, server.version) for server in run.servers],
    }
    lines = []
    for fact, reading in facts.items():
        seen = {
            arm.name: ", ".join(sorted({value for run in arm.runs for value in reading(run) if value}))
            for arm in comparison.arms
            if arm.runs
        }
        if len(values := set(seen.values())) > 1:
            lines.append(
                f"{fact}: " + "; ".join(f"{each or 'unknown'} ({arm})" for arm, each in seen.items())
            )
        elif any(values):
            lines.append(f"{fact}: {values.pop()}")
    return [one_line(line) for line in lines]


def _with_version(name: str | None, version: str | None) -> str:
    return " ".join(filter(None, (name, version)))


def basis_of(comparison: Comparison) -> str:
    accounting, tokenizer = comparison.accounting, one_line(comparison.tokenizer)
    if accounting.provider:
        return (
            "Tokens are those that the provider billed, subagents included. "
            f"The sizes of menus and results are counted with {tokenizer}."
        )
    if accounting.menu:
        return (
            f"MCP tokens are the menu {MENU_WORDS[accounting.menu]}, the servers' instructions, "
            f"and the calls' arguments and results, each counted once with {tokenizer}."
        )
    return (
        f"MCP call tokens are the calls' arguments and results, counted with {tokenizer}. "
        "The menu is not included, since its size is not known for every run."
    )


def warnings_of(comparison: Comparison) -> list[str]:
    arms = comparison.arms
    notes = list(_differing_setups([arm for arm in arms if not arm.is_counterfactual]))
    for arm in arms:
        notes += [f"{arm.name}: {note}" for note in _gaps(arm)]
    mixes = {
        tuple((task, totals.runs / len(arm.runs)) for task, totals in arm.tasks.items())
        for arm in arms
        if arm.tasks.keys() & comparison.baseline.tasks.keys()  # any other arm gets no answers
    }
    if len(mixes) > 1:
        notes.append(
            "The arms ran different mixes of tasks, which skews their totals. The answers allow for that: "
            "they weigh each task alike in both arms."
        )
    return [one_line(note) for note in notes]


def _differing_setups(arms: list[ArmResult]) -> Iterator[str]:
    facts: dict[str, Callable[[SessionSummary], str | None]] = {
        "client": lambda run: run.client,
        "client version": lambda run: run.client_version,
        "model": lambda run: run.model,
    }
    for fact, reading in facts.items():
        seen = {arm.name: sorted(set(filter(None, map(reading, arm.runs)))) for arm in arms}
        if len({value for values in seen.values() for value in values}) > 1:
            listed = "; ".join(f"{name}: {', '.join(values) or 'unknown'}" for name, values in seen.items())
            yield f"The runs differ in {fact} ({listed})."


def _gaps(arm: ArmResult) -> Iterator[str]:
    """What is missing from an arm's figures."""
    runs, totals = arm.runs, arm.totals
    for cause, count in Counter(cause for _, cause in arm.left_out).items():
        yield f"{counted(count, 'run')} not counted ({cause})."
    if 0 < totals.judged < totals.runs:
        yield f"{counted(totals.runs - totals.judged, 'run')} with no verdict not counted per completed task."
    # Tasks may use different servers, but the runs of one task should not.
    expected: dict[str | None, set[str]] = {}
    for run in runs:
        expected.setdefault(run.task, set()).update(server.name for server in run.servers)
    missing: Counter[str] = Counter()
    for run in runs:
        absent = expected[run.task] - {server.name for server in run.servers} if run.servers else set()
        missing.update(absent | run.absent_servers)
    for server, count in sorted(missing.items()):
        yield f"the server {server} was missing in {count} of {counted(len(runs), 'run')}."
    if partial := sum(run.menu.tokens is not None and not run.menu.complete for run in runs):
        yield f"only part of the menu was seen in {counted(partial, 'run')}."
    if unreadable := sum(run.unreadable_lines for run in runs):
        yield f"{counted(unreadable, 'line')} could not be read, so figures for calls may be incomplete."


def limits_of(comparison: Comparison) -> list[str]:
    runs = [run for arm in comparison.arms for run, _ in arm.every_run]
    notes = []
    if any(run.judged for run in runs):
        notes.append(
            "The answers hold for these tasks, this model and this menu. Pass and fail were given by a scorer "
            "or a person."
        )
    if not comparison.accounting.provider:
        notes.append(
            "MCP tokens are not a bill: they leave out the prompt, the model's replies, "
            "and the context that each request sends again."
        )
    elif any(arm.judgement.difference and arm.judgement.difference.parts for arm in comparison.arms):
        notes.append("The total difference is measured; its split by cause is estimated.")
    if any(run.spent and not run.cost for run in runs):
        notes.append("Where the client reported no cost, it is worked out from list prices.")
    estimated = {"in_context": "Menu sizes in context", "results": "Some result sizes"}
    notes += [
        f"{what} are estimated from what the client is known to do."
        for key, what in estimated.items()
        if any(run.provenance.get(key) == "estimated" for run in runs)
    ]
    if lost := sum(not run.retained for run in runs):
        notes.append(f"The files of {counted(lost, 'run')} are gone, so those figures cannot be checked.")
    if lost < len(runs):
        notes.append(
            "Recordings and transcripts are private: others cannot reproduce these figures without them."
        )
    return notes
