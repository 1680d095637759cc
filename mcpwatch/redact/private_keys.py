"""Mask PEM and PGP private keys, whatever a diff, a pager or grep has put before their lines."""

import re
from collections.abc import Iterator
from itertools import pairwise

from mcpwatch.redact.strings import replace_spans

CLUE = "PRIVATE KEY"
BORDER = re.compile(r"----[- ](?:BEGIN [A-Z\d ]{0,30}PRIVATE KEY(?: BLOCK)?[- ]----|(?P<end>END))")
PRIVATE_END = re.compile(r" [A-Z\d ]{0,30}PRIVATE KEY")
# Group 1 is a run of base64. JSON's escapes and keys are matched first, so that they are kept.
BASE64 = re.compile(
    r"""\\++(?:u[0-9a-fA-F]{4}|[nrtbf])|"[\w-]{1,30}+\\*+"\s*+:|((?:[A-Za-z0-9+/=]|\\++/)++)"""
)
JSON_LITERAL = re.compile(r"[\d+]++(?:[eE]\+?\d*+)?|true|false|null")
MIN_LINE = 16
MAX_PREFIX = 300  # characters between two lines of a key, such as grep's path and line number


def mask_private_keys(text: str, replacement: str) -> str:
    if CLUE not in text:
        return text
    spans: list[tuple[int, int]] = []
    for opening, closing in pairwise([None, *BORDER.finditer(text), None]):
        start, end = opening.end() if opening else 0, closing.start() if closing else len(text)
        has_begin = bool(opening and not opening["end"])
        has_end = bool(closing and closing["end"])
        if has_begin and has_end:
            spans += _whole_key(text, start, end)
        elif has_begin:
            spans += _cut_key(_runs(text, start, end), start)
        elif closing and has_end and PRIVATE_END.match(text, closing.end()):
            spans += reversed(_cut_key(reversed([*_runs(text, start, end)]), end))
    return replace_spans(text, spans, replacement)


def _runs(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    runs = (run for run in BASE64.finditer(text, start, end) if run[1])
    return (run.span() for run in runs if not JSON_LITERAL.fullmatch(run[1]))


def _whole_key(text: str, start: int, end: int) -> list[tuple[int, int]]:
    if text.find('"', start, end) < 0:
        return [(start, end)]
    return [*_runs(text, start, end)]  # each line is a string of its own, and the quotes must stay


def _cut_key(runs: Iterator[tuple[int, int]], border: int) -> list[tuple[int, int]]:
    """The lines of a key that has only one border, as after `head` or `tail`. `runs` lead away from it."""
    spans: list[tuple[int, int]] = []
    short: list[tuple[int, int]] = []
    for start, end in runs:
        if min(abs(start - border), abs(end - border)) > MAX_PREFIX:
            return spans
        if end - start >= MIN_LINE:
            spans += [(start, end)] if spans else [*short, (start, end)]  # headers, or a short last line
            short, border = [], max(start, end, key=lambda place: abs(place - border))
        else:
            short.append((start, end))
    return spans + short[-1:] if spans or len(short) == 1 else spans  # the text stops in the middle of a line


class PrivateKeyLines:
    """Tracks keys that are printed line by line, where no single line shows that it is part of one."""

    _BORDER = re.compile(rb"PRIVATE KEY(?: BLOCK)?[- ]----")

    def __init__(self) -> None:
        self.open_streams: set[object] = set()

    def is_body(self, stream: object, line: bytes) -> bool:
        """To be called for each line of free text, in order."""
        if not self._BORDER.search(line):
            return stream in self.open_streams
        if line.rfind(b"END ") > line.rfind(b"BEGIN "):
            self.open_streams.discard(stream)
        else:
            self.open_streams.add(stream)
        return False
