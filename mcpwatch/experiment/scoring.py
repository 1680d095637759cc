"""Judge a cell: by what its task expects of the answer and the calls, and by its scorer."""

import json
import math
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from mcpwatch.errors import BadRecord
from mcpwatch.experiment.plan import Expected
from mcpwatch.jsontext import parse_json
from mcpwatch.metrics.measure import plain_name
from mcpwatch.model import Call, Session
from mcpwatch.sessions.payloads import Payloads
from mcpwatch.text import counted

THOUSANDS = re.compile(r"(?<![\d.,])\d{1,3}(?:,\d{3})+(?!,?\d)")
TRAILING_ZEROS = re.compile(r"(?<![\d.])(\d+)(?:\.0+|(\.\d*[1-9])0+)(?!\.?\d)")


def unmet(expected: Expected, answer: str, session: Session) -> Iterator[str]:
    """Each way in which the run falls short, in words."""
    for wanted in expected.answer:
        if not says(answer, wanted):
            yield f'the answer lacks "{wanted}"'
    if expected.answer_pattern and not re.search(expected.answer_pattern, answer.strip()):
        yield f"the answer does not match {expected.answer_pattern}"
    calls = [*session.calls, *(call for call in session.others if call.kind == "builtin")]
    for pattern in expected.must_call:
        if not any(_is_named(call, pattern) for call in calls if call.on_wire is not False):
            yield f"{pattern} was not called"
    for pattern in expected.must_not_call:
        if forbidden := next((call for call in calls if _is_named(call, pattern)), None):
            yield f"{forbidden.name} was called"
    if expected.max_calls is not None and len(session.calls) > expected.max_calls:
        yield f"{counted(len(session.calls), 'call')}, over the limit of {expected.max_calls}"


def says(answer: str, wanted: str) -> bool:
    """Whether the answer holds these whole words, or this whole number: 42 is not in 142, -42 or 42.5."""
    wanted = normalized(wanted)
    before = (
        r"(?<!\w)(?<!\d\.)(?<!(?<!\w)-)"
        if wanted[:1].isdigit()
        else r"(?<!\w)"
        if wanted[:1].isalnum()
        else ""
    )
    after = r"(?!\w|\.\d)" if wanted[-1:].isalnum() else ""
    return re.search(before + re.escape(wanted) + after, normalized(answer)) is not None


def normalized(text: str) -> str:
    """Without the differences of letter case, spacing and number format."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().replace("−", "-").split())
    return TRAILING_ZEROS.sub(r"\1\2", THOUSANDS.sub(lambda number: number[0].replace(",", ""), text))


def _is_named(call: Call, pattern: str) -> bool:
    """Behind a gateway, the inner tool and the gateway both count."""
    tools = (call.tool, call.listed_tool)
    return any(fnmatchcase(name, pattern) for tool in tools for name in (tool, f"{call.server}.{tool}"))


def write_calls(session: Session, path: Path) -> None:
    """The file behind {calls}."""
    with Payloads(session).kept_open() as payloads:
        calls = [
            {
                "server": call.server,
                "tool": call.tool,
                "arguments": payloads.tool_arguments(call),
                "outcome": call.outcome,
                "result": content.tool_text if (content := payloads.model_content(call)) else None,
            }
            for call in session.calls
        ]
    path.write_text(json.dumps(calls, indent=2), encoding="utf-8")


def scores_in(output: str) -> dict[str, float]:
    """The numbers in the last line of a scorer's output that is a JSON object."""
    for line in reversed(output.splitlines()):
        if line.lstrip().startswith("{"):
            with suppress(BadRecord):
                values = parse_json(line.encode()).items()
                return {plain_name(name): float(value) for name, value in values if _is_number(value)}
    return {}


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e100 and math.isfinite(value)
