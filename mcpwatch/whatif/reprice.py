"""A recorded workload under another setup. No agent was deciding, so the copy has no figures of success."""

from collections.abc import Collection

from msgspec.structs import replace

from mcpwatch.findings.evidence import Seen
from mcpwatch.model import Labels, Session, ToolKey
from mcpwatch.tokens.counter import Counter
from mcpwatch.whatif.reprice_menu import defer, keep_used, rewrite_menu
from mcpwatch.whatif.reprice_results import diffed, minified, rewrite_results
from mcpwatch.whatif.trimming import TRIMS


def reprice(seen: Seen, setup: str, counter: Counter, used: Collection[ToolKey] = ()) -> Session:
    """`used` are tools that other runs of the same arm called, which one config would have to keep too."""
    session = seen.session
    copy = replace(
        session,
        id=f"{session.id}+{setup}",
        labels=Labels(setup, session.labels.task, session.labels.run, counterfactual=f"what-if {setup}"),
        calls=[replace(call, retry=None, retried_at=None) for call in seen.calls],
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
