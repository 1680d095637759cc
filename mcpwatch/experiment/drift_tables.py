"""The results of `--decode` and `--quiz`, for the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from mcpwatch.experiment.decode import DecodeReport
from mcpwatch.experiment.quiz import MAX_GAP, QuizReport
from mcpwatch.terminal import table
from mcpwatch.text import counted, number, one_line, percent

MARKS = {"pass": ("✓", "green"), "fail": ("✗", "red"), "no-verdict": ("?", "yellow")}


def _headline(status: str, words: str) -> Text:
    mark, colour = MARKS[status]
    return Text(f"{mark} {words}", f"bold {colour}")


def decode_lines(report: DecodeReport) -> Iterator[RenderableType]:
    if found := report.first_difference:
        yield _headline(
            "fail", f"Decode: call {found.hop:,} ({one_line(found.tool)}) differs from the plain result."
        )
        yield Text(
            f"  at       {one_line(found.where)}\n  plain    {found.plain}\n  decoded  {found.decoded}"
        )
        yield f"  {report.hops - report.equal:,} of {counted(report.hops, 'call')} differ."
    else:
        yield _headline(
            "pass", f"Decode: every one of {counted(report.hops, 'call')} equals the plain result."
        )
        yield f"  The workload had {counted(report.errors, 'error')} and {counted(report.restarts, 'restart')}."
    chain = f", with up to {counted(report.depth_reached, 'answer')} in a row after a full one"
    yield f"  Depth reached: {counted(report.hops_reached, 'call')}{chain if report.depth_reached else ''}."
    if report.reformatted:
        yield f"  {counted(report.reformatted, 'result is', 'results are')} the same JSON, written differently."
    yield ""


def quiz_lines(report: QuizReport) -> Iterator[RenderableType]:
    for each in report.models:
        rows = table(one_line(each.model), "questions", "plain", "proxy", "gap, points", "95% interval")
        for score in (*each.depths, each.overall):
            rows.add_row(
                f"depth {score.depth}" if score.depth else "overall",
                number(score.questions),
                percent(score.plain),
                percent(score.proxy),
                f"{score.gap * 100:.1f}",
                f"{score.low * 100:.1f} to {score.high * 100:.1f}",
            )
        yield rows
        yield Text(f"The quiz used {number(each.tokens)} tokens.\n" if each.tokens else "", "dim")
    word = {"pass": "Quiz passed", "fail": "Quiz failed", "no-verdict": "No answer from the quiz"}[
        report.status
    ]
    yield _headline(report.status, f"{word}. {one_line(report.reason)}")
    if report.status == "pass":
        if (high := max(each.depths[-1].high for each in report.models)) > MAX_GAP:
            yield f"  A gap of up to {high * 100:.0f} points at that depth is not ruled out. --questions narrows it."
        if report.proxy_depth > (asked := report.models[0].depths[-1].depth or 0):
            yield f"  The proxy went {report.proxy_depth:,} answers without a full one. The quiz stops at {asked}."
    yield ""
