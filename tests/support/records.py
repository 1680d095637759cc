"""Read what a tee wrote, with nothing from the package, so that the format itself is under test."""

import json
import time
from typing import NamedTuple


class Record(NamedTuple):
    time: float
    kind: str
    stream: str
    body: bytes


class Written:
    def __init__(self, path):
        self.path = path
        self.raw = path.read_bytes()
        header, *lines, self.torn = self.raw.split(b"\n")
        self.header = json.loads(header)
        fields = (line.split(b"\t", 3) for line in lines)
        self.records = [
            Record(float(at), kind.decode(), name.decode(), body) for at, kind, name, body in fields
        ]

    def bodies(self, kind):
        return [record.body for record in self.records if record.kind == kind]

    def parsed(self, kind):
        return [json.loads(body) for body in self.bodies(kind)]

    def stream(self, kind):
        """The bytes of one stdio stream, put back together."""
        return b"".join([*(body + b"\n" for body in self.bodies(kind)), *self.bodies(kind + "-")])


def all_written(data):
    return [Written(path) for path in sorted(data.glob("recordings/*.mcpwatch"))]


def written(data):
    (only,) = all_written(data)
    return only


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result
