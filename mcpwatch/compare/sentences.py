"""Put a comparison's findings into words."""

from mcpwatch.compare.accounting import Accounting
from mcpwatch.compare.answers import Answers
from mcpwatch.compare.difference import Difference, Part
from mcpwatch.compare.pairing import Pairing, Runs, passed
from mcpwatch.compare.same_calls import RERUN
from mcpwatch.text import counted, money, number, percent

TASKS_NAMED = 5
NOTABLE_POINTS = 0.1  # of first-attempt success between two runs, where no change can be clear


def result_sentence(
    baseline: str, arm: str, answers: Answers, difference: Difference | None, paired: Pairing
) -> str:
    """Such as "new used 24% fewer tokens and $0.090 less than old, mostly from its smaller menu."."""
    cost, completion, first_attempt = answers
    judged = paired.judged
    is_one_pair = len((judged or paired).runs) == 2
    passes = [_passes(judged.after), _passes(judged.before)]
    used = _used(difference, is_one_pair) if difference else ""
    cause = _main_cause(difference) if difference else ""
    if is_one_pair and completion.change:
        outcome = "passed where {} failed" if completion.change > 0 else "failed where {} passed"
        sentence = f"{arm} {outcome.format(baseline)}" + (f", and {used}{cause}" if used else "")
    elif completion.is_clear:
        more = "more" if completion.answer == "better" else "fewer"
        sentence = f"{arm} passed {more} runs than {baseline} ({' against '.join(passes)})"
        sentence += f", and {used}{cause}" if used else ""
    elif difference:
        than = "than" if difference.tokens or difference.cost else "as"
        sentence = f"{arm} {used} {than} {baseline}{cause}"
        if round(completion.change or 0, 9) < 0:
            sentence += f"; it passed {passes[0]} runs against {passes[1]}"
    else:
        sentence = f"The tokens of {arm} and {baseline} cannot be compared"
    if first_attempt.is_clear or (is_one_pair and abs(first_attempt.change or 0) >= NOTABLE_POINTS):
        moved = "rose" if (first_attempt.change or 0) > 0 else "fell"
        rates = f"from {percent(first_attempt.before)} to {percent(first_attempt.after)}"
        sentence += f"; first-attempt success {moved} {rates}"
    if cost.p is not None and cost.change and not any(each.is_clear for each in answers):
        return f"No clear winner: {sentence}."
    return f"{sentence}."


def menu_sentence(baseline: str, arm: str, difference: Difference) -> str:
    before, after = number(difference.tokens_before), number(difference.tokens_after)
    if not difference.tokens:
        return f"The menu of {arm} is the same size as that of {baseline}: {after} tokens."
    by = f"{percent(abs(difference.change))} " if difference.change else ""
    larger = "larger" if difference.tokens > 0 else "smaller"
    return f"The menu of {arm} is {by}{larger} than that of {baseline}: {after} tokens against {before}."


def counterfactual_sentence(baseline: str, arm: str, difference: Difference | None, pairing: Pairing) -> str:
    """What a rerun broke comes first, since an error or an empty result is also a short one."""
    if difference is None:
        return f"The tokens of {arm} and {baseline} cannot be compared."
    used = _used(difference, len(pairing.runs) == 2)
    if damage := _rerun_damage(pairing):
        return f"{arm} has {damage}, and {used}{', which is no saving' if difference.tokens < 0 else ''}."
    if any(run.what_if_bill for run in pairing.after):
        used = f"would have {used}"
    sentence = f"{arm} {used} {'than' if difference.tokens else 'as'} {baseline}{_main_cause(difference)}"
    if reruns := [run.rerun for run in pairing.after if run.rerun]:
        changed, calls = sum(each.changed_results for each in reruns), sum(each.calls for each in reruns)
        sentence += f"; {changed:,} of {counted(calls, 'result')} changed, with no new errors"
    return f"{sentence}."


def _rerun_damage(pairing: Pairing) -> str:
    """Such as "2 new errors in 5 calls". Empty unless the arm is a rerun that broke something."""
    if reruns := [run.rerun for run in pairing.after if run.rerun]:
        errors, empty = sum(each.new_errors for each in reruns), sum(each.newly_empty for each in reruns)
        damage = [counted(errors, "new error")] if errors else []
        if empty:
            damage.append(counted(empty, "newly empty result"))
        calls, changed = sum(each.calls for each in reruns), sum(each.changed_results for each in reruns)
        return f"{' and '.join(damage)} in {counted(calls, 'call')} ({changed:,} changed)" if damage else ""
    # The calls could not be matched one to one, as when an arm is a snapshot.
    before, after = pairing.means(lambda run: run.failed)
    if after > before and any((run.counterfactual or "").startswith(RERUN) for run in pairing.after):
        return f"new errors ({after:,.3g} failed calls per run, against {before:,.3g})"
    return ""


def doubt(answers: Answers, paired: Pairing) -> str:
    """Which part of the sentence may be chance, and what would settle it."""
    cost, completion, _ = answers
    if answers.is_saving_in_doubt and completion.more_runs:
        subject, runs = "The fall in runs passed", completion.more_runs
    elif cost.more_runs and cost.change:
        subject, runs = "The difference in tokens", cost.more_runs
    elif completion.more_runs and completion.change and not cost.is_clear:
        subject, runs = "The difference in runs passed", completion.more_runs
    else:
        return ""
    if len(paired.runs) == 2:
        return f"With one run each, that may be chance; about {runs:,} more of each arm would settle it."
    return f"{subject} may be chance; about {counted(runs, 'more run')} of each arm would settle it."


def failing_tasks(judged: Pairing, tasks: list[str]) -> str:
    named = [
        f"{task} ({' to '.join(map(_passes, judged.tasks[task]))})" for task in tasks[:TASKS_NAMED] if task
    ]
    if len(tasks) > TASKS_NAMED:
        named.append(f"and {len(tasks) - TASKS_NAMED:,} more")
    return f"Went from passing to failing: {', '.join(named)}." if named and len(judged.runs) > 2 else ""


def reversal(judged: Pairing, accounting: Accounting) -> str:
    old_menu, new_menu = judged.means(lambda run: accounting.menu_tokens(run) or 0)
    old_calls, new_calls = judged.means(lambda run: run.call_count)
    return (
        "A bill may well go the other way, since every request pays for the menu and the earlier results again: "
        f"the menu changed by {new_menu - old_menu:+,.0f} tokens, and the calls per run by "
        f"{round(new_calls - old_calls, 1):+,g}."
    )


def _passes(runs: Runs) -> str:
    return f"{sum(map(passed, runs)):,} of {len(runs):,}"


def _used(difference: Difference, is_one_pair: bool) -> str:
    """Such as "used 24% fewer tokens but $0.010 more per run"."""
    tokens, cost = difference.tokens, round(difference.cost or 0, 9)
    if not tokens:
        words = f"used the same {difference.unit}"
    else:
        amount = percent(abs(difference.change)) if difference.change else number(abs(tokens))
        words = f"used {amount} {'more' if tokens > 0 else 'fewer'} {difference.unit}"
    if cost:
        amount = money(abs(cost)) if abs(cost) >= 0.0005 else f"under {money(0.001)}"
        words += f" {'and' if cost * tokens > 0 else 'but'} {amount} {'more' if cost > 0 else 'less'}"
    return words if is_one_pair else f"{words} per {difference.per}"


def _main_cause(difference: Difference) -> str:
    same_way = [part for part in difference.parts if part.tokens * difference.tokens > 0]
    if not same_way:
        return ""
    largest = same_way[0]
    is_most = abs(largest.tokens) * 2 > sum(abs(part.tokens) for part in same_way)
    return f", {'mostly' if is_most else 'in part'} from {_cause_words(largest)}"


def _cause_words(part: Part) -> str:
    larger, more = ("larger", "more") if part.tokens > 0 else ("smaller", "fewer")
    return {
        "menu": f"its {larger} menu",
        "tool": f"the results of {part.name}",
        "builtin": "the results of built-in tools",
        "requests": f"{more} model requests",
        "other": f"a {larger} prompt and conversation",
        "menu_or_other": f"a {larger} menu or prompt",
        "unlisted": "requests that the transcript does not list",
        "failures": f"{more} failed runs",
    }[part.cause]
