"""The report as JSON."""

from collections.abc import Iterator
from itertools import starmap

import msgspec

from mcpwatch.metrics.columns import CALL_KEYS, call_values
from mcpwatch.metrics.session import metrics_of
from mcpwatch.metrics.summarize import summarize
from mcpwatch.model import Session

FORMAT_VERSION = 1
CALLS_AT_A_TIME = 1000

_CallRow = msgspec.defstruct("CallRow", CALL_KEYS, gc=False)  # encodes twice as fast as a dict


def report_json(sessions: list[Session]) -> Iterator[bytes]:
    """In pieces, with a line per call, so that a large report is never held whole."""
    encode = msgspec.json.Encoder().encode
    yield b'{"format": %d, "sessions": [' % FORMAT_VERSION
    for index, metrics in enumerate(map(metrics_of, sessions)):
        summary = msgspec.json.format(encode(summarize(metrics).as_json()), indent=1)
        yield b'%b\n%b,\n "calls": [' % (b"," if index else b"", summary[:-2])
        for start in range(0, len(metrics.calls), CALLS_AT_A_TIME):
            rows = starmap(_CallRow, call_values(metrics.calls[start : start + CALLS_AT_A_TIME], metrics))
            yield (b",\n  " if start else b"\n  ") + b",\n  ".join(map(encode, rows))
        yield b"\n ]\n}"
    yield b"]}\n"
