"""The report as JSON."""

from collections.abc import Iterator

import msgspec

from mcpwatch.metrics.session import metrics_of
from mcpwatch.metrics.summary import call_row, summarize
from mcpwatch.model import Session

FORMAT_VERSION = 1


def report_json(sessions: list[Session]) -> Iterator[bytes]:
    """In pieces, with a line per call, so that a large report is never held whole."""
    encode = msgspec.json.Encoder().encode
    yield b'{"format": %d, "sessions": [' % FORMAT_VERSION
    for index, session in enumerate(sessions):
        summary = msgspec.json.format(encode(summarize(metrics_of(session))), indent=1)
        yield b'%b\n%b,\n "calls": [' % (b"," if index else b"", summary[:-2])
        for start in range(0, len(session.calls), 1000):
            rows = (encode(call_row(call)) for call in session.calls[start : start + 1000])
            yield (b",\n  " if start else b"\n  ") + b",\n  ".join(rows)
        yield b"\n ]\n}"
    yield b"]}\n"
