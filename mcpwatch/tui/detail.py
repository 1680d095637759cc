"""Describe one call: what it cost, why it counts as a retry, and what was sent and received."""

import difflib
import json
from collections.abc import Callable, Iterator
from itertools import islice

from mcpwatch.clients.events import ModelContent
from mcpwatch.errors import BadRecord
from mcpwatch.metrics.bill import Bill
from mcpwatch.metrics.session import Metrics
from mcpwatch.model import Basis, Call, Outcome, Result, Retry
from mcpwatch.report.bill import charge_words
from mcpwatch.sessions.payloads import NotRetained, Payloads
from mcpwatch.text import counted, duration, number
from mcpwatch.tui.drawing import OUTCOMES, Line
from mcpwatch.tui.widgets.page import JSON, Block, Code, Prose

PREVIEW = 6_000  # characters of a payload in a side pane
SHORT_LINE = 64
WHOLE = 2_000_000
LARGEST_TO_INDENT = 400_000
MAX_DIFF_LINES = 3_000
EARLIER_ERROR = 240  # characters of the earlier attempt's answer beside a retry
BASES = {
    Basis.FLAG: "flagged as an error",
    Basis.WORDING: "judged by the result's wording",
    Basis.PATTERN: "matches your failure pattern",
    Basis.CLIENT: "the client said so",
    Basis.USER: "corrected by you",
}
Mask = Callable[[str], str]


def indented(value: object) -> str:
    line = json.dumps(value, ensure_ascii=False)
    return line if len(line) <= SHORT_LINE else json.dumps(value, indent=2, ensure_ascii=False)


def laid_out(text: str) -> Code:
    """JSON indented and highlighted, and anything else as it is."""
    if text[:1] in ("{", "[") and len(text) <= LARGEST_TO_INDENT:
        try:
            return Code(indented(json.loads(text)), JSON)
        except (ValueError, RecursionError):
            pass
    return Code(text)


def payload(code: Code, mask: Mask, limit: int) -> list[Block]:
    # Masked with a margin, so that a secret across the cut is still recognised.
    shown = Code(mask(code.text[: limit + 4000])[:limit], code.style)
    if len(code.text) <= limit:
        return [shown]
    how = "enter shows more" if limit < WHOLE else "y copies it all"
    return [shown, Prose(f"… and {counted(len(code.text) - limit, 'more character')}; {how}", "muted")]


def heading(title: str, note: str = "") -> list[Block]:
    return [[], [(title, "bold"), (f"  {note}", "muted")]]


def diff(before: str, after: str, mask: Mask, context: int = 2) -> list[Block]:
    # Without the commas at line ends, or adding a key would also mark the one before it.
    texts = (mask(text[:LARGEST_TO_INDENT]).replace(",\n", "\n") for text in (before, after))
    old, new = (text.split("\n")[:MAX_DIFF_LINES] for text in texts)
    lines = list(difflib.unified_diff(old, new, n=context, lineterm=""))[3:]
    styles = {"-": "error", "+": "success"}
    blocks: list[Block] = [
        Code("  ⋯", "muted")
        if line[0] == "@"
        else Code(f"{line[0]} {line[1:]}", styles.get(line[0], "muted"))
        for line in lines
    ]
    if max(len(before), len(after)) > LARGEST_TO_INDENT or MAX_DIFF_LINES in (len(old), len(new)):
        blocks.append(Prose("Only the start of each was compared.", "muted"))
    return blocks or [
        Prose(
            "The same." if before == after else "No difference shows: it is in masked values, or in commas.",
            "muted",
        )
    ]


def argument_text(payloads: Payloads, call: Call) -> str:
    """With sorted keys, for a diff."""
    return json.dumps(payloads.tool_arguments(call), indent=2, ensure_ascii=False, sort_keys=True)


def result_code(shown: ModelContent) -> Code:
    code = laid_out(shown.text)
    images = f"\n({counted(len(shown.images), 'image')})" if shown.images else ""
    return Code(code.text + images, code.style)


def describe_call(
    metrics: Metrics, payloads: Payloads, call: Call, mask: Mask, limit: int = PREVIEW
) -> list[Block]:
    outcome, result = call.outcome, call.result
    facts = [
        BASES[call.basis] if call.basis else "",
        f"through {call.gateway.name}" if call.gateway else "",
        duration(call.latency) if result and call.latency is not None else "",
        counted(call.rounds, "extra round trip") if call.rounds and result else "",
        counted(call.resends, "automatic resend") if call.resends and result else "",
        "in a subagent" if call.agent else "",
    ]
    status: Line = [OUTCOMES[outcome], *((f" · {fact}", "muted") for fact in facts if fact)]
    blocks: list[Block] = [status, *map(Prose, _billed(metrics.bill, call))]
    blocks += [Prose(note, "warning") for note in _notes(call, result)]
    try:
        if call.retry:
            link = _link(payloads, call, call.retry, metrics.calls[call.retry.of], mask)
            blocks += islice(link, limit // 100)
        blocks += heading("Arguments", _tokens(call.argument_tokens))
        blocks += payload(Code(indented(payloads.arguments(call)), JSON), mask, limit)
        if result and result.offset >= 0:
            blocks += _results(payloads, call, result, mask, limit)
    except NotRetained as error:
        blocks.append(Prose(str(error), "warning"))
    except (BadRecord, RecursionError):
        blocks.append(
            Prose("This message cannot be formatted. The Wire view shows it as it arrived.", "warning")
        )
    return blocks


def _billed(bill: Bill | None, call: Call) -> Iterator[str]:
    if bill is None or (share := bill.of_call(call)) is None:
        return
    billed = charge_words(bill.charge(share.tokens, share.cost))
    if share.requests:
        yield f"About {counted(share.size, 'token')}, carried by {counted(share.requests, 'request')}: {billed}."
    else:
        yield f"No later request has carried it so far: {billed}."
    if share.wasted_tokens:
        wasted = charge_words(bill.charge(share.wasted_tokens, share.wasted_cost))
        whole = ", with the request that made it" if share.wasted_tokens > share.tokens else ""
        yield f"Wasted{whole}: {wasted}."


def _link(payloads: Payloads, call: Call, link: Retry, earlier: Call, mask: Mask) -> Iterator[Block]:
    """Why it is a retry, what the earlier attempt was told, and what changed."""
    if link.infrastructure:
        kind = f"A retry of #{link.of} after an outage"
    else:
        kind = f"{'Probably a' if link.likely else 'A'} retry to correct #{link.of}"
    reason = link.reason.replace("it ", "that call ", 1) if link.reason.startswith("it ") else link.reason
    yield Prose(f"{kind}: {reason}.", "warning")
    if link.likely:
        yield Prose("If it is not, press E in the Calls view to correct it.", "muted")
    shown = payloads.model_content(earlier)
    answer = shown.tool_text if shown else earlier.result.cause if earlier.result else ""
    if text := " ".join(mask(answer[: EARLIER_ERROR + 4000]).split()):
        text = text if len(text) <= EARLIER_ERROR else text[:EARLIER_ERROR] + "…"
        yield Prose(f"#{link.of} got: {text}", "muted" if earlier.outcome is Outcome.OK else "error")
    if call.argument_digest != earlier.argument_digest:
        yield from diff(argument_text(payloads, earlier), argument_text(payloads, call), mask, context=0)


def _tokens(count: int | None) -> str:
    return "counting…" if count is None else counted(count, "token")


def _notes(call: Call, result: Result | None) -> Iterator[str]:
    if call.is_lookup:
        yield "It only looks up a gateway's tools, so it does not count as an attempt."
    elif not call.is_attempt:
        yield "Refused or cancelled before it was sent, so it does not count as an attempt."
    if call.is_link_corrected and not call.retry:
        yield "You marked it as not a retry."
    if result is None:
        return
    if cause := (call.server_result or result).cause:
        yield f"No result: {cause}."
    if call.late:
        yield "A reply came after the call was given up; the model did not get it."
    if call.on_wire is False and call.is_attempt:
        yield "The client dealt with this call itself; it never reached the server."
    if call.retried_at is not None:
        yield "It was retried later, so its tokens count as wasted."


def _results(payloads: Payloads, call: Call, result: Result, mask: Mask, limit: int) -> list[Block]:
    received = payloads.model_content(call)
    sent = payloads.server_content(call) if call.server_result is not result else None
    differs = call.server_result and sent and received and sent.text != received.text
    note = _tokens(result.tokens) + (", estimated" if result.estimated else "")
    note += ", cut by the client" if result.cut else ""
    blocks = heading("Result as the model got it" if differs else "Result", note)
    blocks += payload(result_code(received), mask, limit) if received else []
    if call.server_result and sent and differs:
        blocks += heading("Result as the server sent it", _tokens(call.server_result.tokens)) + payload(
            result_code(sent), mask, limit
        )
    elif spare := (call.server_result or result).other_form_size:
        blocks += [
            [],
            Prose(
                f"The result came both as text and as structured content. "
                f"Only one is counted; the other is {number(spare)} bytes.",
                "muted",
            ),
        ]
    return blocks


def call_as_text(payloads: Payloads, call: Call) -> str:
    """For the clipboard."""
    shown = payloads.model_content(call) if call.result else None
    return f"{call.name} {indented(payloads.arguments(call))}\n{shown.text if shown else ''}"
