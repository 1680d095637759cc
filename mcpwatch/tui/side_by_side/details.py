"""How arms differ in one call, or in their menus."""

import json
from collections.abc import Sequence

from mcpwatch.compare.same_calls import RERUN
from mcpwatch.metrics.bill import Bill, BillShare
from mcpwatch.metrics.session import Metrics
from mcpwatch.model import Call
from mcpwatch.protocol.listings import offered_definition
from mcpwatch.sessions.payloads import Payloads
from mcpwatch.text import UNKNOWN, counted, money, number
from mcpwatch.tui.detail import Mask, argument_text, diff, heading, payload, result_code
from mcpwatch.tui.drawing import OUTCOMES
from mcpwatch.tui.widgets.page import JSON, Block, Code, Prose

NamedMetrics = Sequence[tuple[str, Metrics]]


def describe_row(
    arms: NamedMetrics,
    calls: Sequence[Call | None],
    mask: Mask,
    limit: int,
    bills: Sequence[Bill | None] = (),
) -> list[Block]:
    """The first call to each tool is shown whole, and the others as diffs against it."""
    blocks: list[Block] = []
    texts: list[tuple[str, str, str, Code]] = []
    width = max(len(name) for name, _ in arms)
    for (name, metrics), call, bill in zip(arms, calls, bills or [None] * len(arms), strict=True):
        label = (f"{name:<{width}}  ", "bold")
        if call is None or call.started > metrics.timestamp:
            blocks.append([label, ("no such call" if call is None else "not yet sent", "muted")])
            continue
        if call.offset < 0:
            blocks.append([label, (f"{call.name}, which the what-if assumes; it was never made", "muted")])
            continue
        call = call.as_of(metrics.timestamp)
        outcome, result = call.outcome, call.result
        tokens = counted(call.tokens, "token") if call.has_token_counts else ""
        title = f"#{call.n} {call.name}" if call.kind == "tool" else call.name
        blocks.append([label, (f"{title}  ", ""), OUTCOMES[outcome], (f"  {tokens}", "muted")])
        if result and bill and (share := bill.of_call(call)):
            blocks.append([(" " * (width + 2) + _billed(bill, share), "muted")])
        payloads = Payloads(metrics.session)
        shown = payloads.model_content(call) if result else None
        texts.append(
            (call.tool, name, argument_text(payloads, call), result_code(shown) if shown else Code(UNKNOWN))
        )
        if metrics.session.is_counterfactual and metrics.session.labels.counterfactual != RERUN:
            blocks.append(
                Prose(
                    f"{name} is simulated: only its counts changed, so the text below is the original.",
                    "muted",
                )
            )
    whole: dict[str, tuple[str, str, Code]] = {}  # by tool
    for tool, name, arguments, result_text in texts:
        if tool not in whole:
            whole[tool] = (name, arguments, result_text)
            continue
        first, first_arguments, first_result = whole[tool]
        blocks += heading("Arguments", f"- {first}  + {name}") + diff(first_arguments, arguments, mask)
        blocks += heading("Result", f"- {first}  + {name}") + diff(first_result.text, result_text.text, mask)
    for name, arguments, result_text in whole.values():
        blocks += heading(f"Arguments in {name}") + payload(Code(arguments, JSON), mask, limit)
        blocks += heading(f"Result in {name}") + payload(result_text, mask, limit)
    return blocks


def _billed(bill: Bill, share: BillShare) -> str:
    cost = f" ({money(share.cost)})" if bill.cost_source else ""
    wasted = f"; {share.wasted_tokens:,} wasted" if share.wasted_tokens else ""
    return f"{share.tokens:,} tokens billed{cost}, carried by {counted(share.requests, 'request')}{wasted}"


def describe_menus(arms: NamedMetrics, mask: Mask) -> list[Block]:
    (base_name, base), *others = arms
    blocks: list[Block] = []
    for name, metrics in others:
        blocks += heading(
            f"- {base_name}  + {name}",
            f"{number(base.menu.tokens)} → {number(metrics.menu.tokens)} tokens listed",
        )
        if base.menu.tokens is None or metrics.menu.tokens is None:
            blocks.append(Prose("A menu that was never listed cannot be compared.", "muted"))
            continue
        same_servers = base.menu.listings.keys() == metrics.menu.listings.keys()
        old, new = _definitions(base, same_servers), _definitions(metrics, same_servers)
        blocks += [Code(f"- {tool}  {old[tool][0]:,} tokens", "error") for tool in old if tool not in new]
        blocks += [Code(f"+ {tool}  {new[tool][0]:,} tokens", "success") for tool in new if tool not in old]
        changed = [tool for tool in old if tool in new and old[tool] != new[tool]]
        for tool in sorted(changed, key=lambda tool: -abs(old[tool][0] - new[tool][0])):
            blocks += heading(tool, f"{old[tool][0]:,} → {new[tool][0]:,} tokens")
            blocks += diff(old[tool][1], new[tool][1], mask, context=1)
        if old == new:
            blocks.append(Prose("The same tools, with the same definitions.", "muted"))
    return blocks[1:]


def _definitions(metrics: Metrics, with_server: bool) -> dict[str, tuple[int, str]]:
    payloads = Payloads(metrics.session)
    found: dict[str, tuple[int, str]] = {}
    for server, listing in metrics.menu.listings.items():
        for tool, listed in zip(listing.tools, payloads.tools(listing), strict=True):
            name = f"{server}.{tool.name}" if with_server or tool.name in found else tool.name
            found[name] = (
                tool.tokens,
                json.dumps(offered_definition(listed), indent=1, ensure_ascii=False, sort_keys=True),
            )
    return found
