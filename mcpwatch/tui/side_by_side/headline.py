"""The sentence on who won and why, and the breakdown behind it."""

import textwrap

from textual.message import Message

from mcpwatch.compare.comparison import Comparison
from mcpwatch.compare.difference import Difference
from mcpwatch.text import money, number
from mcpwatch.tui.drawing import Cell, Line, fit
from mcpwatch.tui.widgets.canvas import Canvas
from mcpwatch.tui.widgets.page import Block, Prose

MAX_LINES = 3
NAME_WIDTH = 30
BAR_WIDTH = 16


class Headline(Canvas):
    """Shows the sentence."""

    class Clicked(Message):
        """The user wants the breakdown."""

    def __init__(self) -> None:
        super().__init__(id="headline")

    def on_click(self) -> None:
        self.post_message(self.Clicked())


def headline_lines(sentence: str, note: str, width: int) -> list[Cell]:
    """The note follows the sentence, where that takes no more than two lines."""
    room = max(10, width - 2)
    lines: list[Line] = [
        [(f" {line}", "bold")] for line in textwrap.wrap(sentence, room, max_lines=MAX_LINES)
    ]
    if lines and len(lines[-1][0][0]) + len(note) <= room:
        lines[-1].append((f" {note}", "muted"))
    elif note and len(lines) == 1:
        lines.append([(f" {note}", "muted")])
    return [*lines]


def describe_result(comparison: Comparison) -> list[Block]:
    """Each arm's difference from the baseline, by cause."""
    blocks: list[Block] = []
    for arm in comparison.arms[1:]:
        judgement = arm.judgement
        blocks += [[], Prose(judgement.sentence, "bold")]
        if judgement.difference and judgement.difference.parts:
            blocks += [[], *_breakdown(judgement.difference), []]
        blocks += [Prose(caution, "muted") for caution in judgement.cautions]
    return blocks[1:]


def _breakdown(difference: Difference) -> list[Block]:
    largest = max(abs(part.tokens) for part in difference.parts) or 1

    def line(name: str, tokens: float, cost: float | None, style: str = "") -> Line:
        figures = f"{_signed(tokens, number(abs(tokens))):>12}"
        if cost is not None:
            figures += f"{_signed(cost, money(abs(cost))):>10}"
        return [*fit((name, style), NAME_WIDTH), (figures, style)]

    titles = f"{difference.unit:>{NAME_WIDTH + 12}}{'' if difference.cost is None else 'cost':>10}"
    return [
        [(titles, "muted")],
        *(
            [
                *line(part.name, part.tokens, part.cost),
                (
                    "  " + "━" * round(abs(part.tokens) / largest * BAR_WIDTH),
                    "error" if part.tokens > 0 else "success",
                ),
            ]
            for part in difference.parts
        ),
        line("Total", difference.tokens, difference.cost, "bold"),
    ]


def _signed(value: float, text: str) -> str:
    return f"{'+' if value > 0 else '-'}{text}" if text.strip("$0.") else text
