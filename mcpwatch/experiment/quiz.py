"""Measure whether models still understand results that have been through a proxy."""

import math
import re
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Literal

import anyio

from mcpwatch.errors import UserError, innermost
from mcpwatch.experiment.chat import ContextOverflow, EndpointFailure, Model
from mcpwatch.experiment.hops import Hop, text_of
from mcpwatch.experiment.questions import Question
from mcpwatch.experiment.scoring import normalized
from mcpwatch.jsontext import as_object
from mcpwatch.text import percent

MAX_GAP = 0.05
MIN_PLAIN_ACCURACY = 0.8
MIN_QUESTIONS, MIN_AT_DEEPEST = 40, 10
AT_ONCE = 4
Z = 1.96
SYSTEM = (
    "You answer questions about the results of tool calls. Reply with the value alone, and no other words."
)

Marks = list[tuple[bool, bool]]  # for each question: right given the plain result, and given the proxy's


@dataclass
class Score:
    """The gap is the plain accuracy less the proxy's, with its 95% interval."""

    depth: int | None  # None for all depths together
    questions: int
    plain: float
    proxy: float
    gap: float
    low: float
    high: float


@dataclass
class ModelScores:
    """One model's accuracy."""

    model: str
    overall: Score
    depths: list[Score]
    tokens: int | None  # as the endpoint reported them


@dataclass
class QuizReport:
    """What `--quiz` found. The field names are its JSON keys."""

    status: Literal["pass", "fail", "no-verdict"]
    reason: str
    questions: int
    proxy_depth: int  # its longest run of answers that rest on earlier ones
    models: list[ModelScores]


async def quiz(
    hops: list[Hop],
    questions: list[Question],
    instructions: str,
    models: list[Model],
    on_reply: Callable[[], None],
) -> QuizReport:
    """`instructions` are the proxy's own, which a model is given with its answers."""
    scores: list[ModelScores] = []
    depth = max(hop.depth for hop in hops)
    if reason := _why_too_few(hops, questions):
        return QuizReport("no-verdict", reason, len(questions), depth, scores)
    for model in models:
        async with aclosing(model):
            scores.append(await _examine(model, hops, questions, instructions, on_reply))
    return QuizReport(*_verdict(scores), len(questions), depth, scores)


def _why_too_few(hops: list[Hop], questions: list[Question]) -> str:
    deepest = sum(each.depth == questions[-1].depth for each in questions)
    if len(questions) < MIN_QUESTIONS or deepest < MIN_AT_DEEPEST:
        return (
            f"There are too few questions: {len(questions)}, with {deepest} at the greatest depth, and it needs "
            f"{MIN_QUESTIONS} and {MIN_AT_DEEPEST}. Repeat the same calls more often, or raise --questions."
        )
    changes = any(
        hop.previous and text_of(hop.plain) != text_of(hop.previous.plain) for hop in hops if hop.depth
    )
    if changes and not any(each.has_changed for each in questions):
        return "No question is about a change. Let the results change within five answers of a full one."
    return ""


async def _examine(
    model: Model, hops: list[Hop], questions: list[Question], instructions: str, on_reply: Callable[[], None]
) -> ModelScores:
    proxy_system = "\n\n".join(filter(None, (SYSTEM, instructions)))
    prompts = [
        (
            (SYSTEM, _prompt([hops[each.last]], [text_of(hops[each.last].plain)], each)),
            (proxy_system, _proxy_prompt(hops, each)),
        )
        for each in questions
    ]
    replies: dict[tuple[str, str], str] = {}
    tokens: list[int | None] = []
    waiting = iter(sorted({each for pair in prompts for each in pair}))  # alike ones together, for the cache

    async def ask() -> None:
        for system, prompt in waiting:
            reply = await model.ask(system, [{"role": "user", "content": prompt}], [])
            replies[system, prompt] = reply.text
            tokens.append(reply.usage.total if reply.usage else None)
            on_reply()

    try:
        async with anyio.create_task_group() as tasks:
            for _ in range(AT_ONCE):
                tasks.start_soon(ask)
    except* (EndpointFailure, ContextOverflow) as errors:
        raise UserError(f"The quiz of {model.name} stopped, with no answer: {innermost(errors)}.") from None
    marks = {
        question: (is_right(replies[plain], question.answer), is_right(replies[proxied], question.answer))
        for question, (plain, proxied) in zip(questions, prompts, strict=True)
    }
    depths = [
        score_of([mark for question, mark in marks.items() if question.depth == depth], depth)
        for depth in sorted({question.depth for question in questions})
    ]
    spent = None if None in tokens else sum(filter(None, tokens))
    return ModelScores(model.name, score_of(list(marks.values()), None), depths, spent)


def _proxy_prompt(hops: list[Hop], question: Question) -> str:
    """The tool's other calls in between are shown too: a proxy may send a diff against any of them."""
    shown = [hop for hop in hops[question.first : question.last + 1] if hop.tool == hops[question.last].tool]
    primer = next(filter(None, map(_added_text, hops[: question.first])), "")
    return f"{primer}\n\n{_prompt(shown, [text_of(hop.answer) for hop in shown], question)}".lstrip()


def _added_text(hop: Hop) -> str:
    """Some proxies explain their format once, in a block of its own before their first answer."""
    plain, answer = (as_object(reply.get("result")).get("content") for reply in (hop.plain, hop.answer))
    if not (isinstance(plain, list) and isinstance(answer, list) and plain and len(answer) > len(plain)):
        return ""
    return text_of({"result": {"content": answer[: len(answer) - len(plain)]}})


def _prompt(shown: list[Hop], texts: list[str], question: Question) -> str:
    results = [f"Call: {hop.call}\nResult:\n{text}" for hop, text in zip(shown, texts, strict=True)]
    return "\n\n".join([*results, f"About the data as of the last call: {question.text}"])


def is_right(reply: str, answer: str) -> bool:
    """The reply must end in the answer, as "The total is 42." does. One that lists the whole result does not count."""
    wanted, given = (normalized(text).strip("`*\"'. ") for text in (answer, reply))
    if not wanted:
        return reply.strip() == answer.strip()
    return (
        re.search(
            rf"(?:^|\b(?:is|are)\b:? |: )[`*\"']*{re.escape(wanted)}(?: (?:items?|lines?)\b.*)?$", given
        )
        is not None
    )


def score_of(marks: Marks, depth: int | None) -> Score:
    """The interval is Agresti and Min's, for paired proportions."""
    count = len(marks)
    lost, gained = marks.count((True, False)), marks.count((False, True))
    centre = (lost - gained) / (count + 2)
    margin = Z * math.sqrt(lost + gained + 1 - (lost - gained) ** 2 / (count + 2)) / (count + 2)
    plain, proxy = (sum(side) / count for side in zip(*marks, strict=True))
    return Score(
        depth, count, plain, proxy, (lost - gained) / count, max(-1, centre - margin), min(1, centre + margin)
    )


def _verdict(models: list[ModelScores]) -> tuple[Literal["pass", "fail", "no-verdict"], str]:
    able = [each for each in models if each.overall.plain >= MIN_PLAIN_ACCURACY]
    gaps = [(score, each.model) for each in able for score in (each.overall, each.depths[-1])]
    worst = max(gaps, key=lambda pair: pair[0].gap, default=None)
    if worst and round(worst[0].gap, 9) > MAX_GAP:
        score, model = worst
        where = f"at depth {score.depth}" if score.depth else "overall"
        return (
            "fail",
            f"{model} loses {score.gap * 100:.1f} points {where}, and the limit is {MAX_GAP * 100:g}.",
        )
    if unable := next((each for each in models if each not in able), None):
        return "no-verdict", (
            f"{unable.model} gets only {percent(unable.overall.plain)} right from the plain results, and it needs "
            f"{percent(MIN_PLAIN_ACCURACY)}. Use a stronger model."
        )
    return (
        "pass",
        f"No model loses more than {MAX_GAP * 100:g} points, overall or at depth {models[0].depths[-1].depth}.",
    )
