"""A recorded workload under another setup. No agent was deciding, so the copy has no figures of success."""

from collections.abc import Collection

from msgspec.structs import replace

from mcpwatch.analysis.figures import ToolKey
from mcpwatch.analysis.session import BLOCK, Labels, Session
from mcpwatch.findings.evidence import Seen
from mcpwatch.findings.reprice_menu import defer, keep_used, rewrite_menu
from mcpwatch.findings.reprice_results import diffed, minified, rewrite_results
from mcpwatch.findings.trimming import TRIMS
from mcpwatch.tokens.counter import Counter


def reprice(seen: Seen, setup: str, counter: Counter, used: Collection[ToolKey] = ()) -> Session:
    """`used` are tools that other runs of the same arm called, which one config would have to keep too."""
    session = seen.session
    copy = replace(
        session,
        id=f"{session.id}+{setup}",
        labels=Labels(setup, session.labels.task, session.labels.run, counterfactual=f"what-if {setup}"),
        calls=[replace(call, link=None, retried_at=None) for call in seen.calls],
        stamps=[0] * -(-len(seen.calls) // BLOCK),
        others=list(session.others),
        servers=[replace(server) for server in session.servers],
        menus_in_context=list(seen.steps),
        # What the provider reported was spent on another prompt.
        requests=[],
        totals=None,
    )
    if setup in TRIMS:
        rewrite_menu(seen, copy, counter, lambda _, definition: TRIMS[setup](definition))
    elif setup == "used-tools":
        keep_used(seen, copy, counter, {*used, *seen.calls_by_tool})
    elif setup == "deferred":
        defer(seen, copy, counter)
    else:
        rewritten = minified(seen) if setup == "minified" else diffed(seen, counter.count_now)
        rewrite_results(copy, rewritten, counter)
    counter.finish()
    return copy
