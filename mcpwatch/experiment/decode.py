"""Check that a proxy loses nothing: its author's decoder must turn each answer back into the plain result."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from mcpwatch.command_lines import IS_WINDOWS, split_command, windows_command_line
from mcpwatch.errors import BadRecord, UserError
from mcpwatch.experiment.hops import Hop, text_of
from mcpwatch.jsontext import Json, as_object, parse_json
from mcpwatch.redact.names import is_secret_field
from mcpwatch.redact.text import mask
from mcpwatch.text import one_line

SHOWN = 80  # characters of a value that differs
ABSENT = object()


@dataclass
class Mismatch:
    """The first place in a hop where the decoded result is not the plain one."""

    hop: int
    tool: str
    depth: int
    where: str
    plain: str
    decoded: str


@dataclass
class DecodeReport:
    """What `--decode` found. The field names are its JSON keys."""

    status: Literal["pass", "fail"]
    hops: int
    equal: int
    reformatted: int  # of the equal ones: the same JSON, with other spacing, escapes or key order
    errors: int  # hops whose plain result is an error
    restarts: int
    hops_reached: int  # before the first that differs
    depth_reached: int  # among those, the longest run of answers that rest on earlier ones
    first_difference: Mismatch | None


def command_words(command: str, option: str) -> list[str]:
    try:
        words = split_command(command)
    except ValueError as error:
        raise UserError(f"{option} cannot be split into words: {str(error).lower()}.") from error
    if not words:
        raise UserError(f"{option} is empty.")
    return words


def check_decoding(hops: list[Hop], decoder: list[str], timeout: float) -> DecodeReport:
    lines, ending = _run_decoder(hops, decoder, timeout)
    if len(lines) > len(hops):
        raise UserError(
            f"The decoder wrote {len(lines):,} lines for {len(hops):,} calls. Write one line of JSON for each, "
            "and anything else to stderr."
        )
    mismatches, reformatted = [], 0
    for hop in hops:
        if hop.number > len(lines):
            found: tuple[str, str, str] | None = "the whole result", _shown(text_of(hop.plain)), ending
        else:
            plain, decoded = _essence(hop.plain), _essence(_decoded(lines[hop.number - 1], hop))
            found = next(_differences(plain, decoded, ""), None)
            reformatted += found is None and plain != decoded
        if found:
            mismatches.append(Mismatch(hop.number, hop.tool, hop.depth, *found))
    reached = hops[: mismatches[0].hop - 1] if mismatches else hops
    return DecodeReport(
        status="fail" if mismatches else "pass",
        hops=len(hops),
        equal=len(hops) - len(mismatches),
        reformatted=reformatted,
        errors=sum(hop.is_error for hop in hops),
        restarts=sum(hop.is_restart for hop in hops),
        hops_reached=len(reached),
        depth_reached=max((hop.depth for hop in reached), default=0),
        first_difference=mismatches[0] if mismatches else None,
    )


def _run_decoder(hops: list[Hop], decoder: list[str], timeout: float) -> tuple[list[bytes], str]:
    """Its lines, and how it ended. It gets all its input at once, so it need not flush."""
    given = (
        {"hop": hop.number, "tool": hop.tool, "arguments": hop.arguments, "restart": hop.is_restart}
        | {"text": text_of(hop.answer)}
        | hop.answer
        for hop in hops
    )
    text = "".join(json.dumps(each) + "\n" for each in given)
    try:
        command = windows_command_line(decoder) if IS_WINDOWS else decoder
        done = subprocess.run(command, input=text.encode(), capture_output=True, timeout=timeout)
    except OSError as error:
        raise UserError(f"The decoder, {decoder[0]}, cannot be started: {error.strerror}.") from error
    except subprocess.TimeoutExpired as error:
        raise UserError(
            f"The decoder did not finish within {timeout:g} s (--timeout allows more)."
        ) from error
    said = mask(done.stderr.decode(errors="replace")[-4000:]).strip().rpartition("\n")[2]
    ending = f"nothing, as the decoder ended with status {done.returncode}: {one_line(said)[:200]}".rstrip(
        ": "
    )
    lines = [line for line in done.stdout.split(b"\n") if line.strip()]
    if done.returncode and not lines:
        raise UserError(f"The first call gave {ending}")
    return lines, ending


def _decoded(line: bytes, hop: Hop) -> Json:
    """A line is a reply, as the decoder got one, or a string that takes the place of the answer's text."""
    try:
        value = parse_json(line)
    except BadRecord:
        value = None
    if isinstance(value, str):
        if "result" not in hop.answer:
            return hop.answer
        result = as_object(hop.answer["result"])
        others = [block for block in _blocks(result) if as_object(block).get("type") != "text"]
        texts = [{"type": "text", "text": value}] if value or len(others) < len(_blocks(result)) else []
        return {"result": result | {"content": texts + others}}
    if isinstance(value, dict) and value.keys() & {"result", "error", "content"}:
        return {"result": value} if "content" in value else value
    raise UserError(
        f"The decoder's line for call {hop.number} is neither a JSON string with the decoded text nor an object "
        'with a "result".'
    )


def _blocks(result: Json) -> list[Any]:
    return content if isinstance(content := result.get("content"), list) else []


def _essence(reply: Json) -> Json:
    """All of a reply that a model could be shown."""
    if "result" not in reply:
        return {"error": reply.get("error")}
    result = as_object(reply["result"])
    blocks = [
        {key: value for key, value in as_object(block).items() if key not in ("_meta", "annotations")}
        for block in _blocks(result)
    ]
    structured = result.get("structuredContent")
    return {"isError": bool(result.get("isError")), "content": blocks, "structuredContent": structured}


def _differences(plain: Any, decoded: Any, where: str) -> Iterator[tuple[str, str, str]]:
    if isinstance(plain, dict) and isinstance(decoded, dict):
        for key in plain | decoded:
            inner = f"{where}.{key}".lstrip(".")
            for place, *values in _differences(plain.get(key, ABSENT), decoded.get(key, ABSENT), inner):
                yield (
                    (place, "[masked]", "[masked]") if is_secret_field(key) else (place, values[0], values[1])
                )
    elif isinstance(plain, list) and isinstance(decoded, list):
        for index in range(max(len(plain), len(decoded))):
            old, new = (each[index] if index < len(each) else ABSENT for each in (plain, decoded))
            yield from _differences(old, new, f"{where}[{index}]")
    elif isinstance(plain, str) and isinstance(decoded, str):
        if plain != decoded:
            yield from _text_differences(plain, decoded, where)
    elif isinstance(plain, bool) != isinstance(decoded, bool) or (
        plain != decoded and repr(plain) != repr(decoded)
    ):
        yield where, _shown(plain), _shown(decoded)


def _text_differences(plain: str, decoded: str, where: str) -> Iterator[tuple[str, str, str]]:
    """A block's text is compared as JSON if it is JSON. A string inside that must be the same to the letter."""
    if where.startswith("content[") and where.count(".") == 1:
        with suppress(ValueError, RecursionError):
            old, new = (json.loads(text, parse_float=Decimal) for text in (plain, decoded))
            yield from _differences(old, new, f"{where}.$")
            return
    texts = mask(plain), mask(decoded)
    first = next(
        (at for at, pair in enumerate(zip(*texts, strict=False)) if pair[0] != pair[1]), min(map(len, texts))
    )
    start = max(0, first - SHOWN // 4)
    old, new = (_shown(("…" if start else "") + text[start:]) for text in texts)
    yield where, old, new


def _shown(value: Any) -> str:
    text = "nothing" if value is ABSENT else mask(json.dumps(value, ensure_ascii=False, default=float))
    text = str(value) if isinstance(value, Decimal) else one_line(text)
    return text if len(text) <= SHOWN else text[:SHOWN] + "…"
