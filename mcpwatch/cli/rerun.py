"""mcpwatch rerun"""

from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mcpwatch.cli.options import folder_option, json_option, open_store, tokenizer_option
from mcpwatch.cli.signals import treat_termination_as_ctrl_c
from mcpwatch.cli.targets import given_target, target_options
from mcpwatch.command_lines import join_command
from mcpwatch.errors import UserError
from mcpwatch.folders import data_folder
from mcpwatch.redact.escapes import escape_json
from mcpwatch.text import counted, one_line

if TYPE_CHECKING:
    from mcpwatch.experiment.endpoint import Endpoint
    from mcpwatch.experiment.hops import Hop
    from mcpwatch.experiment.quiz import QuizReport
    from mcpwatch.experiment.rerun import Rerun
    from mcpwatch.experiment.targets import Target
    from mcpwatch.experiment.workload import Workload

DEFAULT_QUESTIONS = 100


@click.command()
@click.argument("path", type=click.Path(), metavar="SESSION|CALLS.jsonl")
@click.option(
    "--server", "server_name", metavar="NAME", help="Whose calls to send, if the session has several."
)
@click.option(
    "--allow",
    metavar="TOOL",
    multiple=True,
    help="Call this tool although it is not marked read-only. Takes a glob; may be repeated.",
)
@click.option("--arm", default="rerun", help="What to call the new arm. Default: rerun.")
@click.option(
    "--concurrency",
    type=click.IntRange(1, 1000),
    default=1,
    metavar="N",
    help="Overlap up to N read-only calls. Default: 1, in order.",
)
@click.option(
    "--repeat", type=click.IntRange(1, 100_000), default=1, metavar="N", help="Send the calls N times."
)
@click.option(
    "--plain", metavar="COMMAND", help="Send the calls to this server first, and compare with its results."
)
@click.option(
    "--decode",
    metavar="COMMAND",
    help="Check that this decoder turns each answer back into the plain result. Exit 1 if one differs.",
)
@click.option(
    "--quiz",
    is_flag=True,
    help="Check that a model understands the answers as well as the plain results. Exit 1 if not.",
)
@click.option("--model", "model_names", metavar="NAME", multiple=True, help="For --quiz. May be repeated.")
@click.option("--base-url", metavar="URL", help="The models' endpoint. Default: OpenAI's or Anthropic's.")
@click.option("--api-key-env", metavar="VARIABLE", help="The variable that holds the endpoint's key.")
@click.option("--api", metavar="openai|anthropic", help="The endpoint's API, if its names do not tell.")
@click.option(
    "--questions",
    type=click.IntRange(1, 100_000),
    metavar="N",
    help="How many to ask each model. Default: 100.",
)
@target_options
@json_option
@tokenizer_option
@folder_option
def rerun(
    path: str,
    server_name: str | None,
    allow: tuple[str, ...],
    arm: str,
    concurrency: int,
    repeat: int,
    plain: str | None,
    decode: str | None,
    quiz: bool,
    model_names: tuple[str, ...],
    base_url: str | None,
    api_key_env: str | None,
    api: str | None,
    questions: int | None,
    timeout: float,
    as_json: bool,
    tokenizer: str | None,
    folder: Path,
    **server: Any,
) -> None:
    """Send a session's tool calls to another server, and record that as a new arm.

    It shows what the same workload would cost there, with no model. Only tools that the server marks
    read-only are called, unless --allow names others. With no COMMAND or URL, the recorded one is shown,
    and used if you agree.

    \b
    In place of a session it takes a list of calls, one to a line:
      {"tool": "search", "arguments": {"query": "crash"}}

    --decode and --quiz test a proxy that compresses results, or sends only what changed.
    """
    import anyio
    import msgspec

    from mcpwatch.cli.report import print_report
    from mcpwatch.experiment import drift_tables
    from mcpwatch.experiment import rerun as rerunning
    from mcpwatch.experiment.call_list import is_call_list, read_call_list
    from mcpwatch.experiment.decode import check_decoding, command_words
    from mcpwatch.experiment.hops import hops_of
    from mcpwatch.experiment.rerun_metrics import rerun_metrics
    from mcpwatch.experiment.rerun_tables import rerun_tables
    from mcpwatch.experiment.targets import target_of
    from mcpwatch.experiment.workload import workload_of
    from mcpwatch.terminal import console

    target, is_list = given_target(**server), is_call_list(Path(path))
    decoder = None if decode is None else command_words(decode, "--decode")
    is_check = bool(decoder or quiz)
    if not quiz and (model_names or base_url or api_key_env or api or questions):
        raise click.UsageError("--model, --base-url, --api-key-env, --api and --questions are for --quiz.")
    if is_check and concurrency > 1:
        raise click.UsageError("--decode and --quiz need the calls in order. Leave out --concurrency.")
    endpoints = _endpoints(model_names, base_url, api_key_env, api) if quiz else {}
    store = open_store(folder, tokenizer)
    if is_list:
        workload = read_call_list(Path(path), server_name, store.tokenizer)
        if not target:
            raise UserError("A list of calls names no server. Give its command after --, or --url.")
    else:
        workload = workload_of(store, store.session(path), server_name)
    target = target or _confirmed_target(workload)
    plain_words = None if plain is None else command_words(plain, "--plain")
    if is_list and is_check and not plain_words:
        plain_words = _behind_proxy(server["command"])
    treat_termination_as_ctrl_c()
    allowed = [name.strip() for names in allow for name in names.split(",")]
    options = rerunning.Options(arm or "rerun", allowed, concurrency, repeat, timeout)
    if plain_words:
        first = anyio.run(
            rerunning.rerun, store, workload, target_of(plain_words), replace(options, arm="plain")
        )
        _insist_on_answers(first, on_all=is_list, subject="the plain server")
        workload, path = workload_of(store, first.session, None), first.session.id
        workload.left_out, options = first.left_out, replace(options, repeat=1)
    result = anyio.run(rerunning.rerun, store, workload, target, options)
    if is_list and not plain_words:  # there is nothing to compare with
        print_report([result.session], as_json)
        _insist_on_answers(result, on_all=True)
        return

    metrics = rerun_metrics(result)
    document, terminal = msgspec.to_builtins(metrics), console()
    statuses: list[str] = []
    try:
        if not as_json:
            terminal.print(*rerun_tables(metrics), sep="\n")
        _insist_on_answers(result, on_all=is_check)
        hops = hops_of(result) if is_check else []
        if decoder:
            decoded = check_decoding(hops, decoder, timeout)
            document["decode"] = msgspec.to_builtins(decoded)
            statuses.append(decoded.status)
            if not as_json:
                terminal.print(*drift_tables.decode_lines(decoded), sep="\n")
        if quiz:
            scored = _quiz(hops, result.instructions, endpoints, questions or DEFAULT_QUESTIONS)
            document["quiz"] = msgspec.to_builtins(scored)
            statuses.append(scored.status)
            if not as_json:
                terminal.print(*drift_tables.quiz_lines(scored), sep="\n")
    finally:
        if as_json:
            click.echo(escape_json(msgspec.json.encode(document)))
        elif metrics.calls:
            arms = [
                f"{'plain' if plain_words else 'original'}={path}",
                f"{metrics.arm}={metrics.after.session}",
            ]
            where = [] if folder == Path(data_folder()) else ["--dir", str(folder)]
            click.echo(f"Side by side: {join_command(['mcpwatch', 'replay', *arms, *where])}")
    if set(statuses) - {"pass"}:
        raise SystemExit(1 if "fail" in statuses else 2)


def _endpoints(
    models: tuple[str, ...], base_url: str | None, api_key_env: str | None, api: str | None
) -> "dict[str, Endpoint]":
    from mcpwatch.experiment.endpoint import endpoint_for

    if not models:
        raise click.UsageError("--quiz needs a --model.")
    try:
        endpoints = {model: endpoint_for(model, base_url, api_key_env, api) for model in models}
        for endpoint in endpoints.values():
            endpoint.check()
    except ValueError as error:
        raise UserError(f"--quiz cannot start: {error}.") from error
    return endpoints


def _behind_proxy(command: tuple[str, ...]) -> list[str]:
    """A proxy's command usually ends in `-- SERVER...`."""
    if "--" not in command[:-1]:
        raise UserError("A list of calls has no results to compare with. Name the plain server with --plain.")
    return list(command[command.index("--") + 1 :])


def _insist_on_answers(result: "Rerun", on_all: bool, subject: str = "the server") -> None:
    """With `on_all`, calls that were left out are an error too: what follows them may depend on them."""
    from mcpwatch.experiment.rerun import VANISHED, WRITES

    if result.problem:
        raise UserError(result.problem)
    unsent = result.left_out - result.workload.left_out
    skipped, unknown = ([tool for tool, reason in unsent if reason == each] for each in (WRITES, VANISHED))
    advice = " Name the tools that are safe to call with --allow." if skipped else ""
    if on_all and (skipped or unknown):
        why = "does not mark it read-only" if skipped else "does not list it"
        raise UserError(f"{one_line((skipped or unknown)[0])} was not called: {subject} {why}.{advice}")
    if not result.pairs:
        raise UserError(f"No call was sent.{advice}")


def _quiz(
    hops: "list[Hop]", instructions: str, endpoints: "dict[str, Endpoint]", wanted: int
) -> "QuizReport":
    import anyio

    from mcpwatch.experiment.chat import model_at
    from mcpwatch.experiment.questions import questions_for
    from mcpwatch.experiment.quiz import quiz
    from mcpwatch.terminal import console

    questions, replies = questions_for(hops, wanted), count(1)
    models = [model_at(endpoint, name) for name, endpoint in endpoints.items()]
    title = f"Asking {counted(len(models), 'model')} {counted(len(questions), 'question')}, twice each"
    with console(stderr=True).status(title) as status:
        return anyio.run(
            quiz,
            hops,
            questions,
            instructions,
            models,
            lambda: status.update(f"{title}: {next(replies):,} answered"),
        )


def _confirmed_target(workload: "Workload") -> "Target":
    """There is no --yes: a recording can come from anyone."""
    from mcpwatch.experiment.targets import describe
    from mcpwatch.experiment.workload import recorded_target

    target = recorded_target(workload.session, workload.server)
    click.echo(f"The recording names this server:\n  {describe(target)}", err=True)
    try:
        if click.confirm("Send the calls to it?", err=True):
            return target
    except click.Abort:
        click.echo(err=True)
    raise UserError("Nothing was run. To choose a server yourself, give its command after --, or --url.")
