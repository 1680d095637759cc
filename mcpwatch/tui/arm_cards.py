"""What the side-by-side screen says of each arm, and of how arms differ in a call or a menu."""

import json
from collections.abc import Callable, Sequence

from mcpwatch.compare.same_calls import RERUN
from mcpwatch.metrics.session import Metrics
from mcpwatch.model import Call
from mcpwatch.protocol.listings import offered_definition
from mcpwatch.sessions.payloads import Payloads
from mcpwatch.text import UNKNOWN, counted, number, percent, short_number
from mcpwatch.tui.detail import Mask, argument_text, diff, heading, payload, result_code
from mcpwatch.tui.drawing import OUTCOMES, Cell, Line, Span, first_that_fits, spread, width_of
from mcpwatch.tui.widgets.page import JSON, Block, Code, Prose

NamedMetrics = Sequence[tuple[str, Metrics]]


def menu_basis(everyone: Sequence[Metrics]) -> tuple[str, list[int | None]]:
    """One kind of menu size for all the arms, so that like is set against like."""
    in_context = [metrics.menu.in_context for metrics in everyone]
    offered = [metrics.menu.tokens for metrics in everyone]
    if in_context.count(None) < len(everyone) and in_context.count(None) <= offered.count(None):
        return "in context", in_context
    return "offered", offered


def _change(base: float | None, value: float | None, write: Callable[[float, float], str], good: int) -> Span:
    if base is None or value is None:
        return "", ""
    if value == base:
        return "=", "muted"
    return f"{'▲' if value > base else '▼'}{write(base, value)}", "success" if (
        value - base
    ) * good > 0 else "error"


def _relative(base: float, value: float) -> str:
    if base and value > 10 * base:
        return f"×{value / base:,.0f}"
    return percent(abs(value - base) / base) if base else number(value)


def card_lines(everyone: Sequence[Metrics], side: int, width: int, _height: int) -> list[Cell]:
    basis, menus = menu_basis(everyone)
    shown = everyone[side].menu.shown
    about = "~" if basis == "in context" and shown and shown.estimated else ""

    def retries(metrics: Metrics) -> int | None:
        return None if metrics.session.is_counterfactual else metrics.stats.corrective

    def line(
        titles: Sequence[str],
        values: Sequence[float | None],
        write: Callable[[float | None], str],
        difference: Callable[[float, float], str],
        good: int = -1,
    ) -> Line:
        change = _change(values[0], values[side], difference, good) if side else ("", "")
        right: Line = [(write(values[side]), "bold")]
        right += [(" " + change[0].ljust(7 if width >= 28 else 0), change[1])] * bool(side)
        title = first_that_fits(width - width_of(right) - 1, *((each, "muted") for each in titles))
        return spread(title, right, width)

    size = number if width >= 24 else short_number
    infrastructure = everyone[side].stats.infrastructure
    return [
        line((f"menu {basis}", "menu"), menus, lambda value: about + size(value), _relative),
        line(("call tokens", "calls"), [each.stats.tokens for each in everyone], size, _relative),
        line(
            (
                f"{infrastructure:,} infrastructure; corrective retries",
                f"{infrastructure:,} infra; corrective",
                "retries",
            )
            if infrastructure
            else ("corrective retries", "retries"),
            [*map(retries, everyone)],
            number,
            lambda base, value: number(abs(value - base)),
        ),
        line(
            ("first-attempt success", "first attempt", "first"),
            [each.first_attempt_success for each in everyone],
            percent,
            lambda base, value: f"{abs(value - base) * 100:.0f}pt",
            good=1,
        ),
    ]


def describe_row(arms: NamedMetrics, calls: Sequence[Call | None], mask: Mask, limit: int) -> list[Block]:
    """The first arm that made the call is shown whole, and the others as diffs against it."""
    blocks: list[Block] = []
    texts: list[tuple[str, str, Code]] = []
    width = max(len(name) for name, _ in arms)
    for (name, metrics), call in zip(arms, calls, strict=True):
        label = (f"{name:<{width}}  ", "bold")
        if call is None or call.started > metrics.timestamp:
            blocks.append([label, ("no such call" if call is None else "not yet sent", "muted")])
            continue
        call = call.as_of(metrics.timestamp)
        outcome, result = call.outcome, call.result
        tokens = counted(call.tokens, "token")
        blocks.append([label, (f"#{call.n} {call.name}  ", ""), OUTCOMES[outcome], (f"  {tokens}", "muted")])
        payloads = Payloads(metrics.session)
        shown = payloads.model_content(call) if result else None
        texts.append((name, argument_text(payloads, call), result_code(shown) if shown else Code(UNKNOWN)))
        if metrics.session.is_counterfactual and metrics.session.labels.counterfactual != RERUN:
            blocks.append(
                Prose(f"{name} is repriced: its tokens changed, and the text below is the original.", "muted")
            )
    if not texts:
        return blocks
    (first, arguments, result_text), *others = texts
    for name, other_arguments, other_result in others:
        blocks += heading("Arguments", f"- {first}  + {name}") + diff(arguments, other_arguments, mask)
        blocks += heading("Result", f"- {first}  + {name}") + diff(result_text.text, other_result.text, mask)
    blocks += heading(f"Arguments in {first}") + payload(Code(arguments, JSON), mask, limit)
    return blocks + heading(f"Result in {first}") + payload(result_text, mask, limit)


def describe_menus(arms: NamedMetrics, mask: Mask) -> list[Block]:
    (base_name, base), *others = arms
    blocks: list[Block] = []
    for name, metrics in others:
        blocks += heading(
            f"- {base_name}  + {name}",
            f"{number(base.menu.tokens)} → {number(metrics.menu.tokens)} tokens offered",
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
