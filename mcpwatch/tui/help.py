"""The help page, made from the keys that work on the screen under it."""

from textual.binding import Binding

from mcpwatch.tui.detail import heading
from mcpwatch.tui.filters import FIELDS
from mcpwatch.tui.widgets.page import Block, Prose

LIST_KEYS = {
    "↑ ↓ j k": "Move (also page up, page down, home and end)",
    "enter": "Open the row",
    "tab": "Go to the other pane, to scroll it",
    "ctrl+p": "The command palette: every action, and the themes",
}
ARM_SIGNS = {
    "▲ ▼": "More or less than the baseline, at this point of the replay",
    "pt": "Percentage points",
    "≠": "Differs from the baseline in tool, arguments, outcome or result",
    "+900": "This call cost 900 more tokens than the baseline's",
    "▸": "Calls that are the same in every arm, folded into one row",
    "2+": "At least 2 requests: the transcript does not list them all",
}
CALL_SIGNS = {
    "↳": "A retry, shown under the call that it retries",
    "»": "A call made by a subagent",
    "cut": "The client shortened the result before the model got it",
    "✓ retry?": "It worked, and is probably a retry",
    "↻ retried": "It returned no error, but did not help, so the agent tried again",
    "✗ error": "The tool or the protocol reported an error",
    "! outage": "A timeout, a rate limit or a dead server",
    "✗ too large": "The client withheld the result from the model because of its size",
    "✓ look-up": "A search of a gateway's tools, which is not an attempt",
    "~": "An estimate",
    "+": "After a number: still being counted",
    "—": "Not measured, which is never the same as 0",
}
TERMS = {
    "Menu": "The definitions of all the MCP tools: their names, descriptions and input schemas.",
    "Listed": "The size of the menu as the servers list it in tools/list, in tokens.",
    "In context": "The size of the menu as the client shows it to the model. A client that defers tools "
    "shows only their names until the model searches for one.",
    "Context window": "The most tokens that the model takes in one request. Set its size with ctrl+p.",
    "Claude counts": "The menu's size in Claude's own tokens. Other sizes use the tokenizer that you chose.",
    "Size": "The tokens of a call's arguments (input) and result, counted once.",
    "Billed, cost and carried": "Each model request carries the whole context, so the menu and every earlier "
    "result are billed again each time. Billed is the sum over those requests, in tokens, and cost is what "
    "they came to in dollars; tokens read from the cache cost less. The total is the provider's own; "
    "how it is shared out is an estimate.",
    "The bill's parts": "MCP menu: tool definitions, tool names and server instructions. MCP calls: their "
    "arguments and results. Built-in tools: calls of the client's own tools, such as reading a file. "
    "Everything else: the system prompt, the built-in definitions and the conversation. "
    "MCP's share is the first two.",
    "At list prices": "The client reported no cost, so it is worked out from the model's published prices.",
    "Retry": "Another call for the same goal, because the last one failed or did not help. A retry after an "
    "outage repeats the same arguments after a timeout, a rate limit or a dead server. Any other retry is "
    "made to correct a call.",
    "First attempt": "A call that is not a retry. It worked (✓) if it neither failed nor was retried. One that "
    "met an outage, was cancelled or has no known result is not counted. The worst tool is the one with "
    "the most first attempts that did not work.",
    "Wasted": "What was spent on calls that failed or were retried, with the whole of each request that made "
    "only such calls. So it overlaps the menu and the calls, and is not added to them.",
    "Resent and never sent": "The client sent a call again by itself, which is not a retry; or it answered "
    "the call itself, so no server saw it.",
    "Median, p50 and p95": "Half of the calls are at or below the median (p50), and 95% at or below p95.",
    "Recording and transcript": "A recording is the MCP traffic that mcpwatch saved; the Wire view shows it. "
    "A transcript is the agent's own log, which has the model requests and so the bill.",
    "Findings": "Changes to your setup that would save tokens or prevent failures, with the evidence.",
    "Arm, task, run and verdict": "An arm is one setup under comparison, such as a version of a server. "
    "The first arm is the baseline. A run is one session of an arm doing a task, and its verdict is pass or fail.",
    "Answer": "What a comparison says of an arm: better, worse or unclear. It is clear when the 95% interval of the "
    "change excludes zero, which takes at least 4 runs of each arm. Points are percentage points.",
    "Per completed task": "The tokens or cost of all runs, divided by the runs that passed.",
    "Simulated": "No agent made these calls: they were sent again (rerun), or counted again with a change "
    "applied (repriced). So there are no retries, first attempts or verdicts.",
    "Snapshot": "The figures on screen saved as a TOML file, to compare with or check against later.",
}


def _table(meanings: dict[str, str], style: str) -> list[Block]:
    width = max(map(len, meanings))
    return [[(f"{name:>{width}}  ", style), (words, "")] for name, words in meanings.items()]


def help_blocks(keys: list[tuple[str, Binding]], own_terms: dict[str, str] | None = None) -> list[Block]:
    """`own_terms` are for a screen that does not show a session's calls."""
    described = {key: binding.tooltip for key, binding in keys}
    described |= {key: words for key, words in LIST_KEYS.items() if key not in described}
    actions = {binding.action for _, binding in keys}
    blocks: list[Block] = [[("Keys", "bold"), ("  scroll down for what the terms mean", "muted")]]
    blocks += _table(described, "bold primary")
    if "align" in actions:
        blocks += heading("Side by side", "each arm is compared with the first, the baseline")
        blocks += _table(ARM_SIGNS, "bold accent")
    for term, meaning in (own_terms or TERMS).items():
        blocks += [*heading(term), Prose(meaning)]
    if own_terms:
        return blocks
    blocks += [*heading("Signs"), *_table(CALL_SIGNS, "bold accent")]
    if "filter" in actions:
        blocks += heading("Filters", "a call must match every term; -term excludes")
        blocks += [Prose(example) for _, example in FIELDS.values()]
        blocks.append(Prose('timeout "two words"   text in the name, arguments or result'))
    return blocks
