"""A recorded workload under another setup. No agent was deciding, so the copy has no figures of success."""

from collections.abc import Collection

from msgspec.structs import replace

from mcpwatch.model import WHAT_IF, Labels, Session, ToolKey
from mcpwatch.sessions.payloads import Payloads
from mcpwatch.tokens.counter import Counter
from mcpwatch.whatif.reprice_bill import reprice_bill
from mcpwatch.whatif.reprice_menu import Original, defer, keep_used, rewrite_menu
from mcpwatch.whatif.reprice_results import diffed, minified, rewrite_results
from mcpwatch.whatif.trimming import TRIMS


def reprice(
    session: Session, payloads: Payloads, setup: str, counter: Counter, used: Collection[ToolKey] = ()
) -> Session:
    """`used` are tools that other runs of the same arm called, which one config would have to keep too."""
    original = Original(payloads)
    copy = replace(
        session,
        id=f"{session.id}+{setup}",
        labels=Labels(setup, session.labels.task, session.labels.run, counterfactual=f"{WHAT_IF} {setup}"),
        calls=[replace(call, retry=None, retried_at=None) for call in session.calls],
        others=list(session.others),
        servers=[replace(server) for server in session.servers],
        menus_in_context=list(session.menus_in_context),
        requests=[],
        totals=None,
    )
    if setup in TRIMS:
        rewrite_menu(original, copy, counter, lambda _, definition: TRIMS[setup](definition))
    elif setup == "used-tools":
        keep_used(original, copy, counter, {*used, *original.calls})
    elif setup == "deferred":
        defer(original, copy, counter)
    else:
        rewritten = minified(payloads) if setup == "minified" else diffed(payloads, counter.count_now)
        rewrite_results(copy, rewritten, counter)
    counter.finish()
    reprice_bill(original, copy)
    return copy
