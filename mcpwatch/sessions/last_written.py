"""When a file was last written. A copy or a checkout gives every file the same time, so its own last rows decide."""

import contextlib
import os
from functools import lru_cache
from pathlib import Path

from mcpwatch.clients.fields import seconds
from mcpwatch.jsontext import parse_json
from mcpwatch.metrics.measure import MALFORMED
from mcpwatch.recording.reader import parse_record
from mcpwatch.sessions.files import modified

TAIL_SIZES = (1 << 10, 1 << 17)  # bytes; the second is for a long last row
SLACK_SECONDS = 60  # a row may be written some time after the moment that it names


def last_written(path: Path) -> float:
    changed = modified(path)
    return min(changed, (_last_moment(path, changed) or changed) + SLACK_SECONDS)


@lru_cache(maxsize=1 << 16)
def _last_moment(path: Path, _version: float) -> float | None:
    with contextlib.suppress(OSError), path.open("rb", buffering=0) as file:
        for size in TAIL_SIZES:
            file.seek(max(0, os.fstat(file.fileno()).st_size - size))
            for line in reversed(file.read(size).split(b"\n")[1:]):
                with contextlib.suppress(*MALFORMED):
                    is_row = line.startswith(b"{")
                    if (
                        timestamp := seconds(parse_json(line)["timestamp"])
                        if is_row
                        else parse_record(line).time
                    ):
                        return timestamp
    return None
