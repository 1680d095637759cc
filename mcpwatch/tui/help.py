"""The help page, made from the keys that work on the screen under it."""

from textual.binding import Binding

from mcpwatch.tui.detail import heading
from mcpwatch.tui.filters import FIELDS
from mcpwatch.tui.widgets.page import Block, Prose

LIST_KEYS = {
    "↑ ↓ j k": "Move; also page up, page down, home and end",
    "enter": "Open the row",
    "tab": "Go to the other pane, to scroll it",
    "ctrl+p": "The command palette: every action, and the themes",
}
ARM_SIGNS = {
    "▲ ▼": "More or less than the baseline, as of the playhead",
    "≠": "Another tool, arguments, outcome or result than the baseline's",
    "+900": "The tokens that this call cost beyond the baseline's",
    "▸": "Calls that are equal in every arm, folded",
    "2+": "The bill also holds requests that the transcript does not list",
}
TERMS = {
    "Offered": "The tokens of the tool definitions that the servers list.",
    "In context": "What the client really shows the model; one that defers tools sends only names.",
    "Retry": "Another attempt at the same goal, because the last one failed or was useless. It is an "
    "infrastructure retry if it repeats the same arguments after a timeout or a dead server, else corrective.",
    "First attempt": "The share of intents (a call and its retries) whose first call worked and was not redone.",
    "Waste": "The tokens of attempts that failed or were redone.",
    "Billed and size": "A model request carries the whole context, so a result is billed on every later "
    "request. A size counts each token once.",
    "~ and —": "~ marks an estimate. — means not measured, which is never the same as 0.",
}


def help_blocks(keys: list[tuple[str, Binding]], own_terms: dict[str, str] | None = None) -> list[Block]:
    """`own_terms` are for a screen that does not show a session's calls."""
    described = {key: binding.tooltip for key, binding in keys}
    described |= {key: words for key, words in LIST_KEYS.items() if key not in described}
    blocks: list[Block] = [[(f"{key:>8}  ", "bold primary"), (words, "")] for key, words in described.items()]
    if not own_terms and any(binding.action == "filter" for _, binding in keys):
        blocks += heading("Filters", "all terms must hold; a leading - turns one round")
        blocks += [[(f"  {example}", "")] for _, example in FIELDS.values()]
        blocks.append([('  timeout "two words"   text in the name, arguments or result', "")])
    if any(binding.action == "align" for _, binding in keys):
        blocks += heading("Side by side", "each arm is set against the first")
        blocks += [[(f"{mark:>8}  ", "bold accent"), (words, "")] for mark, words in ARM_SIGNS.items()]
    for term, meaning in (own_terms or TERMS).items():
        blocks += [*heading(term), Prose(meaning)]
    return blocks
